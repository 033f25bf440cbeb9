"""BM4D's stages against the reference, and its motion estimate."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import data

from patchprior.backends.volume_protocol import SequencePlane
from patchprior.priors.volumes.motion import MotionPyramid, estimate_motion
from patchprior.priors.volumes.parameters import VOLUME_STAGES
from patchprior.priors.volumes.stages import run_stage
from tests.helpers import add_gaussian_noise, compute_psnr
from tests.reference import bm4d as reference

SIGMA = 12


def make_inputs(shape, max_speed, rng):
    """Return a noisy volume, a pilot and a motion field. Integer values make the distances exact in float32."""
    clean = 100 + 200 * ndimage.gaussian_filter(rng.normal(size=shape), (3, 1.5, 1.5))
    cell_counts = [-(-length // 8) for length in shape[1:]]
    motion = rng.integers(-4 * max_speed, 4 * max_speed + 1, (shape[0], 2, *cell_counts)) / 4
    return np.rint(add_gaussian_noise(clean, SIGMA)), np.rint(add_gaussian_noise(clean, 1, seed=1)), motion


def run_compiled_stage(noisy, pilot, motion, stage):
    variance = np.full((1, *noisy[0, ::2, ::2].shape), SIGMA**2)
    planes = [
        SequencePlane(noisy[z, None], variance, [np.ones((1, 1))], motion[z], None if pilot is None else pilot[z, None])
        for z in range(len(noisy))
    ]
    return np.concatenate([result.estimate for result in run_stage(planes, len(planes), stage)])


@pytest.mark.parametrize(("shape", "max_speed"), [((2, 9, 14), 0), ((3, 54, 5), 2), ((13, 6, 9), 1)])
@pytest.mark.parametrize("stage_name", ["hard_threshold", "wiener"])
def test_cube_stage_matches_reference(stage_name, shape, max_speed, rng):
    noisy, pilot, motion = make_inputs(shape, max_speed, rng)
    pilot = pilot if stage_name == "wiener" else None
    expected = reference.run_stage(noisy, pilot, motion, SIGMA, getattr(reference, f"{stage_name.upper()}_STAGE"))
    result = run_compiled_stage(noisy, pilot, motion, getattr(VOLUME_STAGES, stage_name))
    assert compute_psnr(result, expected) > 90


@pytest.mark.parametrize(("shape", "max_speed"), [((5, 17, 21), 0), ((21, 16, 19), 1), ((6, 58, 130), 3)])
def test_tube_stage_matches_reference(shape, max_speed, rng):
    noisy, pilot, motion = make_inputs(shape, max_speed, rng)
    pilot = 100 + (pilot - 100) * np.linspace(0, 0.6, shape[2])  # Tubes are sparse at the left only.
    expected = reference.filter_tubes(noisy, pilot, motion, SIGMA)
    assert np.abs(expected - pilot).max() > 1
    np.testing.assert_allclose(run_compiled_stage(noisy, pilot, motion, VOLUME_STAGES.tube), expected, atol=2e-3)


def measure_motion(previous, current, is_temporal):
    pyramids = [
        MotionPyramid.from_plane(add_gaussian_noise(plane, 10, seed)) for seed, plane in enumerate([current, previous])
    ]
    return estimate_motion(*pyramids, is_temporal)


@pytest.mark.parametrize("is_temporal", [True, False])
@pytest.mark.parametrize("shift", [(0, 0), (1.3, -2.7), (-6, 5), (17, -22.3)])
def test_motion_recovers_shift_of_whole_plane(shift, is_temporal):
    image = data.gravel()[:192, :192].astype(float)
    crop = np.s_[32:160, 32:160]
    motion = measure_motion(image[crop], ndimage.shift(image, shift)[crop], is_temporal)
    np.testing.assert_allclose(np.median(motion, axis=(1, 2)), shift, atol=0.15)


def test_local_motion_is_followed_in_time_but_not_in_depth():
    previous = data.gravel()[:128, :128].astype(float)
    current = previous.copy()
    current[48:88, 48:88] = previous[45:85, 52:92]
    motion = measure_motion(previous, current, True)
    np.testing.assert_allclose(motion[:, 8, 8], (3, -4), atol=0.2)
    assert np.abs(motion[:, :3]).max() < 0.3
    assert not measure_motion(previous, current, False).any()


def test_noise_alone_has_almost_no_motion():
    flat = np.zeros((96, 96))
    assert np.mean(np.abs(measure_motion(flat, flat, True)) > 0.5) < 0.15

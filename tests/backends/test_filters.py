import numpy as np
import pytest
from scipy import ndimage

from patchprior.backends.cpu.filters import apply_separable_median, blur_padded, downsample_2x, upsample_2x
from patchprior.backends.cpu.padding import pad_planes, unpad_planes


@pytest.fixture(params=[(1, 1), (6, 32), (21, 47)])
def planes(request, rng):
    return rng.random((2, *request.param), np.float32)


def test_blur_matches_scipy(planes):
    expected = ndimage.gaussian_filter(planes, 4, mode="nearest", truncate=3, axes=(1, 2))
    np.testing.assert_allclose(blur_padded(pad_planes(planes), planes.shape[2], 4), pad_planes(expected), atol=1e-6)


def test_separable_median_matches_scipy(planes):
    expected = ndimage.median_filter(
        ndimage.median_filter(planes, (1, 5, 1), mode="nearest"), (1, 1, 5), mode="nearest"
    )
    np.testing.assert_array_equal(apply_separable_median(pad_planes(planes), planes.shape[2]), pad_planes(expected))


def test_resampling_by_2_matches_scipy(planes):
    _, height, width = planes.shape
    taps = np.outer([1, 3, 3, 1], [1, 3, 3, 1])[None] / 64
    coarse = ndimage.correlate(planes, taps, mode="nearest", origin=(0, -1, -1))[:, ::2, ::2]
    np.testing.assert_allclose(downsample_2x(pad_planes(planes), width), pad_planes(coarse), atol=1e-6)
    fine = ndimage.zoom(coarse, (1, 2, 2), order=1, mode="nearest", grid_mode=True)[:, :height, :width]
    np.testing.assert_allclose(
        unpad_planes(upsample_2x(pad_planes(coarse), height, width, 3.0), width), 3 * fine, atol=1e-6
    )

import dask.array
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchprior import InputError, denoise, denoise_stack, optical_flow
from patchprior.priors.registry import PRIORS
from tests.helpers import add_gaussian_noise, compute_psnr


@given(
    shape=st.tuples(st.integers(2, 40), st.integers(3, 40), st.sampled_from([1, 3, 4])),
    dtype=st.sampled_from(["u2", "i4", "f4", ">f8"]),
    steps=st.tuples(st.sampled_from([1, -1, 2]), st.sampled_from([1, -2])),
    scale=st.integers(20, 100),
    offset=st.integers(0, 30000),
    prior=st.sampled_from(["tv", "nlm", "bm3d", "auto"]),
)
def test_denoise_is_affine_equivariant_for_any_shape_dtype_and_strides(shape, dtype, steps, scale, offset, prior):
    image = np.random.default_rng(shape).integers(50, 200, shape)[:: steps[0], :: steps[1]]
    transformed = np.empty(shape, dtype)[:: steps[0], :: steps[1]]
    transformed[:] = scale * image + offset
    result = denoise(transformed, scale * 10, prior, channels="colour")
    assert (result.shape, result.dtype) == (transformed.shape, transformed.dtype)
    expected = denoise(image.astype(float), 10, prior, channels="colour")
    assert compute_psnr((result.astype(float) - offset) / scale, expected) > 55


def test_sigma_in_other_units_is_rejected(gray_image):
    with pytest.raises(InputError, match=r"0\.098"):
        denoise(gray_image / 255, 25)


@pytest.mark.parametrize("prior", ["tv", "nlm", "bm3d"])
def test_result_is_periodic_along_a_long_periodic_strip(prior, rng):
    result = denoise(np.tile(rng.normal(1000, 10, (16, 960)), 52), 10, prior)
    np.testing.assert_allclose(result[:, -1920:-960], result[:, 960:1920], atol=0.05)


@pytest.mark.parametrize(
    ("name", "tolerance"), [("foe", 0.01), ("mlp", 0.01), ("auto", 0.1), ("shrinkage-fields", 0.1), ("tv", 1)]
)
def test_tiled_result_matches_untiled(gray_image, name, tolerance, monkeypatch):
    noisy = add_gaussian_noise(np.tile(gray_image, (3, 4)), 20)
    untiled = denoise(noisy, 20, name)
    monkeypatch.setattr(type(PRIORS[name]), "tile_size", 192)
    np.testing.assert_allclose(denoise(noisy, 20, name), untiled, atol=tolerance)


@pytest.mark.parametrize("prior", ["nlm", "bm3d"])
def test_dask_result_matches_eager_result(color_image, prior):
    noisy = add_gaussian_noise(np.tile(color_image, (4, 4, 1)), 20)
    lazy = denoise(dask.array.from_array(noisy, (130, 170, 1)), 20, prior)
    assert lazy.chunksize == (130, 170, 1)
    assert compute_psnr(lazy.compute(), denoise(noisy, 20, prior)) > 65
    with pytest.raises(InputError, match="needs sigma"):
        denoise(lazy)


def test_stack_matches_denoising_each_plane(gray_image):
    pages = np.array([add_gaussian_noise(gray_image, 20, seed) for seed in range(3)])
    expected = [denoise(page, 20, "nlm") for page in pages]
    denoised = denoise_stack(pages, 20, "nlm")
    np.testing.assert_allclose(denoised, expected, atol=1e-3)
    np.testing.assert_array_equal(denoise(dask.array.from_array(pages), 20, "nlm").compute(), denoised)


def test_independent_channels_match_separate_calls(gray_image):
    image = np.dstack(
        [
            add_gaussian_noise(gray_image, 30),
            add_gaussian_noise(0 * gray_image, 1),
            0 * gray_image,
            add_gaussian_noise(gray_image[::-1], 5),
        ]
    )
    expected = np.dstack([denoise(image[..., channel]) for channel in range(4)])
    np.testing.assert_allclose(denoise(image, channels="independent"), expected, atol=1e-3)


def test_bayer_sites_are_denoised_separately(gray_image):
    noisy = add_gaussian_noise(gray_image * np.tile([[1, 0.5], [0.5, 0.2]], (48, 56)), 10)
    result = denoise(noisy, 10, "bm3d", bayer="RGGB")
    np.testing.assert_array_equal(result[1::2, ::2], denoise(noisy[1::2, ::2], 10, "bm3d"))
    assert denoise(noisy[:-1, :-1], bayer="GBRG").shape == (95, 111)


def test_amount_blends_and_dtype_controls_rounding(gray_image):
    unrounded = denoise(gray_image, 20, "nlm", dtype=np.float32)
    assert np.abs(unrounded - denoise(gray_image, 20, "nlm")).max() == pytest.approx(0.5, abs=0.01)
    np.testing.assert_allclose(
        denoise(gray_image, 20, "nlm", dtype="f8", amount=0.25), 0.75 * gray_image + 0.25 * unrounded, atol=1e-3
    )
    assert denoise(gray_image.astype("i2") + (260 - int(gray_image.max())), 5, "tv", amount=0, dtype="u1").max() == 255


def test_identical_and_constant_frames_give_no_flow(gray_image):
    assert np.abs(optical_flow(gray_image, gray_image)).max() < 1e-4
    assert not optical_flow(np.full((30, 30), 3.0), np.full((30, 30), 4.0)).any()

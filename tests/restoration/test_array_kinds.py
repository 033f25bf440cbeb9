"""Volumes, alpha, masks, fill values, and the array types of other libraries."""

import dask.array
import numpy as np
import PIL.Image
import pytest
import xarray as xr

import patchprior
from patchprior import ImageData, InputError, denoise, denoise_stack, estimate_sigma, rescale, upscale, warp
from tests.helpers import add_gaussian_noise, compute_psnr

RESAMPLING_FUNCTIONS = {
    "warp": lambda image: warp(image, np.full((96, 112, 2), 0.5)),
    "rescale": lambda image: rescale(image, 1.5),
    "upscale": lambda image: upscale(image, 1.5, "internal"),
}
IMAGE_FUNCTIONS = RESAMPLING_FUNCTIONS | {
    "denoise": lambda image: denoise(image, 15, "tv"),
    "prior": lambda image: patchprior.TotalVariation()(image, 15),
}


@pytest.fixture
def noisy(gray_image):
    return add_gaussian_noise(gray_image, 15)


@pytest.mark.parametrize("function", [*IMAGE_FUNCTIONS.values(), estimate_sigma, patchprior.fit_noise])
@pytest.mark.parametrize("shape", [(80, 64, 48), (600, 512, 512)])
def test_possible_volume_is_rejected(function, shape):
    with pytest.raises(InputError, match="axes"):
        function(np.broadcast_to(np.uint8(0), shape))


def test_possible_dask_volume_is_rejected():
    with pytest.raises(InputError, match="axes"):
        denoise(dask.array.zeros((600, 512, 512)), 15, "tv")


@pytest.mark.parametrize("options", [{"axes": "YXC"}, {"channels": "independent"}])
def test_declared_channels_are_denoised(rng, options):
    assert denoise(rng.normal(100, 15, (24, 24, 20)), 15, "tv", **options).std() < 7


@pytest.mark.parametrize("channel_count", [2, 4])
@pytest.mark.parametrize("kind", ["gaussian", "counts"])
def test_noisy_last_channel_requires_channels(gray_image, rng, channel_count, kind):
    clean = np.dstack([gray_image] * channel_count)
    image = add_gaussian_noise(clean, 15) if kind == "gaussian" else rng.poisson(clean / 200).astype(np.uint8)
    sigma = 15 if kind == "gaussian" else 0.8
    for call in (
        lambda: denoise(image, sigma, "tv"),
        lambda: denoise_stack(image[None], sigma, "tv"),
        lambda: denoise(dask.array.from_array(image), sigma, "tv").compute(),
        lambda: patchprior.TotalVariation()(image, sigma),
        lambda: patchprior.fit_noise(image),
    ):
        with pytest.raises(InputError, match="channels='independent'"):
            call()
    assert (denoise(image, sigma, "tv", channels="independent")[..., -1] != image[..., -1]).any()
    for result in denoise(image, sigma, "tv", channels="colour"), denoise(image, sigma, "tv", axes="YXS"):
        np.testing.assert_array_equal(result[..., -1], image[..., -1])


@pytest.mark.parametrize("kind", ["opaque", "ramp", "disk", "photograph"])
def test_alpha_passes_through(gray_image, noisy, kind):
    rows, columns = np.indices(gray_image.shape)
    alpha = {
        "opaque": np.full(gray_image.shape, 255),
        "ramp": np.rint(1.3 * rows + 0.7 * columns),
        "disk": 255 * (np.hypot(rows - 48, columns - 56) < 20),
        "photograph": gray_image,
    }[kind]
    np.testing.assert_array_equal(denoise(np.dstack([noisy, alpha]), 15, "tv")[..., 1], alpha)


@pytest.mark.parametrize("name", IMAGE_FUNCTIONS)
def test_colors_under_zero_alpha_have_no_effect(noisy, rng, name):
    is_visible = np.hypot(*(np.indices(noisy.shape) - 48)) < 35
    images = [
        np.dstack([np.where(is_visible, noisy, hidden)] * 3 + [255 * is_visible]).astype(np.float32)
        for hidden in (0, rng.normal(0, 1000, noisy.shape))
    ]
    first, second = map(IMAGE_FUNCTIONS[name], images)
    np.testing.assert_array_equal(first[first[..., 3] > 0], second[first[..., 3] > 0])
    assert estimate_sigma(images[0]) == estimate_sigma(images[1])


def test_premultiplied_colors_under_zero_alpha_are_denoised(gray_image, noisy):
    alpha = np.float32(np.indices(noisy.shape)[1] > 100)
    image = ImageData(np.dstack([noisy, alpha]), "YXS", has_premultiplied_alpha=True)
    result = denoise(image, 15, "tv").data
    assert compute_psnr(result[..., 0], gray_image) > compute_psnr(noisy, gray_image) + 3
    np.testing.assert_array_equal(result[..., 1], alpha)


@pytest.mark.parametrize("name", IMAGE_FUNCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_masked_values_have_no_effect_and_stay_masked(noisy, name, dtype):
    mask = np.zeros(noisy.shape, bool)
    mask[20:30, 40:50] = True
    images = [np.ma.MaskedArray(np.where(mask, value, noisy).astype(dtype), mask) for value in (-9999, 0)]
    first, second = map(IMAGE_FUNCTIONS[name], images)
    assert first.mask.mean() == pytest.approx(mask.mean(), rel=0.3)
    assert first.dtype == (np.float32 if name == "rescale" else dtype)
    assert (first.data[first.mask] == -9999).all()
    np.testing.assert_array_equal(first.compressed(), second.compressed())


@pytest.mark.parametrize("name", IMAGE_FUNCTIONS)
@pytest.mark.parametrize("fill_value", [-3.4028235e38, 9.96921e36, 1e20])
def test_fill_value_acts_as_nan_and_is_kept(noisy, name, fill_value):
    noisy[20:30, 40:50] = np.nan
    expected = np.nan_to_num(IMAGE_FUNCTIONS[name](noisy), nan=fill_value)
    np.testing.assert_array_equal(IMAGE_FUNCTIONS[name](np.nan_to_num(noisy, nan=fill_value)), expected)


def test_resized_labels_are_not_interpolated(gray_image):
    labels = gray_image // 64 * 10
    channels = [patchprior.Channel(), patchprior.Channel("labels", is_auxiliary=True)]
    result = upscale(ImageData(np.stack([gray_image, labels]), "CYX", channels=channels), 2, "internal")
    np.testing.assert_array_equal(result.data[0], upscale(gray_image, 2, "internal"))
    np.testing.assert_array_equal(result.data[1], labels.repeat(2, 0).repeat(2, 1))


def test_large_units_are_not_fill_values(noisy):
    np.testing.assert_allclose(denoise(noisy * 1e30, 15e30, "tv") / 1e30, denoise(noisy, 15, "tv"), atol=0.1)


def test_lazy_and_stacked_masked_arrays_match_the_eager_result(noisy):
    masked = np.ma.masked_less(noisy, 20)
    expected = denoise(masked, 15, "nlm")
    for result in (
        denoise(dask.array.from_array(masked), 15, "nlm").compute(),
        denoise_stack(masked[None], 15, "nlm")[0],
    ):
        np.testing.assert_array_equal(result.mask, masked.mask)
        np.testing.assert_array_equal(result.data, expected.data)


def test_planes_and_chunks_share_one_normalization(rng):
    class ConstantPrior(patchprior.Prior):
        margin = 0

        def denoise_planes(self, planes, sigma):
            return np.full_like(planes, 0.5)

    stack = rng.normal(0, 5, (2, 96, 192)) + np.linspace(0, 1000, 192) + np.array([0, 3000])[:, None, None]
    lazy = denoise(dask.array.from_array(stack, (1, 48, 48)), 5, ConstantPrior()).compute()
    np.testing.assert_allclose(lazy, (stack.min() + stack.max()) / 2)
    np.testing.assert_array_equal(lazy, denoise_stack(stack, 5, ConstantPrior()))


@pytest.mark.parametrize("name", IMAGE_FUNCTIONS)
def test_data_array_keeps_its_labels(noisy, name):
    values = np.stack([noisy, noisy[::-1]])
    coordinates = {"band": ["red", "infrared"], "y": 10.0 * np.arange(96), "x": np.arange(112), "site": "A"}
    source = xr.DataArray(values, coordinates, ("band", "y", "x"), "reflectance", {"units": "%"})
    result = IMAGE_FUNCTIONS[name](source)
    assert (result.dims, result.name, result.attrs) == (source.dims, source.name, source.attrs)
    assert result.site == "A"
    zoom = result.sizes["y"] / 96
    np.testing.assert_allclose(result.y, 10 * ((np.arange(96 * zoom) + 0.5) / zoom - 0.5), atol=1e-9)
    np.testing.assert_array_equal(result.sel(band="infrared"), IMAGE_FUNCTIONS[name](values[1]))


def test_residual_of_data_array_keeps_its_labels(noisy):
    source = xr.DataArray(noisy, {"x": np.arange(112)}, ("y", "x"), attrs={"units": "%"})
    denoised = denoise(source, 15, "tv")
    xr.testing.assert_identical(patchprior.compute_residual(source, denoised), source.copy(data=noisy - denoised.data))


@pytest.mark.parametrize(
    "wrap", [dask.array.from_array, xr.DataArray, lambda image: xr.DataArray(image, dims=("y", "x", "c"))]
)
def test_array_like_is_one_image(color_image, wrap):
    noisy = add_gaussian_noise(color_image, 15)
    assert patchprior.fit_noise(wrap(noisy)).as_dict() == patchprior.fit_noise(noisy).as_dict()
    np.testing.assert_array_equal(denoise(wrap(noisy), 15, "tv"), denoise(noisy, 15, "tv"))


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr"])
def test_pillow_image_gives_its_colors(color_image, mode):
    image = PIL.Image.fromarray(color_image).convert(mode)
    np.testing.assert_array_equal(denoise(image, 15, "tv"), denoise(np.array(image.convert("RGB")), 15, "tv"))


@pytest.mark.parametrize(("black", "white"), [(-1, 1), (-0.5, 0.5), (0, 0.05), (0, 0.2), (0, 2)])
def test_recurrence_law_requires_data_range_of_other_floats(gray_image, black, white):
    image = black + (white - black) * (gray_image / 255)
    with pytest.raises(InputError, match="data_range"):
        patchprior.gradient_map(image)
    actual = patchprior.gradient_map(image, data_range=white - black)
    np.testing.assert_allclose(actual, patchprior.gradient_map(gray_image), atol=1e-2)


def test_recurrence_law_accepts_noisy_unit_range(gray_image):
    noisy = add_gaussian_noise(gray_image, 75) / 255
    np.testing.assert_array_equal(patchprior.gradient_map(noisy), patchprior.gradient_map(noisy, data_range=1))

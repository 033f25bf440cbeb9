"""`deblur` and `inpaint` return the kind of container that they were given."""

from functools import partial

import dask.array
import numpy as np
import pytest
import xarray

import patchprior
from patchprior import Channel, ImageData, InputError, Spacing

MASK = np.random.default_rng(0).random((24, 32)) < 0.3


@pytest.fixture(params=[partial(patchprior.deblur, kernel=1.0), partial(patchprior.inpaint, mask=MASK)])
def restore(request):
    return partial(request.param, prior="tv")


@pytest.fixture
def photo(color_image):
    return color_image[30:54, 30:62]


def test_restoration_returns_channels_first_tensor(restore, photo):
    torch = pytest.importorskip("torch")
    result = restore(torch.tensor(photo).permute(2, 0, 1)[None])
    np.testing.assert_array_equal(result[0].permute(1, 2, 0).numpy(), restore(photo), strict=True)


def test_restoration_returns_labeled_array(restore, photo):
    labeled = xarray.DataArray(photo.transpose(2, 0, 1), {"x": np.arange(32)}, ("band", "y", "x"), attrs={"a": 1})
    xarray.testing.assert_identical(restore(labeled), labeled.copy(data=restore(photo).transpose(2, 0, 1)))


def test_restoration_computes_dask_array(restore, photo):
    np.testing.assert_array_equal(restore(dask.array.from_array(photo, 16)), restore(photo), strict=True)


def test_restoration_preserves_masked_values(restore, photo):
    is_hidden = np.zeros(photo.shape, bool)
    is_hidden[:4] = ~MASK[:4, :, None]
    result = restore(np.ma.MaskedArray(photo, is_hidden))
    assert result.dtype == photo.dtype
    np.testing.assert_array_equal(result.mask, is_hidden)
    np.testing.assert_array_equal(result.data[is_hidden], photo[is_hidden])


@pytest.mark.parametrize("is_premultiplied", [False, True])
def test_restoration_preserves_alpha(restore, photo, is_premultiplied):
    alpha = np.full(MASK.shape, 250, np.uint8)
    result = restore(ImageData(np.dstack([photo, alpha]), "YXS", has_premultiplied_alpha=is_premultiplied))
    np.testing.assert_array_equal(result.data, np.dstack([restore(photo), alpha]), strict=True)


def test_restoration_preserves_metadata_and_auxiliary_channels_and_reports_progress(restore, photo):
    channels = [Channel(), Channel(is_auxiliary=True), Channel()]
    image = ImageData(photo.transpose(2, 0, 1), "CYX", channels=channels, spacing={"X": Spacing(0.5, "um")})
    completed_counts = []

    result = restore(image, progress_callback=lambda _, completed, total: completed_counts.append((completed, total)))

    np.testing.assert_array_equal(result.data[1], photo[..., 1])
    np.testing.assert_array_equal(result.data[2], restore(photo[..., 2]))
    assert (result.spacing, len(result.history)) == (image.spacing, 1)
    assert completed_counts == [(0, 3), (1, 3), (2, 3), (3, 3)]


def test_restoration_keeps_grayscale_rgb_gray(restore, photo):
    gray = photo[..., 0]
    np.testing.assert_array_equal(restore(np.dstack([gray] * 3)), np.dstack([restore(gray)] * 3))


def test_restoration_does_not_depend_on_worker_count(restore, photo):
    np.testing.assert_array_equal(restore(photo / 255, workers=1), restore(photo / 255, workers=3))


def test_restoration_rejects_mosaic_and_ambiguous_arrays(restore, photo, rng):
    with pytest.raises(InputError, match="demosaic"):
        restore(ImageData(photo[..., 0], "YX", bayer="RGGB"))
    with pytest.raises(InputError, match="axes"):
        restore(np.zeros((24, 32, 20)))
    with pytest.raises(InputError, match="channels='independent'"):
        restore(rng.normal(size=(24, 32, 2)))


def test_restoration_rejects_noisy_last_channel_of_tensor_and_labeled_array(restore, rng):
    torch = pytest.importorskip("torch")
    planes = rng.normal(size=(4, 24, 32))
    for image in torch.tensor(planes), xarray.DataArray(planes.transpose(1, 2, 0), dims=("y", "x", "rgba")):
        with pytest.raises(InputError, match="channels='independent'"):
            restore(image)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_bit_depth_of_source_file_does_not_affect_converted_image(restore, photo, dtype):
    values = photo[..., 0].astype(dtype)
    if dtype is np.float32:
        values[0, 0] = np.nan
    image = ImageData(values, "YX", metadata={"bit_depth": 12})
    for function in restore, partial(patchprior.denoise, sigma=5, prior="tv"):
        np.testing.assert_array_equal(function(image).data, function(values))

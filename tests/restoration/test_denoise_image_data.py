import dask.array
import numpy as np
import pytest

from patchprior import Channel, ImageData, InputError, Spacing, compute_residual, denoise


@pytest.fixture
def volume(rng):
    return rng.normal(1000, 20, (3, 2, 24, 28)).astype(np.uint16)


@pytest.mark.parametrize("wrap_array", [np.asarray, dask.array.from_array])
@pytest.mark.parametrize("axes", ["ZCYX", "CYXZ", "XZYC"])
def test_axes_select_the_planes(volume, axes, wrap_array):
    expected = np.array([[denoise(plane, 20, "tv") for plane in planes] for planes in volume])
    order = ["ZCYX".index(axis) for axis in axes]
    array = wrap_array(volume.transpose(order))
    result = denoise(array, 20, "tv", axes=axes)
    assert type(result) is type(array)
    np.testing.assert_array_equal(np.asarray(result), expected.transpose(order), strict=True)


def test_image_data_keeps_metadata_and_all_series(volume):
    image_data = ImageData(volume, "ZCYX", spacing={"Z": Spacing(2)}, other_series=[ImageData(volume[0, 0], "YX")])
    result = denoise(image_data, 20, "tv")
    assert result.spacing == image_data.spacing
    assert result.history[-1].parameters["noise"].white_sigma == 20
    np.testing.assert_array_equal(result.other_series[0].data, denoise(volume[0, 0], 20, "tv"))
    np.testing.assert_array_equal(compute_residual(image_data, result).data, volume - result.data.astype(float))
    with pytest.raises(InputError, match="contradicts"):
        denoise(image_data, 20, "tv", axes="TCYX")


@pytest.mark.parametrize("wrap_array", [np.asarray, dask.array.from_array])
def test_invalid_values_and_auxiliary_channels_are_copied(volume, wrap_array):
    volume[..., :5] = 0
    channels = [Channel(is_auxiliary=True), Channel()]
    image_data = ImageData(wrap_array(volume), "ZCYX", valid_mask=volume > 0, channels=channels)
    result = np.asarray(denoise(image_data, 20, "tv").data)
    np.testing.assert_array_equal(result[:, 0], volume[:, 0], strict=True)
    assert not result[..., :5].any()
    assert result[:, 1, :, 5:].std() < 10


def test_progress_callback_reports_each_plane_and_can_cancel(volume):
    reports = []

    def cancel_after_two_planes(description, completed, total):
        reports.append((completed, total))
        if completed == 2:
            raise TimeoutError

    with pytest.raises(TimeoutError):
        denoise(volume, 20, "tv", axes="ZCYX", progress_callback=cancel_after_two_planes)
    assert reports == [(0, 3), (1, 3), (2, 3)]

from dataclasses import replace

import numpy as np
import pytest
import tifffile
from astropy.io import fits

from patchprior import FileError, ImageData, InputError, Spacing, open_image, read_stack, save_image


def create_image_data(axes):
    shape = [{"T": 2, "Z": 3, "C": 4, "Y": 10, "X": 12, "S": 3}[axis] for axis in axes]
    return ImageData(np.random.default_rng(0).integers(255, size=shape, dtype=np.uint8), axes)


@pytest.mark.parametrize("channels", ["auto", "independent"])
@pytest.mark.parametrize("axes", ["YX", "XY", "SYX", "CZYX", "YXZ", "TZCYXS"])
def test_with_images_inverts_split_images(axes, channels):
    image_data = replace(create_image_data(axes), other_series=[create_image_data("CYX")])
    images = image_data.split_images(channels)
    assert {image.shape[:2] for image in images.values()} == {(10, 12)}
    result = image_data.with_images([~image for image in images.values()], channels)
    for series, original in zip(result.list_series(), image_data.list_series(), strict=True):
        np.testing.assert_array_equal(series.data, ~original.data, strict=True)


@pytest.mark.parametrize("axes", ["YX", "ZYY", "QYX", "ZCX", "YXS", None])
def test_invalid_axes_are_rejected(axes):
    with pytest.raises(InputError, match="axes"):
        ImageData(np.zeros((5, 6, 7)), axes)


def test_crop_and_zoom_update_geometry():
    image_data = replace(create_image_data("YX"), spacing={"X": Spacing(0.5, "um")}, bayer="RGGB")
    cropped = image_data.crop(1, 2, 4, 4)
    zoomed = cropped.with_images([np.zeros((8, 8))])
    assert cropped.bayer == "GRBG"
    assert zoomed.spacing == {"X": Spacing(0.25, "um")}
    assert zoomed.transform == (2, 1, 2, 1, True)


@pytest.mark.parametrize("axes", ["YX", "YXS", "YXC", "CYX", "TYX", "CZYX", "ZYXC", "TZCYXS"])
def test_tiff_round_trip_preserves_axes(axes, tmp_path):
    image_data = create_image_data(axes)
    save_image(tmp_path / "a.tif", image_data)
    result = open_image(tmp_path / "a.tif")
    assert result.axes == axes
    np.testing.assert_array_equal(result.data, image_data.data)


def test_save_image_does_not_need_the_source_file(tmp_path):
    volume = create_image_data("ZCYX").data
    metadata = {"axes": "ZCYX", "unit": "um", "spacing": 0.4}
    tifffile.imwrite(tmp_path / "a.tif", volume, imagej=True, resolution=(4, 4), metadata=metadata)
    fits.writeto(tmp_path / "a.fits", volume[0], fits.Header({"OBJECT": "M31"}))
    for path in list(tmp_path.iterdir()):
        image_data = open_image(path)
        path.unlink()
        save_image(path.with_stem("b"), image_data)
    assert fits.getval(tmp_path / "b.fits", "OBJECT") == "M31"
    assert open_image(tmp_path / "b.tif").spacing == {"X": (0.25, "um"), "Y": (0.25, "um"), "Z": (0.4, "um")}


def test_save_image_names_lost_metadata(tmp_path):
    with pytest.warns(UserWarning, match="metadata: Z spacing, bayer"):
        save_image(tmp_path / "a.npy", replace(create_image_data("ZYX"), spacing={"Z": Spacing(2)}, bayer="RGGB"))


def test_save_image_does_not_drop_series(tmp_path):
    with pytest.raises(FileError, match=r"use \.tif"):
        save_image(tmp_path / "a.png", replace(create_image_data("YX"), other_series=[create_image_data("YX")]))


@pytest.mark.parametrize(("suffix", "module"), [(".tif", "tiff.reading"), (".npy", "npy")])
def test_large_file_is_memory_mapped(suffix, module, tmp_path, monkeypatch):
    monkeypatch.setattr(f"patchprior.io.{module}.MIN_LAZY_BYTES", 100)
    image_data = create_image_data("ZYX")
    save_image(path := tmp_path / f"a{suffix}", image_data)
    assert isinstance(open_image(path).data, np.memmap)
    np.testing.assert_array_equal(read_stack(path), image_data.data)
    assert read_stack(path).flags.writeable

import json
import struct

import numpy as np
import pytest
import tifffile
from astropy.io import fits

from patchprior import FileError, open_image, read_image, read_stack, write_image, write_stack


@pytest.fixture
def volume(rng):
    return rng.integers(4000, size=(2, 3, 4, 20, 24), dtype=np.uint16)


@pytest.mark.parametrize("suffix", [".tif", ".fits", ".npy"])
@pytest.mark.parametrize("count", [1, 3, 4])
def test_stack_round_trip_does_not_turn_pages_into_colors(tmp_path, volume, suffix, count):
    write_stack(path := tmp_path / f"a{suffix}", volume[0, 0, :count])
    np.testing.assert_array_equal(read_stack(path), volume[0, 0, :count], strict=True)


def test_appended_pages_are_read_as_one_stack(tmp_path, volume):
    for page in volume[0, 0]:
        tifffile.imwrite(tmp_path / "a.tif", page, append=True)
    np.testing.assert_array_equal(read_stack(tmp_path / "a.tif"), volume[0, 0])


def test_imagej_keeps_its_axes_and_pixel_size(tmp_path, volume):
    source = tmp_path / "a.tif"
    metadata = {"axes": "TZCYX", "unit": "um", "spacing": 0.4, "finterval": 2.5}
    tifffile.imwrite(source, volume, imagej=True, resolution=(1 / 0.108, 1 / 0.108), metadata=metadata)
    pages = read_stack(source)
    assert pages.shape == (6, 20, 24, 4)
    assert open_image(source).axes == "TZCYX"
    write_stack(tmp_path / "b.tif", pages, like=source)
    with tifffile.TiffFile(tmp_path / "b.tif") as copy, tifffile.TiffFile(source) as original:
        np.testing.assert_array_equal(copy.asarray(), volume)
        assert copy.imagej_metadata == original.imagej_metadata
        assert copy.pages.first.resolution == pytest.approx(original.pages.first.resolution, rel=1e-9)


def test_ome_keeps_its_pixel_size_and_channel_names(tmp_path, volume):
    metadata = {"axes": "ZCYX", "PhysicalSizeX": 0.2, "Channel": {"Name": list("abcd")}}
    tifffile.imwrite(source := tmp_path / "a.ome.tif", volume[0], photometric="minisblack", metadata=metadata)
    write_stack(tmp_path / "b.tif", read_stack(source).repeat(2, 1).repeat(2, 2), like=source, zoom=2)
    with tifffile.TiffFile(tmp_path / "b.tif") as copy:
        assert copy.series[0].sizes == {"Z": 3, "C": 4, "Y": 40, "X": 48}
        assert 'PhysicalSizeX="0.1"' in copy.ome_metadata
        assert 'Name="d"' in copy.ome_metadata


def test_fits_keeps_its_header_and_other_extensions(tmp_path, volume):
    header = fits.Header({"OBJECT": "M31", "CRPIX1": 10.5, "CDELT1": 0.2})
    hdus = [
        fits.PrimaryHDU(),
        fits.ImageHDU(volume[0, 0, 0], header, "SCI"),
        fits.ImageHDU(volume[0, 0, 1], name="DQ"),
    ]
    fits.HDUList(hdus).writeto(source := tmp_path / "a.fits")
    write_image(tmp_path / "b.fits", read_image(source) / 2, like=source)
    np.testing.assert_array_equal(fits.getdata(tmp_path / "b.fits", "SCI"), volume[0, 0, 0] / 2)
    np.testing.assert_array_equal(fits.getdata(tmp_path / "b.fits", "DQ"), volume[0, 0, 1])
    write_image(tmp_path / "c.fits", np.zeros((40, 48)), like=source, zoom=2)
    assert [fits.getval(tmp_path / "c.fits", name, "SCI") for name in header] == ["M31", 20.5, 0.1]


@pytest.mark.parametrize("name", ["a.tif", "imagej.tif", "a.fits", "a.npy"])
def test_truncated_stack_is_rejected(tmp_path, volume, name):
    path = tmp_path / name
    pages = volume.reshape(-1, 20, 24)
    if name == "imagej.tif":
        tifffile.imwrite(path, pages, imagej=True, truncate=True)
    else:
        write_stack(path, pages)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(FileError, match="damaged"):
        read_stack(path)


def test_oversized_header_is_rejected_before_decoding(tmp_path):
    write_image(bitmap := tmp_path / "a.bmp", np.zeros((4, 4), np.uint8))
    bitmap.write_bytes(bitmap.read_bytes()[:18] + struct.pack("<ii", 40000, 40000) + bitmap.read_bytes()[26:])
    tifffile.imwrite(
        stack := tmp_path / "a.tif",
        np.zeros((4, 4), np.uint8),
        description="ImageJ=1\nimages=99999999\n",
        metadata=None,
    )
    for path in (bitmap, stack):
        with pytest.raises(FileError, match=r"over the limit|damaged"):
            read_stack(path)


def test_pickled_array_is_rejected(tmp_path):
    np.save(tmp_path / "a.npy", np.full((2, 2), None))
    with pytest.raises(FileError):
        read_image(tmp_path / "a.npy")


@pytest.mark.data
def test_ordinary_files_match_references(public_data_directory):
    directory = public_data_directory / "ordinary-files"
    for entry in json.loads((directory / "manifest.json").read_bytes()):
        pixels = (read_stack if entry["stack"] else read_image)(directory / entry["file"])
        expected = np.load(directory / entry["truth"])
        assert pixels.shape == expected.shape, entry
        errors = np.abs(pixels / (np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1) - expected)
        lossy = entry["tol"] >= 0.01  # The reference is the image before compression.
        assert (np.nanmean(errors) if lossy else np.nanmax(errors)) <= entry["tol"], entry


@pytest.mark.data
def test_science_files_match_references(public_data_directory):
    for path in (public_data_directory / "science-files").iterdir():
        np.testing.assert_array_equal(read_stack(path).squeeze(), np.load(path.with_suffix(".npy")), strict=True)


@pytest.mark.data
def test_pngsuite_matches_libpng(public_data_directory):
    import imagecodecs

    for path in (public_data_directory / "pngsuite").glob("*.png"):
        np.testing.assert_array_equal(read_image(path), imagecodecs.png_decode(path.read_bytes()), path.name)

"""Regions of a lazily opened file equal those of the decoded file, and writers accept such data."""

import numpy as np
import pytest
import tifffile

from patchprior import Channel, FileError, ImageData, InputError, open_image, save_image
from patchprior.image import lazy_array
from patchprior.image.lazy_array import LazyArray
from patchprior.io import decoding, reading
from patchprior.io.reading import open_image_lazily

GRAY = {"photometric": "minisblack"}
PALETTE = np.random.default_rng(0).integers(256, size=(3, 256), dtype=np.uint16) * 257
TIFF_CASES = {
    "contiguous": ((5, 37, 45), "u2", GRAY),
    "big-endian ImageJ": ((3, 4, 2, 37, 45), "u2", {"imagej": True, "byteorder": ">"}),
    "truncated ImageJ": ((5, 37, 45), "f4", {"imagej": True, "truncate": True, "metadata": {"axes": "TYX"}}),
    "BigTIFF strips": ((5, 37, 45), "i2", GRAY | {"bigtiff": True, "compression": "lzw", "rowsperstrip": 7}),
    "OME tiles": ((2, 5, 37, 45), "f4", GRAY | {"ome": True, "compression": "zstd", "tile": (16, 32)}),
    "uncompressed tiles": ((5, 37, 45), "u1", GRAY | {"tile": (16, 16)}),
    "predictor": ((5, 37, 45), "u2", GRAY | {"compression": "zlib", "predictor": True, "byteorder": ">"}),
    "RGB": ((5, 37, 45, 3), "u1", {"photometric": "rgb"}),
    "JPEG": ((5, 37, 45, 3), "u1", {"photometric": "rgb", "compression": "jpeg", "rowsperstrip": 16}),
    "planar": ((5, 3, 37, 45), "u2", {"photometric": "rgb", "planarconfig": "separate"}),
    "planar tiles": ((5, 3, 37, 45), "u2", {"photometric": "rgb", "planarconfig": "separate", "tile": (16, 16)}),
    "12 bits": ((5, 37, 45), "u2", GRAY | {"bitspersample": 12}),
    "bilevel": ((5, 37, 45), "?", GRAY),
    "min-is-white": ((5, 37, 45), "u1", {"photometric": "miniswhite"}),
    "palette": ((5, 37, 45), "u1", {"photometric": "palette", "colormap": PALETTE}),
    "unknown axes": ((2, 5, 37, 45), "u1", GRAY),
    **{f"orientation {code}": ((5, 37, 45), "u1", GRAY | {"extratags": [(274, "H", 1, code)]}) for code in range(2, 9)},
}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(reading, "MIN_STREAMING_BYTES", 1)
    monkeypatch.setattr(lazy_array, "MAX_SLAB_BYTES", 7000)


def assert_regions_match(path, rng):
    pairs = zip(open_image_lazily(path).list_series(), open_image(path).list_series(), strict=True)
    for actual, expected in pairs:
        assert isinstance(actual.data, LazyArray)
        assert (actual.sizes, actual.spacing) == (expected.sizes, expected.spacing)
        np.testing.assert_array_equal(np.asarray(actual.data), expected.data, strict=True)
        for _ in range(8):
            region = tuple(slice(*sorted(rng.choice(size + 1, 2, replace=False))) for size in expected.data.shape)
            np.testing.assert_array_equal(actual.data[region], expected.data[region], strict=True)


@pytest.mark.parametrize("case", TIFF_CASES)
def test_lazy_tiff_is_read_and_written_like_decoded_one(tmp_path, rng, case):
    shape, dtype, options = TIFF_CASES[case]
    path = tmp_path / "input.tif"
    tifffile.imwrite(path, rng.integers(2 if dtype == "?" else 256, size=shape).astype(dtype), **options)

    assert_regions_match(path, rng)

    save_image(tmp_path / "lazy.tif", open_image_lazily(path))
    np.testing.assert_array_equal(open_image(tmp_path / "lazy.tif").data, open_image(path).data, strict=True)


@pytest.mark.parametrize("compressions", [(None, "lzw", None, "zlib"), (None,) * 9])
def test_lazy_tiff_reads_appended_pages(tmp_path, rng, compressions):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        for compression in compressions:
            plane = rng.integers(999, size=(37, 45), dtype=np.uint16)
            writer.write(plane, compression=compression, rowsperstrip=3, metadata=None)

    assert_regions_match(tmp_path / "a.tif", rng)


@pytest.mark.parametrize("suffix", [".zarr", ".ome.tif"])
@pytest.mark.parametrize("axes", ["TZCYX", "ZTYXS", "CZYXS"])
def test_lazy_series_are_converted_between_formats(tmp_path, rng, suffix, axes):
    first, second = (rng.random([{"Y": 20, "X": 24, "S": 3}.get(axis, 2) for axis in axes], "f4") for _ in range(2))
    image = ImageData(first, axes, other_series=[ImageData(second, axes)])
    save_image(tmp_path / f"input{suffix}", image)
    assert_regions_match(tmp_path / f"input{suffix}", rng)

    save_image(tmp_path / f"copy{suffix}", open_image_lazily(tmp_path / f"input{suffix}"))

    copied = open_image(tmp_path / f"copy{suffix}", series=1)
    np.testing.assert_array_equal(copied.data, open_image(tmp_path / f"input{suffix}", series=1).data)
    np.testing.assert_array_equal(np.sort(copied.data, None), np.sort(second, None))


@pytest.mark.parametrize("suffix", [".tif", ".ome.tif", ".zarr"])
def test_writer_reads_at_most_one_slab_at_a_time(tmp_path, rng, suffix):
    values = rng.integers(999, size=(30, 2, 20, 24), dtype=np.uint16)
    region_bytes = []

    def read_region(region):
        region_bytes.append(values[region].nbytes)
        return values[region]

    data = LazyArray(values.shape, values.dtype, read_region)
    save_image(tmp_path / f"a{suffix}", ImageData(data, "ZCYX", channels=[Channel("a"), Channel("b")]))

    assert max(region_bytes) <= lazy_array.MAX_SLAB_BYTES
    result = open_image(tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(result.data.transpose([result.axes.index(axis) for axis in "ZCYX"]), values)


@pytest.mark.parametrize("suffix", [".tif", ".zarr"])
def test_value_limit_applies_to_one_plane_of_lazy_stack(tmp_path, monkeypatch, suffix):
    save_image(tmp_path / f"a{suffix}", ImageData(np.ones((5, 20, 24), np.uint8), "ZYX"))
    monkeypatch.setattr(decoding, "MAX_VALUE_COUNT", 20 * 24)

    assert open_image_lazily(tmp_path / f"a{suffix}").data[4].sum() == 20 * 24
    with pytest.raises(FileError, match="over the limit"):
        open_image(tmp_path / f"a{suffix}")


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_reading_beyond_end_of_truncated_tiff_raises(tmp_path, rng, compression):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, rng.integers(256, size=(5, 64, 64), dtype=np.uint8), compression=compression)
    image = open_image_lazily(path)
    path.write_bytes(path.read_bytes()[:-3000])

    with pytest.raises(FileError, match="is damaged"):
        image.data[4]


@pytest.mark.parametrize("index", [np.s_[::2], np.s_[3:3]])
def test_lazy_array_rejects_strided_and_empty_slices(index):
    with pytest.raises(InputError, match="step of 1"):
        LazyArray((4, 4), np.dtype(float), np.ones((4, 4)).__getitem__)[index]


@pytest.mark.parametrize("is_imagej", [False, True])
def test_lazy_stack_above_classic_limit_is_bigtiff_or_truncated_imagej(tmp_path, rng, monkeypatch, is_imagej):
    values = rng.integers(999, size=(9, 37, 45), dtype=np.uint16)
    tifffile.imwrite(tmp_path / "input.tif", values, imagej=is_imagej, metadata={"axes": "TYX"})
    monkeypatch.setattr("patchprior.io.tiff.writing._MAX_CLASSIC_BYTES", values.nbytes - 1)

    save_image(tmp_path / "output.tif", open_image_lazily(tmp_path / "input.tif"))

    with tifffile.TiffFile(tmp_path / "output.tif") as file:
        assert (file.is_bigtiff, len(file.pages)) == ((False, 1) if is_imagej else (True, 9))
        np.testing.assert_array_equal(file.asarray(), values)

"""TIFF series, sample values, codecs and tags. GDAL and Pillow, which use libtiff, read the outputs."""

import warnings
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest
import rasterio
import tifffile

from patchprior import ImageData, Spacing, compute_residual, denoise, open_image, read_image, read_stack, save_image

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source.tif"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output.tif"


def read_with_gdal(path):
    with rasterio.open(path) as dataset:
        return np.moveaxis(dataset.read(), 0, -1).squeeze()


def test_half_size_page_is_a_series(source, output, gray_image):
    with tifffile.TiffWriter(source) as writer:
        for page in (gray_image, gray_image[::2, ::2]):
            writer.write(page, metadata=None)
    save_image(output, open_image(source))
    with PIL.Image.open(output) as image:
        image.seek(1)
        np.testing.assert_array_equal(image, gray_image[::2, ::2])
    assert len(open_image(output).list_series()) == 2


def test_flagged_thumbnail_is_skipped_and_named(source, output, gray_image):
    with tifffile.TiffWriter(source) as writer:
        writer.write(gray_image[::5, ::5], metadata=None, subfiletype=1)
        writer.write(gray_image, metadata=None)
    np.testing.assert_array_equal(read_image(source), gray_image)
    with pytest.warns(UserWarning, match="reduced-resolution"):
        save_image(output, open_image(source))


def test_page_order_does_not_depend_on_compression(source, rng):
    pages = rng.integers(256, size=(3, 8, 9), dtype=np.uint8)
    with tifffile.TiffWriter(source) as writer:
        for page, compression in zip(pages, ("zlib", None, "zlib"), strict=True):
            writer.write(page, metadata=None, compression=compression)
    np.testing.assert_array_equal(open_image(source).data, pages)


@pytest.mark.parametrize("shape", [(2, 5, 8, 9), (2, 5, 8, 9, 3)])
def test_unnamed_axes_keep_their_shape(source, output, rng, shape):
    data = rng.integers(256, size=shape, dtype=np.uint8)
    tifffile.imwrite(source, data)
    save_image(output, open_image(source))
    np.testing.assert_array_equal(tifffile.imread(output), data)


@pytest.mark.parametrize(
    ("compression", "expected_compression"),
    [(name, name) for name in ("lzw", "zstd", "lzma", "packbits")]
    + [(name, "adobe_deflate") for name in ("zlib", "jpeg2000", "jpegxl", "lerc", "png")],
)
def test_codec_is_decoded_and_output_stays_compressed(source, output, color_image, compression, expected_compression):
    tifffile.imwrite(source, color_image, compression=compression, tile=(32, 32))
    save_image(output, open_image(source))
    np.testing.assert_array_equal(read_with_gdal(output), color_image)
    with tifffile.TiffFile(output) as file:
        assert file.pages.first.compression.name.lower() == expected_compression
        assert file.pages.first.tile == (32, 32)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "int8", "float16"])
@pytest.mark.parametrize("axes", ["YXS", "YXC"])
def test_any_dtype_and_channel_count_round_trips(output, rng, dtype, axes):
    data = rng.integers(100, size=(8, 9, 3 if axes == "YXS" else 5)).astype(dtype)
    save_image(output, ImageData(data, axes))
    assert open_image(output).axes == axes
    np.testing.assert_array_equal(open_image(output).data, data, strict=True)


@pytest.mark.parametrize(("axes", "shape"), [("YXC", (8, 9, 5)), ("YXC", (8, 9, 3)), ("TYXC", (2, 8, 9, 5))])
@pytest.mark.filterwarnings("ignore::DeprecationWarning:tifffile")
def test_trailing_channel_axis_is_obeyed(source, output, rng, axes, shape):
    data = rng.integers(256, size=shape, dtype=np.uint8)
    tifffile.imwrite(source, data, metadata={"axes": axes})
    save_image(output, open_image(source))
    assert open_image(source).axes == open_image(output).axes == axes
    np.testing.assert_array_equal(tifffile.imread(output), data)


@pytest.mark.parametrize(
    ("photometric", "shape"), [("rgb", (3, 8, 9)), ("rgb", (2, 3, 8, 9)), ("minisblack", (6, 8, 9))]
)
def test_planar_layout_is_kept(source, output, rng, photometric, shape):
    data = rng.integers(256, size=shape, dtype=np.uint8)
    tifffile.imwrite(source, data, photometric=photometric, planarconfig="separate")
    save_image(output, open_image(source))
    np.testing.assert_array_equal(read_stack(output).squeeze(), np.moveaxis(data, -3, -1))
    np.testing.assert_array_equal(tifffile.imread(output), data)


def test_12_bit_rgb_keeps_its_units_and_depth(source, output, color_image):
    data = np.minimum(color_image * np.uint16(24), 4095)
    tifffile.imwrite(source, data, bitspersample=12)
    denoised = denoise(open_image(source), 100, "bm3d-fast")
    save_image(output, denoised)
    assert denoised.data.mean() == pytest.approx(data.mean(), rel=0.01)
    np.testing.assert_array_equal(read_with_gdal(output), denoised.data)
    with rasterio.open(output) as dataset:
        assert dataset.tags(1, "IMAGE_STRUCTURE")["NBITS"] == "12"


def test_unspecified_fourth_band_is_data(source, output, rng):
    data = rng.normal(100, 10, (32, 32, 4)).astype(np.uint8)
    tifffile.imwrite(source, data, photometric="rgb", extrasamples=["unspecified"])
    save_image(output, denoise(open_image(source), 10, "tv"))
    assert read_with_gdal(output)[..., 3].std() < 5
    with rasterio.open(output) as dataset:
        assert [band.name for band in dataset.colorinterp] == ["red", "green", "blue", "undefined"]


def test_alpha_after_many_bands_is_not_denoised(source, output, rng):
    data = rng.normal(100, 10, (32, 32, 5)).astype(np.uint8)
    tifffile.imwrite(source, data, photometric="minisblack", planarconfig="contig", extrasamples=[0, 0, 0, 2])
    save_image(output, denoise(open_image(source), 10, "tv"))
    np.testing.assert_array_equal(read_with_gdal(output)[..., 4], data[..., 4])
    with rasterio.open(output) as dataset:
        assert dataset.colorinterp[4].name == "alpha"


@pytest.mark.parametrize(("mode", "tolerance"), [("P", 0), ("CMYK", 1), ("YCbCr", 2), ("1", 0)])
@pytest.mark.parametrize("page_count", [1, 2])
def test_color_spaces_match_pillow(source, color_image, mode, tolerance, page_count):
    image = PIL.Image.fromarray(color_image).convert(mode)
    image.save(source, save_all=True, append_images=[image] * (page_count - 1))
    expected = np.array([image.convert("L" if mode == "1" else "RGB")] * page_count, int)
    np.testing.assert_allclose(read_stack(source), expected, atol=tolerance)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_does_not_depend_on_color_space(source, output, color_image, orientation):
    for path, mode in ((source, "YCbCr"), (output, "RGB")):
        PIL.Image.fromarray(color_image).convert(mode).save(path, tiffinfo={274: orientation})
    np.testing.assert_allclose(read_image(source), read_image(output).astype(int), atol=3)


def test_signed_min_is_white_is_read_as_stored(source, output):
    data = np.arange(-20, 22, dtype=np.int16).reshape(6, 7)
    tifffile.imwrite(source, data, photometric="miniswhite")
    save_image(output, open_image(source))
    np.testing.assert_array_equal(read_image(source), data)
    with tifffile.TiffFile(output) as file:
        assert file.pages.first.photometric.name == "MINISWHITE"


def test_premultiplied_alpha_stays_labeled(source, output):
    data = np.full((6, 7, 4), (50, 25, 0, 102), np.uint8)
    tifffile.imwrite(source, data, extrasamples=["assocalpha"])
    save_image(output, open_image(source))
    np.testing.assert_array_equal(tifffile.imread(output), data)
    with PIL.Image.open(output) as image:
        np.testing.assert_allclose(np.array(image, int), read_image(source), atol=1)
        assert image.getpixel((0, 0))[0] == 125


def test_descriptive_tags_exif_and_history_are_stored(source, output, gray_image):
    exif = PIL.Image.Exif()
    exif.update({270: "A specimen", 305: "Scanner 1", 315: "0561", 65000: "private", 34665: {34855: 3200}})
    PIL.Image.fromarray(gray_image).save(source, exif=exif.tobytes())
    with pytest.warns(UserWarning, match="metadata: TIFF tag 65000$"):
        save_image(output, denoise(open_image(source), 5, "tv"))
    with PIL.Image.open(output) as image:
        assert [image.tag_v2[code] for code in (270, 305, 315)] == ["A specimen", "Scanner 1", "0561"]
        assert image.tag_v2[37395].startswith("patchprior denoise")
        assert image.getexif().get_ifd(34665)[34855] == 3200


def test_spacing_without_a_standard_field_round_trips(output):
    image_data = ImageData(np.zeros((2, 6, 7)), "ZYX", spacing={"Z": Spacing(2), "X": Spacing(0.5, "arcsec")})
    save_image(output, image_data)
    assert open_image(output).spacing == image_data.spacing


class TestImageJ:
    @pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
    def test_lut_is_a_display_setting(self, source, output, gray_image, dtype):
        colormap = np.random.default_rng(0).integers(256, size=(3, 256), dtype=np.uint16) * 256
        tifffile.imwrite(source, gray_image.astype(dtype), imagej=True, colormap=colormap)
        save_image(output, open_image(source))
        with PIL.Image.open(output) as image:
            np.testing.assert_array_equal(image, gray_image)
            assert image.tag_v2[320] == tuple(colormap.ravel())

    def test_fields_are_kept_and_origin_follows_the_grid(self, source, output):
        fields = {"mode": "composite", "xorigin": -10.0, "Info": "Notes µ", "Labels": ["0561", "b"], "code": "0561"}
        luts = [np.full((3, 256), value, np.uint8) for value in (1, 2)]
        metadata = {"axes": "CYX", "unit": "µm", "LUTs": luts, "ROI": b"Iout" + bytes(60), **fields}
        tifffile.imwrite(source, np.zeros((2, 8, 8), np.uint16), imagej=True, resolution=(4, 4), metadata=metadata)
        cropped = open_image(source).crop(2, 0, 4, 4)
        with pytest.warns(UserWarning, match="metadata: ImageJ ROI$"):
            save_image(output, cropped.with_stack(np.zeros((1, 8, 8, 2), np.uint16), 2))
        with PIL.Image.open(output) as image:
            assert {"mode=composite", "xorigin=-24.0", "code=0561", r"unit=\u00B5m"} <= set(image.tag_v2[270].split())
            assert image.tag_v2[282] == 8
        with tifffile.TiffFile(output) as file:
            assert [file.imagej_metadata[key] for key in ("Info", "Labels")] == ["Notes µ", ["0561", "b"]]
            np.testing.assert_array_equal(file.imagej_metadata["LUTs"], luts)

    def test_48_bit_composite_has_independent_channels(self, source, output, color_image):
        data = color_image * np.uint16(9)
        tifffile.imwrite(source, data, description="ImageJ=1.54f\nchannels=3\nmode=composite\n", metadata=None)
        save_image(output, open_image(source))
        assert open_image(source).has_independent_channels()
        np.testing.assert_array_equal(read_image(output), data)

    def test_rgb_residual_keeps_its_calibration(self, source, output, color_image):
        metadata = {"axes": "ZYXS", "unit": "um", "spacing": 3}
        tifffile.imwrite(source, np.stack([color_image] * 2), imagej=True, resolution=(4, 4), metadata=metadata)
        noisy = open_image(source)
        with pytest.warns(UserWarning, match="metadata: imagej$"):
            save_image(output, compute_residual(noisy, replace(noisy, data=noisy.data // 2)))
        assert open_image(output).spacing == {"X": (0.25, "µm"), "Y": (0.25, "µm"), "Z": (3, "µm")}
        np.testing.assert_array_equal(tifffile.imread(output), noisy.data - noisy.data // 2)


class TestGeoTiff:
    def write_raster(self, path, data, rotation=0, area_or_point="Area", **options):
        transform = rasterio.Affine(10, rotation, 500000, rotation, -20, 1000000)
        profile = {"width": data.shape[1], "height": data.shape[0], "count": 1, "dtype": data.dtype}
        with rasterio.open(path, "w", crs="EPSG:32631", transform=transform, **profile, **options) as dataset:
            dataset.write(data, 1)
            dataset.update_tags(AREA_OR_POINT=area_or_point)
            dataset.update_tags(1, STATISTICS_MEAN="5", WAVELENGTH="0865")
        return transform

    @pytest.mark.parametrize(("dtype", "nodata"), [("float32", -3.4e38), ("int16", -9999), ("uint8", 0)])
    def test_nodata_and_georeference_are_kept(self, source, output, rng, dtype, nodata):
        data = rng.normal(100, 10, (40, 48)).astype(dtype)
        data[:, :10] = nodata
        transform = self.write_raster(source, data, nodata=nodata)
        save_image(output, denoise(open_image(source), 10, "tv"))
        with rasterio.open(output) as dataset:
            assert (dataset.crs.to_epsg(), dataset.transform) == (32631, transform)
            assert dataset.tags(1) == {"WAVELENGTH": "0865"}
            result = dataset.read(1, masked=True)
        np.testing.assert_array_equal(result.mask, data == data[0, 0])
        assert np.sqrt(np.mean((result.compressed() - 100.0) ** 2)) < 5

    def test_valid_result_does_not_become_nodata(self, source, output):
        self.write_raster(source, np.uint8([[0, 1, 2]]), nodata=0)
        save_image(output, replace(open_image(source), data=np.uint8([[0, 0, 2]])))
        assert read_with_gdal(output).tolist() == [0, 1, 2]

    def test_rpc_follows_crop_and_zoom(self, source, output):
        coefficients = [0, 0, 20, 10, 0, 0, 0, 30, 40, 1, 1, 1] + [1] * 80
        tifffile.imwrite(source, np.zeros((50, 40), np.uint8), extratags=[(50844, "d", 92, coefficients)])
        save_image(output, open_image(source).crop(3, 5, 10, 10).with_images([np.zeros((20, 20), np.uint8)]))
        with rasterio.open(output) as dataset:
            rpcs = dataset.rpcs
        assert (rpcs.line_off, rpcs.samp_off, rpcs.line_scale, rpcs.samp_scale) == (30.5, 14.5, 60, 80)

    def test_internal_mask_is_kept(self, source, output, gray_image):
        self.write_raster(source, gray_image)
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(source, "r+") as dataset:
            dataset.write_mask(gray_image > 50)
        save_image(output, open_image(source))
        with rasterio.open(output) as dataset:
            np.testing.assert_array_equal(dataset.read_masks(1) > 0, gray_image > 50)

    @pytest.mark.parametrize("rotation", [0, 3])
    @pytest.mark.parametrize("area_or_point", ["Area", "Point"])
    def test_corners_stay_in_place_after_crop_and_zoom(self, source, output, rotation, area_or_point):
        transform = self.write_raster(source, np.zeros((50, 40), np.uint8), rotation, area_or_point)
        save_image(output, open_image(source).crop(3, 5, 33, 40).with_images([np.zeros((60, 50), np.uint8)]))
        with rasterio.open(output) as dataset, warnings.catch_warnings(action="ignore"):
            assert dataset.transform * (0, 0) == pytest.approx(transform * (3, 5), abs=1e-6)
            assert dataset.transform * (50, 60) == pytest.approx(transform * (36, 45), abs=1e-6)

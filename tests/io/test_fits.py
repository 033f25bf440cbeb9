"""FITS extensions, color, compression and coordinates. CFITSIO reads the outputs."""

import fitsio
import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from patchprior import ImageData, denoise, open_image, read_image, read_stack, save_image, upscale, warp
from patchprior.cli.app import main


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source.fits"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output.fits"


@pytest.fixture
def frames(rng):
    return rng.normal(100, 10, (4, 32, 40)).astype(np.float32)


def write_extensions(path, *extensions):
    fits.HDUList([fits.PrimaryHDU(), *(fits.ImageHDU(data, name=name) for name, data in extensions)]).writeto(path)


@pytest.mark.parametrize("names", [("CCD1", "CCD2", "CCD3"), ("SCI",) * 3, (None,) * 3, ("LEFT", "MIDDLE", "RIGHT")])
def test_each_chip_is_denoised(source, output, frames, names):
    write_extensions(source, *zip(names, (frames[0], frames[1], frames[2, :24]), strict=True))
    save_image(output, denoise(open_image(source), 10, "tv"))
    for index, name in enumerate(names, 1):
        data, header = fitsio.read(output, index, header=True)
        assert data.std() < 5
        assert header.get("EXTNAME") == name
        assert any("patchprior denoise" in str(record) for record in header.records())


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_unnamed_mask_is_copied(source, output, frames, dtype):
    mask = (frames[1] > 100).astype(dtype)
    write_extensions(source, (None, frames[0]), (None, mask))
    save_image(output, denoise(open_image(source), 10, "tv"))
    np.testing.assert_array_equal(fitsio.read(output, 2), mask)


@pytest.mark.parametrize(
    "process", [lambda image: warp(image, np.ones((*image.data.shape, 2))), lambda image: upscale(image, 1, "internal")]
)
def test_library_calls_invalidate_error_map(source, output, frames, process):
    write_extensions(source, ("ERR", frames[1]), ("SCI", frames[0]))
    with pytest.warns(UserWarning, match="INPUT_ERR"):
        save_image(output, process(open_image(source)))
    with fitsio.FITS(output) as file:
        assert file[1].get_extname() == "INPUT_ERR"


def test_error_map_is_renamed_and_other_extensions_are_copied(source, output, frames):
    write_extensions(source, ("ERR", frames[1]), ("SCI", frames[0]), ("DQ", frames[2].astype(np.uint16)))
    fits.append(source, np.array([(1, 2.5)], [("id", "i4"), ("flux", "f8")]))
    with pytest.warns(UserWarning, match="INPUT_ERR"):
        save_image(output, denoise(open_image(source), 10, "tv"))
    with fitsio.FITS(output) as file:
        assert [hdu.get_extname() for hdu in file] == ["", "INPUT_ERR", "SCI", "DQ", ""]
        np.testing.assert_array_equal(file[1].read(), frames[1])
        np.testing.assert_array_equal(file[3].read(), frames[2].astype(np.uint16))
        assert file[4].read().tolist() == [(1, 2.5)]
    with pytest.warns(UserWarning, match="FITS extension DQ, FITS extension ERR"):
        save_image(output, open_image(source).crop(1, 1, 8, 8))
    assert len(fitsio.FITS(output)) == 3


@pytest.mark.parametrize("suffix", [".fits", ".fits.gz", ".fits.fz"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16", "int32", "float32", "float64"])
def test_compression_is_lossless(source, tmp_path, frames, suffix, dtype):
    fits.writeto(source, frames.astype(dtype), fits.Header({"OBJECT": "M31"}))
    save_image(output := tmp_path / f"output{suffix}", open_image(source))
    data, header = fitsio.read(output, header=True)
    np.testing.assert_array_equal(data, frames.astype(dtype))
    np.testing.assert_array_equal(read_stack(output), frames.astype(dtype), strict=True)
    assert header["OBJECT"] == "M31"
    assert ("ZCMPTYPE" in header, output.read_bytes()[:2] == b"\x1f\x8b") == (".fz" in suffix, ".gz" in suffix)


def test_file_that_cfitsio_compressed_is_read(source, output, frames):
    fitsio.write(source, frames[0].astype(np.int32), compress="rice", extname="SCI")
    fitsio.write(source, frames[1].astype(np.int16), compress="rice", extname="DQ")
    save_image(output, open_image(source))
    for name, frame in zip(("SCI", "DQ"), frames, strict=False):
        np.testing.assert_array_equal(fitsio.read(output, name), frame.astype(int))


def test_blank_pixels_become_nan(source, output, frames):
    data = frames[0].astype(np.uint16)
    data[:, :5] = 0
    fits.writeto(source, data, fits.Header({"BLANK": -32768}))
    save_image(output, denoise(open_image(source), 10, "tv"))
    result = fitsio.read(output)
    assert np.isnan(result[:, :5]).all()
    assert result[:, 5:].min() > 80


def test_tab_in_card_becomes_space(source, output, frames):
    fits.writeto(source, frames[0], fits.Header({"OBJECT": "a_b"}))
    source.write_bytes(source.read_bytes().replace(b"a_b", b"a\tb"))
    save_image(output, open_image(source))
    assert fitsio.read_header(output)["OBJECT"] == "a b"


@pytest.mark.parametrize(
    ("cards", "expected_pattern"), [({}, "RGGB"), ({"XBAYROFF": 1}, "GRBG"), ({"ROWORDER": "BOTTOM-UP"}, "GBRG")]
)
def test_bayer_pattern_is_read_and_follows_a_crop(source, output, frames, cards, expected_pattern):
    fits.writeto(source, frames[0], fits.Header({"BAYERPAT": "RGGB", **cards}))
    assert open_image(source).bayer == expected_pattern
    save_image(output, open_image(source).crop(1, 1, 10, 10))
    assert open_image(output).bayer == expected_pattern[::-1]


def test_three_unlabeled_planes_are_independent_or_colors(source, output, tmp_path, color_image):
    planes = np.moveaxis(color_image, 2, 0)
    fits.writeto(source, planes)
    assert open_image(source).has_independent_channels()
    np.testing.assert_array_equal(read_stack(source), planes)
    arguments = ["denoise", str(source), "--channels", "colour", "--prior", "tv", "--sigma", "5", "-o"]
    assert main([*arguments, str(tmp_path / "a.png")]) == main([*arguments, str(output)]) == 0
    np.testing.assert_array_equal(np.moveaxis(fitsio.read(output), 0, 2), read_image(tmp_path / "a.png"))
    assert open_image(output).axes == "SYX"


def test_named_axes_round_trip(output, frames):
    save_image(output, ImageData(frames.reshape(2, 2, 32, 40), "TCYX"))
    assert open_image(output).sizes == {"T": 2, "C": 2, "Y": 32, "X": 40}


@pytest.mark.parametrize("key", ["", "A"])
@pytest.mark.parametrize(
    "cards",
    [
        {"CDELT1": -1e-3, "CDELT2": 2e-3},
        {"CD1_1": -1e-3, "CD1_2": 3e-4, "CD2_1": 2e-4, "CD2_2": 1e-3},
        {"PC1_1": -1e-3, "PC1_2": 3e-4, "PC2_1": 2e-4, "PC2_2": 1e-3},
        {"CDELT1": -1e-3, "CDELT2": 2e-3, "PC1_2": 0.3},
        {"CDELT1": -1e-3, "CDELT2": 2e-3, "CROTA2": 30.0},
        {"CDELT1": -1e-3, "CDELT2": 2e-3, "A_ORDER": 2, "B_ORDER": 2, "A_1_1": 1e-4, "B_0_2": 2e-4},
    ],
)
@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_world_coordinates_follow_crop_and_zoom(source, output, cards, key):
    projection = "TAN-SIP" if "A_ORDER" in cards else "TAN"
    cards = cards | {"CTYPE1": f"RA---{projection}", "CTYPE2": f"DEC--{projection}", "CRVAL1": 10.0, "CRPIX2": 17.0}
    cards["CRPIX1"] = 4.0
    header = {name + ("" if name.startswith(("A_", "B_", "CROTA")) else key): value for name, value in cards.items()}
    fits.writeto(source, np.zeros((410, 40)), fits.Header(header))
    save_image(output, open_image(source).crop(3, 5, 33, 400).with_images([np.zeros((600, 50))]))
    expected = WCS(fits.getheader(source), key=key or " ").all_pix2world([[2.5, 4.5], [35.5, 404.5]], 0)
    corners = WCS(fits.getheader(output), key=key or " ").all_pix2world([[-0.5, -0.5], [49.5, 599.5]], 0)
    np.testing.assert_allclose(corners, expected, rtol=0, atol=1e-9)


def test_crop_at_the_origin_removes_pixel_sections(source, output, frames):
    fits.writeto(source, frames[0], fits.Header({"DATASEC": "[1:40,1:32]"}))
    save_image(output, open_image(source).crop(0, 0, 40, 32))
    assert fitsio.read_header(output)["DATASEC"] == "[1:40,1:32]"
    with pytest.warns(UserWarning, match="pixel sections"):
        save_image(output, open_image(source).crop(0, 0, 8, 8))
    assert "DATASEC" not in fitsio.read_header(output)

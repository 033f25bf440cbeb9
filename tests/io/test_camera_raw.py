"""Camera raw to DNG. LibRaw must develop the output to the colors of the input."""

from pathlib import Path

import exifread
import numpy as np
import pytest
import rawpy
import tifffile

from patchprior import FileError, open_image, save_image
from patchprior.cli.app import main

BLACK_LEVEL = 512
WHITE_LEVEL = 16383
DNG_TAGS = [
    (50706, "B", 4, (1, 4, 0, 0)),
    (50708, "s", 0, "Example 1"),
    (50714, "I", 1, BLACK_LEVEL),
    (50717, "I", 1, WHITE_LEVEL),
    (50721, "2i", 9, [term for value in (90, -28, -7, -45, 122, 26, -10, 19, 71) for term in (value, 100)]),
    (50728, "2I", 3, (1, 2, 1, 1, 2, 3)),
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def linear_image(color_image):
    return BLACK_LEVEL + np.kron(color_image, np.ones((2, 2, 1))) * [20, 40, 25]


def write_raw(path, values, tags, pattern=None, **options):
    if pattern:
        tags = [*tags, (33421, "H", 2, (int(len(pattern) ** 0.5),) * 2), (33422, "B", len(pattern), pattern)]
    tifffile.imwrite(path, values, photometric="cfa" if pattern else "rgb", metadata=None, extratags=tags, **options)
    if not pattern:
        with tifffile.TiffFile(path, mode="r+") as file:
            file.pages.first.tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.LINEAR_RAW)


def develop_raw(path, **options):
    with rawpy.imread(str(path)) as raw:
        return raw.postprocess(no_auto_bright=True, output_bps=16, gamma=(1, 1), **options).astype(float)


@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize("bayer", ["RGGB", "GBRG"])
@pytest.mark.parametrize("suffix", [".dng", ".nef"])
def test_denoised_mosaic_develops_to_the_same_colors(linear_image, rng, suffix, bayer, byte_order):
    pattern = ["RGB".index(color) for color in bayer]
    sites = np.tile(np.reshape(pattern, (2, 2)), (80, 96))
    clean = np.take_along_axis(linear_image, sites[..., None], 2)[..., 0]
    noisy = np.uint16(rng.normal(clean, 300).clip(0))
    noisy[50:56, 50:56] = WHITE_LEVEL
    tags = [(271, "s", 0, "NIKON CORPORATION"), (272, "s", 0, "NIKON D750"), (274, "H", 1, 6)]
    tags += [*DNG_TAGS, (50829, "I", 4, (2, 4, 160, 192))] if suffix == ".dng" else []
    source = Path(f"photo{suffix}")
    write_raw(source, noisy, tags, pattern, byteorder=byte_order)
    assert open_image(source).bayer == bayer

    save_image("copy.dng", open_image(source))
    assert main(["denoise", str(source), "-o", "clean.dng", "--prior", "tv", "--sigma", "300"]) == 0

    for options in {"use_camera_wb": suffix == ".dng"}, {}:
        expected = develop_raw(source, **options)
        np.testing.assert_allclose(develop_raw("copy.dng", **options), expected, atol=20)
        np.testing.assert_allclose(develop_raw("clean.dng", **options).mean((0, 1)), expected.mean((0, 1)), rtol=0.02)
    denoised = tifffile.imread("clean.dng")
    assert (denoised[50:56, 50:56] == WHITE_LEVEL).all()
    assert np.median(np.abs(denoised - clean[:, : denoised.shape[1]])) < 0.8 * np.median(np.abs(noisy - clean))
    with Path("clean.dng").open("rb") as file:
        assert str(exifread.process_file(file)["Image Model"]) == "NIKON D750"


def test_linearization_table_is_applied_once(rng):
    table = (np.arange(256) ** 2 // 4).tolist()
    write_raw("a.dng", rng.integers(0, 256, (64, 80), np.uint8), [*DNG_TAGS, (50712, "H", 256, table)], [0, 1, 1, 2])
    save_image("b.dng", open_image("a.dng"))
    np.testing.assert_array_equal(develop_raw("b.dng"), develop_raw("a.dng"))


def test_linear_dng_is_written_back(linear_image):
    write_raw("a.dng", np.uint16(linear_image), DNG_TAGS)
    np.testing.assert_array_equal(open_image("a.dng").data, linear_image)
    save_image("b.dng", open_image("a.dng"))
    np.testing.assert_array_equal(develop_raw("b.dng"), develop_raw("a.dng"))


def test_x_trans_is_unsupported():
    pattern = list(map(int, "110112112110201021112110110112021201"))
    write_raw("a.dng", np.zeros((72, 72), np.uint16), DNG_TAGS, pattern)
    with pytest.raises(FileError, match=r"unsupported.*X-Trans"):
        open_image("a.dng")


def test_dng_requires_the_whole_sensor():
    write_raw("a.dng", np.zeros((64, 80), np.uint16), DNG_TAGS, [0, 1, 1, 2])
    with pytest.raises(FileError, match=r"\.dng cannot store"):
        save_image("b.dng", open_image("a.dng").crop(0, 0, 32, 32))


@pytest.mark.data
def test_public_dng_develops_identically(public_data_directory):
    source = public_data_directory / "real-files/colorchart.dng"
    save_image("b.dng", open_image(source))
    options = {"use_camera_wb": True, "half_size": True}
    np.testing.assert_array_equal(develop_raw("b.dng", **options), develop_raw(source, **options))

"""Oversized headers, unsupported formats, missing extras, and what a directory run skips."""

import json
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

from patchprior import FileError, NoiseModel, PatchpriorError, denoise_file, open_image, write_image
from patchprior.cli.app import main
from tests.subprocesses import run_python

SIDE_LENGTH = 60_000
FAST_OPTIONS = "--prior", "tv", "--sigma", "3"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def overwrite_field(path, marker, offset, value):
    data = bytearray(Path(path).read_bytes())
    start = data.index(marker) + offset
    data[start : start + len(value)] = value
    Path(path).write_bytes(data)


def write_dng(path):
    tifffile.imwrite(path, np.zeros((64, 64), np.uint16), photometric="cfa", extratags=[(50706, "B", 4, (1, 4, 0, 0))])


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_oversized_headers_are_rejected_under_a_memory_cap(tmp_path, color_image):
    image = PIL.Image.fromarray(color_image)
    for name in "a.gif", "a.webp", "frames.png":
        image.save(name, save_all=True, append_images=[image.rotate(180)])
    for name in "a.jpg", "a.png", "a.avif", "a.heic":
        write_image(name, color_image[:64, :64])
    write_image("a.exr", np.float32(color_image))
    write_dng("a.dng")
    overwrite_field("a.jpg", b"\xff\xc0", 5, struct.pack(">HH", SIDE_LENGTH, SIDE_LENGTH))
    overwrite_field("a.gif", b"GIF", 6, struct.pack("<HH", SIDE_LENGTH, SIDE_LENGTH))
    overwrite_field("a.webp", b"VP8X", 12, 2 * SIDE_LENGTH.to_bytes(3, "little"))
    overwrite_field("a.exr", b"dataWindow", 29, struct.pack("<ii", SIDE_LENGTH, SIDE_LENGTH))
    for name, marker, offset in ("a.png", b"IHDR", 4), ("a.avif", b"ispe", 8), ("a.heic", b"ispe", 8):
        overwrite_field(name, marker, offset, struct.pack(">II", SIDE_LENGTH, SIDE_LENGTH))
    chunk = b"acTL" + struct.pack(">II", 2**30, 0)
    overwrite_field("frames.png", b"acTL", 0, chunk + zlib.crc32(chunk).to_bytes(4))
    with tifffile.TiffFile("a.dng", mode="r+") as file:
        for name in "ImageWidth", "ImageLength":
            file.pages.first.tags[name].overwrite(SIDE_LENGTH)
    program = """
import pathlib, resource, sys
import patchprior

resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
for path in pathlib.Path(sys.argv[1]).iterdir():
    try:
        patchprior.open_image(path)
    except patchprior.FileError as error:
        assert "limit" in str(error), error
    else:
        raise AssertionError(path)
"""
    run_python(program, str(tmp_path))


@pytest.mark.parametrize(("name", "content"), [("a.pdf", b"%PDF-1.7\n"), ("a.svg", b"<svg/>"), ("a.xcf", b"gimp xcf ")])
def test_other_format_is_called_unsupported(name, content):
    Path(name).write_bytes(content + bytes(200))
    with pytest.raises(FileError, match="unsupported format"):
        open_image(name)


@pytest.mark.parametrize(("name", "module", "extra"), [("a.heic", "pillow_heif", "heif"), ("a.dng", "rawpy", "raw")])
def test_missing_extra_names_its_install_command(color_image, monkeypatch, name, module, extra):
    write_image("a.heic", color_image)
    write_dng("a.dng")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(PatchpriorError, match=rf'pip install "\.\[{extra}\]"'):
        open_image(name)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("b.heic", "pillow_heif", "heif"), ("b.zarr", "zarr", "zarr"), ("b.nii", "nibabel", "nifti")],
)
def test_missing_output_extra_is_reported_before_denoising(color_image, monkeypatch, name, module, extra):
    write_image("a.png", color_image)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(PatchpriorError, match=rf'pip install "\.\[{extra}\]"'):
        denoise_file("a.png", name, 5, lambda image, sigma: pytest.fail("the prior ran"))


def test_document_version_may_have_a_decimal_point():
    NoiseModel.from_sigma(5).save("a.json")
    Path("a.json").write_text(json.dumps(json.loads(Path("a.json").read_text()) | {"version": 1.0}))
    assert NoiseModel.load("a.json").white_sigma == 5


def test_directory_run_follows_links_and_names_skipped_files(gray_image, capsys):
    for name in "in", "linked":
        Path(name).mkdir()
    Path("in/sub").symlink_to("../linked")
    Path("linked/cycle").symlink_to("../in")
    for name, format_name in ("in/a.jfif", "JPEG"), ("in/b.data", "TIFF"), ("linked/c.png", "PNG"):
        PIL.Image.fromarray(gray_image).save(name, format_name)
    for name in "in/notes.txt", "linked/movie.mp4", "in/.hidden":
        Path(name).write_text("not an image")

    assert main(["denoise", "in", "-o", "out", "--json", *FAST_OPTIONS]) == 0

    captured = capsys.readouterr()
    record = json.loads(captured.out)
    assert list(map(Path, record["files"])) == [Path("out", name) for name in ("a.jfif", "b.data.tif", "sub/c.png")]
    assert list(map(Path, record["skipped"])) == [Path("in/notes.txt"), Path("in/sub/movie.mp4")]
    assert "skipped 2 unsupported files" in captured.err
    assert "notes.txt" in captured.err

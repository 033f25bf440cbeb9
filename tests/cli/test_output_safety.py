"""Commands write their outputs whatever the state of the file system and the standard streams."""

import errno
import io
import os
import resource
import subprocess
import sys
from pathlib import Path, PureWindowsPath

import numpy as np
import PIL.Image
import PIL.ImageCms
import pytest

from patchprior import read_image, write_image
from patchprior.cli import batch
from patchprior.cli.app import main
from patchprior.io import openimageio

COMMAND = [sys.executable, "-m", "patchprior"]
FAST_OPTIONS = ["--prior", "tv", "--sigma", "5"]


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch, color_image):
    monkeypatch.chdir(tmp_path)
    for name in ("a.png", "b.png"):
        write_image(name, color_image[:48, :48])


def list_files(directory="."):
    return sorted(path.name for path in Path(directory).iterdir())


def test_failed_webp_write_prints_one_error_line(color_image):
    write_image("a.png", np.tile(color_image, (2, 2, 1)))
    process = subprocess.run(
        [*COMMAND, "denoise", "a.png", "-o", "out.webp", "--sigma", "0"],
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    assert process.returncode == 1
    (line,) = process.stderr.splitlines()
    assert "cannot write 'out.webp'" in line
    assert list_files() == ["a.png", "b.png"]


def test_webp_keeps_icc_profile_and_transparent_colors():
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 4), np.uint8)
    pixels[:5, :, 3] = 0
    profile = PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()
    PIL.Image.fromarray(pixels).save("source.png", icc_profile=profile)
    write_image("out.webp", pixels, like="source.png")
    with PIL.Image.open("out.webp") as image:
        assert image.info["icc_profile"] == profile
        np.testing.assert_array_equal(image, pixels)


@pytest.mark.parametrize("has_hard_links", [True, False])
@pytest.mark.parametrize(
    ("arguments", "contested_name"),
    [
        ("denoise a.png -o out/result.png --prior tv --sigma 5", "result.png"),
        ("upscale a.png -o out/result.png --examples internal", "result.png"),
        ("flow a.png b.png -o out", "flow.png"),
    ],
)
def test_output_created_after_the_check_is_kept(arguments, contested_name, has_hard_links, monkeypatch, capsys):
    contested_path = Path("out", contested_name)
    original_write = openimageio.write_file

    def write_with_competitor(*write_arguments):
        contested_path.write_bytes(b"other process")
        return original_write(*write_arguments)

    def reject_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(os, "link", reject_link)
    with monkeypatch.context() as patch:
        patch.setattr(openimageio, "write_file", write_with_competitor)
        assert main(arguments.split()) == 1
    assert "--force" in capsys.readouterr().err
    assert contested_path.read_bytes() == b"other process"
    assert list_files("out") == [contested_name]
    contested_path.unlink()
    assert main(arguments.split()) == 0
    assert read_image(contested_path).ndim == 3


@pytest.mark.parametrize("exception_type", [RuntimeError, KeyError, AssertionError])
def test_unexpected_exception_does_not_abort_batch(exception_type, monkeypatch, capsys):
    original_write = openimageio.write_file

    def fail_on_first_file(path, *write_arguments):
        if path.name == "a.png":
            raise exception_type("codec failure")
        return original_write(path, *write_arguments)

    monkeypatch.setattr(openimageio, "write_file", fail_on_first_file)
    assert main(["denoise", "a.png", "b.png", "-o", "out", *FAST_OPTIONS]) == 1
    assert f"'a.png': unexpected {exception_type.__name__}" in capsys.readouterr().err
    assert list_files("out") == ["b.png"]


@pytest.mark.parametrize("descriptors", [(2,), (0, 1, 2)])
def test_closed_standard_streams(descriptors):
    def close_descriptors():
        for descriptor in descriptors:
            os.close(descriptor)

    subprocess.run(
        [*COMMAND, "denoise", "a.png", "-o", "c.png", *FAST_OPTIONS], preexec_fn=close_descriptors, check=True
    )
    assert read_image("c.png").shape == (48, 48, 3)


def test_broken_pipe_on_standard_streams():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as pipe:
        arguments = [*COMMAND, "denoise", "a.png", "b.png", "-o", "out", *FAST_OPTIONS]
        subprocess.run(arguments, stdout=pipe, stderr=pipe, check=True)
    assert list_files("out") == ["a.png", "b.png"]


def test_cp1252_standard_output(monkeypatch):
    Path("a.png").rename("写真.png")
    buffer = io.BytesIO()
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer, "cp1252"))
    assert main(["denoise", "写真.png", "b.png", "-o", "out", *FAST_OPTIONS]) == 0
    assert list_files("out") == ["b.png", "写真.png"]
    assert rb"\u5199\u771f.png" in buffer.getvalue()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a file system that accepts any bytes in a name")
class TestNonUtf8Names:
    stem = "caf\udce9"

    @pytest.mark.parametrize("suffix", [".png", ".bmp", ".webp", ".ppm", ".tif"])
    def test_round_trip(self, suffix, color_image):
        path = Path(self.stem, self.stem + suffix)
        write_image(path, color_image)
        write_image(path, color_image, like=path)
        np.testing.assert_array_equal(read_image(path), color_image)

    @pytest.mark.parametrize(
        "arguments", ["idealize --prior tv --iterations 1", "compare --prior tv --iterations 1", "stats --samples 2"]
    )
    def test_reports(self, arguments):
        Path("a.png").rename(f"{self.stem}.png")
        assert main([*arguments.split(), f"{self.stem}.png", "-o", self.stem]) == 0
        assert "report.html" in list_files(self.stem)


def test_trailing_separator_names_a_directory():
    assert main(["denoise", "a.png", "-o", "results.v2/", *FAST_OPTIONS]) == 0
    assert list_files("results.v2") == ["a.png"]


def test_inputs_on_different_windows_drives():
    paths = [PureWindowsPath(text) for text in ("C:/x/a.png", "D:/x/a.png", "//server/share/a.png")]
    relative_paths = batch.compute_relative_paths(paths, [path.parent for path in paths])
    assert [path.as_posix() for path in relative_paths] == ["C/x/a.png", "D/x/a.png", "server/share/a.png"]


def test_temporary_directory_inherits_acl_on_windows(monkeypatch, color_image):
    """On Windows, `os.mkdir` replaces the inherited ACL if and only if the mode is 0o700."""
    modes = []
    original_mkdir = os.mkdir

    def record_mode(path, mode=0o777):
        original_mkdir(path, mode)
        modes.append(mode)

    with monkeypatch.context() as patch:
        patch.setattr(os, "mkdir", record_mode)
        patch.setattr(sys, "platform", "win32")
        write_image("c.png", color_image)
    assert modes == [0o777]


def test_file_system_without_inode_numbers(monkeypatch, capsys):
    original_stat = os.stat

    def stat_without_inode(*arguments, **options):
        status = original_stat(*arguments, **options)
        extra_fields = {"st_mtime": status.st_mtime, "st_mtime_ns": status.st_mtime_ns}
        return os.stat_result((status[0], 0, *status[2:]), extra_fields)

    arguments = ["denoise", "a.png", "b.png", "-o", "out", "--force", *FAST_OPTIONS]
    assert main(arguments) == 0
    monkeypatch.setattr(os, "stat", stat_without_inode)
    assert main(arguments) == 0
    assert main(["denoise", "a.png", "-o", "a.png", "--force", *FAST_OPTIONS]) == 1
    assert "never overwritten" in capsys.readouterr().err

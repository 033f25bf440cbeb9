import json
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import patchprior
from patchprior import read_image, write_image
from patchprior.cli.app import main


@pytest.fixture(autouse=True)
def blurred(tmp_path, monkeypatch, color_image):
    monkeypatch.chdir(tmp_path)
    image = ndimage.uniform_filter(color_image, (1, 7, 1))
    write_image("blurred.png", image)
    return image


def run_command(command):
    return main(command.split())


def test_deblur_matches_library_for_gaussian_width(blurred):
    assert run_command("deblur blurred.png --kernel 1.5 --sigma 2 --prior tv -o sharp.png") == 0
    np.testing.assert_array_equal(read_image("sharp.png"), patchprior.deblur(blurred, 1.5, 2, "tv"))


def test_saved_kernel_reproduces_blind_deblurring(capsys):
    assert run_command("deblur blurred.png --kernel-size 11 --save-kernel k.png --prior tv -o blind.png --json") == 0
    (result,) = json.loads(capsys.readouterr().out)["results"]
    assert run_command("estimate-blur-kernel blurred.png --size 11 -o estimated.png") == 0
    assert run_command("deblur blurred.png --kernel k.png --prior tv -o given.png") == 0

    rows, columns = np.indices((11, 11)).reshape(2, -1)
    covariance = np.cov(rows, columns, aweights=read_image("k.png").ravel(), bias=True)
    assert result["blur_radius"] == pytest.approx(np.trace(covariance) ** 0.5, abs=0.05)
    assert covariance[1, 1] > covariance[0, 0]  # The blur is horizontal.
    np.testing.assert_array_equal(read_image("estimated.png"), read_image("k.png"))
    np.testing.assert_allclose(read_image("given.png"), read_image("blind.png"), atol=1)


@pytest.mark.parametrize("samples", [[255], [200, 0, 0], [0, 0, 0, 255]])
def test_inpaint_reads_gray_color_and_transparent_masks(blurred, samples):
    mask = np.eye(*blurred.shape[:2], dtype=np.uint8)
    write_image("mask.png", (mask[..., None] * np.uint8(samples)).squeeze())
    assert run_command("inpaint blurred.png --mask mask.png --prior tv -o filled.png") == 0
    np.testing.assert_array_equal(read_image("filled.png"), patchprior.inpaint(blurred, mask, "tv"))


def test_inpaint_fills_missing_values_without_mask(blurred):
    write_image("holes.tif", np.where(np.eye(*blurred.shape[:2]), np.nan, blurred[..., 0]))
    assert run_command("inpaint holes.tif --prior tv -o filled.tif") == 0
    assert np.isfinite(read_image("filled.tif")).all()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inpaint blurred.png -o out.png", "--mask"),
        ("inpaint blurred.png --mask other.png -o other.png --force", "other.png"),
        ("deblur blurred.png --kernel other.png -o other.png --force", "other.png"),
        ("deblur blurred.png --kernel absent.png -o out.png", "does not exist"),
        ("deblur blurred.png --kernel 2 --save-kernel k.png -o out.png", "--save-kernel"),
        ("deblur blurred.png --save-kernel out.png -o out.png", "different paths"),
        ("deblur blurred.png --save-kernel blurred.png -o out.png --force", "blurred.png"),
        ("estimate-blur-kernel blurred.png --size 8 -o out.png", "odd"),
    ],
)
def test_invalid_command_reports_error_and_changes_no_file(blurred, capsys, command, message):
    write_image("other.png", np.eye(*blurred.shape[:2], dtype=np.uint8))
    expected_files = {path: path.read_bytes() for path in Path().iterdir()}
    assert run_command(command) == 1
    assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().iterdir()} == expected_files

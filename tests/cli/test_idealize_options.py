import fitsio
import numpy as np
import pytest

from patchprior import idealize, read_flow, write_image
from patchprior.cli.app import main


@pytest.fixture
def arguments(gray_image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_image("a.png", gray_image)
    return ["idealize", "a.png", "--prior=tv", "--iterations=2"]


def test_large_image_gets_a_scale_and_full_size_flow(arguments, gray_image, capsys):
    image = np.tile(gray_image, (11, 11))
    write_image("a.png", image)
    assert main(arguments) == 0
    assert "--scale 0.32" in "".join(capsys.readouterr())
    np.testing.assert_array_equal(read_flow("out/a-tv-flow.flo"), idealize(image, "tv", 2, scale=0.32).flow)


def test_mask_and_initial_flow_match_the_library(arguments, gray_image):
    mask = np.tri(*gray_image.shape, dtype=np.uint8)
    write_image("mask.png", 255 * mask)
    assert main(arguments) == 0
    initial_flow = read_flow("out/a-tv-flow.flo")
    arguments += ["--mask=mask.png", "--initial-flow=out/a-tv-flow.flo"]

    assert main([*arguments, "--force"]) == 1  # The initial flow is an input, which is never replaced.
    assert main([*arguments, "--output=next"]) == 0

    expected = idealize(gray_image, "tv", 2, mask=mask, initial_flow=initial_flow)
    np.testing.assert_array_equal(read_flow("next/a-tv-flow.flo"), expected.flow)


def test_malformed_crop_is_a_usage_error(arguments, capsys):
    assert main([*arguments, "--crop=1,2"]) == 2
    assert "--crop" in capsys.readouterr().err


def test_output_records_the_warp_and_marks_the_error_map_as_stale(arguments, gray_image):
    for name in ("SCI", "ERR"):
        fitsio.write("a.fits", gray_image.astype(np.float32), extname=name)
    assert main(["idealize", "a.fits", *arguments[2:]]) == 0
    assert "patchprior idealize; prior=tv" in str(fitsio.read_header("out/a-tv-idealized.fits"))
    assert fitsio.read_header("out/a-tv-idealized.fits", 1)["EXTNAME"] == "INPUT_ERR"


def test_raw_mosaic_is_rejected(arguments, gray_image, capsys):
    fitsio.write("a.fits", gray_image.astype(np.float32), header={"BAYERPAT": "RGGB"})
    assert main(["idealize", "a.fits", *arguments[2:]]) == 1
    assert "demosaic" in capsys.readouterr().err

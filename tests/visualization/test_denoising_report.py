import base64
import io
import json
import re

import numpy as np
import PIL.Image
import pytest

import patchprior
from patchprior.cli.app import main


def read_viewer_images(report_path):
    """Return the before, after and residual images of each viewer."""
    viewers = map(json.loads, re.findall(r'<script type="application/json">(.*?)</script>', report_path.read_text()))
    uris = [[viewer["original"], *(panel["frames"][0]["image"] for panel in viewer["panels"])] for viewer in viewers]
    return [
        [np.asarray(PIL.Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))) for uri in row] for row in uris
    ]


def test_report_shows_before_after_and_residual_under_linked_zoom(page, tmp_path, gray_image, rng, capsys):
    noisy = rng.normal(gray_image, 15).clip(0, 255).astype(np.uint8)
    patchprior.write_image(tmp_path / "noisy.png", noisy)
    arguments = ["denoise", str(tmp_path / "noisy.png"), "--prior=tv", f"--report={tmp_path / 'page.html'}"]

    assert main([*arguments, f"--output={tmp_path / 'clean.png'}"]) == 0

    denoised = patchprior.read_image(tmp_path / "clean.png")
    ((before, after, residual),) = read_viewer_images(tmp_path / "page.html")
    np.testing.assert_array_equal([before, after], [noisy, denoised])
    assert np.corrcoef(residual.ravel(), (noisy.astype(float) - denoised).ravel())[0, 1] > 0.99
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator(".panel strong").all_inner_texts() == ["Before", "After", "Residual"]
    assert f"estimated {page.locator('.metrics dd').first.inner_text()}" in capsys.readouterr().out
    page.locator(".viewport").last.press("+")
    zooms = page.locator(".content").evaluate_all("all => all.map(e => new DOMMatrix(getComputedStyle(e).transform).a)")
    assert set(zooms) == {2}
    assert main([*arguments, f"--output={tmp_path / 'other.png'}"]) == 1  # The page exists.
    assert not (tmp_path / "other.png").exists()


def test_report_shows_each_channel_of_a_central_crop_of_the_middle_plane(tmp_path, rng, monkeypatch):
    monkeypatch.setattr("patchprior.visualization.denoising.MAX_CROP_SIZE", 32)
    stack = rng.normal(500, 20, (3, 2, 24, 48)).astype(np.float32)
    stack[1, 0, :4] = np.nan
    patchprior.save_image(tmp_path / "stack.ome.tif", patchprior.ImageData(stack, "ZCYX"))
    options = ["--prior=tv", "--sigma=20", f"--output={tmp_path / 'clean.ome.tif'}", f"--report={tmp_path / 'pages'}"]

    assert main(["denoise", str(tmp_path / "stack.ome.tif"), *options]) == 0

    (_, _, first_residual), (before, _, _) = read_viewer_images(tmp_path / "pages/report.html")
    assert (first_residual[:4] == 128).all()
    assert np.corrcoef(before.ravel(), stack[1, 1, :, 8:40].ravel())[0, 1] == pytest.approx(1, abs=0.01)
    assert "Shown: Z 1 of 3, X 8 to 39 of 48" in (tmp_path / "pages/report.html").read_text()

"""Execution of the `python` and `sh` examples of a Markdown page on small images."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import patchprior
from patchprior.cli.app import main
from tests.helpers import add_gaussian_noise

EXAMPLE_PATTERN = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def select_pages_with_examples(pages):
    return [page for page in pages if EXAMPLE_PATTERN.search(page.read_text())]


def write_example_inputs(image_directory):
    """Write the files that the examples read into the working directory."""
    photo = patchprior.read_image(shutil.copytree(image_directory, Path("images")) / "0.png")
    for name in ("1.png", "4.png"):
        patchprior.write_image(f"images/{name}", np.dstack([patchprior.read_image(image_directory / name)] * 3))
    shutil.copytree("images", "pictures")  # The name in the released manual.
    patchprior.write_image("photo.jpg", photo)
    patchprior.write_image("noisy.png", add_gaussian_noise(photo, 25).clip(0, 255).astype(np.uint8))
    counts = np.random.default_rng(0).poisson(photo.transpose(2, 0, 1), (2, 3, *photo.shape[:2])).astype(np.uint16)
    tifffile.imwrite("stack.tif", counts, imagej=True, metadata={"axes": "ZCYX"})
    patchprior.write_image("frame.fits", counts[0, 0])


def run_examples(page, request):
    """Run the examples of `page` in order, in a temporary directory. `request` is pytest's fixture."""
    request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
    write_example_inputs(request.getfixturevalue("image_directory"))
    if "dncnn_25.pth" in page.read_text():
        pytest.importorskip("deepinv")
        shutil.copy(request.getfixturevalue("public_data_directory") / "models/dncnn_25.pth", ".")
    namespace = {"__name__": "__main__"}
    for language, code in EXAMPLE_PATTERN.findall(page.read_text()):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.splitlines():
            assert main(shlex.split(line, comments=True)[1:]) == 0, line

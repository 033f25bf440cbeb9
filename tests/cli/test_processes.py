"""Tests that need a subprocess: signals, resource limits and a read-only installation."""

import os
import resource
import signal
import subprocess
import sys

import numpy as np
import pytest

from patchprior import denoise, read_image, write_image

COMMAND = sys.executable, "-m", "patchprior"


def test_sigint_removes_temporary_files(tmp_path):
    script = (
        "import time; from patchprior.cli.signals import install_signal_handlers\n"
        "from patchprior.io.atomic import write_atomically\n"
        "install_signal_handlers()\n"
        "with write_atomically('a.png') as (path,): path.write_text('partial'); print(flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".png", ".tif", ".jpg", ".bmp", ".fits", ".npy"])
def test_full_disk_leaves_no_output(tmp_path, gray_image, suffix):
    write_image(tmp_path / "a.png", gray_image)
    arguments = [*COMMAND, "denoise", "a.png", "-o", f"b{suffix}", "--sigma", "0"]
    limit = resource.RLIMIT_FSIZE, (2000, 2000)
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    process = subprocess.run(
        arguments,
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(*limit),
    )
    assert (process.returncode, "cannot write" in process.stderr, len(process.stderr.splitlines())) == (1, True, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


def test_denoise_runs_without_cache_on_generic_cpu(tmp_path, gray_image):
    """Numba's only cache locator finds no directory, as in a read-only installation."""
    write_image(tmp_path / "a.png", gray_image)
    numba_environment = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator",
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
    }
    arguments = [*COMMAND, "denoise", "a.png", "-o", "b.png", "--sigma", "20", "--prior", "nlm"]
    process = subprocess.run(
        arguments, cwd=tmp_path, env=os.environ | numba_environment, capture_output=True, text=True, check=True
    )
    assert "Compiling" in process.stderr
    np.testing.assert_allclose(read_image(tmp_path / "b.png").astype(int), denoise(gray_image, 20, "nlm"), atol=1)

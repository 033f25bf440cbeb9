import ast
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import patchprior
from tests.subprocesses import DEADLOCK_TIMEOUT

PLUGIN_DIRECTORY = Path(patchprior.__file__).parent / "visualization/napari_plugin"


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="requires Xvfb, which .ci/run installs")
def test_plugin_works_in_a_napari_viewer(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    pytest_command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'cases'}"]
    command = ["xvfb-run", "--auto-servernum", *pytest_command, Path(__file__).with_name("napari_cases.py")]

    process = subprocess.run(command, capture_output=True, text=True, timeout=DEADLOCK_TIMEOUT, check=False)

    assert process.returncode == 0, process.stdout + process.stderr


def test_plugin_uses_only_the_public_api():
    nodes = [node for path in PLUGIN_DIRECTORY.glob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "patchprior"}

    assert {"denoise", "idealize"} <= names <= set(patchprior.__all__)
    assert [name for name in modules if name.startswith("patchprior.") and ".napari_plugin" not in name] == []

"""The environment of the docstring examples, which pytest collects from `src`."""

import numpy as np
import pytest

import patchprior

# Qt stays out of this process: tests/visualization/test_napari_plugin.py runs these under Xvfb.
collect_ignore = ["src/patchprior/visualization/napari_plugin", "tests/visualization/napari_cases.py"]


@pytest.fixture(autouse=True)
def configure_doctest(request):
    """Give each doctest `np`, `patchprior` and an empty working directory."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("doctest_namespace").update(np=np, patchprior=patchprior)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


def pytest_addoption(parser):
    """Register the option of `tests/devices/test_contract.py`. Pytest reads options only from the root file."""
    parser.addoption("--full-contract", action="store_true", help="use default settings on PyTorch's CPU device")

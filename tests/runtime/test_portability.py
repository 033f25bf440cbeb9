import os
import pickle
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.specifiers import SpecifierSet

import patchprior


def test_requires_python_admits_only_the_supported_minor_version():
    root = Path(__file__).parents[2]
    versions = SpecifierSet(tomllib.loads((root / "pyproject.toml").read_text())["project"]["requires-python"])
    major, minor = map(int, (root / ".python-version").read_text().split("."))

    assert f"{major}.{minor}" in versions
    assert f"{major}.{minor + 1}" not in versions


def test_pickled_auto_does_not_contain_the_install_path(gray_image):
    prior = patchprior.Auto()
    expected = prior(gray_image, 10)

    pickled_prior = pickle.dumps(prior)

    assert os.fsencode(Path(patchprior.__file__).parent) not in pickled_prior
    np.testing.assert_array_equal(pickle.loads(pickled_prior)(gray_image, 10), expected)


def test_as_torch_accepts_sigma_on_a_device_without_float64(gray_image):
    torch = pytest.importorskip("torch")

    class MockMpsTensor(torch.Tensor):
        def double(self):
            raise TypeError("MPS does not support float64")

        def cpu(self):
            return self.as_subclass(torch.Tensor)

    batch = torch.tensor(gray_image / 255, dtype=torch.float32)[None, None]
    denoiser = patchprior.as_torch("tv")

    result = denoiser(batch, torch.tensor(0.1).as_subclass(MockMpsTensor))

    torch.testing.assert_close(result, denoiser(batch, 0.1))

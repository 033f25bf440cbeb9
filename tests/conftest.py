from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from skimage import data

from patchprior import write_image

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("requires an NVIDIA GPU")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def gray_image():
    return data.camera()[100:196, 200:312]


@pytest.fixture
def color_image():
    return data.astronaut()[60:140, 170:266]


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """A directory of six small photographs."""
    directory = tmp_path_factory.mktemp("images")
    for index, photograph in enumerate([data.astronaut(), data.camera(), data.coffee()] * 2):
        write_image(directory / f"{index}.png", photograph[20 + 30 * index :: 2, 150::2][:64, :72])
    return directory


@pytest.fixture
def public_data_directory():
    directory = Path(__file__).parents[2] / "shared/data"
    if not directory.is_dir():
        pytest.skip(f"requires the public test files in {directory}")
    return directory

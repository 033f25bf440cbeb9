"""Files that release 0.1.0 wrote load, and give the results that they gave in that release."""

import numpy as np
import pytest

import patchprior
from tests.compatibility import cases

MAX_RMS_ERROR = 0.1
"""In 8-bit intensity units. Rounding differs between CPUs, and can flip a choice of patch or atom."""


def load_expected(name):
    with np.load(cases.DATA_DIRECTORY / "expected.npz") as results:
        return results[name]


def assert_matches_release(image, name):
    expected = load_expected(name)
    assert (image.shape, image.dtype) == (expected.shape, expected.dtype)
    assert np.sqrt(np.mean((image - expected) ** 2)) < MAX_RMS_ERROR


@pytest.mark.parametrize("prior", cases.WEIGHT_FILES)
def test_weight_file_gives_released_result(prior, tmp_path):
    path = cases.decompress_file(cases.WEIGHT_FILES[prior], tmp_path)

    description = patchprior.describe_weights(path)

    assert (description.command, description.data) == (f"patchprior train {prior}", "synthetic")
    assert_matches_release(cases.apply_weights(prior, path), prior)


@pytest.mark.parametrize("prior", cases.CHECKPOINT_PRIORS)
def test_checkpoint_resumes_to_released_result(prior, tmp_path):
    if prior != "ksvd":
        pytest.importorskip("torch")

    step_numbers, weights_path = cases.resume_training(prior, tmp_path)

    assert step_numbers == [cases.TRAINING_STEP_COUNT]
    assert_matches_release(cases.apply_weights(prior, weights_path), f"resumed-{prior}")


@pytest.mark.parametrize("name", cases.NOISE_MODELS)
def test_noise_model_gives_released_result(name):
    assert_matches_release(cases.apply_noise_model(name), f"noise-{name}")


def test_recurrence_law_gives_released_result():
    assert patchprior.RecurrenceLaw.load(cases.DATA_DIRECTORY / "law.json").mean_error == 0.125
    np.testing.assert_allclose(cases.evaluate_recurrence_law(), load_expected("law"), rtol=1e-9)

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from patchprior import CrossScale, InputError, cross_scale_penalty, rescale
from tests.helpers import add_gaussian_noise
from tests.reference.search import compute_all_distances, extract_all_patches


def run_reference_algorithm(noisy, sigma, prior):
    """The supplement's Alg. 1, with every distance computed."""
    patch_size = prior.patch_size
    estimate = noisy
    for _ in range(prior.rounds):
        downscaled = rescale(estimate, prior.scale, kernel=prior.kernel)
        for _ in range(prior.steps):
            distances, _ = compute_all_distances(estimate, [downscaled], patch_size, prior.remove_mean)
            distances[distances > np.sort(distances)[:, [prior.neighbors - 1]]] = np.inf
            weights = softmax(-distances / (2 * (prior.bandwidth * sigma) ** 2), axis=1)
            total, coverage = np.zeros((2, *noisy.shape))
            corners = extract_all_patches(estimate, patch_size, False)[1]
            for (y, x), patch in zip(
                corners, weights @ extract_all_patches(downscaled, patch_size, prior.remove_mean)[0], strict=True
            ):
                region = np.s_[y : y + patch_size, x : x + patch_size]
                total[region] += patch.reshape(patch_size, patch_size) + prior.remove_mean * estimate[region].mean()
                coverage[region] += 1
            estimate = (noisy + prior.beta * total / coverage) / (1 + prior.beta)
    return estimate


@pytest.mark.parametrize("overrides", [{}, {"neighbors": 5, "remove_mean": True, "steps": 2, "patch_size": 5}])
def test_exact_search_matches_reference_algorithm(gray_image, overrides):
    noisy = add_gaussian_noise(gray_image[20:56, 20:90], 20)
    prior = replace(CrossScale.as_published(), **overrides)
    np.testing.assert_allclose(prior(noisy, 20), run_reference_algorithm(noisy, 20, prior), atol=0.05)


@pytest.mark.parametrize("h", [3, 30, 300])
@pytest.mark.parametrize("remove_mean", [False, True])
def test_penalty_matches_equation_2(gray_image, h, remove_mean):
    image = gray_image[:50, :60]
    distances, _ = compute_all_distances(image, [rescale(image, 0.75)], 8, remove_mean)
    expected = -logsumexp(-distances / (2 * h**2), axis=1).sum()
    assert cross_scale_penalty(image, h, remove_mean=remove_mean) == pytest.approx(expected, abs=0.01 * len(distances))


def test_denoising_reduces_penalty(gray_image):
    noisy = add_gaussian_noise(gray_image, 25)
    assert cross_scale_penalty(CrossScale()(noisy, 25), 10) < cross_scale_penalty(noisy, 10) / 2


@pytest.mark.parametrize("settings", [{"scale": 1}, {"stride": 11}, {"neighbors": 0}, {"beta": -1}, {"kernel": "box"}])
def test_invalid_settings_raise_input_error(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        CrossScale(**settings)

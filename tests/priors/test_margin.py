import numpy as np
import pytest

from patchprior import BM3D, EPLL, FieldsOfExperts, NonLocalMeans, denoise


@pytest.mark.parametrize(
    ("prior", "expected_margin"),
    [
        (BM3D(), 104),
        (BM3D(window=63), 140),
        (NonLocalMeans(), 72),
        (NonLocalMeans(radius=100, patch_size=7), 106),
        (NonLocalMeans(radius="adaptive", largest_radius=150), 154),
        (FieldsOfExperts(), 72),
        (FieldsOfExperts(iterations=60), 144),
        (EPLL(), 72),
        (EPLL(betas=(1.0,) * 12), 84),
    ],
)
def test_margin_depends_on_settings(prior, expected_margin):
    assert prior.margin == expected_margin


@pytest.mark.parametrize("radius", [110, "whole"])
def test_dask_result_matches_in_memory_result_for_large_radius(radius, rng):
    dask_array = pytest.importorskip("dask.array")
    noisy = rng.normal(0.5, 0.1, (8, 480)).astype(np.float32)
    prior = NonLocalMeans(radius=radius)

    chunked_result = denoise(dask_array.from_array(noisy, chunks=(8, 120)), 0.1, prior).compute()

    np.testing.assert_allclose(chunked_result, denoise(noisy, 0.1, prior), atol=1e-5)

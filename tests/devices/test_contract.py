"""The contract of every prior, on the PyTorch backend.

The default search windows are slow on PyTorch's CPU device, so they and `auto` run there only with `--full-contract`.
"""

import pytest

from patchprior import BM3D, NonLocalMeans
from patchprior.priors.registry import PRIORS
from tests.priors.test_contract import *  # noqa: F403

SMALL_WINDOW_PRIORS = {"tv": PRIORS["tv"], "nlm": NonLocalMeans(radius=3), "bm3d": BM3D(window=7, group_sizes=8)}

pytestmark = pytest.mark.parametrize("prior", ["tv", "nlm", "bm3d", "auto"], indirect=True)


@pytest.fixture
def prior(request, device):
    if device == "cuda" and request.node.originalname == "test_concurrent_and_forked_calls_return_identical_results":
        pytest.skip("CUDA does not support fork")
    if device == "cuda" or request.config.getoption("full_contract"):
        return PRIORS[request.param].to_device(device)
    if request.param not in SMALL_WINDOW_PRIORS:
        pytest.skip("requires --full-contract")
    return SMALL_WINDOW_PRIORS[request.param].to_device(device)

"""PyTorch's global settings, which the caller may have changed and which must be restored."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.backends import cudnn

from patchprior.backends.onnx.network import load_network
from patchprior.backends.torch.devices import configure_cudnn

CUDA = torch.device("cuda")  # The settings of cuDNN exist without a GPU.


def get_cudnn_settings():
    return cudnn.conv.fp32_precision, cudnn.deterministic, cudnn.benchmark


@pytest.fixture(autouse=True)
def restore_precision():
    state = torch.backends._get_fp32_precision_state()
    yield
    torch.backends._set_fp32_precision_state(state)


@pytest.mark.parametrize("scope", [torch.backends, cudnn, cudnn.conv], ids=["all", "cudnn", "conv"])
@pytest.mark.parametrize("precision", ["ieee", "tf32"])
def test_configure_cudnn_overrides_and_restores_precision(scope, precision):
    scope.fp32_precision = precision
    with configure_cudnn(CUDA, deterministic=True):
        assert get_cudnn_settings() == ("ieee", True, False)
    assert get_cudnn_settings() == (precision, False, False)


def test_configure_cudnn_preserves_inheritance_of_default_precision():
    with configure_cudnn(CUDA, deterministic=False):
        assert get_cudnn_settings() == ("ieee", False, True)
    assert cudnn.allow_tf32
    torch.backends.fp32_precision = "ieee"
    assert cudnn.conv.fp32_precision == "ieee"


def test_cudnn_settings_outlast_the_block_of_another_thread():
    initial_settings = get_cudnn_settings()
    has_entered = threading.Event()
    has_exited = threading.Event()

    def read_settings_after_exit():
        with configure_cudnn(CUDA, deterministic=True):
            has_entered.set()
            has_exited.wait()
            return get_cudnn_settings()

    with ThreadPoolExecutor(1) as executor:
        with configure_cudnn(CUDA, deterministic=True):
            future = executor.submit(read_settings_after_exit)
            has_entered.wait(timeout=0.2)
        has_exited.set()
    assert future.result() == ("ieee", True, False)
    assert get_cudnn_settings() == initial_settings


def test_network_ignores_autocast_and_precision_of_the_caller(device, rng):
    network = load_network("upscale", device=device)
    features = rng.random((3, 16, 16), np.float32)
    (expected,) = network.run(features=features)
    cudnn.fp32_precision = "ieee"
    with torch.autocast(torch.device(device).type):
        (actual,) = network.run(features=features)
    np.testing.assert_array_equal(actual, expected, strict=True)

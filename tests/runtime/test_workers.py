import os

import numpy as np
import pytest

import patchprior
from patchprior._utils.parallelism import get_worker_count, limit_workers
from patchprior.backends.onnx.network import load_bundled_network


def test_onnx_runtime_gets_no_more_threads_than_cpus(gray_image, monkeypatch):
    import onnxruntime

    load_bundled_network.cache_clear()

    thread_counts = []

    def create_session(path, options, providers, session_class=onnxruntime.InferenceSession):
        thread_counts.append(options.intra_op_num_threads)
        return session_class(path, options, providers)

    monkeypatch.setattr(onnxruntime, "InferenceSession", create_session)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)

    patchprior.denoise(gray_image, 10, patchprior.Auto(), workers=256)

    assert thread_counts == [2]


def test_default_worker_count_is_valid_on_384_cpus(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 384)

    with limit_workers(get_worker_count()):
        assert get_worker_count() == 256


@pytest.mark.parametrize("workers", [256, 384])
def test_large_worker_count_gives_the_same_result(gray_image, workers):
    expected = patchprior.denoise(gray_image, 10, "tv", workers=1)

    np.testing.assert_array_equal(patchprior.denoise(gray_image, 10, "tv", workers=workers), expected)

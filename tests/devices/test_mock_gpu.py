"""What a GPU requires and can be checked without one: no synchronization, graph replay, and compilation for Hopper."""

import contextlib
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from patchprior import BM3D, Model, NonLocalMeans, TotalVariation, idealize, idealize_rounds
from patchprior.backends.selection import get_device_backend
from patchprior.backends.torch import graphs
from patchprior.priors.placement import move_to_device
from tests.subprocesses import run_python

pytest.importorskip("triton")

from tests.devices import mock_gpu


@pytest.fixture
def launches(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("meta"))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 1)
    monkeypatch.setattr(torch.random, "fork_rng", contextlib.nullcontext)  # The meta device has no generator.
    with mock_gpu.record_launches() as recorded_launches:
        yield recorded_launches


def start_idealization(image, prior):
    """Return the results on the meta device. The setup may read values, and gets zeros; an iteration would raise."""
    with (
        mock.patch.object(torch.Tensor, "numpy", lambda tensor, force: np.zeros(tensor.shape, np.float32)),
        mock.patch.object(torch.Tensor, "__float__", return_value=0.0),
    ):
        return idealize_rounds(image, prior, strength=30, device="meta")


@pytest.mark.parametrize("prior", ["tv", "nlm", "bm3d", "auto", Model(torch.nn.Conv2d(3, 3, 1), fixed_sigma=15)])
def test_iteration_touches_no_host_tensor(launches, prior, color_image):
    results = start_idealization(color_image, prior)
    next(results)  # This uploads the constants.
    launches.clear()
    with mock_gpu.OperatorRecorder() as recorder:
        for _ in range(5 if prior == "bm3d" else 1):  # The last of these iterations matches blocks again.
            next(results)
    assert recorder.host_operators == []
    assert launches


def test_priors_follow_a_tensor_unless_a_device_is_given(launches):
    images = {"name": torch.empty(8, 8, device="meta")}
    priors = [BM3D(), BM3D(device="cpu:0"), Model(torch.nn.Identity())]
    assert [prior.get_device() for prior in move_to_device(priors, None, images)] == ["meta", "cpu:0", "cpu"]
    assert [prior.get_device() for prior in move_to_device(priors, torch.device("cpu"), images)] == ["cpu"] * 3


def test_replayed_flow_update_equals_direct_one(gray_image, monkeypatch):
    backend = get_device_backend("cpu:0")
    monkeypatch.setattr(backend.kernels, "backtrack_folded_pixels", mock.Mock())  # The eager one branches on values.
    expected = idealize(gray_image[:24, :24], "tv", 4, device="cpu:0")
    capture_graph = mock.Mock(side_effect=mock_gpu.capture_operators)
    monkeypatch.setattr(graphs, "capture_graph", capture_graph)
    monkeypatch.setattr(backend, "capture_function", lambda function: graphs.GraphedFunction(function, backend.device))

    result = idealize(gray_image[:24, :24], "tv", 4, device="cpu:0")

    assert capture_graph.call_count == 1
    assert result.history == expected.history
    for actual, direct in zip(result.intermediate_results, expected.intermediate_results, strict=True):
        np.testing.assert_array_equal(actual.flow, direct.flow)


def test_every_kernel_compiles_for_hopper(launches, color_image, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    next(start_idealization(color_image, "bm3d"))
    for prior in (NonLocalMeans(), TotalVariation(weight=1, tolerance=0, max_iterations=1)):
        prior.denoise_planes(torch.empty(3, 32, 32, device="meta"), 0.1)
    last_launches = {launch[0].__name__: launch for launch in launches}

    kernels = mock_gpu.compile_launches(last_launches.values())

    sources = "".join(path.read_text() for path in Path(mock_gpu.triton_kernels.__file__).parent.glob("*.py"))
    assert {kernel.name for kernel in kernels} == set(re.findall(r"launch_kernel\(\s*(_\w+)", sources))
    for kernel in kernels:
        assert ".target sm_90" in kernel.asm["ptx"]
        assert kernel.metadata.shared <= mock_gpu.HOPPER_SHARED_MEMORY


def test_triton_kernels_pass_in_the_interpreter(request):
    directory = request.path.parent
    program = "import sys, pytest; sys.stdout = sys.stderr; sys.exit(pytest.main(sys.argv[1:]))"
    selection = "not smoothing_removal and (test_operations or multichannel_shapes and (shape1- or shape1]))"
    paths = directory / "test_operations.py", directory / "test_contract.py"
    run_python(program, *paths, "-m", "not cuda", "-k", selection, environment={"TRITON_INTERPRET": 1})

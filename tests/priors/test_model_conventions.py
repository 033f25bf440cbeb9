"""Signatures, layouts and state of third-party models, and tensors as images."""

import functools
import hashlib
import json

import numpy as np
import pytest
from scipy import ndimage
from skimage.restoration import denoise_nl_means

import patchprior
from patchprior import InputError, Model, as_torch, denoise, idealize
from patchprior._utils.errors import PatchpriorWarning
from patchprior.priors.provenance import compute_weights_hash

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")


def test_sigma_is_passed_by_name(gray_image):
    image = (gray_image[:24, :24] / 255).astype(np.float32)
    np.testing.assert_allclose(denoise(image, 0.1, denoise_nl_means), denoise_nl_means(image, sigma=0.1), atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda image, size=3: ndimage.gaussian_filter(image, size),
        functools.partial(ndimage.gaussian_filter, sigma=3),
        lambda image, weight=1.0: ndimage.gaussian_filter(image, 30 * weight),
        lambda image, *, noise_level: ndimage.gaussian_filter(image, 30 * noise_level),
    ],
)
def test_sigma_replaces_only_a_noise_parameter(function, gray_image):
    image = gray_image / 255
    np.testing.assert_allclose(denoise(image, 0.1, function), ndimage.gaussian_filter(image, 3), atol=1e-5)


def test_strength_search_warns_at_its_limit(gray_image):
    with pytest.warns(PatchpriorWarning, match="ended at its limit, 100"):
        idealize(gray_image, ndimage.gaussian_filter, 1)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        (["n", "h", "w", 3], np.float32),
        ([1, 32, 48, 3], np.float32),
        ([4, 3, "h", "w"], np.float32),
        ([2, "h", "w", 3], np.uint8),
    ],
)
def test_onnx_layout_dtype_and_batch_size_do_not_change_the_result(shape, dtype, color_image, tmp_path):
    import onnx
    from onnx import helper

    floors = np.array([0, 51, 102], np.uint8)
    constant = (floors if dtype == np.uint8 else floors / 255).astype(dtype)
    element_type = helper.np_dtype_to_tensor_dtype(constant.dtype)
    graph = helper.make_graph(
        [helper.make_node("Max", ["image", "floors"], ["output"])],
        "floor",
        [helper.make_tensor_value_info("image", element_type, shape)],
        [helper.make_tensor_value_info("output", element_type, shape)],
        [onnx.numpy_helper.from_array(constant if shape[3] == 3 else constant[:, None, None], "floors")],
    )
    path = tmp_path / "model.onnx"
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)

    np.testing.assert_array_equal(denoise(color_image, 10, path), np.maximum(color_image, floors))
    assert compute_weights_hash(Model(path)) == hashlib.sha256(path.read_bytes()).hexdigest()


def test_module_with_physics_parameter_receives_sigma_by_name(gray_image):
    class Reconstructor(torch.nn.Module):
        def forward(self, y, physics=None, sigma=None, gain=None):
            assert physics is None
            return y + sigma

    np.testing.assert_allclose(denoise(gray_image / 255, 0.1, Reconstructor()), gray_image / 255 + 0.1, atol=1e-6)


def test_compiled_module_without_sigma_matches_module(gray_image):
    module = torch.nn.AvgPool2d(3, 1, 1)
    compiled = torch.compile(module, backend="eager")
    np.testing.assert_array_equal(denoise(gray_image, 5, compiled), denoise(gray_image, 5, module))


def test_stateful_module_gives_equal_results_for_equal_inputs(gray_image):
    deepinv = pytest.importorskip("deepinv")
    model = Model(deepinv.models.TVDenoiser(n_it_max=5))
    np.testing.assert_array_equal(model(gray_image / 255, 0.1), model(gray_image / 255, 0.1))


def test_as_torch_raises_in_backward_pass():
    batch = torch.rand(1, 1, 16, 16, requires_grad=True)
    loss = (as_torch("tv")(batch, 0.1) + batch).sum()
    with pytest.raises(RuntimeError, match="no gradient"):
        loss.backward()


def test_check_output_admits_untrained_network(gray_image):
    torch.manual_seed(0)
    network = torch.nn.Conv2d(1, 1, 3, padding=1, bias=False)
    network.weight.data -= network.weight.data.mean()
    with pytest.raises(InputError, match="check_output=False"):
        denoise(gray_image, 5, network)
    assert idealize(gray_image, Model(network, check_output=False), 2).history[-1].displacement > 0


def test_saved_idealization_records_weights_hash_and_versions(gray_image, tmp_path):
    network = torch.nn.Conv2d(1, 1, 3, padding=1, bias=False)
    torch.nn.init.constant_(network.weight, 1 / 9)
    idealize(gray_image, network, 1).save(tmp_path / "result.npz")
    with np.load(tmp_path / "result.npz") as archive:
        header = json.loads(str(archive["header"]))

    assert header["weights_sha256"] == compute_weights_hash(Model(network))
    assert header["versions"]["torch"].startswith(torch.__version__.partition("+")[0])
    network.weight.data[0, 0, 0, 0] = 0.1
    assert header["weights_sha256"] != compute_weights_hash(Model(network))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "function",
    [
        lambda image: denoise(image, 0.1, "tv"),
        lambda image: patchprior.TotalVariation()(image, 0.1),
        lambda image: patchprior.rescale(image, 0.5),
    ],
)
def test_tensor_batch_gives_tensor_batch(function, dtype, rng):
    batch = torch.tensor(rng.random((2, 3, 12, 16)), dtype=dtype, requires_grad=True)
    expected = function(batch[1].float().numpy(force=True).transpose(1, 2, 0)).transpose(2, 0, 1)

    torch.testing.assert_close(function(batch)[1], torch.tensor(expected, dtype=dtype))
    torch.testing.assert_close(function(batch[1]), torch.tensor(expected, dtype=dtype))


def test_analyses_return_tensors(gray_image):
    image = (gray_image[:16, :20] / 255).astype(np.float32)
    batch = torch.tensor(image)[None, None]

    results = idealize(batch.expand(2, -1, -1, -1), "tv", 2)

    assert len(results) == 2
    np.testing.assert_array_equal(results[1].image[0, 0].numpy(), idealize(image, "tv", 2).image)
    assert patchprior.find_stable_mode(batch, "tv", 2).image.size() == batch.shape
    assert patchprior.compute_eigenmodes(batch[0], "tv", 0.1, 2).vectors.size() == (2, 1, 16, 20)
    assert patchprior.estimate_sigma(batch) == patchprior.estimate_sigma(image)

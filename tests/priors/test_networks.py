"""PyTorch modules, ONNX models and deepinv, and the bundled networks on a PyTorch device."""

import pickle

import numpy as np
import pytest

from patchprior import InputError, Model, as_torch, denoise, idealize, upscale
from patchprior.backends.onnx.network import load_network
from patchprior.image.arrays import to_planes
from patchprior.io.weights import BUNDLED_WEIGHTS_DIRECTORY
from patchprior.priors.bm3d import BM3D
from patchprior.priors.guided import denoise_guided
from tests.helpers import add_gaussian_noise, compute_psnr

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")


class Smoother(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mean = torch.nn.Conv2d(1, 1, 3, padding=1, bias=False)
        self.dropout = torch.nn.Dropout()
        torch.nn.init.constant_(self.mean.weight, 1 / 9)

    def forward(self, x, sigma):
        assert not torch.is_grad_enabled() or torch.compiler.is_exporting()
        return x + 5 * sigma * (self.dropout(self.mean(x)) - x)


def test_module_dtype_and_training_flags_are_preserved(color_image):
    module = Smoother().double()
    module.mean.eval()
    result = denoise(color_image, 25, module)
    np.testing.assert_array_equal(result[..., 1], denoise(color_image[..., 1], 25, module))
    assert [submodule.training for submodule in module.modules()] == [True, False, True]
    assert module.mean.weight.dtype == torch.float64
    np.testing.assert_allclose(
        idealize(color_image, module, 2, device="cpu:0").flow, idealize(color_image, module, 2).flow, atol=0.01
    )


@pytest.mark.parametrize("is_dynamic", [True, False])
def test_onnx_export_matches_module(tmp_path, gray_image, is_dynamic):
    path = tmp_path / "model.onnx"
    dynamic_axes = dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    example = torch.zeros(1, 1, 40, 48), torch.zeros(1)
    torch.onnx.export(
        Smoother().eval(), example, path, dynamic_shapes=(dynamic_axes, None) if is_dynamic else None, verbose=False
    )
    expected = denoise(gray_image / 255, 0.1, Smoother())
    interior = np.s_[1:-1, 1:-1]
    for prior in (str(path), pickle.loads(pickle.dumps(Model(path)))):
        np.testing.assert_allclose(denoise(gray_image / 255, 0.1, prior)[interior], expected[interior], atol=1e-5)


def test_module_output_is_validated_for_black_image():
    noise_predictor = torch.nn.Conv2d(1, 1, 3, padding=1, bias=False)
    noise_predictor.weight.data -= noise_predictor.weight.data.mean()
    with pytest.raises(InputError, match="predicts='noise'"):
        denoise(np.zeros((20, 20), np.uint8), 5, noise_predictor)


def test_idealize_accepts_deepinv_denoiser(gray_image):
    deepinv = pytest.importorskip("deepinv")
    gain, contrast, folded = idealize(gray_image, deepinv.models.MedianFilter(5), 25).validate()
    assert gain > 0.5
    assert contrast > 0.85
    assert folded == 0


def test_deepinv_inpaints_with_as_torch_bm3d(gray_image):
    deepinv = pytest.importorskip("deepinv")
    torch.manual_seed(0)
    clean = torch.tensor(gray_image / 255, dtype=torch.float32)[None, None]
    physics = deepinv.physics.Inpainting(clean.shape[1:], mask=0.6)
    solver_parameters = {"stepsize": 1.0, "g_param": np.geomspace(0.3, 0.02, 15).tolist()}
    solver = deepinv.optim.optim_builder(
        "PGD", 15, solver_parameters, deepinv.optim.L2(), deepinv.optim.PnP(as_torch("bm3d"))
    )
    assert compute_psnr(255 * solver(physics(clean), physics).numpy(force=True), gray_image) > 29


def test_as_torch_accepts_one_sigma_per_image(gray_image):
    noisy = add_gaussian_noise(gray_image, 20) / 255
    batch = as_torch("nlm")(torch.tensor(noisy).expand(2, 1, -1, -1), torch.tensor([0.0, 0.125]))
    np.testing.assert_array_equal(batch[:, 0], [noisy, denoise(noisy, 0.125, "nlm")])


@pytest.mark.parametrize("image_fixture", ["gray_image", "color_image"])
def test_bundled_networks_match_between_onnx_and_pytorch(image_fixture, request):
    image = add_gaussian_noise(request.getfixturevalue(image_fixture), 20)
    planes = to_planes(image)
    networks = (load_network("auto" if len(planes) == 1 else "auto-colour", device=name) for name in ("cpu:0", "cpu"))
    guide = BM3D()
    np.testing.assert_allclose(*(denoise_guided(guide.warm(), network, planes, 20) for network in networks), atol=0.01)
    np.testing.assert_allclose(upscale(image, 2, device="cpu:0"), upscale(image, 2), atol=0.01)


def test_bundled_networks_are_constant_folded():
    import onnx

    for path in BUNDLED_WEIGHTS_DIRECTORY.glob("*.onnx"):
        assert not {"Expand", "Shape"} & {node.op_type for node in onnx.load(path).graph.node}


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "is absent"), ("abacus", "unknown device")])
def test_unavailable_device_raises_input_error(gray_image, device, message):
    with pytest.raises(InputError, match=message):
        denoise(gray_image, 5, device=device)

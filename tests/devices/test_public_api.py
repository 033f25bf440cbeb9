"""The public functions on a PyTorch device, against their results on the CPU backend."""

import pickle

import numpy as np
import pytest
import torch

import patchprior
from patchprior import BM3D, InputError, Model, NonLocalMeans, PatchpriorError, TotalVariation, denoise, idealize
from patchprior._utils.errors import PatchpriorWarning, describe_exception
from patchprior.backends.selection import get_device_backend
from patchprior.priors import device_prior
from tests.helpers import add_gaussian_noise, compute_psnr


class Smoother(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor(5.0))

    def forward(self, x, sigma):
        padded = torch.nn.functional.pad(x, [1] * 4, "replicate")
        return x + self.gain * sigma * torch.tanh(torch.nn.functional.avg_pool2d(padded, 3, 1) - x)


@pytest.mark.parametrize("image_fixture", ["gray_image", "color_image"])
@pytest.mark.parametrize("prior", ["tv", "nlm", "bm3d", "auto"])
def test_denoise_agrees_with_cpu_backend(device, prior, image_fixture, request):
    noisy = add_gaussian_noise(request.getfixturevalue(image_fixture)[:41, :46], 25)
    result = denoise(noisy, 25, prior, device=device)
    assert np.std(result - denoise(noisy, 25, prior)) < 0.01 * 25
    np.testing.assert_array_equal(denoise(noisy, 25, prior, device=device), result)


def test_bm3d_resolves_noise_far_below_the_contrast(device, rng):
    clean = np.kron(rng.uniform(0, 60000, (2, 2)), np.ones((20, 20)))
    noisy = add_gaussian_noise(clean, 2)
    psnrs = [compute_psnr(BM3D(window=15, device=selected)(noisy, 2), clean) for selected in (device, "cpu")]
    assert psnrs[0] == pytest.approx(psnrs[1], abs=0.05)


@pytest.mark.parametrize(
    ("prior", "image_fixture", "options"),
    [
        (
            TotalVariation(weight=0.7, tolerance=0, max_iterations=20),
            "color_image",
            {"scale": 0.7, "mask": np.tri(40, 44)},
        ),
        (NonLocalMeans(radius=3), "gray_image", {"plain": True}),
        (BM3D(window=9), "color_image", {}),
        (Model(Smoother(), fixed_sigma=20, channels="colour", multiple_of=8), "gray_image", {"strength": 30}),
    ],
)
def test_idealize_agrees_with_cpu_backend(device, prior, image_fixture, options, request):
    image = request.getfixturevalue(image_fixture)[:40, :44]
    result = idealize(image, prior, 7, device=device, **options)
    expected = idealize(image, prior, 7, **options)
    assert result.prior.get_device().startswith(device)
    assert np.abs(result.flow - expected.flow).mean() < 0.02 * np.abs(expected.flow).mean()
    np.testing.assert_allclose(result.history, expected.history, rtol=0.02)


def test_specialized_tv_repeats_the_solution_with_fixed_settings(device, gray_image):
    noisy = add_gaussian_noise(gray_image[None, :24, :24], 25)
    prior = TotalVariation(device=device)
    specialized = prior.specialize(noisy, 25)
    assert specialized.tolerance == 0
    np.testing.assert_array_equal(specialized.denoise_planes(noisy, 25), prior.denoise_planes(noisy, 25))


def test_optical_flow_agrees_with_cpu_backend(device, gray_image):
    frames = gray_image[:30, 2:34], gray_image[1:31, :32]
    assert np.abs(patchprior.optical_flow(*frames, device=device) - patchprior.optical_flow(*frames)).mean() < 0.01


def test_resumed_idealization_equals_uninterrupted_one(device, gray_image):
    options = {"image": gray_image[:32, :32], "prior": "tv", "fresh_noise": True, "device": device}
    resumed = pickle.loads(pickle.dumps(idealize(iterations=2, **options))).resume(2)
    expected = idealize(iterations=4, **options)
    np.testing.assert_array_equal(resumed.flow, expected.flow)
    assert resumed.history == expected.history
    assert not np.array_equal(idealize(iterations=4, seed=1, **options).flow, expected.flow)


def test_earlier_results_are_unchanged_by_later_iterations(device, gray_image):
    results = patchprior.idealize_rounds(gray_image[:32, :32], "tv", device=device)
    _, second_result, _ = (next(results) for _ in range(3))
    expected = idealize(gray_image[:32, :32], "tv", 2, device=device)
    np.testing.assert_array_equal(second_result.flow, expected.flow)
    np.testing.assert_array_equal(second_result.state.stiffness, expected.state.stiffness)


def test_saved_idealization_loads_on_the_cpu(device, gray_image, tmp_path):
    idealize(gray_image[:32, :32], NonLocalMeans(radius=2), 1, device=device).save(tmp_path / "result.npz")
    assert patchprior.load_idealization(tmp_path / "result.npz").prior == NonLocalMeans(radius=2)


def test_nan_from_a_module_raises_input_error(device, gray_image):
    module = Smoother()
    results = patchprior.idealize_rounds(gray_image[:32, :32], module, strength=25, device=device)
    next(results).prior.model.gain.data.fill_(np.nan)
    with pytest.raises(InputError, match="NaN"):
        _ = next(results).flow


@pytest.mark.parametrize(("scale", "offset", "channel_count"), [(1 / 255, 0, 3), (16, 1000, 2)])
def test_as_torch_denoises_on_the_device(device, color_image, scale, offset, channel_count, monkeypatch):
    noisy = add_gaussian_noise(color_image[:20, :24, :channel_count], 25) * scale + offset
    batch = torch.tensor(noisy).permute(2, 0, 1)[None]
    expected = patchprior.as_torch("nlm")(batch, 25 * scale)
    monkeypatch.delattr(patchprior.Prior, "__call__")  # It takes arrays on the host.
    with torch.inference_mode(), torch.autocast(torch.device(device).type):
        result = patchprior.as_torch("nlm", device=device)(batch.to(device), 25 * scale)
    torch.testing.assert_close(result, expected.to(device), atol=0.05 * scale, rtol=0)


def test_as_torch_preserves_nan_and_validates_sigma(device, rng):
    batch = torch.tensor(rng.uniform(size=(1, 1, 12, 12)), device=device)
    denoiser = patchprior.as_torch("tv", device=device)
    with pytest.raises(InputError, match="image's units"):
        denoiser(batch, 25)
    batch[..., 3, 4] = np.nan
    assert torch.equal(denoiser(batch, 0.1).isnan(), batch.isnan())


@pytest.mark.cuda
def test_functions_follow_a_cuda_tensor(gray_image):
    image = torch.tensor(gray_image / 255, dtype=torch.float32, device="cuda")
    assert idealize(image, "bm3d", 2).prior.get_device() == "cuda:0"
    torch.testing.assert_close(denoise(image, 0.1, "bm3d"), denoise(image, 0.1, "bm3d", device="cuda"), atol=0, rtol=0)


@pytest.mark.parametrize(
    "prior", ["mlp", NonLocalMeans(radius="adaptive", largest_radius=3), lambda image: image * 0.9]
)
def test_prior_without_device_support_warns_and_runs_on_the_cpu(device, prior, gray_image):
    with pytest.warns(PatchpriorWarning, match="will run on the CPU") as warnings:
        result = denoise(gray_image[:16, :16], 25, prior, device=device)
    assert len(warnings) == 1
    np.testing.assert_array_equal(result, denoise(gray_image[:16, :16], 25, prior))


def test_compare_warns_once_and_moves_the_other_priors(device, gray_image):
    with pytest.warns(PatchpriorWarning, match="not a PyTorch module") as warnings:
        comparison = patchprior.compare(
            [gray_image[:24, :24]] * 2, ["tv", np.copy], 1, strength=9, seeds=1, device=device
        )
    assert len(warnings) == 1
    assert comparison.results["image 0"]["tv"].prior.get_device() == device


def test_large_image_is_uploaded_in_tiles(device, gray_image, monkeypatch):
    noisy = add_gaussian_noise(np.tile(gray_image, (3, 3)), 25)
    prior = NonLocalMeans(radius=1, device=device)
    expected = prior(noisy, 25)
    kernels = get_device_backend(device).kernels
    average_window = kernels.average_window

    def average_small_window(padded, *arguments):
        if padded.numel() > noisy.size:
            raise torch.OutOfMemoryError
        return average_window(padded, *arguments)

    monkeypatch.setattr(kernels, "average_window", average_small_window)
    with pytest.raises(PatchpriorError) as error:
        prior(noisy, 25)
    assert describe_exception(error.value).startswith("the GPU is out of memory; crop the image")
    monkeypatch.setattr(device_prior, "MAX_DEVICE_TILE_SIZE", 168)
    np.testing.assert_allclose(prior(noisy, 25), expected, atol=1e-3)

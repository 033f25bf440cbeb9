"""Diffusion models as priors. No test downloads a model."""

import numpy as np
import pytest

from patchprior import FileError, InputError, Model, compute_eigenmodes, denoise
from patchprior.cli.prior_parsing import parse_prior

torch = pytest.importorskip("torch")
diffusers = pytest.importorskip("diffusers")
pytestmark = pytest.mark.filterwarnings("ignore")

# A white Gaussian process, on the model's scale of -1 to 1.
PROCESS_MEAN = 0.2
PROCESS_VARIANCE = 0.09


class AnalyticPredictor(torch.nn.Module):
    def __init__(self, scheduler):
        super().__init__()
        self.scheduler = scheduler

    def forward(self, sample, timestep):
        alpha = self.scheduler.alphas_cumprod[timestep].double()
        noise = (1 - alpha).sqrt() * (sample - alpha.sqrt() * PROCESS_MEAN) / (alpha * PROCESS_VARIANCE + 1 - alpha)
        clean = (sample - (1 - alpha).sqrt() * noise) / alpha.sqrt()
        velocity = alpha.sqrt() * noise - (1 - alpha).sqrt() * clean
        return {"epsilon": noise, "sample": clean, "v_prediction": velocity}[self.scheduler.config.prediction_type]


def create_unet(channel_count=1, **options):
    return diffusers.UNet2DModel(
        in_channels=channel_count,
        out_channels=channel_count,
        block_out_channels=(8, 8),
        down_block_types=("DownBlock2D",) * 2,
        up_block_types=("UpBlock2D",) * 2,
        layers_per_block=1,
        norm_num_groups=1,
        **options,
    )


@pytest.mark.parametrize("prediction_type", ["epsilon", "v_prediction", "sample"])
@pytest.mark.parametrize(
    ("sigma", "tolerance"), [(0.001, 1e-5), (0.1, 0.005), (0.5, 0.005), (200, 0.005)], ids=lambda value: f"{value:g}"
)
def test_analytic_predictor_gives_posterior_mean(prediction_type, sigma, tolerance, rng):
    scheduler = diffusers.DDPMScheduler(prediction_type=prediction_type)
    mean = (PROCESS_MEAN + 1) / 2
    variance = PROCESS_VARIANCE / 4
    noisy = rng.normal(mean, np.sqrt(variance + sigma**2), (1, 9, 11)).astype(np.float32)

    estimate = Model(AnalyticPredictor(scheduler), scheduler=scheduler).denoise_planes(noisy, sigma)

    np.testing.assert_allclose(estimate, mean + (noisy - mean) * variance / (variance + sigma**2), atol=tolerance)


def test_trained_unet_denoises_and_loads_from_its_directory(tmp_path, rng):
    torch.manual_seed(0)
    scheduler = diffusers.DDPMScheduler(prediction_type="sample")
    unet = create_unet()
    optimizer = torch.optim.Adam(unet.parameters(), 0.01)
    for _ in range(40):
        clean = (torch.rand(8, 1, 1, 1) - 0.5).expand(-1, -1, 8, 8)
        timesteps = torch.randint(20, 100, (8,))
        prediction = unet(scheduler.add_noise(clean, torch.randn_like(clean), timesteps), timesteps).sample
        optimizer.zero_grad()
        (prediction - clean).square().mean().backward()
        optimizer.step()
    pipeline = diffusers.DDPMPipeline(unet, scheduler)
    pipeline.save_pretrained(tmp_path)
    noisy = rng.normal(0.65, 0.1, (7, 9))

    estimate = denoise(noisy, 0.1, Model(unet, scheduler=scheduler))

    assert np.sqrt(np.mean((estimate - 0.65) ** 2)) < 0.05
    for prior in (pipeline, f"diffusers:{tmp_path}", parse_prior(f"diffusers:{tmp_path},label=tiny")):
        np.testing.assert_allclose(denoise(noisy, 0.1, prior), estimate, atol=1e-6)
    assert compute_eigenmodes(noisy[:3, :3], pipeline, 0.1, 1).method == "autograd"


def test_unet_without_scheduler_is_refused():
    with pytest.raises(InputError, match=r"Model\(unet, scheduler=scheduler\)"):
        Model(create_unet())


def test_latent_models_are_refused(tmp_path):
    with pytest.raises(InputError, match="latent"):
        Model(create_unet(4), scheduler=diffusers.DDPMScheduler())
    (tmp_path / "model_index.json").write_text('{"unet": [], "scheduler": [], "vqvae": []}')
    with pytest.raises(InputError, match="latent"):
        parse_prior(f"diffusers:{tmp_path}")


def test_unsupported_scheduler_and_empty_directory_are_refused(tmp_path):
    with pytest.raises(InputError, match="alphas_cumprod"):
        Model(create_unet(), scheduler=diffusers.ScoreSdeVeScheduler())
    with pytest.raises(FileError, match="diffusers pipeline"):
        parse_prior(f"diffusers:{tmp_path}")

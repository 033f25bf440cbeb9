"""A pixel-space diffusion model as a denoiser: one network evaluation estimates the posterior mean."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from patchprior._utils.errors import FileError, InputError
from patchprior._utils.extras import require_extra
from patchprior._utils.validation import validate_choice
from patchprior.priors.adapters.runners import ModelRunner, is_torch_module
from patchprior.priors.adapters.torch_runner import extract_output_tensor, unwrap_compiled_module, wrap_module_call

DIFFUSERS_PREFIX = "diffusers:"
_PREDICTION_TYPES = "epsilon", "v_prediction", "sample"
_AUTOENCODER_NAMES = "vae", "vqvae", "movq"  # The components of diffusers' latent pipelines.
_LATENT_MODEL_ADVICE = (
    "a latent diffusion model denoises an autoencoder's latents, not pixels, so it cannot be a prior; "
    "use an unconditional pixel-space model"
)


def is_diffusers_network(model: object) -> bool:
    """Return whether `model` is a network of the diffusers library, without importing it."""
    classes = type(unwrap_compiled_module(model)).__mro__
    return is_torch_module(model) and any(base.__module__.startswith("diffusers.") for base in classes)


def is_diffusion_pipeline(model: object) -> bool:
    """Return whether `model` is a diffusers pipeline, without importing diffusers."""
    return any(base.__name__ == "DiffusionPipeline" for base in type(model).__mro__)


def split_pipeline(pipeline: Any) -> tuple[Any, Any]:
    """Return the UNet and the scheduler of a pixel-space pipeline."""
    _validate_components(type(pipeline).__name__, pipeline.config)
    return pipeline.unet, pipeline.scheduler


def _validate_components(name: str, config: Any) -> None:
    if autoencoder_names := [component for component in _AUTOENCODER_NAMES if component in config]:
        raise InputError(f"{name} has the component {autoencoder_names[0]!r}: {_LATENT_MODEL_ADVICE}")
    if "unet" not in config or "scheduler" not in config:
        raise InputError(f"{name} must have the components 'unet' and 'scheduler'; got {list(config)}")


def load_diffusion_model(source: str) -> tuple[Any, Any]:
    """Return the UNet and the scheduler in a pipeline's directory or Hugging Face repository. No remote code runs."""
    require_extra("diffusers", f"the prior {DIFFUSERS_PREFIX}{source}", "torch", "diffusers")
    import diffusers

    library: Any = diffusers
    try:
        _validate_components(repr(source), library.DiffusionPipeline.load_config(source))
        # The first published pipelines store their components in the root directory.
        is_flat = _has_root_scheduler(library, source)
        scheduler_config = library.DDPMScheduler.load_config(source, subfolder=None if is_flat else "scheduler")
        scheduler = getattr(library, scheduler_config["_class_name"]).from_config(scheduler_config)
        unet_options = {"subfolder": None if is_flat else "unet"}
        class_name = library.UNet2DModel.load_config(source, **unet_options)["_class_name"]
        if class_name != "UNet2DModel":
            raise InputError(f"{source!r} has a {class_name}; only an unconditional UNet2DModel can be a prior")
        return library.UNet2DModel.from_pretrained(source, low_cpu_mem_usage=False, **unet_options), scheduler
    except InputError:
        raise
    except (OSError, ValueError, KeyError, AttributeError) as error:
        source_type = "directory" if Path(source).is_dir() else "directory or Hugging Face repository"
        cause = " ".join(str(error).split())
        raise FileError(f"{source!r} is not the {source_type} of a diffusers pipeline ({cause})") from error


def _has_root_scheduler(library: Any, source: str) -> bool:
    try:
        library.DDPMScheduler.load_config(source)
    except OSError:
        return False
    return True


def create_diffusion_runner(unet: Any, scheduler: Any) -> ModelRunner:
    """Wrap `unet(sample, timestep)`, which was trained on values from -1 to 1 with the schedule of `scheduler`."""
    if not is_torch_module(unet):
        raise InputError(f"with scheduler, model must be a torch.nn.Module; got {type(unet).__name__}")
    config = getattr(unet, "config", None)
    if (channel_count := getattr(config, "in_channels", 1)) not in (1, 3):
        raise InputError(f"{type(unet).__name__} has in_channels={channel_count}: {_LATENT_MODEL_ADVICE}")
    if type(unwrap_compiled_module(unet)).__name__ == "UNet2DConditionModel":
        raise InputError(f"UNet2DConditionModel requires a prompt embedding, and {_LATENT_MODEL_ADVICE}")
    if scheduler is None:
        raise InputError(
            f"{type(unet).__name__} takes a timestep, not sigma; pass Model(unet, scheduler=scheduler), "
            f"or the prior {DIFFUSERS_PREFIX}NAME_OR_PATH"
        )
    if not hasattr(scheduler, "alphas_cumprod"):
        raise InputError(
            f"scheduler must have a variance-preserving schedule, alphas_cumprod, as DDPMScheduler does; "
            f"got {type(scheduler).__name__}"
        )
    import torch

    prediction_type = getattr(getattr(scheduler, "config", None), "prediction_type", "epsilon")
    validate_choice("prediction_type", prediction_type, _PREDICTION_TYPES)
    signal_variances = torch.as_tensor(scheduler.alphas_cumprod).cpu().double().numpy()
    signal_variances = signal_variances[signal_variances > 0]  # A schedule may end at zero SNR.
    timestep_sigmas = np.sqrt(1 / signal_variances - 1)

    def estimate_clean_image(network: Any, noisy: Any, sigma: float | None) -> Any:
        if sigma is None:
            raise InputError("a diffusion model requires sigma; omit takes_sigma=False")
        timestep = int(np.abs(timestep_sigmas - sigma).argmin())
        signal_scale = math.sqrt(signal_variances[timestep])
        noise_scale = math.sqrt(1 - signal_variances[timestep])
        # Noise above the schedule's range is scaled to the variance of its last timestep.
        sample = noisy * (signal_scale * min(timestep_sigmas[-1] / sigma, 1))
        output = extract_output_tensor(network(sample, torch.full([1], timestep, device=noisy.device)))
        prediction = output[:, : noisy.shape[1]]  # Any further channels are a learned variance.
        if prediction_type == "epsilon":
            prediction = (sample - noise_scale * prediction) / signal_scale
        elif prediction_type == "v_prediction":
            prediction = signal_scale * sample - noise_scale * prediction
        # Below the schedule's range, the residual is proportional to the variance (Tweedie's formula).
        if sigma < timestep_sigmas[0]:
            return noisy + (prediction - noisy) * float(sigma / timestep_sigmas[0]) ** 2
        return prediction

    downsampling_count = len(getattr(config, "block_out_channels", [None])) - 1
    runner = wrap_module_call(unet, estimate_clean_image, takes_sigma=True)
    return runner._replace(value_range=(-1.0, 1.0), multiple_of=2**downsampling_count)

"""The architecture of each network file, by its name and format version."""

from torch import nn

from patchprior.backends.torch.blind_denoiser import NoiseEstimator, NoiseRemover
from patchprior.backends.torch.unet import build_guided_network
from patchprior.backends.torch.upscaler import UpscalingNetwork

GUIDED_NETWORKS = {
    ("auto", 1): (3, 1, (32, 64, 96)),
    ("auto", 2): (4, 1, (32, 64, 96)),
    ("auto-colour", 1): (7, 3, (32, 64, 96)),
    ("auto-colour", 2): (8, 3, (32, 64, 96)),
    ("upscale", 1): (5, 1, (32, 64, 96)),
}
"""Input channels, output channels and level widths."""


def build_network(name: str, format_version: int) -> nn.Module:
    """Return a randomly initialized network. `auto-blind` has two stages, in a `ModuleDict`."""
    if name == "auto-blind":
        return nn.ModuleDict({"estimator": NoiseEstimator(), "remover": NoiseRemover()})
    if (name, format_version) in GUIDED_NETWORKS:
        return build_guided_network(*GUIDED_NETWORKS[name, format_version])
    return UpscalingNetwork()

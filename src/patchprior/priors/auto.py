"""The default prior: guided networks for white Gaussian noise, and a noise-conditioned network for any other."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.namespace import get_namespace
from patchprior._utils.parallelism import map_parallel
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.tiling import Tile, plan_tiles
from patchprior._utils.typing import Planes
from patchprior.backends.array_protocol import DeviceArray
from patchprior.backends.onnx.network import Network, load_network
from patchprior.backends.selection import get_array_backend
from patchprior.noise.blind import NoiseEstimate, apply_remover, estimate_noise
from patchprior.noise.model import NoiseModel
from patchprior.noise.prediction import predict_noise_map
from patchprior.priors.base import PlaneDenoiser
from patchprior.priors.bm3d import BM3D, CachingBM3D
from patchprior.priors.device_prior import DevicePrior, call_on_device
from patchprior.priors.guided import denoise_guided

BM3D_WEIGHT = 0.5
"""BM3D and the remover are about equally accurate, and their errors are partly independent."""
MAX_BLENDED_COLOR_PIXELS = 1 << 21
"""In color, BM3D doubles the time. This bounds the added time at a few seconds."""
BM3D_TILE_SIZE = 1024
BM3D_HALO = 48
"""In pixels. It is also the tiles' alignment, which BM3D's strides divide."""


@dataclass(frozen=True, kw_only=True)
class Auto(DevicePrior):
    """The default denoiser.

    White Gaussian noise is removed by BM3D and a small U-Net that corrects it. Any other noise is removed by a U-Net
    that is conditioned on a map of the noise's level and spectrum. In grayscale, and in color up to 2
    megapixels, its result is averaged with BM3D's on the whitened image.

    Parameters
    ----------
    weights : path-like, optional
        A file from ``patchprior train auto``, for white noise in grayscale images.
    colour_weights : path-like, optional
        A file from ``patchprior train auto-colour``, for white noise in RGB images.
    blind_weights : path-like, optional
        A file from ``patchprior train auto-blind``: the noise estimator and the noise-conditioned denoiser.
    device : str
        A PyTorch device, such as ``"cuda"``, on which BM3D and the networks run.

    Notes
    -----
    Once any file is given, no bundled network removes noise: an image that the given files do not cover is an error.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
    >>> bool(patchprior.Auto()(noisy, 10).std() < 3)
    True
    """

    weights: PathLike | None = None
    colour_weights: PathLike | None = None
    blind_weights: PathLike | None = None
    device: str = "cpu"

    strength: ClassVar[float] = 40.0
    step_gain: ClassVar[float] = 1.5
    has_block_grid: ClassVar[bool] = True
    margin: ClassVar = 144
    tile_size: ClassVar = 1600

    def __post_init__(self) -> None:
        if (self.weights, self.colour_weights, self.blind_weights, self.device) != (None, None, None, "cpu"):
            _ = self._networks  # A wrong file or device raises now, before any computation.

    @property
    def weight_paths(self) -> dict[str, PathLike | None]:
        """Each network's file, by its name. `None` stands for the bundled one."""
        return {"auto": self.weights, "auto-colour": self.colour_weights, "auto-blind": self.blind_weights}

    @cached_property
    def _networks(self) -> dict[str, Network]:
        return {name: load_network(name, path, self.get_device()) for name, path in self.weight_paths.items()}

    @property
    def uses_neighbors(self) -> bool:
        """True with the bundled networks. Networks that a user trained denoise every plane."""
        return (self.weights, self.colour_weights, self.blind_weights) == (None, None, None)

    @property
    def _has_guided_networks(self) -> bool:
        return self.blind_weights is None or (self.weights, self.colour_weights) != (None, None)

    @property
    def _has_remover(self) -> bool:
        return self.blind_weights is not None or (self.weights, self.colour_weights) == (None, None)

    def denoise_planes(self, planes: Planes, sigma: float) -> Planes:
        """Remove white Gaussian noise."""
        return self.warm()(planes, sigma)

    def warm(self) -> PlaneDenoiser:
        """Return a denoiser that reuses BM3D's matches between calls."""
        guides: dict[int, CachingBM3D] = {}

        def denoise_group(index: int, planes: DeviceArray, sigma: float) -> DeviceArray:
            if not self._has_guided_networks:
                backend = get_array_backend(planes)
                host_planes = backend.to_host(planes)
                noise_map = predict_noise_map(host_planes, NoiseModel.from_sigma(sigma))
                return backend.to_device(apply_remover(self._networks["auto-blind"], host_planes, noise_map))
            network = self._select_guided_network(len(planes))
            bm3d = BM3D().with_noise_fraction(self._noise_fraction)
            return denoise_guided(guides.setdefault(index, bm3d.warm()), network, planes, sigma)

        def denoise(planes: DeviceArray, sigma: float) -> DeviceArray:
            if len(planes) in (1, 3):
                return denoise_group(0, planes, sigma)
            estimates = [denoise_group(index, plane[None], sigma) for index, plane in enumerate(planes)]
            return get_namespace(planes).concatenate(estimates)

        return lambda planes, sigma: call_on_device(self.get_device(), lambda array: denoise(array, sigma), planes)

    def estimate_noise(self, planes: Planes) -> NoiseEstimate:
        """Run this prior's own estimator, on its device."""
        return estimate_noise(planes, self._networks["auto-blind"])

    def remove_noise(self, planes: Planes, noise: NoiseModel, estimate: NoiseEstimate | None = None) -> Planes:
        """Use the guided networks where a transform makes the noise white Gaussian, and the remover elsewhere."""
        is_white = noise.is_white if estimate is None else noise.white_sigma is not None and estimate.is_stationary
        if not self._has_remover or (is_white and self._has_guided_networks):
            return super().remove_noise(planes, noise, estimate)
        noise_map = predict_noise_map(planes, noise) if estimate is None else estimate.noise_map
        denoised = apply_remover(self._networks["auto-blind"], planes, noise_map)
        if len(planes) == 1 or planes[0].size <= MAX_BLENDED_COLOR_PIXELS:
            _blend_with_bm3d(denoised, planes, noise, self.get_device())
        return denoised

    def _select_guided_network(self, channel_count: int) -> Network:
        """Raise `InputError` if the image needs a bundled network although custom weights were given."""
        if channel_count == 3 and self.weights is not None and self.colour_weights is None:
            raise InputError(
                f"weights={quote_path(self.weights)} is for grayscale, but the image is RGB; also set colour_weights "
                "to a file from `patchprior train auto-colour`, or set channels to independent"
            )
        if channel_count != 3 and self.colour_weights is not None and self.weights is None:
            raise InputError(
                f"colour_weights={quote_path(self.colour_weights)} is for RGB, but the image is grayscale or has "
                "independent channels; also set weights to a file from `patchprior train auto`"
            )
        return self._networks["auto-colour" if channel_count == 3 else "auto"]


def _blend_with_bm3d(denoised: Planes, noisy: Planes, noise: NoiseModel, device: str) -> None:
    """Average `denoised`, in place, with BM3D's estimate. Tiles bound the memory of whitening."""
    bm3d = BM3D().to_device(device)

    def process_tile(tile: Tile) -> None:
        estimate = bm3d.remove_noise(np.ascontiguousarray(noisy[:, *tile.source]), noise)[:, *tile.core]
        denoised[:, *tile.target] += np.float32(BM3D_WEIGHT) * (estimate - denoised[:, *tile.target])

    map_parallel(process_tile, plan_tiles(noisy.shape[1:], BM3D_TILE_SIZE, BM3D_HALO, BM3D_HALO))

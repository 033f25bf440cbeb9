"""The cross-scale recurrence prior."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior._utils.validation import validate_choice, validate_integer, validate_number, validate_ratio
from patchprior.backends.cpu.search.atlas import PatchAtlas
from patchprior.backends.cpu.search.tree import build_tree
from patchprior.backends.cpu.search.tree_search import EXACT_BUDGET, SearchBudget
from patchprior.backends.selection import get_backend
from patchprior.image.resampling import RESAMPLING_KERNELS, ResamplingKernel, rescale_planes
from patchprior.patches.reconstruction import reconstruct_from_neighbors
from patchprior.patches.validation import PATCH_SIZE_RANGE
from patchprior.priors.base import Prior

_APPROXIMATE_DIMENSION_COUNT = 16  # Principal components.
_APPROXIMATE_BUDGET = SearchBudget(pruning_ratio=1.0, max_leaves=40)
_RESIDUAL_WINDOW_SIGMA = 4.0  # Pixels.
_RESIDUAL_NOISE_FRACTION = 0.93  # Of the noise variance. The reconstruction fits the remainder.


@dataclass(frozen=True, kw_only=True)
class CrossScale(Prior):
    """Replace each patch by a weighted mean of its nearest neighbors in a downscaled copy of the image.

    The patches of a clean image recur across scales, whereas downscaling attenuates noise. For the noisy image ``y``,
    starting from ``x = y``, each step computes::

        w_ij = exp(-|Q_j x - R_i x_s|^2 / (2 h^2)), normalized to sum to 1 over i
        z = the overlapping patches sum_i w_ij R_i x_s, averaged at each pixel
        x = (y + beta z) / (1 + beta)

    ``Q_j x`` is patch ``j`` of ``x``, and ``R_i x_s`` is patch ``i`` of its downscaled copy.

    Parameters
    ----------
    scale : float
        The downscaling factor, between 0 and 1.
    patch_size : int
        From 3 to 12 pixels.
    neighbors : int
        The number of nearest patches in the sum over ``i``.
    bandwidth : float
        ``h``, in sigmas, for one channel.
    beta : float, optional
        Weight of ``z`` relative to ``y``. By default it decreases where their difference exceeds the noise.
    rounds : int
        Outer iterations, each of which recomputes ``x_s`` from ``x``.
    steps : int
        Updates of ``z`` and ``x`` in each outer iteration.
    stride : int
        Distance between the replaced patches, in pixels.
    kernel : str
        The resampling kernel, as in `rescale`.
    exact : bool
        False searches in 16 principal components, which is faster and less sensitive to noise.
    remove_mean : bool
        Whether to subtract each patch's mean before matching.

    References
    ----------
    Rott Shaham and Michaeli, "Visualizing image priors", ECCV, 2016, supplementary material.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (32, 32))
    >>> bool(patchprior.CrossScale()(noisy, 0.1).std() < 0.05)
    True
    """

    scale: float = 0.75
    patch_size: int = 10
    neighbors: int = 24
    bandwidth: float = 3.5
    beta: float | None = None
    rounds: int = 1
    steps: int = 1
    stride: int = 2
    kernel: ResamplingKernel = "lanczos"
    exact: bool = False
    remove_mean: bool = True

    strength: ClassVar[float] = 40.0
    has_block_grid: ClassVar[bool] = True

    def __post_init__(self) -> None:
        validate_ratio("scale", self.scale)
        validate_integer("patch_size", self.patch_size, *PATCH_SIZE_RANGE)
        validate_integer("stride", self.stride, 1, self.patch_size)
        validate_choice("kernel", self.kernel, RESAMPLING_KERNELS)
        for name in ("neighbors", "rounds", "steps"):
            validate_integer(name, getattr(self, name), 1, 1000)
        validate_number("bandwidth", self.bandwidth, positive=True)
        if self.beta is not None:
            validate_number("beta", self.beta, positive=True)

    @classmethod
    def as_published(cls) -> Self:
        """Return the published form: one nearest neighbor at scale 0.75. The paper omits the other settings."""
        return cls(neighbors=1, stride=1, exact=True, remove_mean=False, patch_size=8, beta=10.0, rounds=2)

    def denoise_planes(self, planes: Planes, sigma: float) -> Planes:
        """Alternate between the reconstruction from neighbors and its blend with `planes`."""
        channel_count, height, width = planes.shape
        min_length = math.ceil(self.patch_size / self.scale)  # The downscaled image must contain a patch.
        noisy = np.pad(planes, ((0, 0), (0, max(min_length - height, 0)), (0, max(min_length - width, 0))), "symmetric")
        bandwidth = self.bandwidth * sigma * math.sqrt(channel_count)
        estimate = noisy
        for _ in range(self.rounds):
            source = PatchAtlas([rescale_planes(estimate, self.scale, self.kernel)], self.patch_size, self.remove_mean)
            tree = build_tree(source, None if self.exact else _APPROXIMATE_DIMENSION_COUNT)
            for _ in range(self.steps):
                reconstruction = reconstruct_from_neighbors(
                    estimate,
                    source,
                    tree,
                    stride=self.stride,
                    max_neighbors=self.neighbors,
                    bandwidth=bandwidth,
                    budget=EXACT_BUDGET if self.exact else _APPROXIMATE_BUDGET,
                )
                residual = noisy - reconstruction
                data_weight = _estimate_signal_fraction(residual, sigma) if self.beta is None else 1 / (1 + self.beta)
                estimate = np.asarray(reconstruction + data_weight * residual, np.float32)
        return estimate[:, :height, :width]


def _estimate_signal_fraction(residual: Planes, sigma: float) -> Array:
    """Return `1 / (1 + beta)` per pixel: the fraction of the local energy of `residual` that exceeds the noise."""
    backend = get_backend()
    squared_residual = backend.upload(np.mean(residual**2, axis=0, keepdims=True))
    local_energy = backend.download(backend.blur(squared_residual, _RESIDUAL_WINDOW_SIGMA))
    noise_energy = _RESIDUAL_NOISE_FRACTION * sigma**2
    return np.asarray(1 - noise_energy / np.maximum(local_energy, noise_energy))

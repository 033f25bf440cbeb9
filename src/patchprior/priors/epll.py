"""Expected patch log likelihood under a Gaussian mixture."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.image.normalization import compute_robust_range
from patchprior.patches.extraction import PatchCorners, make_gaussian_window, make_grid_corners, map_patches
from patchprior.priors.gaussian_mixture import GROUP_COUNT, PATCH_SIZE, GaussianMixture
from patchprior.priors.learned import LearnedPrior

COMPONENT_COUNT = 200  # As in Zoran and Weiss 2011.
_SIGMA_RANGE = 2, 75  # In 8-bit intensity units.
_WINDOW_SIGMA = 2.5  # Of the aggregation window, in pixels.


@dataclass(frozen=True, kw_only=True)
class EPLL(LearnedPrior):
    """Expected patch log likelihood, with a mixture of 200 Gaussians on 8x8 patches.

    Half-quadratic splitting alternates between MAP estimation of the patches and their aggregation. Each iteration
    uses a different pseudorandom subset of the patches.

    Parameters
    ----------
    weights : path-like, optional
        A file from ``patchprior train epll``. By default, the bundled weights.
    betas : tuple of float
        The splitting penalty of each iteration, in units of ``1 / sigma^2``.
    stride : int
        Mean distance between the patches of one iteration, from 1 to 8 pixels. 1 uses every patch.
    beam : int
        The number of component groups searched per patch, from 1 to 16.

    References
    ----------
    Zoran and Weiss, "From learning models of natural image patches to whole image restoration", ICCV, 2011.

    Parameswaran, Deledalle, Denis and Nguyen, "Accelerating GMM-based patch priors for image restoration",
    IEEE TIP, 2018.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (32, 32))
    >>> bool(patchprior.EPLL()(noisy, 0.1).std() < 0.05)
    True
    """

    betas: tuple[float, ...] = (1.0, 4.0, 8.0, 16.0, 32.0, 64.0)
    stride: int = 3
    beam: int = 1

    name: ClassVar = "epll"
    border: ClassVar = 4
    tensor_shapes: ClassVar = {
        "weights": (COMPONENT_COUNT,),
        "covariances": (COMPONENT_COUNT, PATCH_SIZE**2, PATCH_SIZE**2),
    }
    strength: ClassVar[float] = 40.0
    has_block_grid: ClassVar[bool] = True

    def __post_init__(self) -> None:
        validate_integer("len(betas)", len(self.betas), 1)
        for beta in self.betas:
            validate_number("beta", beta, positive=True)
        validate_integer("stride", self.stride, 1, PATCH_SIZE)
        validate_integer("beam", self.beam, 1, GROUP_COUNT)
        super().__post_init__()

    @property
    def margin(self) -> int:  # type: ignore[override]
        """The halo in pixels: each iteration extends it by one patch."""
        return max(len(self.betas) * (PATCH_SIZE - 1), LearnedPrior.margin)

    @cached_property
    def mixture(self) -> GaussianMixture:
        """The patch model."""
        return GaussianMixture(self.tensors["weights"], self.tensors["covariances"])

    def denoise_plane(self, noisy: Array) -> Array:
        """Run one half-quadratic splitting iteration per element of `betas`."""
        # The mixture is in 8-bit intensity units, so the image's range is mapped to 255.
        low, high = compute_robust_range(noisy)
        sigma_8bit = np.clip(255 / max(high - low, 1), *_SIGMA_RANGE)
        rng = np.random.default_rng(0)
        grid = make_grid_corners(noisy.shape, PATCH_SIZE, self.stride)
        window = make_gaussian_window(PATCH_SIZE, _WINDOW_SIGMA)
        estimate = noisy
        for beta in self.betas:
            jitter = rng.integers(self.stride, size=(2, len(grid.tops))) - self.stride // 2
            corners = PatchCorners(*np.clip(grid + jitter, 0, np.subtract(noisy.shape, PATCH_SIZE)[:, None]))
            denoise_patches = self.mixture.create_denoiser(sigma_8bit**2 / beta, beta, self.beam)
            patch_average = map_patches(estimate, corners, PATCH_SIZE, denoise_patches, window)
            estimate = patch_average + (noisy - patch_average) / (1 + beta)
        return estimate

"""The base class of learned priors: weight loading, normalization and color handling."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from patchprior._utils.blas import limit_blas_threads
from patchprior._utils.errors import FileError
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.typing import Array, Planes
from patchprior.image.arrays import subsample_values
from patchprior.image.color import from_opponent, to_opponent
from patchprior.io.weights import BUNDLED_WEIGHTS_DIRECTORY, Tensors, read_weights
from patchprior.priors.base import Prior

_MAX_RESIDUAL = 6.0
"""In sigmas. A larger residual indicates contrast outside the training distribution, and is clipped."""
_MAX_CONTRAST = 1e6  # In sigmas. Above this, float32 cannot resolve the noise.


@dataclass(frozen=True, kw_only=True)
class LearnedPrior(Prior):
    """A model of one grayscale plane. RGB is denoised plane by plane in opponent space."""

    weights: PathLike | None = None
    """A file from `patchprior train`. None selects the bundled file."""

    name: ClassVar[str]
    """The value of `prior` in its weight files, and its key in `PRIOR_CATALOG`."""
    border: ClassVar[int]
    """The width of the reflected padding that the model requires, in pixels."""
    tensor_shapes: ClassVar[dict[str, tuple[int, ...]]]
    """The name and shape of each tensor in its weight files."""

    def __post_init__(self) -> None:
        if self.weights is not None:
            _ = self.tensors  # Validate the file at construction.

    @cached_property
    def tensors(self) -> Tensors:
        """The float32 tensors of the weight file."""
        path = BUNDLED_WEIGHTS_DIRECTORY / f"{self.name}.safetensors" if self.weights is None else self.weights
        weights = read_weights(path)
        if weights.prior != self.name:
            raise FileError(
                f"{quote_path(path)} contains weights for {weights.prior!r}, not {self.name!r}; use load_prior"
            )
        shapes = {name: tensor.shape for name, tensor in weights.tensors.items()}
        if shapes != self.tensor_shapes:
            raise FileError(
                f"{quote_path(path)} has the tensor shapes {shapes}, but {self.name} requires {self.tensor_shapes}"
            )
        return {name: np.array(tensor, np.float32) for name, tensor in weights.tensors.items()}

    @abstractmethod
    def denoise_plane(self, noisy: Array) -> Array:
        """Denoise one padded `(H, W)` plane whose noise has a standard deviation of 1."""

    def denoise_planes(self, planes: Planes, sigma: float) -> Planes:
        """Apply `denoise_plane` to each plane, centered on its median and divided by `sigma`."""
        is_rgb = len(planes) == 3
        interior = (slice(self.border, -self.border),) * 2
        residuals = np.empty_like(planes)
        with limit_blas_threads():
            for plane, residual in zip(to_opponent(planes) if is_rgb else planes, residuals, strict=True):
                normalized = (plane - np.median(subsample_values(plane))) * np.float32(1 / sigma)
                np.clip(normalized, -_MAX_CONTRAST, _MAX_CONTRAST, out=normalized)
                estimate = self.denoise_plane(np.pad(normalized, self.border, "symmetric"))[interior]
                np.clip(normalized - estimate, -_MAX_RESIDUAL, _MAX_RESIDUAL, out=residual)
        return planes - np.float32(sigma) * (from_opponent(residuals) if is_rgb else residuals)

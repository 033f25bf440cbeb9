"""The abstract base class of priors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.namespace import get_namespace
from patchprior._utils.tiling import TileSlices, map_tiles
from patchprior._utils.typing import Image, Planes
from patchprior._utils.validation import validate_number
from patchprior.image.alpha import validate_alpha_channel
from patchprior.image.arrays import drop_duplicate_planes
from patchprior.image.containers import map_images
from patchprior.image.data import ImageData
from patchprior.image.normalization import NormalizedImage
from patchprior.noise.blind import NoiseEstimate, estimate_noise
from patchprior.noise.model import NoiseModel
from patchprior.noise.stabilization import denoise_stabilized
from patchprior.noise.units import validate_sigma_units

type PlaneDenoiser = Callable[[Planes, float], Planes]

TILE_ALIGNMENT = 24
"""Tile origins are multiples of this many pixels: a common multiple of the default patch strides."""
_NEGLIGIBLE_SIGMA = 1e-15  # Relative to the image's range. Its square must not underflow in float32.


class Prior(ABC):
    """The base class of denoisers, ``prior(image, sigma) -> image``.

    A subclass holds immutable settings and implements `denoise_planes`.

    Attributes
    ----------
    strength : float
        The sigma that idealization uses, in 1/255 of the image's range.
    step_gain : float
        The multiplier of the prior's change in idealization. It is lower where block matching makes the change noisy.
    has_block_grid : bool
        Whether it processes patches on a strided grid. Idealization then shifts that grid between iterations.
    margin : int
        The halo: the distance in pixels over which an output pixel depends on the input. Tiles and Dask chunks
        overlap by this much. Define it as a property if it depends on the settings.
    tile_size : int or None
        Height and width of the tiles that bound memory use on a large image. None disables tiling.

    Examples
    --------
    >>> class MeanPrior(patchprior.Prior):
    ...     def denoise_planes(self, planes, sigma):
    ...         return np.full_like(planes, planes.mean())
    >>> MeanPrior()(np.array([[0.25, 0.75]]), 0.1)
    array([[0.5, 0.5]])
    """

    strength: ClassVar[float] = 25.0
    step_gain: ClassVar[float] = 2.4
    has_block_grid: ClassVar[bool] = False
    margin: ClassVar[int] = 72
    tile_size: ClassVar[int | None] = 1536

    @abstractmethod
    def denoise_planes(self, planes: Planes, sigma: float) -> Planes:
        """Denoise float32 `(C, H, W)` planes without modifying them. `sigma` is positive, in the same units."""

    @property
    def uses_neighbors(self) -> bool:
        """Whether `denoise` applies BM4D along a ``Z`` or ``T`` axis, and this prior where that does not help."""
        return False

    def denoise_tiled(self, planes: Planes, sigma: float) -> Planes:
        """Apply `denoise_planes` to overlapping tiles of about `tile_size` pixels."""

        def denoise_tile(tile: TileSlices) -> Planes:
            region = planes[:, *tile]
            return self.denoise_planes(np.ascontiguousarray(region) if get_namespace(region) is np else region, sigma)

        return map_tiles(
            denoise_tile, planes.shape[1:], self.get_tile_size() or max(planes.shape), self.margin, TILE_ALIGNMENT
        )

    def get_tile_size(self) -> int | None:
        """Return the `tile_size` that applies on the prior's device."""
        return self.tile_size

    def get_device(self) -> str:
        """Return the prior's device. Unless it is ``"cpu"``, the methods that denoise planes also take its tensors."""
        return "cpu"

    def to_device(self, device: str) -> Prior:
        """Return the prior on `device`. By default it stays on the CPU."""
        return self

    def specialize(self, planes: Planes, sigma: float) -> Prior:
        """Return the prior with its data-dependent choices made for `planes`, so that it reads no tensor's values."""
        return self

    def warm(self) -> PlaneDenoiser:
        """Return a denoiser for a sequence of similar images, which may cache intermediate results between calls."""
        return self.denoise_tiled

    def with_data_range(self, data_range: float) -> Prior:
        """Return the prior for images whose white level minus black level is `data_range`. Most priors ignore it."""
        return self

    def adapt_to_image(self, normalized_image: NormalizedImage) -> Prior:
        """Return the prior with its settings converted from the image's units to normalized units."""
        return self

    def select_distinct_planes(self, planes: Planes) -> Planes:
        """Return the planes to denoise: by default, only one for grayscale stored as RGB."""
        return drop_duplicate_planes(planes)

    def estimate_noise(self, planes: Planes) -> NoiseEstimate:
        """Estimate the noise of one plane or of three RGB planes."""
        return estimate_noise(planes)

    def remove_noise(self, planes: Planes, noise: NoiseModel, estimate: NoiseEstimate | None = None) -> Planes:
        """Remove any `noise`, in the units of `planes`. `estimate` is what it was fitted to, unless it was given."""
        if noise.white_sigma is not None:
            return planes if noise.white_sigma < _NEGLIGIBLE_SIGMA else self.denoise_tiled(planes, noise.white_sigma)
        return denoise_stabilized(planes, noise.expand_channels(len(planes)), self.denoise_tiled)

    def __call__(self, image: ArrayLike, sigma: float) -> Image:
        """Denoise an image of any dtype. `sigma` is the noise's standard deviation in the image's own units."""
        validate_number("sigma", sigma)

        def denoise_plane(plane: ArrayLike) -> Image:
            normalized_image = NormalizedImage(plane, sigma=float(sigma))
            if not isinstance(image, ImageData):
                validate_alpha_channel(normalized_image.image)
            validate_sigma_units([normalized_image.image[None]], float(sigma))
            return normalized_image.restore_image(self.denoise_normalized(normalized_image, float(sigma)))

        denoised: Image = map_images(denoise_plane, image, alpha_function=np.asarray)
        return denoised

    def denoise_normalized(self, normalized_image: NormalizedImage, sigma: float) -> Planes:
        """Return the denoised planes of `normalized_image`. `sigma` is in the units of the original image."""
        if sigma / normalized_image.scale < _NEGLIGIBLE_SIGMA:
            return normalized_image.planes
        planes = self.select_distinct_planes(normalized_image.planes)
        return self.adapt_to_image(normalized_image).denoise_tiled(planes, sigma / normalized_image.scale)

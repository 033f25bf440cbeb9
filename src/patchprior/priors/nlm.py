"""Non-local means with patchwise aggregation."""

import functools
import math
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from patchprior._utils.arithmetic import LOG2_E
from patchprior._utils.errors import InputError
from patchprior._utils.typing import Array, Planes
from patchprior._utils.validation import validate_choice, validate_integer, validate_number
from patchprior.backends.array_protocol import DeviceArray
from patchprior.backends.denoising_protocol import WeightExponent
from patchprior.backends.selection import get_array_backend, get_backend
from patchprior.backends.torch.devices import require_available_device
from patchprior.image.color import compute_gray_noise_gain, to_gray
from patchprior.image.normalization import NormalizedImage
from patchprior.patches.gradient import estimate_clean_gradients
from patchprior.priors.base import Prior
from patchprior.priors.device_prior import DevicePrior, run_on_device
from patchprior.recurrence.intensity import PATCH_SIZE, compute_normalized_range
from patchprior.recurrence.law import PUBLISHED_LAW, RecurrenceLaw, search_radius

# Default bandwidths in sigmas, tuned for PSNR.
_BANDWIDTH_BY_RADIUS_MODE: dict[int | str, float] = {"adaptive": 0.55, "whole": 0.2}
_FIXED_RADIUS_BANDWIDTH = 0.55
_MAX_PATCH_SIZE = 15  # Pixels: a patch row fits in one vector of the CPU backend.
_UNBOUNDED_MARGIN = 1 << 30  # Pixels. It exceeds any image size, so the image is never split.
_DENSE_RADIUS = 16.0  # Pixels. Sampling beyond it does not lower the PSNR of training images.
_MIN_WINDOW_GAIN = 1e-12  # Prevents underflow to 0, which marks offsets outside the window.


@dataclass(frozen=True, kw_only=True)
class NonLocalMeans(DevicePrior):
    """Average each patch with those in a search window, weighted by ``exp(-max(MSE - 2 sigma^2, 0) / h^2)``.

    Parameters
    ----------
    patch_size : int
        An odd pixel count up to 15.
    radius : int, "adaptive" or "whole"
        Radius of the search window in pixels; 10 is the published 21x21. ``"whole"`` searches the whole image.
        ``"adaptive"`` gives each patch the disc in which `law` predicts `neighbors` matches.
    window : "square" or "disc"
        Shape of a window of fixed radius.
    falloff : float, optional
        Standard deviation, in pixels, of a spatial Gaussian weight. By default all offsets have equal weight.
    bandwidth : float, optional
        ``h``, in sigmas. The default is 0.55, or 0.2 for ``radius="whole"``.
    law : RecurrenceLaw
        Predicts the adaptive radius.
    neighbors : float
        The expected match count within an adaptive radius.
    largest_radius : float
        Upper bound on an adaptive radius, in pixels. The law was measured on images with about this diagonal.
    exact : bool
        True compares every patch of an adaptive disc, which is several times slower. False samples the patches beyond
        16 pixels, and scales their weights so that the sums are unbiased.
    data_range : float, optional
        White level minus black level. An adaptive radius requires it unless the image is uint8 or floats near 0-1.
    device : str
        A PyTorch device, such as ``"cuda"``, on which it runs. An adaptive radius runs only on the CPU.

    References
    ----------
    Buades, Coll and Morel, "A non-local algorithm for image denoising", CVPR, 2005.

    Zontak and Irani, "Internal statistics of a single natural image", CVPR, 2011.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (32, 32))
    >>> bool(patchprior.NonLocalMeans(radius=5)(noisy, 0.1).std() < 0.03)
    True
    """

    patch_size: int = 5
    radius: int | Literal["adaptive", "whole"] = 10
    window: Literal["square", "disc"] = "square"
    falloff: float | None = None
    bandwidth: float | None = None
    law: RecurrenceLaw = PUBLISHED_LAW
    neighbors: float = 64
    largest_radius: float = 600
    exact: bool = False
    data_range: float | None = None
    device: str = "cpu"

    strength: ClassVar[float] = 13.0
    tile_size: ClassVar = None

    def __post_init__(self) -> None:
        validate_integer("patch_size", self.patch_size, 1, _MAX_PATCH_SIZE)
        if self.patch_size % 2 == 0:
            raise InputError(f"patch_size must be odd; got {self.patch_size}, try {self.patch_size + 1}")
        if isinstance(self.radius, str):
            validate_choice("radius", self.radius, tuple(_BANDWIDTH_BY_RADIUS_MODE))
        else:
            validate_integer("radius", self.radius, 1)
        validate_choice("window", self.window, ("square", "disc"))
        for name in ("bandwidth", "falloff", "neighbors", "largest_radius", "data_range"):
            if (value := getattr(self, name)) is not None:
                validate_number(name, value, positive=True)
        if self.radius == "adaptive" and self.falloff is not None:
            raise InputError(f"falloff={self.falloff} and radius='adaptive' are mutually exclusive")
        if not self.has_device_support and self.get_device() != "cpu":
            raise InputError(f"device={self.device!r} and radius='adaptive' are mutually exclusive")
        require_available_device(self.device)

    @property
    def has_device_support(self) -> bool:
        """Whether the radius is fixed."""
        return self.radius != "adaptive"

    @property
    def margin(self) -> int:  # type: ignore[override]
        """The halo in pixels: the search radius plus the extent of the overlapping patches."""
        if self.radius == "whole":
            return _UNBOUNDED_MARGIN
        max_radius = math.ceil(self.largest_radius) if self.radius == "adaptive" else self.radius
        return max(max_radius + self.patch_size - 1, Prior.margin)

    def with_data_range(self, data_range: float) -> Prior:
        """Return a copy with `data_range` set."""
        return replace(self, data_range=data_range)

    def adapt_to_image(self, normalized_image: NormalizedImage) -> Prior:
        """Convert `data_range` to normalized units, if the radius is adaptive."""
        if self.radius != "adaptive":
            return self
        return self.with_data_range(compute_normalized_range(normalized_image, self.data_range))

    @run_on_device
    def denoise_planes(self, planes: DeviceArray, sigma: float) -> DeviceArray:
        """Average patches, with weights computed jointly over the channels."""
        bandwidth = self.bandwidth or _BANDWIDTH_BY_RADIUS_MODE.get(self.radius, _FIXED_RADIUS_BANDWIDTH)
        decay_rate = LOG2_E / (bandwidth * sigma) ** 2
        exponent = WeightExponent(
            intercept=np.float32(2 * sigma**2 * decay_rate),
            slope=np.float32(-decay_rate / (len(planes) * self.patch_size**2)),
        )
        if self.radius == "adaptive":
            radii = self._compute_adaptive_radii(planes, sigma)
            dense_radius = math.inf if self.exact else _DENSE_RADIUS
            return get_backend().average_adaptive_windows(planes, radii, dense_radius, self.patch_size, exponent)
        covering_radius = sum(planes.shape[1:])
        radius = covering_radius if self.radius == "whole" else min(self.radius, covering_radius)
        window_gains = _build_window_gains(radius, self.window, self.falloff)
        return get_array_backend(planes).average_fixed_window(planes, window_gains, self.patch_size, exponent)

    def _compute_adaptive_radii(self, planes: Planes, sigma: float) -> Array:
        luma = np.pad(to_gray(planes), PATCH_SIZE // 2, "symmetric")
        gradients = estimate_clean_gradients(luma, PATCH_SIZE, sigma * compute_gray_noise_gain(len(planes)))
        gradients_8bit = gradients * (255 / (self.data_range or 1))
        return np.asarray(np.minimum(search_radius(self.neighbors, gradients_8bit, law=self.law), self.largest_radius))


@functools.lru_cache(maxsize=8)
def _build_window_gains(radius: int, window_shape: str, falloff: float | None) -> Array:
    """Return the spatial weights of the lower half of the search window."""
    dy, dx = np.ogrid[0 : radius + 1, -radius : radius + 1]
    squared_distances = dy**2 + dx**2
    if falloff:
        gains = np.maximum(np.exp(-squared_distances / (2 * falloff**2)), _MIN_WINDOW_GAIN)
    else:
        gains = np.ones(squared_distances.shape)
    return np.asarray(
        np.where(squared_distances <= radius**2, gains, 0) if window_shape == "disc" else gains, np.float32
    )

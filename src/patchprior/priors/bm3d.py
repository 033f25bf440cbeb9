"""BM3D: block matching, then collaborative filtering of each group of similar 8x8 blocks."""

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.namespace import get_namespace
from patchprior._utils.typing import Planes
from patchprior._utils.validation import validate_choice, validate_integer
from patchprior.backends.array_protocol import DeviceArray
from patchprior.backends.denoising_protocol import (
    BLOCK_SIZE,
    GROUP_SIZES,
    MAX_SEARCH_RADIUS,
    MatchCache,
    MatchingParameters,
    ShrinkageRule,
)
from patchprior.backends.protocol import Backend
from patchprior.backends.selection import get_array_backend, get_backend
from patchprior.backends.torch.devices import require_available_device
from patchprior.priors.device_prior import DevicePrior, run_on_device

# The paper uses one threshold and one variance for all coefficients, which assumes independent noise. Matched blocks
# overlap and have correlated noise, so these rules depend on the group's similarity. They were fitted on photographs.
HARD_THRESHOLD_RULE = ShrinkageRule(
    knee=2.25, detail_thresholds=(5.7, 11.4), mean_thresholds=(4.0, 4.5), haar_level_factor=1.22, frequency_factor=1.0
)
WIENER_RULE = ShrinkageRule(
    knee=0.03, detail_thresholds=(0.51, 1.37), mean_thresholds=(0.05, 2.15), haar_level_factor=1.0, frequency_factor=1.5
)
OPPONENT_SHRINKAGE_FACTORS = 1.0, 1.8, 1.8
"""Threshold multipliers for luma and the two chroma planes, which contain less detail."""
_HIGH_NOISE_FRACTION = 0.72
"""The ratio of sigma to the image's standard deviation at about sigma 50 on a typical photograph."""
_MAX_ENLARGED_STEP = 4  # Pixels. At high noise, steps up to this compare one more grid cell.
# Groups below the size for which the rules were fitted average less noise, and get higher thresholds.
_FITTED_GROUP_SIZE = 16
_SMALL_GROUP_EXPONENT = 0.7
_MIN_MARGIN = 104  # Pixels: the halo of the default settings.


@dataclass
class _ChannelCache:
    """One channel's block matches, and the noise regime that selected their block size."""

    matches: MatchCache = field(default_factory=dict)
    is_high_noise: bool | None = None
    backend: Backend[Any] = field(default_factory=get_backend)


@dataclass(frozen=True, kw_only=True)
class BM3D(DevicePrior):
    """Block matching and 3-D filtering: a hard-thresholding stage, then a Wiener stage.

    RGB is filtered in opponent space and matched on luma. Other channels are denoised independently.

    Parameters
    ----------
    step : int or (int, int)
        Distance between reference blocks, from 1 to 8 pixels. A pair sets the two stages separately.
    window : int
        Diameter of the search disc: an odd pixel count up to 63. The default has the area of the paper's 39x39.
    group_sizes : int or (int, int)
        Blocks per group: 2, 4, 8, 16 or 32. A pair sets the two stages separately.
    stages : int
        1 omits the Wiener stage.
    refresh : int
        The denoiser from `warm` repeats block matching once per this many calls.
    device : str
        A PyTorch device, such as ``"cuda"``, on which it runs.

    References
    ----------
    Dabov, Foi, Katkovnik and Egiazarian, "Image denoising by sparse 3-D transform-domain collaborative filtering",
    IEEE TIP, 2007.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (32, 32))
    >>> bool(patchprior.BM3D(window=21)(noisy, 0.1).std() < 0.03)
    True
    """

    step: int | tuple[int, int] = (3, 4)
    window: int = 45
    group_sizes: int | tuple[int, int] = (16, 32)
    stages: int = 2
    refresh: int = 5
    device: str = "cpu"

    strength: ClassVar[float] = 36.0
    step_gain: ClassVar[float] = 1.5
    has_block_grid: ClassVar[bool] = True
    tile_size: ClassVar = None

    def __post_init__(self) -> None:
        for step in _broadcast_to_stages("step", self.step):
            validate_integer("step", step, 1, BLOCK_SIZE)
        for group_size in _broadcast_to_stages("group_sizes", self.group_sizes):
            validate_choice("group_sizes", group_size, GROUP_SIZES)
        validate_integer("window", self.window, 3, 2 * MAX_SEARCH_RADIUS + 1)
        if self.window % 2 == 0:
            raise InputError(f"window must be odd; got {self.window}, try {self.window + 1}")
        validate_integer("stages", self.stages, 1, 2)
        validate_integer("refresh", self.refresh, 1)
        require_available_device(self.device)

    @property
    def margin(self) -> int:  # type: ignore[override]
        """The halo in pixels: each stage extends it by one search window and one block."""
        return max(self.stages * (self.window + BLOCK_SIZE - 1), _MIN_MARGIN)

    def denoise_planes(self, planes: Planes, sigma: float) -> Planes:
        """Run the stages with new block matches."""
        estimate: Planes = self._denoise_with_cache(planes, sigma, None)
        return estimate

    def warm(self) -> CachingBM3D:
        """Return a denoiser that reuses its block matches for `refresh` calls."""
        return CachingBM3D(self._denoise_with_cache, self.refresh)

    @run_on_device
    def _denoise_with_cache(
        self, planes: DeviceArray, sigma: float, caches: dict[int, _ChannelCache] | None
    ) -> DeviceArray:
        if len(planes) == 3:
            backend = get_array_backend(planes)
            cache = None if caches is None else caches[0]
            return backend.from_opponent(self._run_stages(backend.to_opponent(planes), sigma, cache))
        estimates = [
            self._run_stages(plane, sigma, None if caches is None else caches[channel_index])
            for channel_index, plane in enumerate(planes[:, None])
        ]
        return estimates[0] if len(estimates) == 1 else get_namespace(planes).concatenate(estimates)

    def _run_stages(self, noisy: DeviceArray, sigma: float, cache: _ChannelCache | None) -> DeviceArray:
        """Denoise one grayscale plane or three opponent planes."""
        match_cache = None if cache is None else cache.matches
        cache = cache or _ChannelCache()
        backend = cache.backend = get_array_backend(noisy)
        if cache.is_high_noise is None:
            cache.is_high_noise = self.measure_noise_fraction(noisy[0], sigma) > _HIGH_NOISE_FRACTION
        threshold_matching, wiener_matching = self._build_matching_parameters(cache.is_high_noise)
        group_size_factor = max(_FITTED_GROUP_SIZE / threshold_matching.group_size, 1) ** _SMALL_GROUP_EXPONENT
        factors = [factor * group_size_factor for factor in OPPONENT_SHRINKAGE_FACTORS[: len(noisy)]]
        pilot = backend.run_bm3d_stage(
            noisy, None, threshold_matching, HARD_THRESHOLD_RULE, sigma, factors, match_cache
        )
        if self.stages == 1:
            return pilot
        return backend.run_bm3d_stage(noisy, pilot, wiener_matching, WIENER_RULE, sigma, factors, match_cache)

    def _build_matching_parameters(self, is_high_noise: bool) -> tuple[MatchingParameters, MatchingParameters]:
        """Return the parameters of both stages. At high noise the Wiener stage compares larger blocks."""
        threshold_step, wiener_step = _broadcast_to_stages("step", self.step)
        threshold_group_size, wiener_group_size = _broadcast_to_stages("group_sizes", self.group_sizes)
        radius = self.window // 2
        wiener_cell_count = round(BLOCK_SIZE / wiener_step) + (is_high_noise and wiener_step <= _MAX_ENLARGED_STEP)
        return (
            MatchingParameters(threshold_step, round(BLOCK_SIZE / threshold_step), radius, threshold_group_size),
            # The pilot is smooth, so comparing every second row ranks the blocks equally well.
            MatchingParameters(wiener_step, wiener_cell_count, radius, wiener_group_size, 2 - wiener_step % 2),
        )


class CachingBM3D:
    """A BM3D denoiser that caches its block matches, and discards them every `refresh_interval` calls."""

    def __init__(
        self, denoise_with_cache: Callable[[Planes, float, dict[int, _ChannelCache]], Planes], refresh_interval: int
    ) -> None:
        self._denoise_with_cache = denoise_with_cache
        self._refresh_interval = refresh_interval
        self._call_counter = itertools.count()
        self._match_caches: dict[int, _ChannelCache] = defaultdict(_ChannelCache)

    def __call__(self, planes: Planes, sigma: float) -> Planes:
        """Denoise float32 `(C, H, W)` planes."""
        if next(self._call_counter) % self._refresh_interval == 0:
            self._match_caches.clear()
        return self._denoise_with_cache(planes, sigma, self._match_caches)

    def compute_match_distance_map(self, channel_index: int, shape: tuple[int, ...]) -> DeviceArray:
        """Return the mean squared difference between each pixel's block and its median match in the last call.

        `shape` is that call's `(H, W)`. RGB is matched on luma, and has only `channel_index` 0.
        """
        cache = self._match_caches[channel_index]
        return cache.backend.compute_match_distance_map(cache.matches, shape)


def _broadcast_to_stages(name: str, value: int | tuple[int, int]) -> tuple[int, int]:
    if np.shape(value) not in ((), (2,)):
        raise InputError(f"{name} must be an integer or a pair with one integer per stage; got {value}")
    threshold_value, wiener_value = np.broadcast_to(value, 2).tolist()
    return threshold_value, wiener_value

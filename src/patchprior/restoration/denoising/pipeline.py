"""Denoising one image, with validated settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.typing import Image, Planes
from patchprior._utils.validation import validate_number
from patchprior.image.arrays import drop_duplicate_planes, strip_alpha
from patchprior.image.normalization import Normalization, NormalizedImage, saturate_to_dtype
from patchprior.noise.blind import NoiseEstimate
from patchprior.noise.estimation import estimate_sigma
from patchprior.noise.fitting import fit_noise_model, sample_cells
from patchprior.noise.model import NoiseModel
from patchprior.priors.base import Prior
from patchprior.restoration.denoising.channel_layout import ChannelLayout
from patchprior.restoration.denoising.output_dtype import validate_output_dtype


class DenoisingResult(NamedTuple):
    """A denoised image or stack, and the noise that was given or estimated, in its units."""

    image: Any
    noise: NoiseModel


class NoisyGroup(NamedTuple):
    """A group of channels that is ready for the prior."""

    normalized: NormalizedImage
    noise: NoiseModel
    """In the image's units."""
    planes: Planes
    """The distinct planes, without the impulses that the estimator found."""
    plane_noise: NoiseModel
    """In the units of `planes`."""
    estimate: NoiseEstimate | None
    """What the noise was fitted to, unless it was given."""


@dataclass(frozen=True)
class DenoisingPipeline:
    """Denoises images. If `noise` is `None`, it estimates the noise of each image."""

    prior: Prior
    noise: NoiseModel | None
    layout: ChannelLayout
    amount: float
    dtype: np.dtype[Any] | None
    workers: int | None

    def __post_init__(self) -> None:
        validate_number("amount", self.amount)
        if self.amount > 1:
            raise InputError(f"amount must be from 0 to 1; got {self.amount}")
        if not isinstance(self.noise, NoiseModel | None):
            raise InputError(f"noise must be a NoiseModel; got {type(self.noise).__name__}. Pass a number as sigma")
        if self.dtype is not None and self.dtype.kind not in "iuf":
            raise InputError(f"dtype must be an integer or a float type; got {self.dtype}")

    def __call__(self, image: Image, normalizations: Sequence[Normalization] | None = None) -> DenoisingResult:
        """Denoise each group of channels of `image`. `normalizations` has that of each group in the whole stack."""
        images = self.layout.split_groups(image)
        results = []
        with limit_workers(self.workers):
            for index in range(len(images)):
                group = self.analyze_group(images, index, normalizations[index] if normalizations else None)
                results.append(self.restore_group(group, self.remove_noise(group)))
        return self.join_groups(results, image.shape)

    def analyze_group(self, images: list[Image], index: int, normalization: Normalization | None) -> NoisyGroup:
        """Normalize one of the groups of channels from `split_groups`, and estimate its noise unless that is given."""
        if self.noise is None:
            group = self._estimate_group_noise(images[index], normalization)
        else:
            group = self._normalize_known_noise(
                images[index], split_noise_model(self.noise, images)[index], normalization
            )
        if self.dtype is not None:
            validate_output_dtype(images[index], self.dtype, group.noise)
        return group

    def _estimate_group_noise(self, image: Image, normalization: Normalization | None) -> NoisyGroup:
        # Noise can push floats in 0-1 out of that range.
        sigma = estimate_sigma(image) if image.dtype.kind == "f" and normalization is None else 0
        normalized = NormalizedImage(image, sigma=sigma, normalization=normalization)
        prior = self.prior.adapt_to_image(normalized)
        estimate = prior.estimate_noise(drop_duplicate_planes(normalized.planes))
        plane_noise = fit_noise_model([sample_cells(estimate, normalized.ignored_mask)])
        noise = plane_noise.expand_channels(len(normalized.planes)).rescale(normalized.scale, normalized.offset)
        planes = estimate.planes
        if len(planes) < len(normalized.planes):
            planes = prior.select_distinct_planes(np.broadcast_to(planes, normalized.planes.shape))
        return NoisyGroup(normalized, noise, np.require(planes, requirements=["C", "W"]), plane_noise, estimate)

    def _normalize_known_noise(
        self, image: Image, noise: NoiseModel, normalization: Normalization | None
    ) -> NoisyGroup:
        sigma = max(channel.read_noise for channel in noise.channels)
        normalized = NormalizedImage(image, sigma=sigma, normalization=normalization)
        planes = self.prior.select_distinct_planes(normalized.planes)
        plane_noise = noise if len(planes) == len(noise.channels) else NoiseModel(noise.channels[:1])
        plane_noise = plane_noise.rescale(1 / normalized.scale, -normalized.offset / normalized.scale)
        return NoisyGroup(normalized, noise, planes, plane_noise, None)

    def remove_noise(self, group: NoisyGroup) -> Planes:
        """Apply the prior to one group of channels."""
        if group.estimate is None and group.noise.white_sigma is not None:
            return self.prior.denoise_normalized(group.normalized, group.noise.white_sigma)
        return self.prior.adapt_to_image(group.normalized).remove_noise(group.planes, group.plane_noise, group.estimate)

    def restore_group(self, group: NoisyGroup, planes: Planes) -> DenoisingResult:
        """Return the result for a group of channels whose denoised planes are `planes`."""
        return DenoisingResult(self._restore_image(group.normalized, planes), group.noise)

    def join_groups(self, results: Sequence[DenoisingResult], shape: tuple[int, ...]) -> DenoisingResult:
        """Combine the results for the groups of channels of an image of `shape`."""
        denoised = results[0].image if len(results) == 1 else np.dstack([result.image for result in results])
        noise = self.noise or NoiseModel.concatenate([result.noise for result in results])
        return DenoisingResult(self.layout.pack(denoised, shape), noise)

    def _restore_image(self, normalized: NormalizedImage, planes: Planes) -> Image:
        """Apply `amount`, and return `planes` in the image's units and the output's dtype."""
        if self.amount != 1:
            planes = normalized.planes + np.float32(self.amount) * (planes - normalized.planes)
        if self.dtype is None or self.dtype == normalized.image.dtype:
            return normalized.restore_image(planes)
        if self.dtype.kind != "f" and normalized.missing_mask is not None:
            raise InputError(f"dtype {self.dtype} cannot represent the image's missing pixels; choose a float type")
        float_image = normalized.image.astype(np.result_type(normalized.image.dtype, self.dtype, np.float32))
        restored = NormalizedImage(float_image, like=normalized).restore_image(planes)
        return saturate_to_dtype(restored, self.dtype).astype(self.dtype)


def split_noise_model(noise: NoiseModel, groups: list[Image]) -> list[NoiseModel]:
    """Return the model of each group: one group of any size, or several of one channel."""
    group_size = np.atleast_3d(strip_alpha(groups[0])).shape[2]
    channels = noise.broadcast_channels(group_size * len(groups))
    opponent = noise.opponent if group_size == 3 else None
    return [NoiseModel(channels[index : index + group_size], opponent) for index in range(len(groups))]

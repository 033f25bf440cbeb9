"""One normalization for all planes and chunks of a stack, so that a result does not depend on how it is split."""

from collections.abc import Sequence

from patchprior._utils.typing import Image
from patchprior.image.arrays import strip_alpha
from patchprior.image.missing import find_transparent_pixels
from patchprior.image.normalization import Normalization, compute_value_range, merge_value_ranges
from patchprior.noise.estimation import estimate_sigma
from patchprior.restoration.denoising.channel_layout import ChannelLayout
from patchprior.restoration.denoising.pipeline import DenoisingPipeline, split_noise_model

type ValueRanges = list[tuple[float, float]]


def measure_value_ranges(image: Image, layout: ChannelLayout) -> ValueRanges:
    """Return the range of the visible values in each group of channels of a plane or a chunk."""
    ranges = []
    for group in layout.split_groups(image):
        colors = strip_alpha(group)
        if colors is not group and not group[..., -1].any():
            colors = colors[:0]
        elif (transparent_mask := find_transparent_pixels(group)) is not None:
            colors = colors[~transparent_mask]
        ranges.append(compute_value_range(colors))
    return ranges


def derive_normalizations(
    ranges: Sequence[ValueRanges], first_image: Image, pipeline: DenoisingPipeline
) -> list[Normalization]:
    """Return the normalization of each group of channels, from the `measure_value_ranges` of all planes or chunks."""
    groups = pipeline.layout.split_groups(first_image)
    if pipeline.noise is None:
        sigmas = [estimate_sigma(group) if group.dtype.kind == "f" else 0 for group in groups]
    else:
        models = split_noise_model(pipeline.noise, groups)
        sigmas = [max(channel.read_noise for channel in model.channels) for model in models]
    return [
        Normalization.from_range(*merge_value_ranges(group_ranges), first_image.dtype, sigma)
        for group_ranges, sigma in zip(zip(*ranges, strict=True), sigmas, strict=True)
    ]

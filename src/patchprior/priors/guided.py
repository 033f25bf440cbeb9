"""Removal of white Gaussian noise by BM3D, the guide, and a network that predicts BM3D's error."""

from patchprior._utils.namespace import get_namespace
from patchprior.backends.array_protocol import DeviceArray
from patchprior.backends.onnx.network import Network
from patchprior.backends.selection import get_array_backend
from patchprior.priors.bm3d import CachingBM3D
from patchprior.priors.features import compute_bounded_detail

CONTRAST_KNEE = 4.0
"""In sigmas. The network's input is compressed above this contrast."""
MAX_GUIDE_RESIDUAL = 8.0
"""In sigmas. A larger residual can only be rounding error, on data with negligible noise."""
MAX_MATCH_DISTANCE = 1e12
"""In noise variances. It prevents overflow."""
MIN_RESIDUAL_VARIANCE = 0.05
"""In noise variances. A region with a smaller residual is free of noise."""
MIN_RELATIVE_MATCH_DISTANCE = 0.03
"""Of the local variance. A region with closer matches is periodic."""


def denoise_guided(guide: CachingBM3D, network: Network, noisy: DeviceArray, sigma: float) -> DeviceArray:
    """Denoise one plane, or three RGB planes."""
    estimate, features, match_distance = compute_guided_input(guide, noisy, sigma, network.format_version)
    correction = network(features) * float(sigma)
    gain = features[-1] if network.format_version == 1 else 1 - features[-2]
    correction *= _compute_correction_weights(features[: len(noisy)], gain, match_distance)
    return estimate + (get_array_backend(noisy).from_opponent(correction) if len(noisy) == 3 else correction)


def compute_guided_input(
    guide: CachingBM3D, noisy: DeviceArray, sigma: float, format_version: int
) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """Return BM3D's estimate, the network's input, and BM3D's match distance in noise variances.

    The input is BM3D's residual, its detail, the local contrast, and how much closer the matches are than that
    contrast, which shows where the image is periodic. All are 0 on a constant image, and the network has no bias.
    """
    xp = get_namespace(noisy)
    estimate = guide(noisy, sigma)
    match_distance = (guide.compute_match_distance_map(0, noisy.shape[1:]) * float(sigma**-2)).clip(
        max=MAX_MATCH_DISTANCE
    )
    transform = get_array_backend(noisy).to_opponent if len(noisy) == 3 else xp.asarray
    detail, gain = compute_bounded_detail(transform(estimate), CONTRAST_KNEE * sigma)
    detail *= CONTRAST_KNEE
    residual = (transform(noisy - estimate) * float(1 / sigma)).clip(-MAX_GUIDE_RESIDUAL, MAX_GUIDE_RESIDUAL)
    if format_version == 1:
        return estimate, xp.concatenate([residual, detail, gain]), match_distance
    variance = CONTRAST_KNEE**2 * (1 / xp.square(gain) - 1)
    regularity = (xp.log((1 + variance) / (1 + match_distance)) / 4).clip(-2, 2)
    return estimate, xp.concatenate([residual, detail, 1 - gain, regularity]), match_distance


def _compute_correction_weights(residual: DeviceArray, gain: DeviceArray, match_distance: DeviceArray) -> DeviceArray:
    """Return weights that are 0 in noise-free and in periodic regions, where the network would only add error."""
    blur_planes = get_array_backend(residual).blur_planes
    noise_presence = (blur_planes(residual**2, 2.0) / MIN_RESIDUAL_VARIANCE).clip(max=1)
    squared_gain = gain**2
    scaled_distance = match_distance * squared_gain / CONTRAST_KNEE**2 + 1e-9
    regularity = (MIN_RELATIVE_MATCH_DISTANCE * (1 - squared_gain) / scaled_distance).clip(max=1e6)
    return noise_presence * blur_planes(1 / (1 + regularity**2)[None], 4.0) ** 6

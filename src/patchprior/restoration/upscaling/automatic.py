"""The default upscaler: the network, a correction from internal examples, and a noise-aware back-projection."""

import math

import numpy as np
import scipy

from patchprior._utils.typing import Array, Planes
from patchprior.backends.onnx.network import Network
from patchprior.image.color import to_gray
from patchprior.image.resampling import compute_scaled_shape, resize_planes
from patchprior.restoration.upscaling.correction import predict_correction
from patchprior.restoration.upscaling.learned import select_factor, upscale_with_network
from patchprior.restoration.upscaling.progressive import apply_back_projection

MAX_RESIDUAL_FRACTION = 0.12
"""The network's own error, downscaled, is below this fraction of its predicted RMS. Empirical."""
RESIDUAL_WINDOW_SIZE = 7
"""In input pixels."""
RESIDUAL_TO_NOISE_RATIO = 2.2
"""The RMS of bicubically enlarged white noise, over that of the residual which downscaling it again leaves."""


def upscale_automatically(low_resolution: Planes, scale: float, network: Network) -> tuple[Planes, Array]:
    """Return the upscaled planes and the variance of their error."""
    if len(low_resolution) not in (1, 3):
        estimates, variances = zip(
            *(upscale_automatically(plane[None], scale, network) for plane in low_resolution), strict=True
        )
        return np.concatenate(estimates), np.mean(variances, axis=0)
    factor = select_factor(scale)
    estimate, variance = upscale_with_network(low_resolution, factor, network)
    target, noise_variance = _separate_noise(low_resolution, estimate, variance)
    estimate += predict_correction(to_gray(target), to_gray(estimate), variance, factor, network)
    output_shape = compute_scaled_shape(low_resolution.shape[1:], scale)
    if output_shape != variance.shape:
        estimate = resize_planes(estimate, output_shape, "lanczos")
        # A natural image has equal energy in each octave, and the reduction removes the highest frequencies.
        variance = resize_planes(variance[None], output_shape, "bilinear")[0] * math.log(scale, factor)
    apply_back_projection(estimate, target)
    return estimate, variance + resize_planes(noise_variance[None], variance.shape, "bilinear")[0]


def _separate_noise(low_resolution: Planes, estimate: Planes, variance: Array) -> tuple[Planes, Array]:
    """Return the planes that `estimate` should downscale to, and the variance of the noise that it holds.

    The network interpolates noise and JPEG artifacts without sharpening them, so they leave a residual when it is
    downscaled. Back-projecting that would amplify them. Only the part that the network's own error explains is kept.
    """
    shape = low_resolution.shape[1:]
    residual = low_resolution - resize_planes(estimate, shape)
    energies = np.stack([np.square(residual).mean(axis=0), resize_planes(variance[None], shape, "bilinear")[0]])
    residual_energy, error_energy = scipy.ndimage.uniform_filter(energies, RESIDUAL_WINDOW_SIZE, axes=(1, 2)).clip(0)
    noise_energy = np.maximum(residual_energy - MAX_RESIDUAL_FRACTION**2 * error_energy, 0)
    noise_fraction = np.divide(noise_energy, residual_energy, out=np.zeros_like(noise_energy), where=noise_energy > 0)
    return low_resolution - noise_fraction * residual, RESIDUAL_TO_NOISE_RATIO**2 * noise_energy

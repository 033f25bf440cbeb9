"""Updates of a square blur kernel of odd size: regression on a latent image, centering and resampling."""

import numpy as np
import scipy

from patchprior._utils.typing import Array
from patchprior.restoration.deblurring.latent import LatentImage
from patchprior.restoration.inverse.fourier import FourierGrid

# All values are empirical.
RIDGE_WEIGHT = 1e-3
"""Relative to the energy of the sharp image's gradients, as is `SMOOTHNESS_WEIGHT`."""
SMOOTHNESS_WEIGHT = 2e-3
DESCENT_ITERATIONS = 30
MIN_PEAK_FRACTION = 0.015
"""Values below this fraction of the kernel's peak are noise."""
MIN_COMPONENT_MASS = 0.02
"""Connected components with less than this fraction of the kernel's sum are noise."""


def fit_kernel(latent: LatentImage, kernel: Array) -> Array:
    """Regress the blurred gradients on the sharp ones, by accelerated projected gradient descent from `kernel`."""
    size = len(kernel)
    weighted_conjugate = latent.gradient_power * latent.sharp_spectrum.conj()
    autocorrelation = latent.grid.invert(weighted_conjugate * latent.sharp_spectrum)
    energy = float(autocorrelation[0, 0])
    if energy <= 0:
        return kernel
    kernel_grid = FourierGrid((2 * size - 1, 2 * size - 1))
    lags = np.fft.ifftshift(np.arange(kernel_grid.shape[0]) - kernel_grid.shape[0] // 2)
    hessian = kernel_grid.transform(_take_lags(autocorrelation, lags) / energy).real
    hessian += RIDGE_WEIGHT + SMOOTHNESS_WEIGHT * kernel_grid.compute_gradient_power()
    cross_correlation = latent.grid.invert(weighted_conjugate * latent.blurred_spectrum)
    target = _take_lags(cross_correlation, np.arange(size) - size // 2) / energy
    step_size = 1 / hessian.max()
    estimate = kernel
    extrapolated = kernel
    for iteration in range(DESCENT_ITERATIONS):
        updated = np.maximum(extrapolated - step_size * (kernel_grid.filter(extrapolated, hessian) - target), 0)
        extrapolated = updated + iteration / (iteration + 3) * (updated - estimate)
        estimate = updated
    return _prune_kernel(estimate) if estimate.any() else kernel


def _take_lags(correlation: Array, lags: Array) -> Array:
    return np.asarray(correlation.take(lags, 0, mode="wrap").take(lags, 1, mode="wrap"))


def _prune_kernel(kernel: Array) -> Array:
    """Remove faint values and small components, and normalize the sum."""
    labels, _ = scipy.ndimage.label(kernel > MIN_PEAK_FRACTION * kernel.max(), np.ones((3, 3)))
    masses = np.bincount(labels.ravel(), kernel.ravel())
    masses[0] = 0
    pruned = kernel * (masses >= min(MIN_COMPONENT_MASS * masses.sum(), masses.max()))[labels]
    return np.asarray(pruned / pruned.sum())


def center_kernel(kernel: Array) -> Array:
    """Shift `kernel` by whole pixels, so that its centroid is nearest to its center."""
    offsets = np.rint(len(kernel) // 2 - np.array(scipy.ndimage.center_of_mass(kernel)))
    shifted = scipy.ndimage.shift(kernel, offsets, order=0)
    return np.asarray(shifted / shifted.sum())


def enlarge_kernel(kernel: Array, size: int, factor: float) -> Array:
    """Magnify `kernel` about its center by `factor`, onto a grid of `size` pixels."""
    coordinates = (np.indices((size, size)) - size // 2) / factor + len(kernel) // 2
    enlarged = scipy.ndimage.map_coordinates(kernel, coordinates, order=1, mode="grid-constant")
    return np.asarray(enlarged / enlarged.sum())

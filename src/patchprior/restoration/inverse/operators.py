"""Linear measurement operators: `measurement = operator.apply(planes) + noise`."""

from typing import Protocol

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.restoration.inverse.conjugate_gradient import solve_conjugate_gradient
from patchprior.restoration.inverse.fourier import FourierGrid


class MeasurementOperator(Protocol):
    """A linear map `A` from float32 `(C, H, W)` planes to measurements with white noise of variance `n`."""

    def apply(self, planes: Planes) -> Planes:
        """Return `A planes`."""

    def apply_adjoint(self, measurement: Planes) -> Planes:
        """Return `A^T measurement`."""

    def solve_gram_system(self, residual: Planes, prior_variance: float) -> Planes:
        """Return `(A A^T + n I / prior_variance)^-1 residual`."""


class MaskOperator:
    """Sets the pixels outside `is_observed` to 0. The observed pixels are exact."""

    def __init__(self, is_observed: Array) -> None:
        self._is_observed = is_observed

    def apply(self, planes: Planes) -> Planes:
        """Return the observed pixels, and 0 elsewhere."""
        return np.asarray(planes * self._is_observed)

    def apply_adjoint(self, measurement: Planes) -> Planes:
        """Apply the operator, which is an orthogonal projection."""
        return self.apply(measurement)

    def solve_gram_system(self, residual: Planes, prior_variance: float) -> Planes:
        """Apply the operator, which is its own pseudoinverse."""
        return self.apply(residual)


class BlurOperator:
    """Convolution in "valid" mode: the planes exceed the measurement by the kernel's size less 1 along each axis.

    The scene beyond the image's border is thereby an unknown, and no boundary condition can cause ringing.
    `is_observed` has the measurement's shape.
    """

    def __init__(self, kernel: Array, is_observed: Array, noise_sigma: float) -> None:
        self._is_observed = is_observed
        self._offsets = [length - 1 for length in kernel.shape]
        self._grid = FourierGrid(np.add(is_observed.shape[1:], self._offsets).tolist())
        self._kernel_spectrum = self._grid.transform(kernel.astype(np.float32))
        self._kernel_power = np.square(np.abs(self._kernel_spectrum))
        self._noise_variance = noise_sigma**2
        self._previous_solution = np.zeros(is_observed.shape, np.float32)

    def apply(self, planes: Planes) -> Planes:
        """Return the blurred planes at the observed pixels, and 0 elsewhere."""
        top, left = self._offsets
        return np.asarray(self._grid.filter(planes, self._kernel_spectrum)[:, top:, left:] * self._is_observed)

    def apply_adjoint(self, measurement: Planes) -> Planes:
        """Correlate the observed pixels with the kernel, in "full" mode."""
        padded = np.pad(measurement * self._is_observed, [(0, 0), *((offset, 0) for offset in self._offsets)])
        return self._grid.filter(padded, self._kernel_spectrum.conj())

    def solve_gram_system(self, residual: Planes, prior_variance: float) -> Planes:
        """Solve the Toeplitz system by conjugate gradients, with its circulant extension as the preconditioner."""
        response = self._kernel_power + self._noise_variance / prior_variance
        inverse_response = 1 / response
        self._previous_solution = solve_conjugate_gradient(
            lambda planes: self._grid.filter(planes, response) * self._is_observed,
            lambda planes: self._grid.filter(planes, inverse_response) * self._is_observed,
            residual * self._is_observed,
            self._previous_solution,
        )
        return self._previous_solution

"""Total variation denoising, by an accelerated primal-dual method."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from patchprior._utils.typing import Planes
from patchprior._utils.validation import validate_integer, validate_number
from patchprior.backends.array_protocol import DeviceArray
from patchprior.backends.selection import get_array_backend, get_device_backend
from patchprior.backends.torch.devices import require_available_device
from patchprior.backends.tv_protocol import TotalVariationSolver
from patchprior.priors.base import Prior
from patchprior.priors.device_prior import DevicePrior, run_on_device

INITIAL_PRIMAL_STEP = 1.0
ACCELERATION = 0.5
"""Chambolle and Pock's `gamma`: half the strong convexity of the data term."""
SQUARED_OPERATOR_NORM = 16
"""An upper bound for the operator that takes the differences to four neighbors."""
GAP_CHECK_INTERVAL = 4
"""In iterations."""
MIN_AUTO_TOLERANCE = 0.05
MAX_AUTO_TOLERANCE = 0.15
"""In sigmas. The default tolerance is the maximum times `mean((estimate - noisy)^2) / sigma^2`, within these limits."""
MIN_AUTO_WEIGHT = 0.46
AUTO_WEIGHT_SLOPE = 0.66
"""The default weight, in sigmas, is linear in the noise fraction. Both constants were tuned for PSNR."""


class _Solution(NamedTuple):
    estimate: DeviceArray
    relative_weight: float
    iteration_count: int


@dataclass(frozen=True, kw_only=True)
class TotalVariation(DevicePrior):
    """Isotropic total variation, with coupled channels.

    The gradient magnitude of a channel is the mean of the upwind and downwind discretizations: half the norm of the
    positive differences to the four neighbors, plus half the norm of the negative ones. A step edge along an axis or
    a diagonal therefore costs no more than a ramp, and is not widened.

    Parameters
    ----------
    weight : float, optional
        The weight of the variation, in sigmas. By default 0.46 to 1.12, increasing with the noise fraction.
    tolerance : float, optional
        Stop once the duality gap bounds the RMS error by this many sigmas. 0 runs `max_iterations`. By default 0.05
        on a clean image, rising to 0.15 on a noisy one, where the remaining noise far exceeds that error.
    max_iterations : int
        Stop after this many iterations at the latest.
    device : str
        A PyTorch device, such as ``"cuda"``, on which it runs.

    References
    ----------
    Rudin, Osher and Fatemi, "Nonlinear total variation based noise removal algorithms", Physica D, 1992.

    Chambolle, Levine and Lucier, "An upwind finite-difference method for total variation-based image smoothing",
    SIAM J. Imaging Sciences, 2011.

    Chambolle and Pock, "A first-order primal-dual algorithm for convex problems with applications to imaging",
    JMIV, 2011.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.1, (32, 32))
    >>> bool(patchprior.TotalVariation()(noisy, 0.1).std() < 0.03)
    True
    """

    weight: float | None = None
    tolerance: float | None = None
    max_iterations: int = 500
    device: str = "cpu"

    strength: ClassVar[float] = 55.0

    def __post_init__(self) -> None:
        if self.weight is not None:
            validate_number("weight", self.weight, positive=True)
        if self.tolerance is not None:
            validate_number("tolerance", self.tolerance)
        validate_integer("max_iterations", self.max_iterations, 1)
        require_available_device(self.device)

    @run_on_device
    def denoise_planes(self, planes: DeviceArray, sigma: float) -> DeviceArray:
        """Minimize `|u - planes|^2 / 2 + weight * TV(u)`."""
        return self._solve(planes, sigma).estimate

    def specialize(self, planes: Planes, sigma: float) -> Prior:
        """Fix the weight and the iteration count at those that `planes` need."""
        backend = get_device_backend(self.get_device())
        with backend.activate():
            solution = self._solve(backend.to_device(planes), sigma)
        return replace(self, weight=solution.relative_weight, tolerance=0, max_iterations=solution.iteration_count)

    def _solve(self, planes: DeviceArray, sigma: float) -> _Solution:
        weight = self.weight or MIN_AUTO_WEIGHT + AUTO_WEIGHT_SLOPE * self.measure_noise_fraction(planes, sigma)
        # The norm of the noise's gradient grows with the square root of the channel count.
        solver = get_array_backend(planes).create_tv_solver(planes, weight * sigma * math.sqrt(len(planes)))
        primal_step = INITIAL_PRIMAL_STEP
        for iteration in range(1, self.max_iterations + 1):
            momentum = 1 / math.sqrt(1 + 2 * ACCELERATION * primal_step)
            solver.run_iteration(primal_step, 1 / (SQUARED_OPERATOR_NORM * primal_step), momentum)
            primal_step *= momentum
            checks_gap = self.tolerance != 0 and iteration % GAP_CHECK_INTERVAL == 0
            if checks_gap and self._has_converged(solver, planes, sigma):
                break
        return _Solution(solver.get_estimate(), weight, iteration)

    def _has_converged(self, solver: TotalVariationSolver, planes: DeviceArray, sigma: float) -> bool:
        """Return whether the duality gap bounds the RMS error by the tolerance."""
        max_error = math.sqrt(max(2 * solver.compute_duality_gap(), 0) / math.prod(planes.shape)) / sigma
        if self.tolerance is not None:
            return max_error <= self.tolerance
        if not MIN_AUTO_TOLERANCE < max_error <= MAX_AUTO_TOLERANCE:
            return max_error <= MIN_AUTO_TOLERANCE
        removed_variance = float(((solver.get_estimate() - planes) ** 2).mean()) / sigma**2
        return max_error <= MAX_AUTO_TOLERANCE * removed_variance

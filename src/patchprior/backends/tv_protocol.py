"""The total variation solver that a backend implements, and the constants that all its implementations share."""

from typing import Protocol

from patchprior.backends.array_protocol import DeviceArray

NEWTON_STEP_COUNT = 3
"""Of the projection that couples the channels of the dual variable."""
MIN_NORM = 1e-30
"""Prevents 0 / 0 in constant regions."""


class TotalVariationSolver(Protocol):
    """The primal and dual variables of one ROF problem."""

    def run_iteration(self, primal_step: float, dual_step: float, momentum: float) -> None:
        """Take a projected dual step, then a proximal primal step, and extrapolate the latter by `momentum`."""

    def compute_duality_gap(self) -> float:
        """Return the primal objective minus the dual objective."""

    def get_estimate(self) -> DeviceArray:
        """Return the primal variable, as contiguous planes."""

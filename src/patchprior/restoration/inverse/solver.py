"""Plug-and-play restoration: data steps alternate with a denoiser whose sigma decreases (Zhang et al. 2021).

The data step's error is not white, and a network that has seen only white noise takes it for detail and amplifies it.
Adding white noise before each denoising restores the network's training conditions (Renaud et al. 2024). Consecutive
iterations add opposite noise, which cancels to first order in the mean of the last estimates.
"""

from dataclasses import dataclass

import numpy as np

from patchprior._utils.typing import Planes
from patchprior.priors.base import Prior
from patchprior.restoration.inverse.operators import MeasurementOperator


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The settings of one run. Sigma decreases geometrically, in multiples of the solver's `sigma_unit`."""

    initial_sigma: float
    final_sigma: float
    iteration_count: int
    averaged_count: int
    """The result is the mean of this many last estimates. It is even, so that the added noise cancels."""
    added_noise_ratio: float
    """The standard deviation of the added noise, over sigma."""
    dual_gain: float
    """The fraction of the denoiser's change that is fed back: 0 is half-quadratic splitting, and 1 is ADMM."""
    variance_ratio: float = 1.0
    """The variance of the estimate's error that the data step assumes, over the square of sigma."""


class PlugAndPlaySolver:
    """Estimates the planes of which `operator` made `measurement`."""

    def __init__(
        self,
        operator: MeasurementOperator,
        measurement: Planes,
        initial_estimate: Planes,
        prior: Prior,
        schedule: Schedule,
    ) -> None:
        self._operator = operator
        self._measurement = measurement
        self._denoise = prior.warm()
        self._schedule = schedule
        self._dual = np.zeros_like(initial_estimate)
        self._iteration = 0
        self.estimate = initial_estimate

    def step(self, sigma: float) -> None:
        """Update `estimate` by one data step, and one denoising at `sigma`."""
        schedule = self._schedule
        residual = self._measurement - self._operator.apply(self.estimate - self._dual)
        multipliers = self._operator.solve_gram_system(residual, schedule.variance_ratio * sigma**2)
        corrected = self.estimate + self._operator.apply_adjoint(multipliers)
        pair_index, is_second = divmod(self._iteration, 2)
        noise = np.random.default_rng(pair_index).standard_normal(corrected.shape, np.float32)
        noise *= schedule.added_noise_ratio * (-sigma if is_second else sigma)
        self.estimate = self._denoise(corrected + noise, sigma)
        self._dual = np.asarray(schedule.dual_gain * (corrected - self.estimate), np.float32)
        self._iteration += 1

    def solve(self, sigma_unit: float) -> Planes:
        """Run the schedule, and return the mean of the last estimates. `sigma_unit` is in the units of the planes."""
        schedule = self._schedule
        sigmas = sigma_unit * np.geomspace(schedule.initial_sigma, schedule.final_sigma, schedule.iteration_count)
        mean_estimate = np.zeros_like(self.estimate)
        for index, sigma in enumerate(sigmas.tolist()):
            self.step(sigma)
            if index >= schedule.iteration_count - schedule.averaged_count:
                mean_estimate += self.estimate / schedule.averaged_count
        return mean_estimate

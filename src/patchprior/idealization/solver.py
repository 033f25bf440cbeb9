"""The alternation of denoising and flow estimation (Rott Shaham and Michaeli, "Visualizing Image Priors")."""

import math
from typing import Any

import numpy as np

from patchprior._utils.parallelism import limit_workers
from patchprior.backends.selection import get_device_backend
from patchprior.idealization.flow_update import FlowUpdater
from patchprior.idealization.problem import IdealizationProblem
from patchprior.idealization.state import DeviceState, SolverState
from patchprior.idealization.strength import create_denoising_step

HALF_STEP_ITERATION = 35
"""The iteration at which the step size is 0.5. Tuned, for a default of 50 iterations."""


def compute_step_size(iteration: int) -> float:
    """Return the fraction of a flow update that is applied. The sum over all iterations is finite."""
    return 1 / (1 + (iteration / HALF_STEP_ITERATION) ** 3)


class IdealizationSolver:
    """Advances a `SolverState` by one denoising and one flow update at a time, on the prior's device."""

    def __init__(self, problem: IdealizationProblem, state: SolverState) -> None:
        self._problem = problem
        self._device = problem.prior.get_device()
        self._backend = backend = get_device_backend(self._device)
        self._initial_history = state.history
        self._statistics: tuple[Any, ...] = ()
        with limit_workers(problem.workers), backend.activate():
            image = problem.working_image
            self._is_constant = not np.ptp(image.planes)
            self._pixel_size = math.sqrt(math.prod(problem.original.shape[:2]) / image.planes[0].size)
            self._strength, self._denoise = create_denoising_step(image, problem.settings, state.strength)
            updater = FlowUpdater(backend, problem)
            self._warped, self._flow = updater.upload_flow(state.flow)
            self._stiffness = backend.upload(state.stiffness)
        self._update_flow = backend.capture_function(updater.update_flow)

    def run_iteration(self) -> SolverState | DeviceState:
        """Denoise the warped image, move the flow toward the result, and return the new state without waiting."""
        backend = self._backend
        iteration = len(self._initial_history) + len(self._statistics)
        with limit_workers(self._problem.workers), backend.activate():
            denoised = self._warped
            if not self._is_constant:
                denoised = backend.upload(self._denoise(backend.get_array(self._warped), iteration))
            step_size = 1.0 if self._problem.settings.plain else compute_step_size(iteration)
            self._warped, self._flow, self._stiffness, statistics = self._update_flow(
                self._warped, denoised, self._flow, self._stiffness, step_size
            )
        self._statistics += (statistics,)
        history = self._initial_history, self._statistics, self._pixel_size
        state = DeviceState(self._device, self._flow, self._stiffness, *history, self._strength)
        return state.download() if self._device == "cpu" else state

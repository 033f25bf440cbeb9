"""The part of an iteration that follows the denoiser: one constrained step of the flow toward the denoised image."""

import numpy as np

from patchprior._utils.typing import Planes
from patchprior.backends.array_protocol import DeviceArray
from patchprior.backends.flow_objective import FlowObjective
from patchprior.backends.protocol import Backend
from patchprior.idealization.constraints import (
    BACKTRACKING_HALVING_COUNT,
    MIN_JACOBIAN,
    STIFFNESS_SCHEDULE,
    compute_strain_limit,
)
from patchprior.idealization.problem import IdealizationProblem
from patchprior.idealization.smoothing import SmoothingRemover

SWEEP_COUNT = 10
"""Of successive over-relaxation, in each iteration."""
PLAIN_STRAIN_EPSILON = 1.0
STRAIN_EPSILON = 1.5
"""`epsilon` of the smoothness penalty. It can be weaker than the plain loop's, since the strain is constrained."""


class FlowUpdater[Buffer]:
    """Holds the buffers that stay constant during an idealization."""

    def __init__(self, backend: Backend[Buffer], problem: IdealizationProblem) -> None:
        planes, intensity_unit, prior = problem.working_image
        self._backend = backend
        self._is_plain = problem.settings.plain
        self._channel_count = len(planes)
        self._objective = FlowObjective(
            alpha=float(problem.settings.alpha),
            epsilon=PLAIN_STRAIN_EPSILON if self._is_plain else STRAIN_EPSILON,
            robust=False,
            brightness_weight=intensity_unit**-2,
        )
        self._removes_smoothing = not self._is_plain and bool(np.ptp(planes))
        self._smoothing_remover = SmoothingRemover(backend, backend.upload(planes), intensity_unit, prior.step_gain)
        # The strain limit is warped with the image, as its last plane.
        strain_limit = compute_strain_limit(planes, intensity_unit)
        self._source = backend.upload_warp_source(np.concatenate([planes, strain_limit]))
        self._step_weights = None if problem.step_weights is None else backend.upload(problem.step_weights)

    def upload_flow(self, initial_flow: Planes) -> tuple[Buffer, Buffer]:
        """Return the warped image and the flow, which has no folds unless the loop is plain."""
        backend = self._backend
        flow = backend.upload(initial_flow)
        if not self._is_plain:
            # Backtracking requires a feasible previous flow, and a translation is always feasible.
            translation = backend.create_constant(initial_flow.mean(axis=(1, 2)).tolist(), *initial_flow.shape[1:])
            backend.backtrack_folded_pixels(flow, translation, MIN_JACOBIAN, BACKTRACKING_HALVING_COUNT)
        return self._get_image_planes(backend.warp(self._source, flow)), flow

    def update_flow(
        self, warped: Buffer, denoised: Buffer, previous_flow: Buffer, stiffness: Buffer, step_size: float
    ) -> tuple[Buffer, Buffer, Buffer, DeviceArray]:
        """Return the new warped image, flow, stiffness and statistics, as `Backend.capture_function` requires."""
        backend = self._backend
        target = denoised
        if self._removes_smoothing:
            target = self._smoothing_remover.compute_target(warped, denoised, previous_flow)
        source = self._get_image_planes(self._source)
        flow = backend.refine_flow(target, source, previous_flow, stiffness, self._objective, SWEEP_COUNT)
        if not self._is_plain or self._step_weights is not None:
            backend.scale_flow_update(flow, previous_flow, step_size, self._step_weights)
        if not self._is_plain:
            backend.backtrack_folded_pixels(flow, previous_flow, MIN_JACOBIAN, BACKTRACKING_HALVING_COUNT)
        warped_source = backend.warp(self._source, flow)
        warped = self._get_image_planes(warped_source)
        if not self._is_plain:
            strain_limit = backend.slice_channels(warped_source, self._channel_count, self._channel_count + 1)
            stiffness = backend.upload(backend.get_array(stiffness))  # Earlier states keep the previous buffer.
            backend.update_stiffness(stiffness, flow, strain_limit, STIFFNESS_SCHEDULE)
        return warped, flow, stiffness, backend.compute_flow_statistics(target, warped, flow, self._objective)

    def _get_image_planes(self, buffer: Buffer) -> Buffer:
        return self._backend.slice_channels(buffer, 0, self._channel_count)

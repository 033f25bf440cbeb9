"""The CPU implementation of `Backend`, which maps opaque buffers to the arguments of the kernels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.backends.cpu import filters
from patchprior.backends.cpu.arrays import CpuArrayOperations
from patchprior.backends.cpu.denoising import CpuDenoisingOperations
from patchprior.backends.cpu.flow import constraints, regression, solver, statistics, warping
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.padding import compute_padded_width, pad_planes, unpad_planes
from patchprior.backends.cpu.total_variation import CpuTotalVariationSolver
from patchprior.backends.flow_objective import FlowObjective, StiffnessSchedule


class PaddedBuffer(NamedTuple):
    """Aligned planes with replicated margins, and their width without the margins."""

    data: Array
    width: int


class CpuBackend(CpuArrayOperations, CpuDenoisingOperations):
    """Numba kernels on padded planes. `Backend` documents each method."""

    def upload(self, planes: Array) -> PaddedBuffer:
        """Pad the columns."""
        return PaddedBuffer(pad_planes(planes), planes.shape[2])

    def upload_warp_source(self, planes: Array) -> PaddedBuffer:
        """Pad the columns, and the rows that the cubic kernel reads."""
        return PaddedBuffer(pad_planes(planes, warping.SOURCE_PADDING_ROWS), planes.shape[2])

    def download(self, buffer: PaddedBuffer) -> Planes:
        """Return a view without the margins."""
        return unpad_planes(*buffer)

    get_array = download

    def create_constant(self, values: Sequence[float], height: int, width: int) -> PaddedBuffer:
        """Fill new planes, including their margins."""
        data = aligned_empty(len(values), height, compute_padded_width(width))
        data[:] = np.array(values, np.float32)[:, None, None]
        return PaddedBuffer(data, width)

    def get_shape(self, buffer: PaddedBuffer) -> tuple[int, int, int]:
        """Return the shape without the margins."""
        return len(buffer.data), buffer.data.shape[1], buffer.width

    def slice_channels(self, buffer: PaddedBuffer, start: int, stop: int) -> PaddedBuffer:
        """Return a contiguous view."""
        return PaddedBuffer(buffer.data[start:stop], buffer.width)

    def blur(self, buffer: PaddedBuffer, sigma: float) -> PaddedBuffer:
        """Run the separable Gaussian filter."""
        return PaddedBuffer(filters.blur_padded(*buffer, sigma), buffer.width)

    def downsample_2x(self, buffer: PaddedBuffer) -> PaddedBuffer:
        """Compute the next pyramid level."""
        return PaddedBuffer(filters.downsample_2x(*buffer), (buffer.width + 1) // 2)

    def upsample_2x(self, buffer: PaddedBuffer, height: int, width: int, gain: float) -> PaddedBuffer:
        """Interpolate to the previous pyramid level."""
        return PaddedBuffer(filters.upsample_2x(buffer.data, height, width, gain), width)

    def apply_separable_median(self, buffer: PaddedBuffer) -> PaddedBuffer:
        """Run the median network on columns, then rows."""
        return PaddedBuffer(filters.apply_separable_median(*buffer), buffer.width)

    def warp(self, source: PaddedBuffer, flow: PaddedBuffer) -> PaddedBuffer:
        """Gather and interpolate 4x4 neighborhoods."""
        return PaddedBuffer(warping.warp_padded(source.data, *flow), flow.width)

    def compute_edge_weights(self, image: PaddedBuffer, gradient_scale: float, min_weight: float) -> PaddedBuffer:
        """Use the approximate SIMD exponential."""
        return PaddedBuffer(constraints.compute_edge_weights(*image, gradient_scale, min_weight), image.width)

    def refine_flow(
        self,
        reference: PaddedBuffer,
        source: PaddedBuffer,
        flow: PaddedBuffer,
        stiffness: PaddedBuffer,
        objective: FlowObjective,
        sweep_count: int,
    ) -> PaddedBuffer:
        """Warp, assemble and relax in one pipelined pass over the rows."""
        arrays = reference.data, source.data, flow.data, stiffness.data
        return PaddedBuffer(solver.refine_flow(*arrays, flow.width, objective, sweep_count), flow.width)

    def compute_flow_statistics(
        self, reference: PaddedBuffer, warped: PaddedBuffer, flow: PaddedBuffer, objective: FlowObjective
    ) -> Array:
        """Sum over row bands that do not depend on the thread count."""
        return np.array(statistics.compute_flow_statistics(reference.data, warped.data, *flow, objective))

    def update_stiffness(
        self, stiffness: PaddedBuffer, flow: PaddedBuffer, strain_limit: PaddedBuffer, schedule: StiffnessSchedule
    ) -> None:
        """Update row bands in parallel."""
        constraints.update_stiffness(stiffness.data, flow.data, strain_limit.data, flow.width, schedule)

    def backtrack_folded_pixels(
        self, flow: PaddedBuffer, previous_flow: PaddedBuffer, min_jacobian: float, halving_count: int
    ) -> None:
        """Revisit only the rows next to a modified row."""
        constraints.backtrack_folded_pixels(flow.data, previous_flow.data, flow.width, min_jacobian, halving_count)

    def scale_flow_update(
        self, flow: PaddedBuffer, previous_flow: PaddedBuffer, step_size: float, weights: PaddedBuffer | None
    ) -> None:
        """Update the margins too, which keeps them replicated."""
        np.subtract(flow.data, previous_flow.data, out=flow.data)
        np.multiply(flow.data, step_size if weights is None else step_size * weights.data, out=flow.data)
        np.add(flow.data, previous_flow.data, out=flow.data)

    def compute_regression_moments(
        self, image: PaddedBuffer, blurred: Sequence[PaddedBuffer], denoised: PaddedBuffer
    ) -> PaddedBuffer:
        """Multiply and decimate in one pass."""
        moments = regression.compute_regression_moments(image.data, [buffer.data for buffer in blurred], *denoised)
        return PaddedBuffer(moments, (image.width + 1) // 2)

    def solve_regression(self, moments: PaddedBuffer, ridge: float, energy_floor: float) -> PaddedBuffer:
        """Solve one 3x3 system in each lane."""
        return PaddedBuffer(regression.solve_regression(moments.data, ridge, energy_floor), moments.width)

    def add_energy_feedback(
        self, coefficients: PaddedBuffer, energy: PaddedBuffer, target_energy: PaddedBuffer, gain: float, floor: float
    ) -> None:
        """Update the margins too, which keeps them replicated."""
        target = np.maximum(target_energy.data, 0)  # Cubic interpolation can undershoot.
        relative_deficit = (target - energy.data) / (target + energy.data + floor)
        coefficients.data[: len(relative_deficit)] += gain * relative_deficit

    def apply_regression_residual(
        self,
        image: PaddedBuffer,
        blurred: Sequence[PaddedBuffer],
        denoised: PaddedBuffer,
        coefficients: PaddedBuffer,
        gain: float,
    ) -> PaddedBuffer:
        """Predict and subtract in one pass."""
        arrays = image.data, [buffer.data for buffer in blurred], denoised.data, coefficients.data
        return PaddedBuffer(regression.apply_regression_residual(*arrays, image.width, gain), image.width)

    def create_tv_solver(self, planes: Planes, weight: float) -> CpuTotalVariationSolver:
        """Allocate padded primal and dual variables."""
        return CpuTotalVariationSolver(planes, weight)

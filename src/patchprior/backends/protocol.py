"""The operations that a backend implements. Loops, schedules and constants are written once, above them."""

from collections.abc import Sequence
from typing import Protocol

from patchprior._utils.typing import Planes
from patchprior.backends.array_protocol import ArrayOperations, DeviceArray
from patchprior.backends.denoising_protocol import DenoisingOperations
from patchprior.backends.flow_objective import FlowObjective, StiffnessSchedule
from patchprior.backends.tv_protocol import TotalVariationSolver


class BufferOperations[Buffer](Protocol):
    """Storage and linear filters. A `Buffer` is opaque, and holds float32 `(C, H, W)` planes. Edges are replicated."""

    def upload(self, planes: DeviceArray) -> Buffer:
        """Copy `(C, H, W)` planes, from the host or the device, into a new buffer."""

    def download(self, buffer: Buffer) -> Planes:
        """Return the planes of `buffer` on the host. They may share its memory, and need not be contiguous."""

    def get_array(self, buffer: Buffer) -> DeviceArray:
        """Return a view of the planes of `buffer` on the device."""

    def create_constant(self, values: Sequence[float], height: int, width: int) -> Buffer:
        """Return a buffer with one constant plane for each of `values`."""

    def get_shape(self, buffer: Buffer) -> tuple[int, int, int]:
        """Return `(C, H, W)`."""

    def slice_channels(self, buffer: Buffer, start: int, stop: int) -> Buffer:
        """Return a view of the planes `start:stop`."""

    def blur(self, buffer: Buffer, sigma: float) -> Buffer:
        """Convolve with a Gaussian that is truncated at `3 * sigma`. `sigma` is at most 5 pixels."""

    def downsample_2x(self, buffer: Buffer) -> Buffer:
        """Convolve with `(1, 3, 3, 1) / 8` and decimate by 2. Odd sizes round up."""

    def upsample_2x(self, buffer: Buffer, height: int, width: int, gain: float) -> Buffer:
        """Interpolate linearly to the size from which `downsample_2x` made `buffer`, and multiply by `gain`."""

    def apply_separable_median(self, buffer: Buffer) -> Buffer:
        """Apply a 5-tap median filter vertically, then horizontally."""


class FlowOperations[Buffer](Protocol):
    """Warping and variational flow. A flow has the planes `(dx, dy)`, in pixels."""

    def upload_warp_source(self, planes: DeviceArray) -> Buffer:
        """Copy planes into a buffer that is valid only as a `source`, and for `slice_channels`."""

    def warp(self, source: Buffer, flow: Buffer) -> Buffer:
        """Sample `source` at `(x + dx, y + dy)`, clamped to the image, with the cubic kernel of Keys."""

    def compute_edge_weights(self, image: Buffer, gradient_scale: float, min_weight: float) -> Buffer:
        """Return one plane of `min_weight + exp(-|grad image| / gradient_scale)`, to within 1%."""

    def refine_flow(
        self,
        reference: Buffer,
        source: Buffer,
        flow: Buffer,
        stiffness: Buffer,
        objective: FlowObjective,
        sweep_count: int,
    ) -> Buffer:
        """Return `flow` after one IRLS step of red-black SOR sweeps. `stiffness` multiplies the smoothness term."""

    def compute_flow_statistics(
        self, reference: Buffer, warped: Buffer, flow: Buffer, objective: FlowObjective
    ) -> DeviceArray:
        """Return the two means of the L2 objective, less its minimum, and of the magnitude of `flow`."""


class IdealizationOperations[Buffer](Protocol):
    """The constraints and the smoothing removal of idealization."""

    def update_stiffness(
        self, stiffness: Buffer, flow: Buffer, strain_limit: Buffer, schedule: StiffnessSchedule
    ) -> None:
        """Multiply `stiffness`, in place, by the ratio of the strain or the compression of `flow` to its limit."""

    def backtrack_folded_pixels(
        self, flow: Buffer, previous_flow: Buffer, min_jacobian: float, halving_count: int
    ) -> None:
        """Move `flow` toward `previous_flow`, in place, around pixels whose Jacobian is below `min_jacobian`.

        The step is halved up to `halving_count` times, then set to zero.
        """

    def scale_flow_update(self, flow: Buffer, previous_flow: Buffer, step_size: float, weights: Buffer | None) -> None:
        """Multiply `flow - previous_flow`, in place, by `step_size` and by one optional plane of `weights`."""

    def compute_regression_moments(self, image: Buffer, blurred: Sequence[Buffer], denoised: Buffer) -> Buffer:
        """Return the products, averaged over 2x2 pixels, for regressing `denoised - image` on three `blurred - image`.

        The first `C` planes are the squares of the first regressor. The order of the others is private.
        """

    def solve_regression(self, moments: Buffer, ridge: float, energy_floor: float) -> Buffer:
        """Return `3 * C` planes of coefficients. The Gram diagonal becomes `(1 + ridge) * diagonal + energy_floor`."""

    def add_energy_feedback(
        self, coefficients: Buffer, energy: Buffer, target_energy: Buffer, gain: float, floor: float
    ) -> None:
        """Add `gain * (target_energy - energy) / (target_energy + energy + floor)` to the first `C` coefficients.

        A negative `target_energy` counts as 0.
        """

    def apply_regression_residual(
        self, image: Buffer, blurred: Sequence[Buffer], denoised: Buffer, coefficients: Buffer, gain: float
    ) -> Buffer:
        """Return `image` plus `gain` times the residual of the regression, for full-resolution `coefficients`."""


class Backend[Buffer](
    ArrayOperations,
    BufferOperations[Buffer],
    FlowOperations[Buffer],
    IdealizationOperations[Buffer],
    DenoisingOperations,
    Protocol,
):
    """All the numerical operations of one device."""

    def create_tv_solver(self, planes: DeviceArray, weight: float) -> TotalVariationSolver:
        """Return a solver for `|u - planes|^2 / 2 + weight * TV(u)`, initialized at `u = planes`."""

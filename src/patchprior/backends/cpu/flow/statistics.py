"""The mean objective and mean magnitude of a flow."""

from functools import partial

from patchprior._utils.parallelism import map_row_bands
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import kernel
from patchprior.backends.cpu.padding import MARGIN
from patchprior.backends.cpu.simd import LANES, iota, load, reduce_sum, splat, sqrt, where
from patchprior.backends.cpu.stencils import compute_squared_gradient
from patchprior.backends.flow_objective import FlowObjective


def compute_flow_statistics(
    reference: Array, warped: Array, flow: Array, width: int, objective: FlowObjective
) -> tuple[float, float]:
    """Return the means of the L2 objective, less its minimum, and of the magnitude of `flow`."""
    height = flow.shape[1]
    band_sums = map_row_bands(partial(_sum_rows, reference, warped, flow, width, objective), height, width)
    energy_sum, magnitude_sum = map(sum, zip(*band_sums, strict=True))
    return energy_sum / (height * width), magnitude_sum / (height * width)


@kernel
def _sum_rows(
    reference: Array, warped: Array, flow: Array, width: int, objective: FlowObjective, top: int, bottom: int
) -> tuple[float, float]:
    energy_sum = 0.0
    magnitude_sum = 0.0
    for y in range(top, bottom):
        row_energy = splat(0.0)
        row_magnitude = splat(0.0)
        for x in range(MARGIN, MARGIN + width, LANES):
            squared_strain = compute_squared_gradient(flow, 0, y, x) + compute_squared_gradient(flow, 1, y, x)
            energy = objective.alpha * (sqrt(squared_strain + objective.epsilon**2) - objective.epsilon)
            for channel in range(len(warped)):
                residual = load(reference, channel, y, x) - load(warped, channel, y, x)
                energy += objective.brightness_weight / len(warped) * residual * residual
            is_inside = iota(x) < MARGIN + width
            u = load(flow, 0, y, x)
            v = load(flow, 1, y, x)
            row_energy += where(is_inside, energy, 0.0)
            row_magnitude += where(is_inside, sqrt(u * u + v * v), 0.0)
        energy_sum += reduce_sum(row_energy)
        magnitude_sum += reduce_sum(row_magnitude)
    return energy_sum, magnitude_sum

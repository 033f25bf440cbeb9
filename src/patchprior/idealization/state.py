"""The state of an idealization after an iteration, on the host or still on a device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.namespace import get_namespace
from patchprior._utils.typing import Planes
from patchprior.backends.array_protocol import DeviceArray
from patchprior.backends.selection import get_device_backend


class IterationMetrics(NamedTuple):
    """One entry of `Idealization.history`."""

    objective: float
    """The mean of `(target - warped)^2 + alpha (sqrt(|grad flow|^2 + eps^2) - eps)`, in 8-bit intensity units."""
    displacement: float
    """The mean magnitude of the flow, in pixels of the original image."""


class SolverState(NamedTuple):
    """The variables of the solver, at the working resolution."""

    flow: Planes
    stiffness: Planes
    history: tuple[IterationMetrics, ...]
    strength: float | None
    """None until the solver has selected it."""

    def download(self) -> Self:
        """Return this state, which is already on the host."""
        return self


@dataclass(frozen=True, eq=False)
class DeviceState:
    """A `SolverState` in the buffers of a backend. The device may still be computing them."""

    device: str
    flow: Any
    stiffness: Any
    initial_history: tuple[IterationMetrics, ...]
    statistics: Sequence[DeviceArray]
    """The result of `compute_flow_statistics` for each iteration after `initial_history`."""
    pixel_size: float
    """Of the working resolution, in pixels of the original image."""
    strength: float

    def download(self) -> SolverState:
        """Wait for the device, and copy the state to the host."""
        backend = get_device_backend(self.device)
        with backend.activate():
            statistics = backend.to_host(get_namespace(self.statistics[0]).stack(self.statistics))
            flow = backend.download(self.flow)
            stiffness = backend.download(self.stiffness)
        if not np.isfinite(statistics).all():  # A check of each denoised image would synchronize with the device.
            raise InputError("the prior returned NaN or infinite values; check its weights and value_range")
        history = (IterationMetrics(objective, shift * self.pixel_size) for objective, shift in statistics.tolist())
        return SolverState(flow, stiffness, (*self.initial_history, *history), self.strength)

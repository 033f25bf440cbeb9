"""A backend's execution context, and its operations on device arrays."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from patchprior._utils.typing import Array, Span

type DeviceArray = Any
"""A NumPy array for the CPU backend, and a tensor for the PyTorch backend. `get_namespace` returns its library."""


class ArrayOperations(Protocol):
    """What the two array libraries spell differently. Planes are float32 `(C, H, W)`."""

    def activate(self) -> AbstractContextManager[None]:
        """Return the context in which all other operations must run."""

    def capture_function[F: Callable[..., Any]](self, function: F) -> F:
        """Return an equivalent of `function` that is faster to call repeatedly.

        `function` maps buffers and floats to a tuple of buffers or device arrays. It must neither modify nor branch
        on its arguments, whose shapes stay the same in every call.
        """

    def to_device(self, array: DeviceArray) -> DeviceArray:
        """Return a NumPy array or a device array as a contiguous float32 device array, which may share its memory."""

    def to_host(self, array: DeviceArray) -> Array:
        """Return a device array as a NumPy array, which may share its memory."""

    def generate_noise(self, shape: Sequence[int], seeds: Sequence[int]) -> DeviceArray:
        """Return standard normal samples. Each type of device has its own generator."""

    def pad_symmetric(self, planes: DeviceArray, row_padding: Span, column_padding: Span) -> DeviceArray:
        """Extend `planes` by reflection about their boundary, by `(before, after)` pixels along each axis."""

    def blur_planes(self, planes: DeviceArray, sigma: float) -> DeviceArray:
        """Apply `BufferOperations.blur` to a device array."""

    def to_opponent(self, rgb: DeviceArray) -> DeviceArray:
        """Convert three RGB planes to opponent colors."""

    def from_opponent(self, opponent: DeviceArray) -> DeviceArray:
        """Convert three opponent planes to RGB."""

"""The CPU implementation of `ArrayOperations`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from patchprior._utils.typing import Array, Planes, Span
from patchprior.backends.cpu.filters import blur_planes
from patchprior.image.color import from_opponent, to_opponent


class CpuArrayOperations:
    """Operations on NumPy arrays. `ArrayOperations` documents each method."""

    blur_planes = staticmethod(blur_planes)
    to_opponent = staticmethod(to_opponent)
    from_opponent = staticmethod(from_opponent)

    def activate(self) -> contextlib.AbstractContextManager[None]:
        """Return an empty context."""
        return contextlib.nullcontext()

    def capture_function[F: Callable[..., Any]](self, function: F) -> F:
        """Return `function`, whose kernels have a negligible call overhead."""
        return function

    def to_device(self, array: Array) -> Planes:
        """Copy `array` only if its layout or dtype differs."""
        return np.ascontiguousarray(array, np.float32)

    def to_host(self, array: Array) -> Array:
        """Return `array`."""
        return array

    def generate_noise(self, shape: Sequence[int], seeds: Sequence[int]) -> Planes:
        """Use NumPy's default generator."""
        return np.random.default_rng(seeds).standard_normal(tuple(shape), np.float32)

    def pad_symmetric(self, planes: Planes, row_padding: Span, column_padding: Span) -> Planes:
        """Call `numpy.pad`."""
        return np.pad(planes, ((0, 0), row_padding, column_padding), "symmetric")

"""Cached constants, padding and finite differences on tensors."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from patchprior._utils.typing import Span

RIGHT, DOWN, LEFT, UP = range(4)
"""Indices into the results of `get_neighbors` and `compute_neighbor_differences`."""


@functools.cache  # A CUDA graph holds the addresses, so no entry may be evicted.
def get_constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """Return nested tuples as a float32 tensor. Only the first call copies from the host."""
    return torch.tensor(values, dtype=torch.float32, device=device)


@functools.lru_cache(maxsize=256)
def _get_reflected_indices(length: int, span: Span, device: torch.device) -> Tensor:
    indices = torch.arange(*span, device=device) % (2 * length)
    return torch.minimum(indices, 2 * length - 1 - indices)


def extract_reflected_region(planes: Tensor, row_span: Span, column_span: Span) -> Tensor:
    """Return a contiguous region of the infinite symmetric extension of `(C, H, W)` planes."""
    rows = _get_reflected_indices(planes.shape[1], row_span, planes.device)
    columns = _get_reflected_indices(planes.shape[2], column_span, planes.device)
    return planes.index_select(1, rows).index_select(2, columns)


def pad_edges(planes: Tensor, border: int) -> Tensor:
    """Replicate the edges of `(C, H, W)` planes by `border` pixels."""
    return functional.pad(planes, [border] * 4, "replicate")


def get_shifted_view(padded: Tensor, border: int, dy: int, dx: int) -> Tensor:
    """Return each pixel's neighbor at `(dy, dx)`, from planes that are padded by `border`."""
    height, width = padded.shape[-2:]
    return padded[..., border + dy : height - border + dy, border + dx : width - border + dx]


def get_neighbors(padded: Tensor) -> list[Tensor]:
    """Return the right, lower, left and upper neighbors, from planes that are padded by 1."""
    return [get_shifted_view(padded, 1, dy, dx) for dy, dx in ((0, 1), (1, 0), (0, -1), (-1, 0))]


def compute_neighbor_differences(planes: Tensor) -> Tensor:
    """Return the `(4, C, H, W)` neighbors minus each pixel, with 0 across the image boundary."""
    return torch.stack(get_neighbors(pad_edges(planes, 1))).sub_(planes)


def compute_window_sums(planes: Tensor, size: int) -> Tensor:
    """Return the sum of each `size` x `size` window that lies inside the last two axes."""
    for axis in (-2, -1):
        first, *others = planes.unfold(axis, size, 1).unbind(-1)
        planes = functools.reduce(torch.add, others, first)
    return planes

"""Test patterns that each vary one geometric property."""

from collections.abc import Callable

import numpy as np

from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_choice, validate_integer

GRID_SIZE = 4
"""Cells along each axis."""
SUPERSAMPLING_FACTOR = 4


def _project_onto_direction(u: Array, v: Array, half_turns: Array) -> Array:
    return np.asarray(u * np.sin(np.pi * half_turns) + v * np.cos(np.pi * half_turns))


def _render_edges(u: Array, v: Array, parameter: Array) -> Array:
    """Render slightly sinusoidal edges, since a straight edge is a fixed point of most priors."""
    tangential = _project_onto_direction(u, v, parameter + 0.5)
    return np.asarray(_project_onto_direction(u, v, parameter) < 0.04 * np.sin(14 * tangential))


def _render_corners(u: Array, v: Array, parameter: Array) -> Array:
    return np.asarray(np.abs(np.arctan2(u, v + 0.2)) < np.pi / 12 + parameter * np.pi / 3)


def _render_curves(u: Array, v: Array, parameter: Array) -> Array:
    lobe_count = np.floor(2 + 8 * parameter)
    return np.asarray(np.hypot(u, v) < 0.55 + 0.06 * (1 + 16 * parameter % 2) * np.cos(lobe_count * np.arctan2(v, u)))


def _render_gratings(u: Array, v: Array, parameter: Array) -> Array:
    tangential = _project_onto_direction(u, v, parameter + 0.5)
    return np.asarray(0.5 + 0.5 * np.sin(20 * _project_onto_direction(u, v, parameter) + 0.8 * np.sin(9 * tangential)))


PROBES: dict[str, Callable[[Array, Array, Array], Array]] = {
    "edges": _render_edges,
    "corners": _render_corners,
    "curves": _render_curves,
    "gratings": _render_gratings,
}
"""Each maps cell coordinates from -1 to 1, and the cell's parameter from 0 to 1, to intensities from 0 to 1."""


def probe(name: str, size: int = 256) -> Array:
    """Render a test pattern of 16 disks that vary one geometric property.

    Parameters
    ----------
    name : {"edges", "corners", "curves", "gratings"}
        The pattern.
    size : int
        The height and width, from 32 to 2048 pixels.

    Returns
    -------
    ndarray
        A uint8 gray image.

    Examples
    --------
    >>> patchprior.probe("corners", 64).shape
    (64, 64)
    """
    validate_choice("probe", name, tuple(PROBES))
    validate_integer("size", size, 32, 2048)
    sample_count = size * SUPERSAMPLING_FACTOR
    positions = (np.indices((sample_count, sample_count)) + 0.5) * GRID_SIZE / size / SUPERSAMPLING_FACTOR
    (row, column), cell_offsets = np.divmod(positions, 1)
    v, u = 2 * cell_offsets - 1
    window = np.clip((0.98 - np.hypot(u, v)) / 0.2, 0, 1)
    intensities = 128 + 160 * window * (PROBES[name](u, v, (row * GRID_SIZE + column) / GRID_SIZE**2) - 0.5)
    return np.asarray(intensities.reshape(size, SUPERSAMPLING_FACTOR, size, -1).mean(axis=(1, 3)).round(), np.uint8)

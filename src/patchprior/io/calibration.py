"""Conversion between `Spacing` and the units and resolutions of file formats."""

import math
from collections.abc import Mapping
from typing import Any

from patchprior.image.data import ImageData
from patchprior.image.metadata import Spacing
from patchprior.io.decoding import is_transposed_orientation

UNIT_SYMBOLS = {
    "angstrom": "Å",
    "picometer": "pm",
    "nanometer": "nm",
    "micrometer": "µm",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "inch": "in",
    "nanosecond": "ns",
    "microsecond": "µs",
    "millisecond": "ms",
    "second": "s",
    "minute": "min",
    "hour": "h",
    "day": "d",
}
"""OME-Zarr's unit names, and OME-XML's symbols for them."""
METERS_PER_UNIT = {"Å": 1e-10, "pm": 1e-12, "nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "in": 0.0254}
_UNIT_ALIASES = {"um": "µm", "\N{GREEK SMALL LETTER MU}m": "µm", "micron": "µm", "microns": "µm"}
_UNIT_ALIASES |= {"sec": "s", "msec": "ms", "usec": "µs", "hr": "h"}


def get_unit_symbol(unit: str) -> str | None:
    """Return OME's symbol for any spelling of a unit of length or time, or `None`."""
    return unit if unit in UNIT_SYMBOLS.values() else (UNIT_SYMBOLS | _UNIT_ALIASES).get(unit)


def convert_length(spacing: Spacing | None, target_symbol: str) -> float | None:
    """Return the step in the unit `target_symbol`, or `None` unless `spacing` has a unit of length."""
    symbol = get_unit_symbol(spacing.unit) if spacing else None
    if spacing is None or symbol not in METERS_PER_UNIT:
        return None
    return spacing.step * (METERS_PER_UNIT[symbol] / METERS_PER_UNIT[target_symbol])


def parse_spacing(axis: str, step: Any, unit: object) -> dict[str, Spacing]:
    """Return the spacing of `axis`, or an empty mapping unless `step` is a nonzero finite number or its text."""
    try:
        distance = abs(float(step))
    except TypeError, ValueError:
        return {}
    return {axis: Spacing(distance, str(unit))} if 0 < distance < math.inf else {}


def convert_to_micrometers(spacing: Mapping[str, Spacing]) -> dict[str, Spacing]:
    """Return `spacing` with each length in µm. Other units are unchanged."""
    steps = {axis: convert_length(axis_spacing, "µm") for axis, axis_spacing in spacing.items()}
    return {axis: Spacing(step, "µm") if step else spacing[axis] for axis, step in steps.items()}


def convert_resolution_to_spacing(
    x_resolution: float | None, y_resolution: float | None, unit: str, orientation: int = 1
) -> dict[str, Spacing]:
    """Return the spacing of upright X and Y axes, from pixels per `unit`. It is empty if they are uncalibrated."""
    resolutions = x_resolution or 0, y_resolution or 0
    if not all(0 < resolution < math.inf for resolution in resolutions) or (resolutions == (1, 1) and not unit):
        return {}
    axes = "YX" if is_transposed_orientation(orientation) else "XY"
    return {axis: Spacing(1 / resolution, unit) for axis, resolution in zip(axes, resolutions, strict=True)}


def compute_resolution(image_data: ImageData) -> tuple[float, float, str] | None:
    """Return the pixels per unit along X and Y, and the unit, or `None` unless both axes have the same unit."""
    x_spacing = image_data.spacing.get("X")
    y_spacing = image_data.spacing.get("Y")
    if x_spacing is None or y_spacing is None or x_spacing.unit != y_spacing.unit:
        return None
    return 1 / x_spacing.step, 1 / y_spacing.step, x_spacing.unit

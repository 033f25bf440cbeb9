"""ImageJ's description and its IJMetadata tag."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

from tifffile import TiffFile, TiffPageSeries

from patchprior.image.data import ImageData
from patchprior.image.metadata import IDENTITY_TRANSFORM, Channel, Spacing
from patchprior.io.calibration import convert_resolution_to_spacing, parse_spacing
from patchprior.io.dimensions import get_plane_sizes

_LAYOUT_KEYS = {"ImageJ", "images", "channels", "slices", "frames", "hyperstack", "order", "axes", "rgb"}
_PER_PLANE_KEYS = {"Labels", "Ranges", "LUTs", "ROI", "Overlays"}
_PER_PIXEL_KEYS = {"ROI", "Overlays"}
_DISPLAY_RANGE_KEYS = {"min", "max", "Ranges"}
_ZERO_PADDED_FIELD = re.compile(r"^(\w+)=([+-]?0\d+)$", re.MULTILINE)


class ImageJMetadata(NamedTuple):
    """The type of `metadata["imagej"]`."""

    fields: dict[str, Any]
    plane_sizes: dict[str, int]
    """The source's lengths of T, Z and C, to which per-plane fields refer."""


def attach_imagej_metadata(result: ImageData, file: TiffFile, series: TiffPageSeries) -> ImageData:
    """Return `result` with ImageJ's calibration, channel labels and other fields."""
    page = series.keyframe
    fields = dict(file.imagej_metadata or {})
    fields |= _ZERO_PADDED_FIELD.findall(page.imagej_description or "")  # tifffile converts them to integers.
    fields = {key: value for key, value in fields.items() if key not in _LAYOUT_KEYS and key.isascii()}
    spacing = dict(result.spacing)
    unit = str(fields.get("unit", ""))
    if unit:
        spacing = convert_resolution_to_spacing(*page.resolution, unit, page.tags.valueof("Orientation", 1))
        if "yunit" in fields and "Y" in spacing:
            spacing["Y"] = Spacing(spacing["Y"].step, str(fields["yunit"]))
    spacing |= parse_spacing("Z", fields.get("spacing"), fields.get("zunit", unit))
    spacing |= parse_spacing("T", fields.get("finterval"), fields.get("tunit", "s"))
    names = series.coords["C"].tolist() if "Labels" in fields and "C" in series.coords else []
    has_names = len(names) == result.sizes.get("C") and all(isinstance(name, str) for name in names)
    return replace(
        result,
        spacing=spacing,
        channels=tuple(map(Channel, names)) if has_names else (),
        metadata={**result.metadata, "imagej": ImageJMetadata(fields, get_plane_sizes(result))}
        | dict.fromkeys(list_imagej_properties(fields), True),
    )


def list_imagej_properties(fields: dict[str, Any]) -> set[str]:
    """Return the keys of `metadata` under which the loss of an ROI or an overlay is reported."""
    return {f"ImageJ {key}" for key in _PER_PIXEL_KEYS & fields.keys()}


def can_store_as_imagej(series: ImageData) -> bool:
    """Return whether ImageJ has this pixel type."""
    if series.sizes.get("S", 1) > 1:
        return series.data.dtype.name == "uint8" and series.sizes["S"] >= 3
    return series.data.dtype.name in ("uint8", "uint16", "int16", "float32")


def build_imagej_fields(series: ImageData) -> dict[str, Any]:
    """Return the source's fields that are still true, with the current calibration and channel names."""
    source: ImageJMetadata = series.metadata["imagej"]
    stale_keys = set()
    if get_plane_sizes(series) != source.plane_sizes:
        stale_keys |= _PER_PLANE_KEYS
    if series.transform != IDENTITY_TRANSFORM:
        stale_keys |= _PER_PIXEL_KEYS
    if any(entry.operation == "compute_residual" for entry in series.history):
        stale_keys |= _DISPLAY_RANGE_KEYS
    fields = {key: value for key, value in source.fields.items() if key not in stale_keys}
    if series.transform != IDENTITY_TRANSFORM:
        for axis, key in (("X", "xorigin"), ("Y", "yorigin")):
            if isinstance(origin := fields.get(key, 0), int | float):
                fields[key] = series.transform.map_coordinate(axis, origin, first_center=0.5)
    if "X" in series.spacing and series.spacing["X"].unit:
        fields["unit"] = series.spacing["X"].unit
    for axis, step_key, unit_key in (("Y", "", "yunit"), ("Z", "spacing", "zunit"), ("T", "finterval", "tunit")):
        if axis in series.spacing:
            step, unit = series.spacing[axis]
            if step_key:
                fields[step_key] = step
            if unit != fields.get(unit_key, "s" if axis == "T" else fields.get("unit", "")):
                fields[unit_key] = unit
    page_count = series.data.size // (series.sizes["Y"] * series.sizes["X"] * series.sizes.get("S", 1))
    if "Labels" in fields:  # ImageJ may store fewer labels than planes, and tifffile returns a single one as text.
        labels = fields["Labels"] if isinstance(fields["Labels"], list) else [fields["Labels"]]
        fields["Labels"] = (labels + [""] * page_count)[:page_count]
    if series.channels:
        names = [channel.name for channel in series.channels] * (page_count // len(series.channels))
        if [str(label).partition("\n")[0] for label in fields.get("Labels", ())] != names:
            fields["Labels"] = names
    return fields

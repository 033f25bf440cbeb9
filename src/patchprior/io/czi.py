"""Zeiss CZI, through czifile."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from patchprior._utils.parallelism import get_worker_count
from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData, join_series
from patchprior.image.metadata import Spacing
from patchprior.io.calibration import convert_to_micrometers, parse_spacing
from patchprior.io.decoding import make_decode_error, validate_real_dtype
from patchprior.io.dimensions import format_series_name, split_positions, validate_axis_sizes
from patchprior.io.ome.document import add_comment, add_image, attach_ome_metadata, encode_color


def read_file(path: PathLike) -> ImageData:
    """Read each scene at full resolution, with its tiles stitched. Other dimensions, such as phase, become series."""
    import czifile

    document = Element("OME")
    with czifile.CziFile(Path(path)) as file:
        scenes = list(file.scenes.values())
        if not scenes:
            raise make_decode_error(path, "it holds no image")
        value_count = 0
        for scene in scenes:
            value_count = validate_axis_sizes(path, scene.sizes, value_count)
        all_series = [series for scene in scenes for series in _read_scene(path, scene, document)]
        add_comment(document, document.findall("Image"), "patchprior/czi", file.metadata() or "")
    return join_series(all_series)


def _read_scene(path: PathLike, scene: Any, document: Element) -> Iterator[ImageData]:
    array = scene.asarray(maxworkers=get_worker_count())
    validate_real_dtype(path, array)
    spacing: dict[str, Spacing] = {}
    for axis in "TZYX":
        spacing |= parse_spacing(axis, scene.coord_scales.get(axis), scene.coord_units.get(axis, ""))
    spacing = convert_to_micrometers(spacing)
    channels = [_convert_channel(name, fields) for name, fields in scene.channels.items()]
    source_objective = scene.objective or {}
    objective = {key: source_objective.get(key) for key in ("NominalMagnification", "LensNA")}
    objective["Model"] = (source_objective.get("Manufacturer") or {}).get("Model")
    metadata = {"reduced-resolution images": True} if scene.is_pyramid else {}
    for position, data, axes in split_positions(array, list(scene.dims)):
        series = ImageData(
            data, axes, spacing=spacing, metadata=metadata, name=format_series_name(scene.name, position)
        )
        yield attach_ome_metadata(series, document, add_image(document, channels, objective))


def _convert_channel(name: str, fields: Mapping[str, Any]) -> dict[str, object]:
    """Return the attributes of an OME `Channel`. Wavelengths are in nanometers in both formats."""
    color = re.search("[0-9a-fA-F]{6}$", str(fields.get("Color")))
    wavelengths = {key: fields.get(key) or None for key in ("ExcitationWavelength", "EmissionWavelength")}
    return {"Name": name, "Color": color and encode_color(bytes.fromhex(color[0])), **wavelengths}

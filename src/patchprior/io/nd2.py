"""Nikon ND2, through nd2."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData, join_series
from patchprior.image.metadata import Spacing
from patchprior.io.calibration import parse_spacing
from patchprior.io.dimensions import format_series_name, split_positions, validate_axis_sizes
from patchprior.io.ome.document import add_comment, add_image, attach_ome_metadata, encode_color


def read_file(path: PathLike) -> ImageData:
    """Read each stage position as one series."""
    import nd2

    document = Element("OME")
    all_series = []
    with Path(path).open("rb") as stream, nd2.ND2File(stream) as file:
        validate_axis_sizes(path, file.sizes)
        array = np.array(file.asarray())  # The copy outlives the file's memory map.
        if "S" in file.sizes:
            array = array[..., ::-1]  # The samples are BGR.
        channels = [] if file.is_legacy else file.metadata.channels or []
        spacing = _read_spacing(file, channels)
        metadata = (
            {"ND2 ROIs and binary layers": True} if not file.is_legacy and (file.rois or file.binary_data) else {}
        )
        for position, data, axes in split_positions(array, list(file.sizes)):
            image = add_image(
                document,
                [_convert_channel(channel.channel) for channel in channels],
                _convert_objective(channels[0].microscope) if channels else None,
                _convert_planes(file, position) if channels else (),
                file.attributes.bitsPerComponentSignificant,
            )
            series = ImageData(data, axes, spacing=spacing, metadata=metadata, name=format_series_name("", position))
            all_series.append(attach_ome_metadata(series, document, image))
        add_comment(document, document.findall("Image"), "patchprior/nd2", json.dumps(file.text_info))
    return join_series(all_series)


def _read_spacing(file: Any, channels: list[Any]) -> dict[str, Spacing]:
    spacing: dict[str, Spacing] = {}
    is_calibrated = channels[0].volume.axesCalibrated if channels else (False,) * 3
    for axis, step, has_step in zip("XYZ", file.voxel_size(), is_calibrated, strict=True):
        if has_step and axis in file.sizes:
            spacing |= parse_spacing(axis, step, "µm")
    for loop in file.experiment:
        if loop.type == "TimeLoop":
            spacing |= parse_spacing("T", loop.parameters.periodMs, "ms")
    return spacing


def _convert_channel(channel: Any) -> dict[str, object]:
    return {
        "Name": channel.name,
        "Color": encode_color(bytes(channel.color[:3])),
        "ExcitationWavelength": channel.excitationLambdaNm or None,
        "EmissionWavelength": channel.emissionLambdaNm or None,
    }


def _convert_objective(microscope: Any) -> dict[str, object]:
    return {
        "Model": microscope.objectiveName,
        "NominalMagnification": microscope.objectiveMagnification,
        "LensNA": microscope.objectiveNumericalAperture,
    }


def _convert_planes(file: Any, position: Mapping[str, int]) -> list[dict[str, object]]:
    """Return the attributes of an OME `Plane` for each channel of each frame at `position`."""
    planes = []
    for frame_index, indices in enumerate(file.loop_indices):
        if all(indices.get(dimension) == index for dimension, index in position.items()):
            for channel_index, channel in enumerate(file.frame_metadata(frame_index).channels):
                plane = {"TheT": indices.get("T", 0), "TheZ": indices.get("Z", 0), "TheC": channel_index}
                plane |= {"DeltaT": channel.time.relativeTimeMs, "DeltaTUnit": "ms"}
                for axis, coordinate in zip("XYZ", channel.position.stagePositionUm, strict=True):
                    plane |= {f"Position{axis}": coordinate, f"Position{axis}Unit": "µm"}
                planes.append(plane)
    return planes

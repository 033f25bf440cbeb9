"""MRC2014 and CCP4 maps, through mrcfile. Rows stay in the file's order."""

import math
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import mrcfile
import numpy as np
from mrcfile.mrcinterpreter import MrcInterpreter

from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData
from patchprior.image.metadata import IDENTITY_TRANSFORM, Spacing
from patchprior.io.calibration import convert_length, parse_spacing
from patchprior.io.compression import open_decompressed
from patchprior.io.decoding import make_decode_error, validate_real_dtype
from patchprior.io.dimensions import arrange_axes, validate_axis_sizes
from patchprior.io.history import format_history

_MAPPING_FIELDS = {"X": "mapc", "Y": "mapr", "Z": "maps"}
"""Each holds the axis of the unit cell, 1 to 3, along which that axis of the data runs."""
_START_FIELDS = {"X": "nxstart", "Y": "nystart", "Z": "nzstart"}
_PRESERVED_FIELDS = (
    *("mx", "my", "mz", "cella", "cellb", "origin", "extra1", "exttyp", "extra2", "nlabl", "label"),
    *_MAPPING_FIELDS.values(),
    *_START_FIELDS.values(),
)
_MAX_LABEL_COUNT = 10
_LABEL_LENGTH = 80


class MrcMetadata(NamedTuple):
    """The type of `metadata["mrc"]`."""

    header: Any
    extended_header: Any


def read_file(path: PathLike) -> ImageData:
    """Read an image, a stack or volume as Z, or a stack of volumes as T and Z."""
    # Permissive mode accepts the invalid machine stamps and versions of older programs, with a warning.
    with open_decompressed(path) as stream, warnings.catch_warnings(action="ignore"):
        header = MrcInterpreter(stream, permissive=True, header_only=True).header
        validate_axis_sizes(path, {"Z": int(header.nz), "Y": int(header.ny), "X": int(header.nx)})
        stream.seek(0)
        file = MrcInterpreter(stream, permissive=True)
        if file.data is None:
            raise make_decode_error(path, f"its data is incomplete, or mode {header.mode} is unknown")
    validate_real_dtype(path, file.data)
    axes = "TZYX"[-file.data.ndim :]
    spacing: dict[str, Spacing] = {}
    for axis in axes.removeprefix("T"):
        cell_axis = _get_cell_axis(header, axis)
        spacing |= parse_spacing(axis, _get_voxel_size(header, cell_axis), "Å")
    metadata = {"mrc": MrcMetadata(header, file.extended_header)}
    return ImageData(file.data, axes, spacing=spacing, metadata=metadata)


def _get_cell_axis(header: Any, axis: str) -> str:
    mapping = {name: int(header[field]) for name, field in _MAPPING_FIELDS.items()}
    return "xyz"[mapping[axis] - 1] if sorted(mapping.values()) == [1, 2, 3] else axis.lower()


def _get_voxel_size(header: Any, cell_axis: str) -> float:
    return float(header.cella[cell_axis]) / max(int(header[f"m{cell_axis}"]), 1)


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write with the source's header, and with the history in its free labels."""
    plane_axes = [axis for axis in image_data.axes if axis not in "YX" and image_data.sizes[axis] > 1]
    data = arrange_axes(image_data.data, image_data.axes, "".join(sorted(plane_axes)) + "YX")
    source: MrcMetadata | None = image_data.metadata.get("mrc")
    stored = set()
    with mrcfile.new(path, compression="gzip" if path.suffix.lower() == ".gz" else None) as file:
        with warnings.catch_warnings(action="ignore"):  # It warns of NaN values.
            file.set_data(np.ascontiguousarray(data))
        header = file.header
        header.nlabl = 0
        header.label = b""  # The default label holds the current time.
        if source is not None and source.header.nz == header.nz:
            if source.extended_header is not None:
                file.set_extended_header(source.extended_header)
            for field in (*_PRESERVED_FIELDS, "ispg"):
                header[field] = source.header[field]
            _transform_origin(header, image_data)
            stored.add("mrc")
        for axis in _MAPPING_FIELDS:
            if step := convert_length(image_data.spacing.get(axis), "Å"):
                cell_axis = _get_cell_axis(header, axis)
                header.cella[cell_axis] = step * int(header[f"m{cell_axis}"])
                stored.add(f"{axis} spacing")
        for line in format_history(image_data):
            header.nlabl = min(max(int(header.nlabl), 0) + 1, _MAX_LABEL_COUNT)
            header.label[header.nlabl - 1] = line[:_LABEL_LENGTH].encode()
    return stored


def _transform_origin(header: Any, image_data: ImageData) -> None:
    """Keep each voxel's position. The first voxel is at `origin`, or at the start indices if `origin` is zero."""
    transform = image_data.transform
    if transform == IDENTITY_TRANSFORM:
        return
    has_origin = any(header.origin.tolist())
    is_crop = transform.zoom == transform.aspect_ratio == 1
    for axis, start_field in _START_FIELDS.items():
        zoom, _ = transform.get_axis_transform(axis)
        shift = -transform.map_coordinate(axis, 0) / zoom
        cell_axis = _get_cell_axis(header, axis)
        if is_crop and not has_origin:
            header[start_field] += round(shift)
            continue
        start = 0 if has_origin else int(header[start_field])
        header.origin[cell_axis] += (start + shift) * _get_voxel_size(header, cell_axis)
        header[start_field] = 0
        header[f"m{cell_axis}"] = math.ceil(int(header[f"m{cell_axis}"]) * zoom - 0.5)

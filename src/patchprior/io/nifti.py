"""Single-file NIfTI-1 and NIfTI-2, through NiBabel. X is the fastest axis, and the orientation is the file's."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import recfunctions

from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData
from patchprior.image.metadata import IDENTITY_TRANSFORM, Channel, Spacing
from patchprior.io.calibration import convert_length, get_unit_symbol, parse_spacing
from patchprior.io.compression import open_decompressed
from patchprior.io.decoding import make_unsupported_error, validate_real_dtype
from patchprior.io.dimensions import arrange_axes, validate_axis_sizes
from patchprior.io.history import format_history

_DIMENSION_AXES = "XYZTC"
_UNIT_NAMES = {"m": "meter", "mm": "mm", "µm": "micron", "s": "sec", "ms": "msec", "µs": "usec"}
_LABEL_INTENTS = 1002, 1003
"""NIFTI_INTENT_LABEL and NIFTI_INTENT_NEURONAME."""
_MAX_NIFTI1_LENGTH = 2**15 - 1


def _import_nibabel() -> Any:
    import nibabel

    nibabel.imageglobals.logger.setLevel(logging.CRITICAL)  # It prints each header field that it repairs.
    return nibabel


def read_file(path: PathLike) -> ImageData:
    """Read the values with their scale and offset applied."""
    nibabel = _import_nibabel()
    with open_decompressed(path) as stream:
        image_type = nibabel.Nifti2Image if stream.read(8)[4:7] == b"n+2" else nibabel.Nifti1Image
        stream.seek(0)
        image = image_type.from_file_map(image_type.make_file_map({"image": stream}), mmap=False)
        if len(image.shape) > len(_DIMENSION_AXES):
            raise make_unsupported_error(path, f"NIfTI of {len(image.shape)} dimensions")
        sizes = {"Y": 1} | dict(zip(_DIMENSION_AXES, map(int, image.shape), strict=False))
        validate_axis_sizes(path, sizes)
        data = np.asarray(image.dataobj).T
    axes = _DIMENSION_AXES[: len(sizes)][::-1]
    data = data.reshape([sizes[axis] for axis in axes])
    if data.dtype.names:
        data = recfunctions.structured_to_unstructured(data)
        axes += "S"
    validate_real_dtype(path, data)
    header = image.header
    space_unit, time_unit = (get_unit_symbol(unit) or "" for unit in header.get_xyzt_units())
    spacing: dict[str, Spacing] = {}
    for axis, step in zip("XYZT", header.get_zooms(), strict=False):
        spacing |= parse_spacing(axis, step, time_unit if axis == "T" else space_unit)
    is_label_map = header["intent_code"] in _LABEL_INTENTS
    channels = (Channel("labels", is_auxiliary=True),) * sizes.get("C", 1) if is_label_map else ()
    return ImageData(data, axes, spacing=spacing, channels=channels, metadata={"nifti": header})


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write unscaled values with the source's header, and with the history as a comment extension."""
    nibabel = _import_nibabel()
    data = _arrange_dimensions(image_data)
    source_header = image_data.metadata.get("nifti")
    is_nifti2 = isinstance(source_header, nibabel.Nifti2Header) or max(data.shape) > _MAX_NIFTI1_LENGTH
    image = (nibabel.Nifti2Image if is_nifti2 else nibabel.Nifti1Image)(data, None, source_header, dtype=data.dtype)
    header = image.header
    stored = {"nifti"} | _set_spacing(header, image_data, has_units=source_header is not None)
    if header["intent_code"] in _LABEL_INTENTS:
        stored.add("channels")
    if source_header is not None and image_data.transform != IDENTITY_TRANSFORM:
        to_output = np.eye(4)
        for index, axis in enumerate("XY"):
            to_output[index, index] = image_data.transform.get_axis_transform(axis)[0]
            to_output[index, 3] = image_data.transform.map_coordinate(axis, 0)
        for name in ("qform", "sform"):
            affine, code = getattr(source_header, f"get_{name}")(coded=True)
            if code:
                getattr(header, f"set_{name}")(affine @ np.linalg.inv(to_output), code)
    if image_data.history:
        comment = "\n".join(format_history(image_data)).encode()
        header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", comment))
    image.to_filename(path)
    return stored


def _arrange_dimensions(image_data: ImageData) -> Any:
    """Return the data in NIfTI's order, with color samples as the fields of a structured dtype."""
    sample_count = image_data.sizes.get("S", 1)
    has_color_dtype = image_data.data.dtype == np.uint8 and sample_count >= 3
    axes = image_data.axes
    if "S" in axes and "C" not in axes and not has_color_dtype:
        axes = axes.replace("S", "C")
    dimension_count = max(_DIMENSION_AXES.find(axis) for axis in axes) + 1
    data = np.asarray(arrange_axes(image_data.data, axes, _DIMENSION_AXES[:dimension_count] + "S"))
    if has_color_dtype:
        return recfunctions.unstructured_to_structured(data, names=list("RGBA"[:sample_count]))
    return data.reshape(*data.shape[: dimension_count - 1], -1)


def _set_spacing(header: Any, image_data: ImageData, has_units: bool) -> set[str]:
    """Set `pixdim`, and the units unless the header has them. Return the names of the stored properties."""
    symbols = {axis: get_unit_symbol(spacing.unit) or "" for axis, spacing in image_data.spacing.items()}
    space_symbol = symbols.get("X", "")
    if space_symbol and space_symbol not in _UNIT_NAMES:
        space_symbol = "µm"
    if not has_units:
        header.set_xyzt_units(_UNIT_NAMES.get(space_symbol), _UNIT_NAMES.get(symbols.get("T", "")))
    stored = set()
    for axis, spacing in image_data.spacing.items():
        step = convert_length(spacing, space_symbol) if space_symbol else None
        if not spacing.unit or (axis == "T" and symbols["T"] in _UNIT_NAMES):
            step = spacing.step
        if step:
            header["pixdim"][1 + _DIMENSION_AXES.index(axis)] = step
            stored.add(f"{axis} spacing")
    return stored

"""OME-Zarr 0.4 and 0.5 directories, through Zarr."""

import copy
import math
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from patchprior._utils.paths import PathLike
from patchprior._utils.tiling import TileSlices
from patchprior._utils.typing import Array
from patchprior.image.data import ImageData, join_series
from patchprior.image.lazy_array import LazyArray
from patchprior.image.metadata import Channel, Spacing
from patchprior.io.calibration import UNIT_SYMBOLS, get_unit_symbol, parse_spacing
from patchprior.io.decoding import MIN_LAZY_BYTES, convert_decode_errors, make_unsupported_error, validate_real_dtype
from patchprior.io.dimensions import arrange_axes, validate_axis_sizes
from patchprior.io.history import format_history
from patchprior.io.slabs import iterate_slabs

_AXES = "TCZYX"
"""The order that the specification requires."""
_AXIS_TYPES = {"T": "time", "C": "channel"}
_VERSIONS = {2: "0.4", 3: "0.5"}
"""The version of OME-Zarr for each version of Zarr."""
_UNIT_NAMES = {symbol: name for name, symbol in UNIT_SYMBOLS.items()}
_CHUNK_SIDE_LENGTH = 1024
_MAX_GROUP_DEPTH = 3
"""That of an image in a plate: row, column and field."""


class ZarrMetadata(NamedTuple):
    """The type of `metadata["ome_zarr"]`."""

    zarr_format: Any
    group_path: str
    group_attributes: dict[str, dict[str, Any]]
    """Those of each group in the store, by path. A store's series share them."""
    sizes: dict[str, int]
    offsets: dict[str, float]
    """The position of the first pixel's center along each axis."""
    label_files: dict[str, bytes | Path]
    """The files under `labels`, by path relative to the image's group: their contents, or if lazy their paths."""


def read_file(path: PathLike, min_lazy_bytes: float = math.inf) -> ImageData:
    """Read the full resolution of each image: one, a collection, or the fields of a plate."""
    import zarr

    root = zarr.open_group(zarr.storage.LocalStore(Path(path).absolute(), read_only=True), mode="r")
    groups = dict(_walk_groups(root, _MAX_GROUP_DEPTH))
    attributes = {group_path: group.attrs.asdict() for group_path, group in groups.items()}
    arrays = {}
    for group_path, group in groups.items():
        if multiscales := _get_ome_fields(attributes[group_path]).get("multiscales"):
            array = group[multiscales[0]["datasets"][0]["path"]]
            axes = _parse_axes(path, multiscales[0], array.ndim)
            validate_axis_sizes(path, dict(zip(axes, array.shards or array.chunks, strict=True)))
            validate_real_dtype(path, np.empty(0, array.dtype))
            arrays[group_path] = array, axes
    if not arrays:
        raise make_unsupported_error(path, "Zarr without OME's multiscales attribute")
    is_lazy = sum(array.nbytes for array, _ in arrays.values()) >= min_lazy_bytes
    value_count = 0
    for array, axes in arrays.values():
        sizes = dict(zip(axes, array.shape, strict=True))
        if is_lazy:
            validate_axis_sizes(path, sizes | {"T": 1, "Z": 1})
            sizes |= {"Y": 1, "X": 1}
        value_count = validate_axis_sizes(path, sizes, value_count)
    return join_series([_read_series(Path(path), name, *arrays[name], attributes, is_lazy) for name in arrays])


def _walk_groups(group: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """Yield `group` and its descendants, down to the images. Numeric names are in numeric order."""
    yield group.path, group
    if depth and "multiscales" not in _get_ome_fields(group.attrs):
        for _, child in sorted(group.groups(), key=lambda item: (len(item[0]), item[0])):
            yield from _walk_groups(child, depth - 1)


def _get_ome_fields(attributes: Any) -> Any:
    return attributes.get("ome", attributes)


def _parse_axes(path: PathLike, multiscale: Mapping[str, Any], dimension_count: int) -> str:
    """Name each axis by its type. The last spatial axes are Z, Y and X. Before version 0.3 there were always five."""
    entries = multiscale.get("axes", _AXES)
    types = [
        _AXIS_TYPES.get(entry.upper(), "space") if isinstance(entry, str) else entry.get("type") for entry in entries
    ]
    spatial_axes = iter("ZYX"[max(3 - types.count("space"), 0) :])
    axes = "".join(next(spatial_axes, "?") if kind == "space" else "T" if kind == "time" else "C" for kind in types)
    if len(axes) != dimension_count or len(set(axes) - {"?"}) != len(axes) or "Y" not in axes:
        raise make_unsupported_error(path, f"OME-Zarr with the axis types {types}")
    return axes


def _read_series(
    path: Path, group_path: str, array: Any, axes: str, attributes: dict[str, Any], is_lazy: bool
) -> ImageData:
    fields = _get_ome_fields(attributes[group_path])
    multiscale = fields["multiscales"][0]
    scales = np.ones(len(axes))
    offsets = np.zeros(len(axes))
    for owner in (multiscale["datasets"][0], multiscale):
        for transformation in owner.get("coordinateTransformations", ()):
            scales *= transformation.get("scale", 1)
            offsets = offsets * transformation.get("scale", 1) + transformation.get("translation", 0)
    spacing: dict[str, Spacing] = {}
    for axis, entry, scale in zip(axes, multiscale.get("axes", axes), scales, strict=True):
        unit = entry.get("unit", "") if isinstance(entry, dict) else ""
        if axis != "C" and (unit or scale != 1):
            spacing |= parse_spacing(axis, scale, UNIT_SYMBOLS.get(unit, unit))
    sizes = dict(zip(axes, array.shape, strict=True))
    names = [str(channel.get("label", "")) for channel in fields.get("omero", {}).get("channels", ())]
    directory = path / group_path
    label_files = {
        file_path.relative_to(directory).as_posix(): file_path.absolute() if is_lazy else file_path.read_bytes()
        for file_path in (directory / "labels").rglob("*")
        if file_path.is_file() and file_path.resolve().is_relative_to(path.resolve())
    }
    offsets_by_axis = dict(zip(axes, offsets.tolist(), strict=True))
    source = ZarrMetadata(array.metadata.zarr_format, group_path, attributes, sizes, offsets_by_axis, label_files)
    metadata: dict[str, Any] = {"ome_zarr": source}
    if len(multiscale["datasets"]) > 1 or len(fields["multiscales"]) > 1:
        metadata["reduced-resolution images"] = True
    data: Any
    if is_lazy and array.dtype != np.bool:
        data = _wrap_array(path, array)
    elif array.nbytes >= MIN_LAZY_BYTES:
        import dask.array

        data = dask.array.from_array(array, array.chunks, name=False)
    else:
        data = array[...]
    channels = tuple(map(Channel, names)) if any(names) and len(names) == sizes.get("C", 1) else ()
    name = str(multiscale.get("name") or group_path)
    return ImageData(data, axes, spacing=spacing, channels=channels, metadata=metadata, name=name)


def _wrap_array(path: Path, array: Any) -> LazyArray:
    def read_region(region: TileSlices) -> Array:
        with convert_decode_errors(path):
            return np.asarray(array[region])

    return LazyArray(array.shape, array.dtype.newbyteorder("="), read_region)


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write the source's hierarchy if all its images are present, and otherwise one image or a collection."""
    import zarr

    all_series = image_data.list_series()
    sources: list[ZarrMetadata | None] = [series.metadata.get("ome_zarr") for series in all_series]
    zarr_format: Any = sources[0].zarr_format if sources[0] else 2
    hierarchy = sources[0].group_attributes if sources[0] else {}
    group_paths = [name for name, attributes in hierarchy.items() if "multiscales" in _get_ome_fields(attributes)]
    if group_paths != [source and source.group_path for source in sources]:
        group_paths = [str(index) for index in range(len(all_series))] if image_data.other_series else [""]
        collection = {"bioformats2raw.layout": 3}
        hierarchy = {"": collection if zarr_format == 2 else {"ome": {"version": _VERSIONS[3], **collection}}}
    hierarchy = hierarchy | {
        name: _build_attributes(series, zarr_format) for name, series in zip(group_paths, all_series, strict=True)
    }
    store = zarr.storage.LocalStore(path)
    groups = {
        name: zarr.create_group(store, path=name, zarr_format=zarr_format, attributes=attributes)
        for name, attributes in hierarchy.items()
    }
    for name, series in zip(group_paths, all_series, strict=True):
        _write_array(groups[name], series, zarr_format)
        _write_labels(path / name, series)
    stored_axes = {axis for series in all_series for axis in series.spacing if _has_zarr_unit(series.spacing[axis])}
    return {"ome_zarr", "channels", *(f"{axis} spacing" for axis in stored_axes)}


def _has_zarr_unit(spacing: Spacing) -> bool:
    return not spacing.unit or get_unit_symbol(spacing.unit) is not None


def _get_output_axes(series: ImageData) -> str:
    """Return the axes in the required order. Color samples become channels."""
    return "".join(axis for axis in _AXES if axis in series.axes.replace("S", "C"))


def _write_array(group: Any, series: ImageData, zarr_format: int) -> None:
    axes = _get_output_axes(series)
    sample_count = series.sizes.get("S", 1)
    sizes = series.sizes | {"C": series.sizes.get("C", 1) * sample_count}
    chunks = [min(sizes[axis], _CHUNK_SIDE_LENGTH) if axis in "YX" else 1 for axis in axes]
    options: dict[str, Any] = {"dimension_names": [axis["name"] for axis in _build_axes(series)]}
    if zarr_format == 2:
        options = {"chunk_key_encoding": {"name": "v2", "separator": "/"}}
    shape = [sizes[axis] for axis in axes]
    array = group.create_array("0", shape=shape, dtype=series.data.dtype, chunks=chunks, **options)
    for region, values in iterate_slabs(series, "TCZ"):
        slices = dict(zip(series.axes, region, strict=True))
        channels = slices.get("C", slice(0, 1))
        slices["C"] = slice(channels.start * sample_count, channels.stop * sample_count)
        slab = arrange_axes(values, series.axes, "TCSZYX")
        target = tuple(slices[axis] for axis in axes)
        array[target] = slab.reshape([span.stop - span.start for span in target])


def _write_labels(directory: Path, series: ImageData) -> None:
    """Copy the label images. Their own transformations keep them in place on a cropped or zoomed image."""
    source: ZarrMetadata | None = series.metadata.get("ome_zarr")
    for relative_path, contents in source.label_files.items() if source else ():
        file_path = directory / PurePosixPath(relative_path)
        file_path.parent.mkdir(parents=True, exist_ok=True)
        file_path.write_bytes(contents.read_bytes() if isinstance(contents, Path) else contents)


def _build_axes(series: ImageData) -> list[dict[str, str]]:
    entries = []
    for axis in _get_output_axes(series):
        entry = {"name": axis.lower(), "type": _AXIS_TYPES.get(axis, "space")}
        if axis in series.spacing and (symbol := get_unit_symbol(series.spacing[axis].unit)):
            entry["unit"] = _UNIT_NAMES[symbol]
        entries.append(entry)
    return entries


def _build_attributes(series: ImageData, zarr_format: int) -> dict[str, Any]:
    """Return the source's attributes, with a `multiscales` entry for the one array that is written."""
    source: ZarrMetadata | None = series.metadata.get("ome_zarr")
    has_source = source is not None and source.zarr_format == zarr_format
    attributes = copy.deepcopy(source.group_attributes[source.group_path]) if source and has_source else {}
    fields = attributes if zarr_format == 2 else attributes.setdefault("ome", {"version": _VERSIONS[3]})
    scales = []
    offsets = []
    for axis in _get_output_axes(series):
        zoom, _ = series.transform.get_axis_transform(axis)
        scales.append(series.spacing[axis].step if axis in series.spacing else 1 / zoom)
        source_offset = source.offsets.get(axis, 0.0) if source else 0.0
        offsets.append(source_offset - series.transform.map_coordinate(axis, 0) * scales[-1])
    transformations = [{"type": "scale", "scale": scales}]
    if any(offsets):
        transformations.append({"type": "translation", "translation": offsets})
    multiscale = {
        "axes": _build_axes(series),
        "datasets": [{"path": "0", "coordinateTransformations": transformations}],
    }
    extra_fields = {"name": series.name} if series.name else {}
    fields["multiscales"] = [multiscale | extra_fields | ({"version": _VERSIONS[2]} if zarr_format == 2 else {})]
    if source is not None and source.sizes.get("C", 1) != series.sizes.get("C", 1):
        fields.pop("omero", None)
    if series.channels and series.sizes.get("S", 1) == 1:
        entries = fields.setdefault("omero", {}).get("channels") or _build_channel_entries(series)
        fields["omero"]["channels"] = [
            entry | {"label": channel.name} for entry, channel in zip(entries, series.channels, strict=True)
        ]
    if series.history:
        attributes["patchprior_history"] = [*attributes.get("patchprior_history", ()), *format_history(series)]
    return attributes


def _build_channel_entries(series: ImageData) -> list[dict[str, Any]]:
    """Return the color and the display range that the specification requires of each channel."""
    finite_slabs = (values[np.isfinite(values)] for _, values in iterate_slabs(series, "TCZ"))
    extremes = [float(extreme) for slab in finite_slabs if slab.size for extreme in (slab.min(), slab.max())]
    low = min(extremes, default=0.0)
    high = max(extremes, default=1.0)
    return [{"color": "FFFFFF", "window": {"min": low, "max": high, "start": low, "end": high}}] * len(series.channels)

"""OpenEXR. Each color layer of each part is a series; depth, normals, identifiers and other channels are copied."""

import contextlib
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import OpenEXR

from patchprior._utils.paths import PathLike
from patchprior._utils.typing import Image
from patchprior.image.alpha import convert_to_premultiplied_alpha
from patchprior.image.data import ImageData, join_series
from patchprior.image.metadata import Channel
from patchprior.io.decoding import make_decode_error, make_unsupported_error, validate_declared_size

_DATA_LAYER = re.compile(r"crypto|normal|position|depth|motion|vector|velocity|(\b|_)(n|p|z|uv|id)(\b|_)", re.I)
"""Names under which renderers store geometry and identifiers, even in channels that are called R, G and B."""
_SAMPLE_NAMES = {1: "Y", 2: "YA", 3: "RGB", 4: "RGBA"}
_LAYOUT_ATTRIBUTES = "channels", "type", "tiles", "lineOrder", "chunkCount", "version", "preview"
_LOSSLESS_COMPRESSIONS = (
    OpenEXR.NO_COMPRESSION,
    OpenEXR.RLE_COMPRESSION,
    OpenEXR.ZIPS_COMPRESSION,
    OpenEXR.PIZ_COMPRESSION,
)
_HISTORY_ATTRIBUTE = "patchprior:history"


class Part(NamedTuple):
    """A part's attributes, and its channels that belong to no series."""

    header: Mapping[str, Any]
    copied_channels: Mapping[str, Image]


class Layer(NamedTuple):
    """`metadata["exr"]`: the file's parts, and the position of one series in them."""

    parts: Sequence[Part]
    part_index: int
    channel_names: Sequence[str]


def read_file(path: PathLike) -> ImageData:
    """Read the data window of every part. Of a mipmap, only the largest level is read."""
    headers = [part.header for part in _open_file(path, header_only=True).parts]
    channel_count = sum(len(header["channels"]) for header in headers)
    for header in headers:
        validate_declared_size(path, 1, *_get_window_size(header["dataWindow"]), channel_count)
        if header["type"] in (OpenEXR.deepscanline, OpenEXR.deeptile):
            raise make_unsupported_error(path, "deep OpenEXR")
        if any(channel.xSampling * channel.ySampling != 1 for channel in header["channels"]):
            from patchprior.io import openimageio

            return openimageio.read_file(path)  # It converts luminance and subsampled chroma to RGB.
    decoded_parts = _open_file(path, header_only=False).parts
    if len(decoded_parts) != len(headers):
        raise make_decode_error(path, "its pixel data is truncated or corrupt")
    part_channels = [{name: channel.pixels for name, channel in part.channels.items()} for part in decoded_parts]
    parts = [Part(header, channels) for header, channels in zip(headers, part_channels, strict=True)]
    layers = [Layer(parts, index, names) for index, part in enumerate(parts) for names in _find_color_layers(part)]
    if not layers:
        names = list(part_channels[0])
        return _extract_layer(Layer(parts, 0, names), part_channels[0], "C")
    return join_series([_extract_layer(layer, part_channels[layer.part_index], "S") for layer in layers])


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write lossless scan lines, with the source's parts, attributes, windows and copied channels."""
    default_parts = [Part({}, {})]
    parts = image_data.metadata["exr"].parts if "exr" in image_data.metadata else default_parts
    series_by_part: dict[int, list[ImageData]] = {}
    for series in image_data.list_series():
        series_by_part.setdefault(getattr(series.metadata.get("exr"), "part_index", 0), []).append(series)
    output_parts = []
    for index, part in enumerate(parts):
        reference = series_by_part.get(index, [image_data])[0]
        if index not in series_by_part and not part.copied_channels:
            continue
        header, channels = _transform_part(part, reference)
        for series_index, series in enumerate(series_by_part.get(index, ())):
            pixels = np.atleast_3d(convert_to_premultiplied_alpha(series).to_stack()[0])
            names = _get_channel_names(series, series_index)
            channels |= zip(names, np.moveaxis(pixels, -1, 0), strict=True)
        if history := [*header.get(_HISTORY_ATTRIBUTE, ()), *map(str, reference.history)]:
            header[_HISTORY_ATTRIBUTE] = history
        contiguous_channels = {name: np.ascontiguousarray(pixels) for name, pixels in channels.items()}
        output_parts.append(OpenEXR.Part(header, contiguous_channels, header.get("name", "")))
    buffer = io.BytesIO()
    OpenEXR.File(output_parts, num_threads=0).write(buffer)
    path.write_bytes(buffer.getbuffer())
    return {"exr", "channels", "has_premultiplied_alpha"}


def _open_file(path: PathLike, header_only: bool) -> Any:
    # The library prints a warning for a corrupt part, and omits the part.
    with Path(path).open("rb") as stream, contextlib.redirect_stdout(io.StringIO()):
        return OpenEXR.File(stream, separate_channels=True, header_only=header_only, num_threads=0)


def _get_window_size(window: Any) -> tuple[int, int]:
    (left, top), (right, bottom) = window
    return int(bottom) - int(top) + 1, int(right) - int(left) + 1


def _find_color_layers(part: Part) -> Iterator[list[str]]:
    """Yield the channel names of each layer that holds RGB or luminance, followed by its alpha."""
    float_names = {name for name, pixels in part.copied_channels.items() if pixels.dtype.kind == "f"}
    for prefix in sorted({name[: name.rfind(".") + 1] for name in float_names}):
        if _DATA_LAYER.search(f"{part.header.get('name', '')} {prefix}"):
            continue
        for *samples, alpha in map(str.split, ("R G B A", "r g b a", "red green blue alpha", "Y A")):
            names = [prefix + sample for sample in samples]
            is_coordinate = samples == ["Y"] and f"{prefix}X" in float_names
            if float_names.issuperset(names) and not is_coordinate:
                yield names + [prefix + alpha] * (prefix + alpha in float_names)
                break


def _extract_layer(layer: Layer, channels: dict[str, Image], channel_axis: str) -> ImageData:
    """Move the layer's channels from `channels` into a series. On a `C` axis, integer channels stay behind."""
    names = [name for name in layer.channel_names if channels[name].dtype.kind == "f"] or list(layer.channel_names)
    pixels = np.dstack([channels.pop(name) for name in names])
    image_data = ImageData.from_stack(
        pixels[None],
        channel_axis == "C",
        has_premultiplied_alpha=channel_axis == "S" and len(names) in (2, 4),
        metadata={"exr": layer._replace(channel_names=names)},
        name=names[0].rpartition(".")[0] or layer.parts[layer.part_index].header.get("name", ""),
    )
    return replace(image_data, channels=tuple(map(Channel, names))) if channel_axis == "C" else image_data


def _get_channel_names(series: ImageData, series_index: int) -> Sequence[str]:
    """Return the source's names, without alpha if the series lost it, or else the conventional names."""
    channel_count = series.channel_count
    source_names = getattr(series.metadata.get("exr"), "channel_names", ())
    if len(source_names) == channel_count or (len(source_names) == channel_count + 1 and channel_count in (1, 3)):
        return source_names[:channel_count]
    prefix = f"layer{series_index + 1}." if series_index else ""
    if not series.has_independent_channels():
        return [prefix + sample for sample in _SAMPLE_NAMES[channel_count]]
    names = [prefix + channel.name for channel in series.channels if channel.name]
    if len(set(names)) == channel_count:
        return names
    return [f"{prefix}channel{index + 1:0{len(str(channel_count))}}" for index in range(channel_count)]


def _transform_part(part: Part, reference: ImageData) -> tuple[dict[str, Any], dict[str, Image]]:
    """Return a part's header and copied channels, cropped and scaled as `reference` was."""
    header = {name: value for name, value in part.header.items() if name not in _LAYOUT_ATTRIBUTES}
    if header.get("compression") not in _LOSSLESS_COMPRESSIONS:
        header["compression"] = OpenEXR.ZIP_COMPRESSION
    header["type"] = OpenEXR.scanlineimage
    if "dataWindow" not in header:
        return header, {}
    zoom, crop_origin = np.transpose([reference.transform.get_axis_transform(axis) for axis in "XY"])
    layer = reference.metadata["exr"]
    source_origin = np.array(header["dataWindow"][0])
    if np.array_equal(layer.parts[layer.part_index].header["dataWindow"], header["dataWindow"]):
        size = np.array([reference.sizes["X"], reference.sizes["Y"]])
    else:
        size = np.rint(np.multiply(_get_window_size(header["dataWindow"])[::-1], zoom)).astype(int)
        crop_origin = np.zeros(2)
    origin = np.rint((source_origin + crop_origin) * zoom)
    display_origin, display_end = np.array(header["displayWindow"])
    header["dataWindow"] = origin.astype(np.int32), (origin + size - 1).astype(np.int32)
    header["displayWindow"] = tuple(np.rint([display_origin * zoom, (display_end + 1) * zoom - 1]).astype(np.int32))
    # Nearest neighbors, since interpolation would invent depths and identifiers.
    columns, rows = (
        (start + (np.arange(length) + 0.5) / axis_zoom).astype(int)
        for start, length, axis_zoom in zip(crop_origin, size, zoom, strict=True)
    )
    return header, {
        name: pixels.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
        for name, pixels in part.copied_channels.items()
    }

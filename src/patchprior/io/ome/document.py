"""Parsing and construction of OME-XML documents. Elements have no namespace until they are serialized."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, fromstring

import numpy as np

from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData
from patchprior.image.metadata import Channel, Spacing
from patchprior.io.calibration import parse_spacing
from patchprior.io.dimensions import get_plane_sizes, validate_axis_sizes

SPACING_ATTRIBUTES = {"X": "PhysicalSizeX", "Y": "PhysicalSizeY", "Z": "PhysicalSizeZ", "T": "TimeIncrement"}
ROI_PROPERTY = "OME ROIs"
_SCHEMA_NAMESPACE = re.compile(r"^\{http://www\.openmicroscopy\.org/Schemas/(OME|SA|ROI|SPW|BinaryFile)/[^}]*\}")
_INVALID_XML_CHARACTERS = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class OmeMetadata(NamedTuple):
    """The type of `metadata["ome"]`."""

    document: Element
    """The root, which a file's series share."""
    image: Element
    plane_sizes: dict[str, int]
    """The source's lengths of T, Z and C, to which `Plane` elements refer."""


def parse_document(text: str) -> Element:
    """Parse OME-XML of any schema version."""
    document = fromstring(text)
    for element in document.iter():
        element.tag = _SCHEMA_NAMESPACE.sub("", element.tag)
    return document


def select_local_planes(path: PathLike, document: Element, filename: str, page_count: int) -> None:
    """Apply the size limits, and reduce each `Image` to the planes that this file holds, or remove it.

    The files of a multi-file set each describe the whole set.
    """
    for image in document.findall("Image"):
        pixels = image.find("Pixels")
        blocks = image.findall("Pixels/TiffData")
        local_blocks = [block for block in blocks if _is_local_block(block, document.get("UUID"), filename)]
        if pixels is None or not local_blocks:
            document.remove(image)
            continue
        for block in local_blocks:
            block[:] = []
            plane_count = int(block.get("PlaneCount", block.get("NumPlanes", 0)))
            validate_axis_sizes(path, {"Z": max(plane_count, 1)})
        if len(local_blocks) < len(blocks):
            _renumber_planes(pixels, local_blocks, page_count)
        validate_axis_sizes(path, {axis: int(pixels.attrib[f"Size{axis}"]) for axis in "TZCYX"})


def get_declared_sizes(pixels: Element) -> dict[str, int]:
    """Return the lengths of T, Z and C, slowest first. Unlike `SizeC`, that of C does not count color samples."""
    sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in pixels.attrib["DimensionOrder"][:1:-1]}
    channel = pixels.find("Channel")
    sizes["C"] //= 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
    return sizes


def _is_local_block(block: Element, file_uuid: str | None, filename: str) -> bool:
    uuid = block.find("UUID")
    if uuid is None:
        return True
    if file_uuid:
        return (uuid.text or "").strip().lower() == file_uuid.strip().lower()
    return uuid.get("FileName", "").lower() == filename.lower()


def _renumber_planes(pixels: Element, blocks: Sequence[Element], page_count: int) -> None:
    """Shrink `pixels` to the T, Z and C indices that occur in its `TiffData` elements `blocks`."""
    sizes = get_declared_sizes(pixels)
    shape = tuple(sizes.values())
    planes_by_page: dict[int, dict[str, int]] = {}
    for block in blocks:
        first_plane = int(np.ravel_multi_index([int(block.get(f"First{axis}", 0)) for axis in sizes], shape))
        plane_count = int(block.get("PlaneCount", block.get("NumPlanes", 1 if "IFD" in block.attrib else page_count)))
        for offset in range(min(plane_count, page_count + 1, math.prod(shape) - first_plane)):
            indices = map(int, np.unravel_index(first_plane + offset, shape))
            planes_by_page[int(block.get("IFD", 0)) + offset] = dict(zip(sizes, indices, strict=True))
    new_indices = {
        axis: dict(zip(sorted({plane[axis] for plane in planes_by_page.values()}), itertools.count())) for axis in sizes
    }
    planes = [
        plane
        for plane in pixels.findall("Plane")
        if all(int(plane.attrib[f"The{axis}"]) in new_indices[axis] for axis in sizes)
    ]
    pixels[:] = [channel for index, channel in enumerate(pixels.findall("Channel")) if index in new_indices["C"]]
    for page_index, plane_indices in planes_by_page.items():
        attributes = {f"First{axis}": new_indices[axis][index] for axis, index in plane_indices.items()}
        add_element(pixels, "TiffData", IFD=page_index, PlaneCount=1, **attributes)
    pixels.extend(planes)
    for axis, size in sizes.items():
        pixels.set(f"Size{axis}", str(int(pixels.attrib[f"Size{axis}"]) // size * len(new_indices[axis])))
        for plane in planes:
            plane.set(f"The{axis}", str(new_indices[axis][int(plane.attrib[f"The{axis}"])]))


def attach_ome_metadata(series: ImageData, document: Element, image: Element) -> ImageData:
    """Return `series` with the name, spacing and channels of `image`, and with `metadata["ome"]`."""
    spacing: dict[str, Spacing] = {}
    for pixels in image.findall("Pixels"):
        for axis, key in SPACING_ATTRIBUTES.items():
            spacing |= parse_spacing(axis, pixels.get(key), pixels.get(f"{key}Unit", "s" if axis == "T" else "µm"))
    names = [channel.get("Name", "") for channel in image.findall("Pixels/Channel")]
    has_names = any(names) and len(names) == series.sizes.get("C", 1)
    metadata = {**series.metadata, "ome": OmeMetadata(document, image, get_plane_sizes(series))}
    if document.find("ROI") is not None:
        metadata[ROI_PROPERTY] = True
    return replace(
        series,
        name=series.name or image.get("Name", ""),
        spacing={**series.spacing, **spacing},
        channels=tuple(map(Channel, names)) if has_names else series.channels,
        metadata=metadata,
    )


def add_element(parent: Element, tag: str, text: str | None = None, /, **attributes: object) -> Element:
    """Append a child. Attributes that are `None` are omitted, and characters that XML forbids are replaced."""
    values = {name: sanitize_text(value) for name, value in attributes.items() if value is not None}
    element = SubElement(parent, tag, values)
    element.text = text and sanitize_text(text)
    return element


def sanitize_text(value: object) -> str:
    """Return the text of `value`, with U+FFFD for each character that XML 1.0 forbids."""
    return _INVALID_XML_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", str(value))


def add_comment(document: Element, images: Sequence[Element], namespace: str, text: str) -> None:
    """Add a `CommentAnnotation` to `document`, and refer to it from `images`."""
    annotations = document.find("StructuredAnnotations")
    if annotations is None:
        annotations = add_element(document, "StructuredAnnotations")
    used_ids = {annotation.get("ID") for annotation in annotations}
    candidate_ids = (f"Annotation:{index}" for index in itertools.count(len(annotations)))
    annotation_id = next(candidate for candidate in candidate_ids if candidate not in used_ids)
    add_element(add_element(annotations, "CommentAnnotation", ID=annotation_id, Namespace=namespace), "Value", text)
    for image in images:
        add_element(image, "AnnotationRef", ID=annotation_id)


def add_image(
    document: Element,
    channels: Sequence[Mapping[str, object]],
    objective: Mapping[str, object] | None = None,
    planes: Sequence[Mapping[str, object]] = (),
    significant_bits: int | None = None,
) -> Element:
    """Add an `Image` for a vendor's file, from the attributes of its channels, objective and planes."""
    index = len(document)
    image = add_element(document, "Image")
    if objective and any(objective.values()):
        instrument = add_element(document, "Instrument", ID=f"Instrument:{index}")
        add_element(instrument, "Objective", ID=f"Objective:{index}", **objective)
        add_element(image, "InstrumentRef", ID=f"Instrument:{index}")
        add_element(image, "ObjectiveSettings", ID=f"Objective:{index}")
    pixels = add_element(image, "Pixels", SignificantBits=significant_bits)
    for tag, elements in (("Channel", channels), ("Plane", planes)):
        for attributes in elements:
            add_element(pixels, tag, **attributes)
    return image


def encode_color(rgb: bytes) -> int:
    """Return OME's `Color`, a signed 32-bit RGBA value, for an opaque color."""
    return int.from_bytes(rgb + b"\xff", signed=True)

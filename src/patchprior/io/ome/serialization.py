"""The OME-XML of an output: the source's document, updated to describe the series that are written."""

import copy
from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from patchprior.image.data import ImageData
from patchprior.image.metadata import IDENTITY_TRANSFORM
from patchprior.io.calibration import METERS_PER_UNIT, get_unit_symbol
from patchprior.io.dimensions import get_plane_sizes
from patchprior.io.history import format_history
from patchprior.io.ome.document import SPACING_ATTRIBUTES, OmeMetadata, add_comment, add_element, sanitize_text

PIXEL_TYPES = {name: name for name in ("int8", "int16", "int32", "uint8", "uint16", "uint32")}
PIXEL_TYPES |= {"float32": "float", "float64": "double"}
_NAMESPACE = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
_ROOT_ELEMENT_ORDER = (
    *("Rights", "Project", "Dataset", "Folder", "Experiment", "Plate", "Screen", "Experimenter", "ExperimenterGroup"),
    *("Instrument", "Image", "StructuredAnnotations", "ROI"),
)
"""The sequence that the schema requires."""


def get_plane_order(series: ImageData) -> str:
    """Return T, Z and C in the order of the pages, slowest first."""
    return "".join(sorted("TZC", key=series.axes.find))


def get_storable_spacing(series: ImageData) -> dict[str, tuple[float, str]]:
    """Return the step and the unit symbol of each axis whose unit OME has. Inches are a print resolution."""
    return {
        axis: (step, symbol)
        for axis, (step, unit) in series.spacing.items()
        if (symbol := get_unit_symbol(unit)) and symbol != "in" and (symbol in METERS_PER_UNIT) == (axis != "T")
    }


def keeps_rois(all_series: Sequence[ImageData]) -> bool:
    """Return whether the pixel grid, to which the coordinates of ROIs refer, is the source's."""
    return all(series.transform == IDENTITY_TRANSFORM for series in all_series)


def serialize_document(all_series: Sequence[ImageData]) -> bytes:
    """Return the XML of a file that holds `all_series` in consecutive pages."""
    sources: list[OmeMetadata | None] = [series.metadata.get("ome") for series in all_series]
    source_document = next((source.document for source in sources if source), Element("OME"))
    document = Element("OME", xmlns=_NAMESPACE, Creator="patchprior")
    document.extend(copy.deepcopy(child) for child in source_document if child.tag in _ROOT_ELEMENT_ORDER)
    _remove_children(document, "Image")
    if not keeps_rois(all_series):
        _remove_children(document, "ROI")
    image_ids = {}
    first_page = 0
    for index, (series, source) in enumerate(zip(all_series, sources, strict=True)):
        image = Element("Image") if source is None else copy.deepcopy(source.image)
        if source is not None and source.document is source_document:
            image_ids[image.get("ID")] = f"Image:{index}"
        else:
            _remove_references(image, set())  # They refer to another document.
        image.set("ID", f"Image:{index}")
        if series.name:
            image.set("Name", sanitize_text(series.name))
        first_page += _update_pixels(image, series, index, first_page)
        document.append(image)
        if series.history:
            add_comment(document, [image], "patchprior/history", "\n".join(format_history(series)))
    for reference in document.iter("ImageRef"):
        reference.set("ID", image_ids.get(reference.get("ID"), ""))
    _remove_references(document, {element.get("ID") for element in document.iter() if not _is_reference(element)})
    document[:] = sorted(document, key=lambda child: _ROOT_ELEMENT_ORDER.index(child.tag))
    encoded_document: bytes = tostring(document, encoding="us-ascii")
    return b'<?xml version="1.0" encoding="UTF-8"?>' + encoded_document


def _update_pixels(image: Element, series: ImageData, image_index: int, first_page: int) -> int:
    """Describe the layout of `series` in the `Pixels` of `image`, and return its number of pages."""
    pixels = image.find("Pixels")
    if pixels is None:
        pixels = add_element(image, "Pixels")
    sizes = dict.fromkeys("TZCS", 1) | series.sizes
    source: OmeMetadata | None = series.metadata.get("ome")
    planes = pixels.findall("Plane") if source and source.plane_sizes == get_plane_sizes(series) else []
    channels = pixels.findall("Channel")
    if len(channels) != sizes["C"]:
        channels = [Element("Channel") for _ in range(sizes["C"])]
    for index, channel in enumerate(channels):
        channel.attrib |= {"ID": f"Channel:{image_index}:{index}", "SamplesPerPixel": str(sizes["S"])}
        if series.channels and series.channels[index].name:
            channel.set("Name", sanitize_text(series.channels[index].name))
    attributes: dict[str, object] = {
        "ID": f"Pixels:{image_index}",
        "DimensionOrder": "XY" + get_plane_order(series)[::-1],
        "Type": PIXEL_TYPES[series.data.dtype.name],
        **{f"Size{axis}": sizes[axis] for axis in "XYZT"},
        "SizeC": sizes["C"] * sizes["S"],
    }
    bit_text = pixels.get("SignificantBits", "")
    if bit_text.isdecimal() and series.data.dtype.kind == "u" and int(series.data.max()).bit_length() <= int(bit_text):
        attributes["SignificantBits"] = min(int(bit_text), 8 * series.data.dtype.itemsize)
    for axis, (step, symbol) in get_storable_spacing(series).items():
        attributes |= {SPACING_ATTRIBUTES[axis]: step, f"{SPACING_ATTRIBUTES[axis]}Unit": symbol}
    pixels.attrib = {name: str(value) for name, value in attributes.items()}
    page_count = sizes["T"] * sizes["Z"] * sizes["C"]
    pixels[:] = channels
    add_element(pixels, "TiffData", IFD=first_page, PlaneCount=page_count)
    for plane in planes:
        _remove_children(plane, "HashSHA1")
    pixels.extend(planes)
    return page_count


def _is_reference(element: Element) -> bool:
    return element.tag.endswith(("Ref", "Settings")) and "ID" in element.attrib


def _remove_references(root: Element, defined_ids: set[str | None]) -> None:
    """Remove each reference to an ID outside `defined_ids`."""
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if not _is_reference(child) or child.get("ID") in defined_ids]


def _remove_children(parent: Element, tag: str) -> None:
    parent[:] = [child for child in parent if child.tag != tag]

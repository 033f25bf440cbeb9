"""Leica LIF, through liffile."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from patchprior._utils.paths import PathLike
from patchprior.image.data import ImageData, join_series
from patchprior.image.metadata import Spacing
from patchprior.io.calibration import convert_to_micrometers, parse_spacing
from patchprior.io.decoding import make_decode_error
from patchprior.io.dimensions import format_series_name, split_positions, validate_axis_sizes
from patchprior.io.ome.document import add_comment, add_image, attach_ome_metadata

_AXES_BY_DIMENSION_ID = {"1": "X", "2": "Y", "3": "Z", "4": "T"}


def read_file(path: PathLike) -> ImageData:
    """Read each image, and each of its tiles, as one series. Photon records of lifetime imaging are not images."""
    import liffile

    document = Element("OME")
    all_series = []
    with liffile.LifFile(Path(path)) as file:
        images = [image for image in file.images if not image.is_flim]
        if not images:
            raise make_decode_error(path, "it holds no image")
        value_count = 0
        for image in images:
            value_count = validate_axis_sizes(path, image.sizes, value_count)
        metadata = {"LIF photon records": True} if len(images) < len(file.images) else {}
        for image in images:
            channels = [{"Name": name} for name in image.coords.get("C", ())]
            spacing = _read_spacing(image)
            elements = []
            for position, data, axes in split_positions(image.asarray(), list(image.dims)):
                name = format_series_name(image.path, position)
                elements.append(add_image(document, channels))
                series = ImageData(data, axes, spacing=spacing, metadata=metadata, name=name)
                all_series.append(attach_ome_metadata(series, document, elements[-1]))
            add_comment(document, elements, "patchprior/lif", tostring(image.xml_element, encoding="unicode"))
    return join_series(all_series)


def _read_spacing(image: Any) -> dict[str, Spacing]:
    """Divide each `Length`, which is the distance from the first sample to the last."""
    spacing: dict[str, Spacing] = {}
    for dimension in image.xml_element.findall("Data/Image/ImageDescription/Dimensions/DimensionDescription"):
        axis = _AXES_BY_DIMENSION_ID.get(dimension.get("DimID"))
        interval_count = int(dimension.get("NumberOfElements")) - 1
        if axis and interval_count > 0 and dimension.get("Unit"):
            spacing |= parse_spacing(axis, float(dimension.get("Length")) / interval_count, dimension.get("Unit"))
    return convert_to_micrometers(spacing)

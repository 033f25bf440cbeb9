"""Pixels through OpenImageIO: those of PNG and JPEG, and all formats that have no module of their own."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import OpenImageIO as oiio  # noqa: N813

from patchprior._utils.errors import FileError
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.typing import Image
from patchprior.image.data import ImageData
from patchprior.io.calibration import compute_resolution, convert_resolution_to_spacing
from patchprior.io.decoding import apply_orientation, make_decode_error, make_unsupported_error, validate_declared_size
from patchprior.io.formats import FALLBACK_FORMAT, INPUT_SUFFIXES, detect_format
from patchprior.io.photo_metadata import get_icc_profile

_FLUSH_PROBE_BYTES = 1 << 16  # More than a stdio buffer.
_PNG_COMPRESSION = "rle"
_PNG_PAETH_FILTER = 128
"""Together they write a photograph five times as fast as the default, and 2% larger."""
_RESOLUTION_UNITS = "", "in", "inch", "cm", "mm", "m"
_RESOLUTION_SUFFIXES = ".png", ".bmp"

# Its own thread pools would ignore `workers`, and deadlock in a forked child.
oiio.attribute("threads", 1)
oiio.attribute("exr_threads", -1)


def read_file(path: PathLike, orientation: int | None = None) -> ImageData:
    """Read the subimages up to the first smaller one, which is a thumbnail. `orientation` overrides the file's."""
    with _open_input(path) as file:
        spec = file.spec()
        is_png = file.format_name() == "png"
        pages: list[Image] = []
        while file.seek_subimage(len(pages), 0):
            page = file.spec()
            if page.image_pixels() < spec.image_pixels():
                break
            if (page.width, page.height, page.nchannels) != (spec.width, spec.height, spec.nchannels):
                raise FileError(f"{quote_path(path)} holds pages of different shapes; save them as separate files")
            validate_declared_size(path, (len(pages) + 1) * spec.depth, spec.height, spec.width, spec.nchannels)
            pixels = file.read_image(spec.format)
            error_message = file.geterror()  # A truncated JPEG returns pixels, padded with gray, and sets an error.
            if pixels is None or error_message:
                raise make_decode_error(path, error_message)
            pages.append(pixels)
        file.geterror()  # Clears the error from seeking past the last page.
    stack = (pages[0] if len(pages) == 1 else np.stack(pages)).reshape(-1, spec.height, spec.width, spec.nchannels)
    if spec.get_int_attribute("bmp:bitsperpixel") == 1 and (stack == stack[..., :1]).all():
        stack = stack[..., :1]
    orientation = orientation or spec.get_int_attribute("Orientation", 1)
    unit = spec.get_string_attribute("ResolutionUnit", "none")
    spacing = convert_resolution_to_spacing(
        spec.getattribute("XResolution"), spec.getattribute("YResolution"), "" if unit == "none" else unit, orientation
    )
    metadata: dict[str, Any] = {}
    if (icc_profile := spec.getattribute("ICCProfile")) is not None:
        metadata["icc_profile"] = bytes(icc_profile)
    if is_png and (color_space := spec.get_string_attribute("oiio:ColorSpace")):
        metadata["color_space"] = color_space
    return ImageData.from_stack(apply_orientation(stack, orientation), spacing=spacing, metadata=metadata)


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write one plane."""
    image = np.ascontiguousarray(image_data.to_stack()[0])
    suffix = path.suffix.lower().replace(".apng", ".png")
    icc_profile = get_icc_profile(image_data)
    color_space = image_data.metadata.get("color_space", "")
    stored = {"color_space"} if suffix == ".png" else set()
    pixels = np.atleast_3d(image)
    height, width, channel_count = pixels.shape
    spec = oiio.ImageSpec(width, height, channel_count, oiio.ImageBuf(pixels[:1, :1]).spec().format)
    if channel_count <= 2:
        spec.channelnames = ("Y", "A")[:channel_count]
    spec.alpha_channel = channel_count - 1 if channel_count in (2, 4) else -1
    spec.attribute("oiio:UnassociatedAlpha", 1)
    if suffix == ".png":
        spec.attribute("compression", _PNG_COMPRESSION)
        spec.attribute("png:filter", _PNG_PAETH_FILTER)
    if icc_profile:
        spec.attribute("ICCProfile", oiio.TypeDesc(f"uint8[{len(icc_profile)}]"), np.frombuffer(icc_profile, "u1"))
        if suffix == ".png":
            stored.add("icc_profile")
    elif color_space:
        spec.set_colorspace(color_space)
    if (resolution := compute_resolution(image_data)) and resolution[2] in _RESOLUTION_UNITS:
        spec.attribute("XResolution", resolution[0])
        spec.attribute("YResolution", resolution[1])
        spec.attribute("ResolutionUnit", resolution[2] or "none")
        if suffix in _RESOLUTION_SUFFIXES:
            stored |= {"X spacing", "Y spacing"}
    output = oiio.ImageOutput.create(suffix[1:])
    assert output is not None
    with _provide_utf8_path(path) as utf8_path:
        if not (output.open(utf8_path, spec) and output.write_image(pixels) and output.close()):
            raise OSError(" ".join(output.geterror().split()))
    # Some of its writers ignore a failure of the final flush. Appending to the file detects a full disk.
    with path.open("ab") as file:
        size = file.tell()
        file.write(bytes(_FLUSH_PROBE_BYTES))
        file.truncate(size)
    return stored


@contextlib.contextmanager
def _provide_utf8_path(path: PathLike) -> Iterator[str]:
    """Yield an absolute path for OpenImageIO, which accepts only UTF-8. Other paths get a temporary symbolic link."""
    absolute_path = Path(path).absolute()
    if os.fsencode(absolute_path) == str(absolute_path).encode(errors="replace"):
        yield str(absolute_path)
        return
    with tempfile.TemporaryDirectory(prefix="patchprior-") as directory:
        link = Path(directory, absolute_path.name.encode("ascii", "replace").decode().replace("?", "_"))
        link.symlink_to(absolute_path)
        yield str(link)


@contextlib.contextmanager
def _open_input(path: PathLike) -> Iterator[oiio.ImageInput]:
    config = oiio.ImageSpec()
    config.attribute("oiio:UnassociatedAlpha", 1)
    with _provide_utf8_path(path) as utf8_path:
        file = oiio.ImageInput.open(utf8_path, config)
        if file is None:
            reason = oiio.geterror()
            if detect_format(path) is FALLBACK_FORMAT and not Path(path).name.lower().endswith(INPUT_SUFFIXES):
                raise make_unsupported_error(path, "neither its signature nor its suffix is that of a known image")
            raise make_decode_error(path, reason)
        with contextlib.closing(file):
            yield file

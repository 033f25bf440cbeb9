"""AVIF, through libavif: Pillow's binding handles metadata and animations, and imagecodecs' more than 8 bits."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import PIL.AvifImagePlugin

from patchprior._utils.parallelism import get_worker_count
from patchprior._utils.paths import PathLike
from patchprior.image.alpha import convert_to_straight_alpha
from patchprior.image.data import ImageData
from patchprior.io.animation import Animation, decode_frames, encode_frames, wrap_frames
from patchprior.io.bit_depth import convert_bit_depth, select_coded_bit_depth
from patchprior.io.decoding import apply_orientation, validate_declared_size
from patchprior.io.item_sizes import validate_item_sizes
from patchprior.io.photo_metadata import SRGB_CICP, build_photo_metadata, parse_cicp, parse_photo_metadata
from patchprior.io.signatures import has_tone_map

QUALITY = 95
"""On libavif's scale, from 0 to 100."""


def read_file(path: PathLike) -> ImageData:
    """Read the image, or the frames of an animation."""
    data = Path(path).read_bytes()
    validate_item_sizes(path, data)
    with PIL.AvifImagePlugin.AvifImageFile(io.BytesIO(data)) as file:
        validate_declared_size(path, file.n_frames, file.height, file.width, len(file.mode))
        metadata, orientation = parse_photo_metadata(file.info)
        info = imagecodecs.avif_info(data)
        is_8_bit = info["bitspersample"] == 8
        durations: list[float] = []
        if is_8_bit or file.n_frames > 1:
            frames, durations = decode_frames(path, file, file.n_frames, file.mode)
        if not is_8_bit:
            frames = imagecodecs.avif_decode(data).reshape(file.n_frames, file.height, file.width, -1)
            frames = convert_bit_depth(frames, info["bitspersample"], 16)
    metadata |= parse_cicp(info["primaries"], info["transfer"]) | {"coded_bit_depth": info["bitspersample"]}
    if has_tone_map(data):
        metadata["tone map"] = True
    return wrap_frames(apply_orientation(frames, orientation), Animation(durations, 0), metadata=metadata)


def write_file(path: Path, image_data: ImageData) -> set[str]:
    """Write with lossy compression. Exif, XMP and frame durations are stored only with 8-bit sRGB or ICC color."""
    frames = np.asarray(convert_to_straight_alpha(image_data).to_stack())
    blocks = build_photo_metadata(image_data)
    if frames.dtype == np.uint8 and "cicp" not in image_data.metadata:
        options = {"quality": QUALITY, "max_threads": get_worker_count(), **blocks}
        if frames.ndim == 4:
            options["subsampling"] = image_data.metadata.get("chroma_subsampling", "4:4:4")
        path.write_bytes(encode_frames(frames, image_data.metadata.get("animation"), "AVIF", **options))
        return {"animation", "has_premultiplied_alpha", *blocks}
    bit_depth = select_coded_bit_depth(image_data)
    primaries, transfer = image_data.metadata.get("cicp", SRGB_CICP)
    encoded = imagecodecs.avif_encode(
        np.ascontiguousarray(convert_bit_depth(frames[0] if len(frames) == 1 else frames, 16, bit_depth)),
        QUALITY,
        bitspersample=bit_depth,
        primaries=primaries,
        transfer=transfer,
        iccprofile=blocks.get("icc_profile"),
        numthreads=get_worker_count(),
    )
    path.write_bytes(encoded)
    return {"cicp", "has_premultiplied_alpha"} | (blocks.keys() & {"icc_profile"})

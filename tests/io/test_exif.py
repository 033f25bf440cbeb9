"""The parsers of Exif and XMP."""

import io
import struct

import exifread
import numpy as np
import PIL.Image
import pytest
import tifffile
from PIL.ExifTags import IFD, Base

from patchprior import ImageData
from patchprior.io.exif import build_exif, embed_tiff_exif, extract_tiff_exif, parse_exif
from patchprior.io.xmp import build_xmp, parse_xmp

XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    b'<rdf:Description xmlns:tiff="http://ns.adobe.com/tiff/1.0/"><tiff:Orientation>6</tiff:Orientation>'
    b"</rdf:Description></rdf:RDF></x:xmpmeta>"
)
THUMBNAIL = b"\xff\xd8 thumbnail"


def create_block(byte_order):
    exif = PIL.Image.Exif()
    exif.endian = byte_order
    exif.update({Base.Model: "Example 1", Base.Orientation: 6, Base.XResolution: 100, Base.YResolution: 300})
    exif[IFD.Exif] = {Base.ExifImageWidth: 3, Base.ISOSpeedRatings: 800, Base.SubjectLocation: (1, 2)}
    block = bytearray(exif.tobytes()[6:])
    struct.pack_into(f"{byte_order}I", block, 8 + 2 + 12 * len(exif), len(block))
    entries = Base.JpegIFOffset, 4, 1, len(block) + 30, Base.JpegIFByteCount, 4, 1, len(THUMBNAIL)
    return bytes(block + struct.pack(f"{byte_order}HHHIIHHIII", 2, *entries, 0) + THUMBNAIL)


def mutate_bytes(data, rng):
    mutated = np.frombuffer(data, np.uint8).copy()
    mutated[rng.integers(len(data), size=3)] = rng.choice([0, 5, 255, rng.integers(256)], 3)
    return mutated.tobytes()[: rng.integers(len(data)) if rng.random() < 0.2 else None]


def wrap_metadata(**metadata):
    return ImageData(np.zeros((4, 4)), "YX", metadata=metadata).with_stack(np.zeros((1, 8, 8)), 2)


@pytest.mark.parametrize("byte_order", "<>")
def test_exif_follows_rotation_and_zoom(byte_order):
    block, orientation = parse_exif(create_block(byte_order))
    block = build_exif(wrap_metadata(exif=block))
    assert orientation == 6
    assert THUMBNAIL not in block
    assert {
        name: str(tag) for name, tag in exifread.process_file(io.BytesIO(block)).items() if "Offset" not in name
    } == {
        "Image Model": "Example 1",
        "Image Orientation": "Horizontal (normal)",
        "Image XResolution": "600",
        "Image YResolution": "200",
        "EXIF ExifImageWidth": "8",
        "EXIF ISOSpeedRatings": "800",
    }


@pytest.mark.parametrize("byte_order", "<>")
def test_exif_is_embedded_in_tiff(tmp_path, byte_order, rng):
    pages = rng.integers(0, 256, (2, 7, 9), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pages, byteorder=byte_order)
    assert embed_tiff_exif(tmp_path / "a.tif", wrap_metadata(exif=create_block(">"))) == {"exif"}
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "a.tif"), pages)
    for data in (tmp_path / "a.tif").read_bytes(), extract_tiff_exif(tmp_path / "a.tif"):
        assert str(exifread.process_file(io.BytesIO(data))["EXIF ISOSpeedRatings"]) == "800"


def test_corrupt_exif_never_raises(tmp_path, rng):
    path = tmp_path / "a.tif"
    for _ in range(400):
        mutated = mutate_bytes(create_block(">"), rng)
        block, orientation = parse_exif(mutated)
        assert 1 <= orientation <= 8
        assert len(block) in (0, len(mutated))
        path.write_bytes(mutated)
        extract_tiff_exif(path)
        tifffile.imwrite(path, np.uint8([[1, 2]]))
        embed_tiff_exif(path, wrap_metadata(exif=block))
        assert tifffile.imread(path).tolist() == [[1, 2]]


def test_corrupt_xmp_never_raises(rng):
    assert b"Orientation" not in parse_xmp(XMP)
    for _ in range(400):
        image_data = wrap_metadata(xmp=parse_xmp(mutate_bytes(XMP, rng))).with_history_entry("denoise", prior='<"\0&')
        assert b"patchprior denoise" in parse_xmp(build_xmp(image_data))

"""Oversized headers and corrupt metadata in the scientific formats."""

import contextlib
import gzip
import json
import re
import shutil
import struct
import sys

import numpy as np
import pytest
import tifffile
from astropy.io import fits

from patchprior import Channel, FileError, ImageData, PatchpriorError, Spacing, open_image, save_image
from tests.io.writers import write_lif
from tests.subprocesses import run_python

OVERSIZED_LENGTH = 2**30
MUTATION_COUNT = 80
VOLUME = ImageData(
    np.arange(2 * 3 * 8 * 10, dtype=np.uint16).reshape(2, 3, 8, 10),
    "CZYX",
    spacing={axis: Spacing(0.5, "um") for axis in "ZYX"},
    channels=(Channel("a"), Channel("b")),
)
PLANES = ImageData(VOLUME.data[0], "ZYX")

pytestmark = pytest.mark.filterwarnings("ignore::patchprior._utils.errors.PatchpriorWarning")


def overwrite_bytes(path, offset, replacement):
    contents = path.read_bytes()
    path.write_bytes(contents[:offset] + replacement + contents[offset + len(replacement) :])


def assert_rejected_under_memory_cap(paths):
    """Each file must exceed a limit, in a process that may allocate only 256 MiB more than its imports."""
    program = """
import re, resource, sys
import astropy.io.fits, czifile, imagecodecs, liffile, mrcfile, nd2, nibabel, patchprior.io.tiff, zarr
from pathlib import Path

limit = int(re.search(r"VmData:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024 + 2**28
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
for path in sys.argv[1:]:
    try:
        patchprior.open_image(path)
    except patchprior.FileError as error:
        print(error)
"""
    messages = run_python(program, *paths).splitlines()
    assert [message for message in messages if "over the limit" not in message] == []
    assert len(messages) == len(paths)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_oversized_headers_are_rejected(tmp_path):
    for suffix in (".mrc", ".nii", ".fits", ".fits.fz", ".ome.tif", ".zarr"):
        save_image(tmp_path / f"a{suffix}", PLANES)
    overwrite_bytes(tmp_path / "a.mrc", 0, struct.pack("<i", OVERSIZED_LENGTH))
    overwrite_bytes(tmp_path / "a.nii", 42, struct.pack("<3h", 30000, 30000, 30000))
    for name, keyword in (("a.fits", b"NAXIS1  = "), ("a.fits.fz", b"ZNAXIS1 = ")):
        offset = (tmp_path / name).read_bytes().index(keyword)
        overwrite_bytes(tmp_path / name, offset, keyword + b"%20d" % OVERSIZED_LENGTH)
    for name in ("a.mrc", "a.nii", "a.fits"):
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress((tmp_path / name).read_bytes()))
    xml = tifffile.tiffcomment(tmp_path / "a.ome.tif")
    for attribute in ("SizeZ", "PlaneCount"):
        oversized_xml = xml.replace(f'{attribute}="3"', f'{attribute}="{OVERSIZED_LENGTH}"')
        tifffile.imwrite(tmp_path / f"{attribute}.tif", PLANES.data[0], description=oversized_xml, metadata=None)
    with tifffile.TiffFile(tmp_path / "a.ome.tif", mode="r+") as file:
        file.pages.first.tags["ImageDescription"].overwrite("")
        file.pages.first.tags["ImageWidth"].overwrite(OVERSIZED_LENGTH)
    description = f"ImageJ=1\nframes={OVERSIZED_LENGTH}\n"
    tifffile.imwrite(tmp_path / "imagej.tif", PLANES.data[0], description=description, metadata=None)
    for key in ("shape", "chunks"):
        path = shutil.copytree(tmp_path / "a.zarr", tmp_path / f"{key}.zarr") / "0/.zarray"
        path.write_text(json.dumps(json.loads(path.read_bytes()) | {key: [1, 8, OVERSIZED_LENGTH]}))
    shutil.rmtree(tmp_path / "a.zarr")
    write_lif(tmp_path / "a.lif", np.zeros((2, 2, 1, 8, 10), np.uint16), declared_width=OVERSIZED_LENGTH)
    assert_rejected_under_memory_cap(list(tmp_path.iterdir()))


@pytest.mark.data
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_oversized_vendor_headers_are_rejected(tmp_path, public_data_directory):
    contents = (public_data_directory / "real-files/xyz__multiple_images.czi").read_bytes()
    oversized_entry = rb"\1" + struct.pack("<i", OVERSIZED_LENGTH) + rb"\2" + struct.pack("<i", OVERSIZED_LENGTH)
    pattern = rb"(X\0\0\0.{4})\xfb\0\0\0(.{4})\xfb\0\0\0"  # A dimension's start, size, coordinate and stored size.
    (tmp_path / "a.czi").write_bytes(re.sub(pattern, oversized_entry, contents, flags=re.DOTALL))
    nd2_path = (public_data_directory / "real-files/cluster.nd2").copy(tmp_path / "a.nd2")
    key = "uiHeight\0".encode("utf-16-le")
    for match in re.finditer(key, nd2_path.read_bytes()):
        overwrite_bytes(nd2_path, match.end(), struct.pack("<I", OVERSIZED_LENGTH))
    assert_rejected_under_memory_cap(list(tmp_path.iterdir()))


def write_seed_file(path):
    """Write a small file with much metadata, and return the file to mutate."""
    if path.stem == "imagej":
        fields = {"axes": "ZCYX", "unit": "um", "spacing": 2, "xorigin": 3, "Labels": list("ababab"), "Info": "text"}
        tifffile.imwrite(path, VOLUME.data.swapaxes(0, 1), imagej=True, resolution=(2, 2), metadata=fields)
    elif path.stem == "geotiff":
        tags = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0,) * 6), (42113, "s", 0, "7"), (315, "s", 0, "Name")]
        tags += [(34735, "H", 8, (1, 1, 0, 1, 1025, 0, 1, 2)), (34264, "d", 16, np.eye(4).ravel().tolist())]
        tifffile.imwrite(path, PLANES.data[0], extratags=tags, metadata=None)
    elif path.suffix == ".fits":
        cards = {"CRPIX1": 1.5, "CDELT1": 2.0, "PC1_2": 0.1, "A_1_1": 0.1, "LTV1": 1, "BAYERPAT": "RGGB", "XBAYROFF": 1}
        fits.writeto(path, PLANES.data[0], fits.Header(cards))
        fits.append(path, PLANES.data[1], fits.Header({"EXTNAME": "ERR"}))
    elif path.suffix == ".lif":
        write_lif(path, VOLUME.data[None].copy())
    elif path.stem == "shaped":
        save_image(path, ImageData(PLANES.data, "ZYX", spacing={"Z": Spacing(2)}, name="name"))
    else:
        save_image(path, PLANES if path.suffix == ".mrc" else VOLUME)
    return path / ".zattrs" if path.is_dir() else path


@pytest.mark.parametrize(
    "name", ["imagej.tif", "geotiff.tif", "shaped.tif", "a.ome.tif", "a.fits", "a.mrc", "a.nii", "a.zarr", "a.lif"]
)
def test_mutated_metadata_is_rejected_or_written(tmp_path, rng, name):
    """A file that opens must be saved too, unchanged and cropped. No exception but the package's own may escape."""
    mutated_path = write_seed_file(source := tmp_path / name)
    contents = np.frombuffer(mutated_path.read_bytes(), np.uint8)
    candidate_offsets = np.flatnonzero((contents != 0) & (contents != ord(" ")))
    opened_count = 0
    for index in range(MUTATION_COUNT):
        mutated = contents.copy()
        mutated[rng.choice(candidate_offsets, 2)] = rng.choice(list(b"\0\1\x7f\xff0129-.eXT'\""), 2)
        mutated_path.write_bytes(mutated)
        try:
            image_data = open_image(source)
        except FileError:
            continue
        opened_count += 1
        with contextlib.suppress(PatchpriorError):
            if index % 2:
                image_data = image_data.map_series(lambda series: series.crop(1, 1, 2, 2))
            output = tmp_path / f"output-{name.replace('.lif', '.ome.tif')}"
            save_image(output, image_data.with_history_entry("test"))
    assert 0 < opened_count < MUTATION_COUNT

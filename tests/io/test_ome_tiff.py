"""OME-TIFF, and the vendors' formats that are written as it. Outputs are validated against OME's schema."""

import json
import struct
import sys
from importlib.metadata import distribution

import numpy as np
import PIL.Image
import PIL.ImageSequence
import pytest
import tifffile
from lxml import etree

from patchprior import PatchpriorError, open_image, read_stack, save_image, write_stack
from tests.io.writers import write_lif


@pytest.fixture(scope="module")
def schema():
    document = etree.parse(distribution("ome-types").locate_file("ome_types/ome-2016-06.xsd"))
    for element in document.findall("{*}import"):  # It names a URL, and validation does not need it.
        document.getroot().remove(element)
    return etree.XMLSchema(document)


@pytest.fixture
def convert(tmp_path, schema):
    """Return a function that saves an `ImageData` as OME-TIFF, and reads the XML and pages with lxml and Pillow."""

    def convert_image(image_data):
        save_image(path := tmp_path / "output.ome.tif", image_data.with_history_entry("test", text="<&\x01"))
        with PIL.Image.open(path) as image:
            document = etree.fromstring(image.tag_v2[270].encode())
            pages = [np.array(page) for page in PIL.ImageSequence.Iterator(image)]
        schema.assertValid(document)
        assert any("patchprior test" in value.text for value in document.iterfind(".//{*}CommentAnnotation/{*}Value"))
        return document, pages

    return convert_image


@pytest.fixture
def volume(rng):
    return rng.integers(4000, size=(5, 2, 8, 10), dtype=np.uint16)


def list_attributes(document, tag, name):
    return [element.get(name) for element in document.iter(f"{{*}}{tag}")]


def test_series_keep_their_axes_and_metadata(tmp_path, convert, volume):
    with tifffile.TiffWriter(source := tmp_path / "a.ome.tif") as writer:
        writer.write(np.zeros((64, 64), np.uint8), metadata={"Name": "overview", "Channel": {"Name": "0561"}})
        metadata = {"axes": "TCYX", "PhysicalSizeX": 0.25, "Plane": {"ExposureTime": list(range(10))}}
        writer.write(volume, metadata=metadata | {"Name": "a<b", "Channel": {"Name": ["µ", "b"]}})
    image_data = open_image(source)
    document, pages = convert(image_data)
    assert [series.axes for series in image_data.list_series()] == ["YX", "TCYX"]
    np.testing.assert_array_equal(pages[1:], volume.reshape(10, 8, 10))
    assert list_attributes(document, "Image", "Name") == ["overview", "a<b"]
    assert list_attributes(document, "Channel", "Name") == ["0561", "µ", "b"]
    assert list_attributes(document, "Pixels", "PhysicalSizeX") == [None, "0.25"]
    assert list_attributes(document, "Pixels", "SizeT") == ["1", "5"]
    assert list(map(float, list_attributes(document, "Plane", "ExposureTime"))) == list(range(10))


@pytest.mark.parametrize("planar_configuration", ["contig", "separate"])
def test_rgb_stack_round_trips(tmp_path, convert, color_image, planar_configuration):
    stack = np.stack([color_image, color_image[::-1]])
    data, axes = (stack, "ZYXS") if planar_configuration == "contig" else (np.moveaxis(stack, 3, 1), "ZSYX")
    tifffile.imwrite(source := tmp_path / "a.ome.tif", data, photometric="rgb", metadata={"axes": axes})
    np.testing.assert_array_equal(convert(open_image(source))[1], stack)
    assert open_image(tmp_path / "output.ome.tif").axes == "ZYXS"


def test_plain_stack_is_written_as_ome(tmp_path, convert, volume):
    write_stack(source := tmp_path / "a.tif", volume[:, 0])
    assert list_attributes(convert(open_image(source))[0], "Pixels", "SizeZ") == ["5"]


def test_modulo_dimension_is_kept(tmp_path, convert, rng):
    data = rng.integers(256, size=(2, 5, 8, 10), dtype=np.uint8)
    tifffile.imwrite(source := tmp_path / "a.ome.tif", data, metadata={"axes": "THYX"})
    convert(open_image(source))
    with tifffile.TiffFile(tmp_path / "output.ome.tif") as file:
        assert file.series[0].axes == "THYX"
        np.testing.assert_array_equal(file.asarray(), data)


def write_ome_pages(path, pages, content):
    description = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:2">{content}</OME>'
    tifffile.imwrite(path, pages, description=description, metadata=None, ome=False, photometric="minisblack")


def test_member_of_multi_file_set_keeps_its_own_planes(tmp_path, convert, volume):
    blocks = "".join(
        f'<TiffData FirstC="{index}" IFD="0" PlaneCount="5"><UUID FileName="{index}.tif">urn:uuid:{index + 1}</UUID>'
        "</TiffData>"
        for index in range(2)
    )
    write_ome_pages(
        source := tmp_path / "1.tif",
        volume[:, 1],
        '<Image ID="Image:7"><Pixels DimensionOrder="XYTCZ" Type="uint16" SizeX="10" SizeY="8" SizeZ="1" SizeC="2" '
        f'SizeT="5" PhysicalSizeY="2"><Channel Name="a"/><Channel Name="b"/>{blocks}</Pixels></Image>',
    )
    document, pages = convert(open_image(source))
    np.testing.assert_array_equal(pages, volume[:, 1])
    assert list_attributes(document, "Channel", "Name") == ["b"]
    assert [list_attributes(document, "Pixels", name) for name in ("SizeT", "PhysicalSizeY")] == [["5"], ["2.0"]]


def test_binary_only_file_names_its_missing_metadata(tmp_path, convert, volume):
    write_ome_pages(source := tmp_path / "a.tif", volume[:, 0], '<BinaryOnly MetadataFile="b.ome" UUID="urn:uuid:1"/>')
    with pytest.warns(UserWarning, match="OME-XML"):
        np.testing.assert_array_equal(convert(open_image(source))[1], volume[:, 0])


def test_rois_are_kept_until_the_grid_changes(tmp_path, convert, volume):
    write_ome_pages(
        source := tmp_path / "a.tif",
        volume[0, 0],
        '<Image ID="Image:7"><Pixels DimensionOrder="XYTCZ" Type="uint16" SizeX="10" SizeY="8" SizeZ="1" SizeC="1" '
        'SizeT="1"><TiffData/></Pixels><ROIRef ID="ROI:0"/></Image>'
        '<ROI ID="ROI:0"><Union><Point ID="Shape:0" X="3" Y="4"/></Union></ROI>',
    )
    assert list_attributes(convert(open_image(source))[0], "Point", "X") == ["3"]
    with pytest.warns(UserWarning, match="OME ROIs"):
        assert not list_attributes(convert(open_image(source).crop(1, 1, 4, 4))[0], "ROIRef", "ID")


def write_micro_manager_stack(path, planes):
    """Write uint16 `planes`, of shape (frames, positions, channels, height, width), with an index map."""
    *counts, height, width = planes.shape
    summary = dict(zip(("Frames", "Positions", "Channels"), counts, strict=True))
    summary |= {"MicroManagerVersion": "2.0", "PixelSize_um": 0.5, "Interval_ms": 40, "ChNames": ["a", "b"]}
    header_text = json.dumps(summary).encode().ljust(200) + b'{"Camera":"A"}\0\0'
    first_offset = 40 + len(header_text)
    pages = b""
    index_map = struct.pack("<II", 3453623, np.prod(counts))
    for frame, position, channel in np.ndindex(*counts):
        offset = first_offset + len(pages)
        values = {254: 0, 256: width, 257: height, 258: 16, 259: 1, 262: 1, 273: offset + 162, 274: 1, 277: 1}
        values |= {278: height, 279: 2 * height * width, 296: 1}
        tags = [*((code, 4, 1, value) for code, value in values.items()), (51123, 2, 16, 240)]
        is_last = (frame + 1, position + 1, channel + 1) == tuple(counts)
        pages += struct.pack("<H", len(tags)) + b"".join(struct.pack("<HHII", *tag) for tag in tags)
        pages += struct.pack("<I", 0 if is_last else offset + 162 + values[279])
        pages += planes[frame, position, channel].tobytes()
        index_map += struct.pack("<5I", channel, 0, frame, position, offset)
    offsets = first_offset, 54773648, first_offset + len(pages), 483765892, 0, 99384722, 0, 2355492, 200
    path.write_bytes(struct.pack("<2sH9I", b"II", 42, *offsets) + header_text + pages + index_map)


@pytest.mark.filterwarnings("ignore:.*TIFF tag MicroManagerMetadata")
def test_micro_manager_positions_become_series(tmp_path, convert, rng):
    planes = rng.integers(4000, size=(3, 2, 2, 8, 10), dtype=np.uint16)
    write_micro_manager_stack(source := tmp_path / "a_MMStack.ome.tif", planes)
    document, pages = convert(open_image(source))
    np.testing.assert_array_equal(pages, planes.swapaxes(0, 1).reshape(-1, 8, 10))
    assert list_attributes(document, "Channel", "Name") == list("abab")
    for name, value in {"SizeT": "3", "PhysicalSizeX": "0.5", "TimeIncrement": "40.0"}.items():
        assert list_attributes(document, "Pixels", name) == [value] * 2


def test_lif_tiles_become_series(tmp_path, convert, rng):
    data = rng.integers(4000, size=(2, 3, 2, 8, 10), dtype=np.uint16)
    write_lif(source := tmp_path / "a.lif", data)
    document, pages = convert(open_image(source))
    np.testing.assert_array_equal(pages, data.reshape(-1, 8, 10))
    assert list_attributes(document, "Pixels", "SizeZ") == ["3", "3"]
    assert list_attributes(document, "Channel", "Name") == ["Dye0", "Dye1"] * 2
    assert float(list_attributes(document, "Pixels", "PhysicalSizeX")[0]) == pytest.approx(0.25)


@pytest.mark.data
def test_czi_scenes_keep_their_calibration(public_data_directory, convert):
    import czifile

    source = public_data_directory / "real-files/xyz__multiple_images.czi"
    document, pages = convert(open_image(source))
    with czifile.CziFile(source) as file:
        np.testing.assert_array_equal(pages, np.concatenate([scene.asarray() for scene in file.scenes.values()]))
    assert list(map(float, list_attributes(document, "Pixels", "PhysicalSizeZ"))) == pytest.approx([0.3, 0.3])
    assert list_attributes(document, "Channel", "ExcitationWavelength") == ["561.0"] * 2
    assert list_attributes(document, "Objective", "NominalMagnification") == ["40.0"] * 2
    assert "<ImageDocument" in document.findtext(".//{*}Value")


@pytest.mark.data
def test_nd2_keeps_its_channels_and_frame_times(public_data_directory, convert):
    import nd2

    source = public_data_directory / "real-files/cluster.nd2"
    document, pages = convert(open_image(source))
    np.testing.assert_array_equal(pages, nd2.imread(source).reshape(60, 31, 38))
    assert list_attributes(document, "Channel", "Name") == ["5-FAM/pH 9.0", "FM 4-64/2% CHAPS"]
    assert list_attributes(document, "Pixels", "DimensionOrder") == ["XYCZT"]
    assert float(list_attributes(document, "Pixels", "PhysicalSizeX")[0]) == pytest.approx(0.167809)
    assert float(list_attributes(document, "Plane", "DeltaT")[6]) == pytest.approx(3487.886)


@pytest.mark.parametrize(
    ("extra", "module", "header"),
    [
        ("czi", "czifile", b"ZISRAWFILE"),
        ("nd2", "nd2", b"\xda\xce\xbe\x0a"),
        ("lif", "liffile", b"\x70".ljust(13, b"\0") + "<LMSDataContainer".encode("utf-16-le")),
        ("nifti", "nibabel", bytes(344) + b"n+1\0"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_missing_extra_names_its_install_command(tmp_path, monkeypatch, extra, module, header):
    (tmp_path / "image").write_bytes(header)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(PatchpriorError, match=rf'pip install "\.\[{extra}\]"'):
        read_stack(tmp_path / "image")

"""JPEG, PNG, WebP, HEIC and AVIF: an independent library reads what each output keeps."""

import base64
import io
import re
import struct
from pathlib import Path
from xml.etree import ElementTree

import exifread
import imagecodecs
import numpy as np
import OpenImageIO as oiio  # noqa: N813
import PIL.Image
import PIL.ImageCms
import PIL.IptcImagePlugin
import PIL.PngImagePlugin
import pillow_heif
import pytest
from PIL.ExifTags import GPS, IFD, Base

from patchprior import FileError, ImageData, inpaint, open_image, read_image, read_stack, save_image, write_image
from patchprior._utils.errors import PatchpriorWarning
from patchprior.cli.app import main
from tests.helpers import compute_psnr

FAST_OPTIONS = "--prior", "tv", "--sigma", "3"
SRGB_PROFILE = PIL.ImageCms.ImageCmsProfile(PIL.ImageCms.createProfile("sRGB")).tobytes()
MAKER_NOTE = b"maker note with offsets"


def create_xmp(attributes):
    return (
        '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f"<rdf:Description {attributes}/></rdf:RDF></x:xmpmeta>"
    ).encode()


def create_exif(orientation=1):
    exif = PIL.Image.Exif()
    exif.update({Base.Model: "Example 1", Base.Orientation: orientation})
    exif[IFD.Exif] = {Base.ExifImageWidth: 96, Base.ExifImageHeight: 80, Base.MakerNote: MAKER_NOTE}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSLatitude: (48, 51, 30)}
    return exif.tobytes()


def write_ultra_hdr(path, image, orientation=1):
    namespace = 'xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:Version="1.0"'
    gain_map = PIL.Image.fromarray(image[::4, ::4, 1])
    gain_map.encoderinfo = {
        "xmp": create_xmp(f'{namespace} hdrgm:GainMapMax="2" hdrgm:HDRCapacityMax="2"'),
        "exif": b"",
    }
    options = {"xmp": create_xmp(namespace), "exif": create_exif(orientation), "quality": 95}
    PIL.Image.fromarray(image).save(path, "MPO", save_all=True, append_images=[gain_map], **options)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".heic", ".avif"])
def test_output_keeps_exif_xmp_and_profile(color_image, suffix):
    xmp = create_xmp(
        'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" '
        'xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"'
    )
    PIL.Image.fromarray(color_image).save("a.jpg", exif=create_exif(6), xmp=xmp, icc_profile=SRGB_PROFILE, quality=98)
    assert main(["denoise", "a.jpg", "-o", f"b{suffix}", *FAST_OPTIONS]) == 0
    assert main(["denoise", f"b{suffix}", "-o", f"c{suffix}", *FAST_OPTIONS]) == 0

    data = Path(f"c{suffix}").read_bytes()
    file = pillow_heif.open_heif(data) if suffix == ".heic" else PIL.Image.open(io.BytesIO(data))
    # ExifRead locates the block only in JPEG and PNG files.
    exif_source = file.info["exif"].removeprefix(b"Exif\0\0") if suffix not in (".jpg", ".png") else data
    tags = {name: str(tag) for name, tag in exifread.process_file(io.BytesIO(exif_source), details=False).items()}
    assert tags["Image Model"] == "Example 1"
    assert tags["GPS GPSLatitude"] == "[48, 51, 30]"
    assert tags.get("Image Orientation", "Horizontal (normal)") == "Horizontal (normal)"
    assert (tags["EXIF ExifImageWidth"], tags["EXIF ExifImageLength"]) == ("80", "96")
    assert MAKER_NOTE in data
    assert file.info["icc_profile"] == SRGB_PROFILE
    attributes = [item for node in ElementTree.fromstring(file.info["xmp"]).iter() for item in node.attrib.items()]
    assert ("{http://ns.adobe.com/xap/1.0/}Rating", "4") in attributes
    assert not any(name.endswith("Orientation") for name, _ in attributes)
    assert sum(value.startswith("patchprior denoise") for _, value in attributes) == 2
    pixels = file if suffix == ".heic" else imagecodecs.imread(data)
    assert compute_psnr(np.asarray(pixels), np.rot90(color_image, -1)) > 33


def test_png_keeps_text_gamma_and_chromaticities(color_image):
    chunks = PIL.PngImagePlugin.PngInfo()
    chunks.add_text("Author", "Example")
    chunks.add(b"gAMA", struct.pack(">I", 55556))
    chunks.add(b"cHRM", struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000))
    PIL.Image.fromarray(color_image).save("a.png", pnginfo=chunks)
    save_image("b.png", open_image("a.png"))
    with PIL.Image.open("a.png") as source, PIL.Image.open("b.png") as output:
        assert (output.info["Author"], output.info["chromaticity"]) == ("Example", source.info["chromaticity"])
        assert output.info["gamma"] == pytest.approx(source.info["gamma"], abs=1e-3)


def test_report_embeds_no_exif(color_image):
    PIL.Image.fromarray(color_image).save("a.jpg", exif=create_exif())
    assert main(["idealize", "a.jpg", "-o", "out", "--prior", "tv", "--iterations", "1", "--strength", "10"]) == 0
    images = re.findall(r"data:image/(?:png|jpeg|webp);base64,([\w+/=]+)", Path("out/report.html").read_text())
    assert images
    assert [path.name for path in Path("out").iterdir() if b"Example 1" in path.read_bytes()] == ["a-tv-idealized.png"]
    assert not any(b"Example 1" in base64.b64decode(image) for image in images)


def test_lost_metadata_is_named(color_image):
    write_ultra_hdr("a.jpg", color_image)
    with pytest.warns(PatchpriorWarning, match="exif, gain map, xmp"):
        save_image("b.bmp", open_image("a.jpg"))
    with pytest.warns(PatchpriorWarning, match="metadata: gain map$"):
        save_image("b.jpg", open_image("a.jpg").crop(0, 0, 96, 40))


@pytest.mark.parametrize("orientation", [1, 6])
def test_ultra_hdr_keeps_its_base_image_and_gain_map(color_image, orientation):
    write_ultra_hdr("a.jpg", color_image, orientation)
    write_ultra_hdr("expected.jpg", np.rot90(color_image, -(orientation == 6)))
    assert read_image("a.jpg").dtype == np.uint8
    save_image("b.jpg", open_image("a.jpg"))

    # OpenImageIO applies the gain map with libultrahdr.
    actual, expected = (oiio.ImageBuf(str(Path(name).absolute())).get_pixels() for name in ("b.jpg", "expected.jpg"))
    assert actual.shape[2] == 4
    assert actual.max() > 1.5
    assert np.abs(actual - expected).mean() < 0.1 * expected[..., :3].mean()


@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
def test_jpeg_keeps_chroma_subsampling(color_image, subsampling):
    PIL.Image.fromarray(color_image).save("a.jpg", subsampling=subsampling)
    save_image("b.jpg", open_image("a.jpg"))
    assert oiio.ImageBuf(str(Path("b.jpg").absolute())).spec().getattribute("jpeg:subsampling") == subsampling


def test_jpeg_keeps_profile_of_several_segments(color_image, rng):
    padding = rng.bytes(150_000)
    profile = struct.pack(">I", len(SRGB_PROFILE) + len(padding)) + SRGB_PROFILE[4:] + padding
    PIL.Image.fromarray(color_image).save("a.jpg", icc_profile=profile)
    save_image("b.jpg", open_image("a.jpg"))
    assert imagecodecs.jpeg_info(Path("b.jpg").read_bytes())["iccprofile"] == profile


def test_jpeg_with_zeroed_scan_header_is_read_unless_truncated(color_image):
    write_image("a.jpg", color_image)
    data = bytearray(Path("a.jpg").read_bytes())
    data[data.index(b"\xff\xda") + 12] = 0  # The end of spectral selection.
    Path("b.jpg").write_bytes(data)
    np.testing.assert_allclose(read_image("b.jpg"), read_image("a.jpg").astype(int), atol=1)
    Path("b.jpg").write_bytes(data[: len(data) // 2])
    with pytest.raises(FileError, match="damaged"):
        read_image("b.jpg")


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
@pytest.mark.parametrize("channels", [0, slice(None), [0, 1, 2, 0]])
def test_10_bit_hdr_keeps_its_depth_and_color_space(color_image, suffix, channels):
    pixels = color_image[..., channels] * np.uint16(257)
    metadata = {"coded_bit_depth": 10, "cicp": (9, 16)}
    save_image(f"a{suffix}", ImageData.from_stack(pixels[None], metadata=metadata))
    result = open_image(f"a{suffix}")
    assert metadata.items() <= result.metadata.items()
    assert compute_psnr(result.data / 257, pixels / 257) > 38
    save_image("a.png", result)
    info = imagecodecs.apng_info(Path("a.png").read_bytes())
    assert (info["primaries"], info["transfer"]) == (9, 16)


@pytest.mark.parametrize("suffix", [".heic", ".avif"])
def test_container_rotation_is_applied_once(color_image, suffix):
    image = PIL.Image.fromarray(color_image)
    (pillow_heif.from_pillow(image) if suffix == ".heic" else image).save(f"a{suffix}", exif=create_exif(6), quality=95)
    assert compute_psnr(read_image(f"a{suffix}"), np.rot90(color_image, -1)) > 30


@pytest.mark.parametrize(("source", "output"), [("gif", "png"), ("png", "png"), ("webp", "webp"), ("png", "avif")])
def test_animation_keeps_frames_and_timing(color_image, source, output):
    expected = np.stack([color_image // 64 * 64] * 3)
    expected[1, 10:20, 10:20] = expected[2, 40:60, 30:50] = 255  # Encoders store only these rectangles.
    first, *others = map(PIL.Image.fromarray, expected)
    first.save(f"a.{source}", save_all=True, append_images=others, duration=[40, 100, 250], loop=0, lossless=True)
    animation = open_image(f"a.{source}")
    assert animation.axes == "TYXS"
    np.testing.assert_array_equal(animation.data[..., :3], expected)

    save_image(f"b.{output}", animation)
    with PIL.Image.open(f"b.{output}") as file:
        assert file.n_frames == 3
        for index, duration in enumerate([40, 100, 250]):
            file.seek(index)
            assert compute_psnr(np.array(file.convert("RGB")), expected[index]) > (35 if output == "avif" else 100)
            assert file.info["duration"] == duration


def test_apng_keeps_16_bits_and_identical_frames(rng):
    frames = rng.integers(0, 2**16, (1, 8, 12, 3), np.uint16).repeat(3, 0)
    Path("a.png").write_bytes(imagecodecs.apng_encode(frames))
    save_image("b.png", open_image("a.png"))
    np.testing.assert_array_equal(imagecodecs.apng_decode(Path("b.png").read_bytes()), frames, strict=True)


def test_apng_fallback_image_is_not_a_frame(rng):
    images = rng.integers(0, 256, (3, 8, 12, 3), np.uint8)
    first, *others = map(PIL.Image.fromarray, images)
    first.save("a.png", save_all=True, append_images=others, default_image=True)
    np.testing.assert_array_equal(read_stack("a.png"), images[1:])


@pytest.mark.parametrize("suffix", [".gif", ".png", ".webp"])
def test_truncated_animation_is_rejected(rng, suffix):
    first, *others = map(PIL.Image.fromarray, rng.integers(0, 256, (4, 6, 6), np.uint8))
    first.save(f"a{suffix}", save_all=True, append_images=others)
    data = Path(f"a{suffix}").read_bytes()
    for length in range(len(data) // 3, len(data) - 13, 7):
        Path(f"b{suffix}").write_bytes(data[:length])
        with pytest.raises(FileError, match="damaged"):
            read_stack(f"b{suffix}")


def test_premultiplied_alpha_becomes_straight_in_png():
    save_image("a.png", ImageData(np.uint8([[[50, 20, 0, 102]]]), "YXS", has_premultiplied_alpha=True))
    assert imagecodecs.png_decode(Path("a.png").read_bytes()).tolist() == [[[125, 50, 0, 102]]]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "a.gif"])
def test_corrupt_metadata_gives_an_image_or_a_file_error(color_image, rng, name):
    image = PIL.Image.fromarray(color_image[:8, :8])
    if name == "a.jpg":
        write_ultra_hdr(name, color_image[:8, :8], 6)
    else:
        image.save(name, exif=create_exif(6), xmp=create_xmp(""), save_all=True, append_images=[image.rotate(90)])
    original = np.frombuffer(Path(name).read_bytes(), np.uint8)
    read_count = 0
    for _ in range(150):
        data = original.copy()
        data[rng.integers(30, len(data), 2)] = rng.choice([0, 1, 255, rng.integers(256)], 2)
        Path(name).write_bytes(data)
        try:
            image_data = open_image(name)
        except FileError:
            continue
        read_count += 1
        with pytest.warns(PatchpriorWarning):
            save_image("b.png", ImageData(image_data.data, image_data.axes, metadata={**image_data.metadata, "x": 1}))
    assert read_count


@pytest.mark.data
@pytest.mark.parametrize("name", ["Canon_40D.jpg", "RGB_10__128x128.heif"])
def test_public_photograph_is_written_back(public_data_directory, name, capsys):
    source = public_data_directory / "real-files" / name
    assert (
        main(["denoise", str(source), "-o", "out/", "--prior", "tv", "--sigma", "1" if "jpg" in name else "300"]) == 0
    )
    assert not capsys.readouterr().err
    before, after = open_image(source), open_image(Path("out", name))
    assert before.metadata.keys() <= after.metadata.keys()
    assert np.abs(after.data.astype(float) - before.data).mean() < 0.02 * before.data.max()


def test_gain_map_is_not_attached_to_other_content(color_image):
    write_ultra_hdr("a.jpg", color_image)
    mask = np.zeros(color_image.shape[:2], bool)
    mask[20:24, 20:24] = True
    with pytest.warns(PatchpriorWarning, match="gain map"):
        save_image("b.jpg", inpaint(open_image("a.jpg"), mask, "tv"))
    write_image("c.jpg", color_image[::-1], like="a.jpg")
    for name in ("b.jpg", "c.jpg"):
        assert b"GainMapMax" not in Path(name).read_bytes()


@pytest.mark.parametrize("repeat_count", [1, 10_001])
def test_jpeg_keeps_iptc_without_photoshop_thumbnail(color_image, repeat_count):
    resources = {0x040C: b"thumbnail" * repeat_count, 0x0404: b"\x1c\x02\x78\0\x06Harbor"}
    payload = b"".join(
        b"8BIM" + struct.pack(">H2xI", resource_id, len(data)) + data + bytes(len(data) % 2)
        for resource_id, data in resources.items()
    )
    parts = [b"Photoshop 3.0\0" + payload[start : start + 60_000] for start in range(0, len(payload), 60_000)]
    segments = b"".join(b"\xff\xed" + struct.pack(">H", len(part) + 2) + part for part in parts)
    PIL.Image.fromarray(color_image).save("a.jpg", extra=segments)
    save_image("b.jpg", open_image("a.jpg"))
    assert b"thumbnail" not in Path("b.jpg").read_bytes()
    with PIL.Image.open("b.jpg") as image:
        assert PIL.IptcImagePlugin.getiptcinfo(image) == {(2, 120): b"Harbor"}


@pytest.mark.parametrize("is_compressed", [False, True])
def test_png_exif_in_a_text_chunk_is_made_upright(color_image, is_compressed):
    exif = create_exif(6)
    text = PIL.PngImagePlugin.PngInfo()
    text.add_text("Raw profile type exif", f"\nexif\n{len(exif):8}\n{exif.hex('\n', -36)}\n", is_compressed)
    PIL.Image.fromarray(color_image).save("a.png", pnginfo=text)
    save_image("b.png", open_image("a.png"))
    with PIL.Image.open("b.png") as image:
        np.testing.assert_array_equal(image, np.rot90(color_image, -1))
        assert "Raw profile type exif" not in image.text
        assert image.getexif()[Base.Orientation] == 1

"""MRC, NIfTI and OME-Zarr. ITK and TensorStore read the outputs."""

import json
import shutil

import mrcfile
import nibabel
import numpy as np
import pytest
import SimpleITK
import tensorstore
import zarr

from patchprior import Channel, FileError, ImageData, InputError, Spacing, denoise, open_image, save_image
from patchprior.cli.app import main


@pytest.fixture
def volume(rng):
    return rng.normal(100, 10, (5, 20, 24)).astype(np.float32)


def crop_and_zoom(image_data):
    """Crop at (4, 2), and repeat each pixel twice, so that pixel (0.5, 0.5) is the source's (4, 2)."""
    cropped = image_data.crop(4, 2, 10, 12).with_history_entry("upscale")
    return cropped.with_stack(cropped.to_stack().repeat(2, 1).repeat(2, 2), 2)


def assert_same_position(source, output):
    expected = SimpleITK.ReadImage(source).TransformContinuousIndexToPhysicalPoint((6, 5, 3))
    position = SimpleITK.ReadImage(output).TransformContinuousIndexToPhysicalPoint((4.5, 6.5, 3))
    assert position == pytest.approx(expected, abs=1e-4)


def read_with_itk(path):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))


@pytest.mark.filterwarnings("ignore:Setting the dtype:DeprecationWarning")  # From mrcfile.
def test_mrc_keeps_its_header_and_voxel_positions(tmp_path, volume):
    with mrcfile.new(source := tmp_path / "a.mrc", volume) as file:
        file.voxel_size = 1.5, 2, 3
        file.header.origin = 10, 20, 30
        file.set_extended_header(np.frombuffer(b"metadata", "V8"))
        file.add_label("Specimen 7")
    save_image(output := tmp_path / "b.mrc", result := crop_and_zoom(open_image(source)))
    np.testing.assert_array_equal(read_with_itk(output), result.data)
    assert_same_position(source, output)
    with mrcfile.open(output) as file:
        assert file.get_labels()[1:] == ["Specimen 7", "patchprior upscale"]
        assert file.extended_header.tobytes() == b"metadata"


@pytest.mark.parametrize("suffix", [".mrc", ".map.gz", ".nii", ".nii.gz", ".zarr", ".ome.tif"])
def test_spacing_is_converted_between_formats(tmp_path, volume, suffix):
    spacing = {"Z": Spacing(300, "nm"), "Y": Spacing(0.2, "um"), "X": Spacing(0.1, "um")}
    save_image(path := tmp_path / f"a{suffix}", ImageData(volume, "ZYX", spacing=spacing))
    result = open_image(path)
    np.testing.assert_array_equal(result.data, volume, strict=True)
    nanometers = {"Å": 0.1, "nm": 1, "µm": 1000}
    steps = [result.spacing[axis].step * nanometers[result.spacing[axis].unit] for axis in "ZYX"]
    assert steps == pytest.approx([300, 200, 100])


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_nifti_keeps_its_header_and_voxel_positions(tmp_path, volume, suffix):
    image = SimpleITK.GetImageFromArray(volume)
    image.SetSpacing((1.5, 2, 3))
    image.SetOrigin((10, 20, 30))
    image.SetDirection((0, 1, 0, 1, 0, 0, 0, 0, 1))
    image.SetMetaData("ITK_FileNotes", "Subject 7")
    SimpleITK.WriteImage(image, source := tmp_path / f"a{suffix}")
    np.testing.assert_array_equal(open_image(source).data, volume)
    save_image(output := tmp_path / f"b{suffix}", result := crop_and_zoom(open_image(source)))
    np.testing.assert_array_equal(read_with_itk(output), result.data)
    assert_same_position(source, output)
    assert SimpleITK.ReadImage(output).GetMetaData("descrip") == "Subject 7"
    assert nibabel.load(output).header.extensions[0].content == b"patchprior upscale"


@pytest.mark.parametrize("image_type", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_scale_is_applied_once(tmp_path, volume, image_type):
    image_type(volume.T, np.eye(4), dtype=np.int16).to_filename(source := tmp_path / "a.nii")
    save_image(output := tmp_path / "b.nii", open_image(source))
    assert type(nibabel.load(output)) is image_type
    np.testing.assert_allclose(nibabel.load(output).get_fdata().T, volume, atol=0.01)


@pytest.mark.parametrize(
    ("axes", "shape"), [("TZYX", (2, 3, 4, 5)), ("CTZYX", (2, 1, 3, 4, 5)), ("ZYXS", (2, 4, 5, 3))]
)
def test_nifti_axes_round_trip(tmp_path, rng, axes, shape):
    data = rng.integers(256, size=shape, dtype=np.uint8)
    save_image(tmp_path / "a.nii", ImageData(data, axes))
    assert open_image(tmp_path / "a.nii").axes == axes
    np.testing.assert_array_equal(open_image(tmp_path / "a.nii").data, data)


def test_nifti_label_map_is_not_denoised(tmp_path, volume):
    image = nibabel.Nifti1Image(volume.astype(np.int16), np.eye(4))
    image.header.set_intent("label")
    image.to_filename(tmp_path / "a.nii")
    with pytest.raises(InputError, match="auxiliary"):
        denoise(open_image(tmp_path / "a.nii"), 5, "tv")


def read_with_tensorstore(path, zarr_format=2):
    driver = "zarr" if zarr_format == 2 else "zarr3"
    return (
        tensorstore.open({"driver": driver, "kvstore": {"driver": "file", "path": str(path)}}).result().read().result()
    )


def write_zarr_image(path, volume, zarr_format):
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    transformations = [{"type": "scale", "scale": [3, 2, 1]}, {"type": "translation", "translation": [30, 20, 10]}]
    fields = {
        "multiscales": [{"axes": axes, "datasets": [{"path": "s0", "coordinateTransformations": transformations}]}]
    }
    attributes = fields if zarr_format == 2 else {"ome": {"version": "0.5", **fields}}
    group = zarr.create_group(path, zarr_format=zarr_format, attributes=attributes | {"stain": "0561"})
    group.create_array("s0", data=volume)
    group.create_group("labels").create_array("cells", data=(volume > 100).astype(np.uint8))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_zarr_keeps_its_attributes_labels_and_positions(tmp_path, volume, zarr_format):
    write_zarr_image(source := tmp_path / "a.zarr", volume, zarr_format)
    result = crop_and_zoom(open_image(source))
    shutil.rmtree(source)
    save_image(output := tmp_path / "b.zarr", result)
    np.testing.assert_array_equal(read_with_tensorstore(output / "0", zarr_format), result.data)
    np.testing.assert_array_equal(read_with_tensorstore(output / "labels/cells", zarr_format), volume > 100)
    document = json.loads((output / (".zattrs" if zarr_format == 2 else "zarr.json")).read_bytes())
    attributes = document.get("attributes", document)
    assert (attributes["stain"], attributes["patchprior_history"]) == ("0561", ["patchprior upscale"])
    scale, translation = attributes.get("ome", attributes)["multiscales"][0]["datasets"][0]["coordinateTransformations"]
    assert (scale["scale"], translation["translation"]) == ([3, 1, 0.5], [30, 23.5, 13.75])


def test_zarr_plate_keeps_its_hierarchy(tmp_path, volume):
    plate = zarr.create_group(source := tmp_path / "a.zarr", zarr_format=2, attributes={"plate": {"name": "P"}})
    for column in "12":
        plate.create_group(f"A/{column}", attributes={"well": {"images": [{"path": "0"}]}})
        write_zarr_image(source / f"A/{column}/0", volume * int(column), 2)
    save_image(output := tmp_path / "b.zarr", open_image(source))
    np.testing.assert_array_equal(read_with_tensorstore(output / "A/2/0/0"), volume * 2)
    assert json.loads((output / ".zattrs").read_bytes()) == {"plate": {"name": "P"}}


def test_series_and_channels_round_trip_through_zarr(tmp_path, volume):
    channels = tuple(map(Channel, "abcde"))
    second_series = ImageData(volume.transpose(1, 2, 0), "YXC", channels=channels)
    save_image(tmp_path / "a.zarr", ImageData(volume[0], "YX", other_series=[second_series]))
    result = open_image(tmp_path / "a.zarr", series=1)
    assert (result.axes, result.channels) == ("CYX", channels)
    np.testing.assert_array_equal(result.data, volume)


def test_command_replaces_only_zarr_stores_that_are_not_inputs(tmp_path, volume, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_zarr_image(tmp_path / "a.zarr", volume, 2)
    command = ["denoise", "a.zarr", "--prior", "tv", "--sigma", "10", "-o"]
    assert [main([*command, "b.zarr"]) for _ in range(2)] == [0, 1]
    (tmp_path / "b.zarr/stale").touch()
    assert main([*command, "b.zarr", "--force"]) == 0
    assert not (tmp_path / "b.zarr/stale").exists()
    assert read_with_tensorstore(tmp_path / "b.zarr/0").std() < 5
    assert main([*command, "a.zarr", "--force"]) == 1
    (tmp_path / "c.zarr").mkdir()
    (tmp_path / "c.zarr/notes.txt").touch()
    with pytest.raises(FileError):
        save_image("c.zarr", open_image("a.zarr"))
    assert (tmp_path / "c.zarr/notes.txt").exists()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.zarr", "b.zarr", "c.zarr"]


@pytest.mark.data
@pytest.mark.parametrize(("name", "output_name"), [("EMD-3197.map", "a.mrc"), ("anatomical.nii", "a.nii")])
def test_public_volume_round_trips(public_data_directory, tmp_path, name, output_name):
    source = shutil.copy(public_data_directory / "real-files" / name, tmp_path / f"source-{output_name}")
    save_image(output := tmp_path / output_name, open_image(source))
    np.testing.assert_array_equal(read_with_itk(output), read_with_itk(source))
    for getter in (SimpleITK.Image.GetSpacing, SimpleITK.Image.GetOrigin, SimpleITK.Image.GetDirection):
        assert getter(SimpleITK.ReadImage(output)) == pytest.approx(getter(SimpleITK.ReadImage(source)))

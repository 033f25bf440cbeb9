import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tifffile

import patchprior
from patchprior import read_flow, read_image, write_image
from patchprior.cli.app import main
from patchprior.priors.registry import PRIORS
from tests.helpers import add_gaussian_noise, compute_psnr


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch, color_image):
    monkeypatch.chdir(tmp_path)
    write_image("photo.png", color_image)
    write_image("moved.png", np.roll(color_image, 2, axis=1))
    write_image("uint16.tif", (add_gaussian_noise(color_image[..., 1], 10) * 16 + 2000).astype(np.uint16))
    Path("truncated.png").write_bytes(Path("photo.png").read_bytes()[:2000])
    Path("empty.jpg").touch()
    Path("link.png").symlink_to("photo.png")


def snapshot_directory():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize("name", ["photo.png", "uint16.tif"])
def test_idealize_writes_the_library_result(name, capsys):
    assert main(f"idealize {name} --prior nlm --iterations 6 -o out".split()) == 0
    stem = f"out/{Path(name).stem}-nlm"
    expected = patchprior.idealize(read_image(name), "nlm", 6)
    np.testing.assert_array_equal(read_image(f"{stem}-idealized{name[-4:]}"), expected.image, strict=True)
    np.testing.assert_array_equal(read_flow(f"{stem}-flow.flo"), expected.flow)
    assert read_image(f"{stem}-flow.png").shape == (80, 96, 3)
    assert read_image(f"{stem}-side-by-side.png").shape[1] > 3 * 96
    with PIL.Image.open(f"{stem}-rounds.gif") as animation:
        assert animation.n_frames == 7
    assert Path("out/report.html").exists()
    assert f"gain {expected.validate().gain:+.2f} dB, contrast" in capsys.readouterr().out


def test_denoise_estimates_sigma_and_preserves_bit_depth(color_image, capsys):
    assert main(["denoise", "uint16.tif", "-o", "clean.tif"]) == 0
    assert float(capsys.readouterr().out.split()[2].rstrip(",")) == pytest.approx(160, rel=0.1)
    assert read_image("clean.tif").dtype == np.uint16
    assert compute_psnr((read_image("clean.tif") - 2000.0) / 16, color_image[..., 1]) > 32


def test_force_replaces_an_output(color_image):
    assert main(["denoise", "photo.png", "-o", "moved.png", "--sigma", "0", "--force"]) == 0
    np.testing.assert_array_equal(read_image("moved.png"), color_image)


@pytest.mark.parametrize(("output", "stem"), [("out", "out/flow"), ("motion.flo", "motion")])
def test_flow_writes_flo_and_png(output, stem):
    assert main(["flow", "photo.png", "moved.png", "-o", output]) == 0
    np.testing.assert_allclose(np.median(read_flow(f"{stem}.flo"), axis=(0, 1)), [2, 0], atol=0.05)
    assert read_image(f"{stem}.png").shape == (80, 96, 3)


def test_demo_shows_every_prior(monkeypatch):
    monkeypatch.setattr("patchprior.cli.demo.ITERATION_COUNT", 2)
    assert main(["demo", "--all"]) == 0
    assert len({path.read_bytes() for path in Path("out/demo").glob("*-idealized.png")}) == len(PRIORS)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("idealize absent.png", "does not exist"),
        ("idealize truncated.png", "damaged"),
        ("idealize empty.jpg", "damaged"),
        ("idealize photo.png --prior magic", "choose from tv"),
        ("idealize photo.png --strength -3", "strength must be"),
        ("idealize photo.png --iterations many", "--iterations"),
        ("idealize photo.png -o moved.png", "not a writable directory"),
        ("denoise photo.png -o new.png --sigma -1", "sigma must be"),
        ("denoise photo.png -o photo.png --force", "never overwritten"),
        ("denoise link.png -o photo.png --force", "never overwritten"),
        ("denoise photo.png -o absent/../photo.png --force", "never overwritten"),
        ("denoise photo.png -o moved.png", "--force"),
        ("denoise uint16.tif -o new.jpg", "use .png"),
        ("denoise photo.png -o new.png --sigma 5000", "in the image's units"),
        ("denoise photo.png -o new.png --residual removed.png", "use .tif"),
        ("denoise photo.png -o new.png --noise photo.png", "not a noise model"),
        ("denoise photo.png -o new.png --bayer rggb", "one channel"),
        ("denoise photo.png -o new.png --device cuda:99", "device"),
        ("denoise photo.png -o new.png --prior nlm,size=3", "choose from patch_size"),
        ("denoise photo.png -o new.png --prior absent.py:model", "does not exist"),
        ("denoise photo.png -o new.png --prior math:absent", "cannot load"),
        ("denoise uint16.tif -o new.tif --prior nlm-adaptive --sigma 9", "--data-range"),
        ("idealize photo.png --crop 0,0,500,500", "not within"),
        ("compare photo.png --strength 9 --displacement 1", "mutually exclusive"),
        ("upscale photo.png -o new.png --scale 9", "--scale"),
        ("stats truncated.png", "damaged"),
        ("reproduce --data . 11", "unknown figure"),
        ("train epll --data . -o new.onnx", ".safetensors"),
        ("flow photo.png uint16.tif", "differ in shape"),
        ("flow photo.png moved.png -o photo.flo --force", "never overwritten"),
    ],
)
def test_invalid_input_prints_one_error_line_and_writes_nothing(command, message, capfd):
    before = snapshot_directory()
    assert main(command.split()) != 0
    (line,) = (text for text in capfd.readouterr().err.splitlines() if not text.startswith("Compiling"))
    assert message in line
    assert snapshot_directory() == before


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "patchprior", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "idealize" in process.stdout
    assert "numpy" not in process.stderr


def run_with_json(command, capsys):
    assert main([*command.split(), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_unreadable_file_does_not_abort_batch(capfd):
    write_image("more/photo.png", read_image("moved.png"))
    assert main("denoise photo.png truncated.png absent.png more uint16.tif -o out --prior tv --quiet".split()) == 1
    captured = capfd.readouterr()
    assert (captured.out, len(captured.err.splitlines())) == ("", 2)
    assert sorted(path.as_posix() for path in Path("out").rglob("*.*")) == [
        "out/more/photo.png",
        "out/photo.png",
        "out/uint16.tif",
    ]


def test_two_inputs_never_share_an_output(color_image, capsys):
    PIL.Image.fromarray(color_image).save("a.gif")
    write_image("a.gif.png", color_image)
    assert main("denoise a.gif a.gif.png -o out --prior tv --force".split()) == 1
    assert "another input's result" in capsys.readouterr().err
    assert main("idealize a.gif photo.png moved.png a.gif.png -o warped --prior tv --iterations 1".split()) == 0
    assert len(list(Path("warped").glob("*-idealized.png"))) == 4


def test_commands_process_each_plane_of_a_stack(gray_image):
    stack = np.array([[add_gaussian_noise(gray_image[:40, :48], sigma) for sigma in (5, 30)]] * 3)
    tifffile.imwrite("stack.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    assert main("denoise stack.tif -o clean.tif --sigma 9 --prior tv --residual removed.tif".split()) == 0
    np.testing.assert_array_equal(tifffile.imread("clean.tif")[2, 1], patchprior.denoise(stack[2, 1], 9, "tv"))
    np.testing.assert_allclose(tifffile.imread("clean.tif") + tifffile.imread("removed.tif"), stack, atol=1e-4)
    assert main("upscale stack.tif -o upscaled.tif --uncertainty uncertainty.tif".split()) == 0
    np.testing.assert_array_equal(tifffile.imread("upscaled.tif")[1, 1], patchprior.upscale(stack[1, 1], 2))
    assert main("idealize stack.tif --prior tv --iterations 1".split()) == 0
    assert tifffile.imread("out/stack-tv-idealized.tif").shape == stack.shape


def test_saved_shared_noise_model_reproduces_the_result(capsys):
    fitted = run_with_json(
        "denoise uint16.tif -o a.tif --save-noise noise.json --shared-noise --dtype float32", capsys
    )["results"][0]
    assert (
        run_with_json("denoise uint16.tif -o b.tif --noise noise.json --dtype float32", capsys)["results"][0] == fitted
    )
    np.testing.assert_array_equal(read_image("a.tif"), read_image("b.tif"))
    assert read_image("a.tif").dtype == np.float32


def test_implausibly_small_sigma_prints_warning(capsys):
    assert main("denoise uint16.tif -o a.tif --sigma 0.04 --prior tv".split()) == 0
    assert "warning: sigma is 0.04" in capsys.readouterr().err


def test_custom_model_accepts_settings(color_image):
    Path("custom.py").write_text("def build():\n    return lambda image: image - image.clip(0, 204)\n")
    assert (
        main(
            [
                "denoise",
                "photo.png",
                "-oa.png",
                "--sigma=5",
                "--prior=custom.py:build,predicts=noise,value_range=(0,255)",
            ]
        )
        == 0
    )
    np.testing.assert_array_equal(read_image("a.png"), color_image.clip(0, 204))


def test_compare_reports_shared_strength(capsys):
    command = (
        "compare photo.png --crop 8,8,48,48 --prior tv --prior nlm,radius=3 --iterations 2 --strength 20 --impulse 5,9"
    )
    record = run_with_json(command, capsys)
    assert [result["strength"] for result in record["results"][:2]] == [20, 20]
    assert "one shared sigma of 20" in Path("out/settings.csv").read_text()
    assert {"out/report.html", "out/matrix.pdf", "out/impulse.png"} <= set(record["files"])


def test_law_fitted_by_stats_configures_adaptive_nlm(image_directory, capsys):
    assert "out/neighbors.pdf" in run_with_json(f"stats {image_directory} --samples 8", capsys)["files"]
    assert main("denoise photo.png -o a.png --sigma 9 --prior nlm-adaptive,law=out/law.json".split()) == 0
    prior = patchprior.NonLocalMeans(radius="adaptive", law=patchprior.RecurrenceLaw.load("out/law.json"))
    np.testing.assert_array_equal(read_image("a.png"), prior(read_image("photo.png"), 9))

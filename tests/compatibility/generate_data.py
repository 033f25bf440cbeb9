"""Write `data/` with release 0.1.0. Its output is committed, and no later version may regenerate it.

    git archive --prefix=release/ fc48d25 | tar -x -C out
    ORT_DISABLE_TELEMETRY=1 PYTHONPATH=out/release/src python -m tests.compatibility.generate_data

The files have the release's layout and synthetic values, which compress well and owe nothing to training data.
"""

import itertools
import lzma
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import safetensors.numpy
from skimage import data

import patchprior
from tests.compatibility import cases
from tests.compatibility.cases import DATA_DIRECTORY, TRAINING_DIRECTORY, WEIGHT_FILES

RELEASED_WEIGHTS_DIRECTORY = Path(patchprior.__file__).parent / "weights/files"
PERIOD = 251  # A prime, so that the rows of a tensor differ.


def create_tensor(name, template, rng):
    """Return periodic values of the shape and dtype of `template`, in the range that the tensor `name` needs."""
    values = np.resize(rng.normal(size=PERIOD), template.shape)
    if name == "covariances":
        lags = np.abs(np.subtract.outer(np.arange(8), np.arange(8)))
        parameters = rng.uniform([3, 0.3, 0.3], [7, 0.9, 0.9], (len(template), 3))
        values = np.rint([np.exp(scale) * np.kron(y**lags, x**lags) + 8 * np.eye(64) for scale, y, x in parameters])
    elif name == "weights":
        values = np.exp(values) / np.exp(values).sum()
    elif name == "atoms":
        values = np.rint(rng.normal(0, 4, template.shape))  # Not periodic: equal atoms would tie in sparse coding.
        values /= np.linalg.norm(values, axis=1, keepdims=True)
    elif name == "filters":
        values = (values - values.mean(axis=(-2, -1), keepdims=True)) / 5
    elif name == "pulls":
        response = np.linspace(-1, 1, template.shape[-1])
        values = rng.integers(1, 4, (*template.shape[:-1], 1)) * response * (1 - np.abs(response))
    elif name in ("alphas", "fidelities") or name.endswith("exp_avg_sq"):
        values = np.exp(values / 4) / 4
    elif name.endswith("log_alphas"):
        values = values / 4 - 2
    else:
        values *= 0.6 / np.sqrt(template.size / len(template))
    return values.astype(template.dtype)


def compress_file(name, content):
    (DATA_DIRECTORY / f"{name}.xz").write_bytes(lzma.compress(content, preset=6))


def write_weights(prior, rng):
    template_path = RELEASED_WEIGHTS_DIRECTORY / WEIGHT_FILES[prior]
    header = {"prior": prior, "command": f"patchprior train {prior}", "data": "synthetic", "format_version": "1"}
    if template_path.suffix == ".onnx":
        model = onnx.load(template_path)
        for initializer in model.graph.initializer:
            if initializer.name.startswith("network."):
                tensor = create_tensor(initializer.name, onnx.numpy_helper.to_array(initializer), rng)
                initializer.CopyFrom(onnx.numpy_helper.from_array(tensor, initializer.name))
        onnx.helper.set_model_props(model, header)
        content = model.SerializeToString()
    else:
        templates = sorted(safetensors.numpy.load_file(template_path).items())
        content = safetensors.numpy.save({name: create_tensor(name, value, rng) for name, value in templates}, header)
    compress_file(WEIGHT_FILES[prior], content)


def write_checkpoint(prior, directory, rng):
    output_path = directory / WEIGHT_FILES[prior]
    with mock.patch("time.monotonic", itertools.count(step=60).__next__):  # The release saves every 20 seconds.
        next(patchprior.training_steps(prior, TRAINING_DIRECTORY, output_path, steps=cases.TRAINING_STEP_COUNT))
    with safetensors.safe_open(f"{output_path}.checkpoint", "numpy") as checkpoint:
        header = checkpoint.metadata()
        templates = sorted(checkpoint.get_tensors().items())
    tensors = {
        name: np.full_like(template, cases.TRAINING_STEP_COUNT - 1)
        if name.endswith(("step", "steps"))
        else create_tensor(name, template, rng)
        for name, template in templates
    }
    compress_file(f"{output_path.name}.checkpoint", safetensors.numpy.save(tensors, header))


def write_documents():
    correlation = ((1, 0.4, 0.05), (0.25, 0.1, 0))
    noise_models = {
        "gain": patchprior.NoiseModel([patchprior.ChannelNoise(gain=3, offset=10, read_noise=6)]),
        "correlation": patchprior.NoiseModel([patchprior.ChannelNoise(read_noise=20, correlation=correlation)]),
        "opponent": patchprior.NoiseModel(
            [patchprior.ChannelNoise(read_noise=sigma) for sigma in (16, 20, 24)],
            opponent=[((1.8, 0.4), (0.3, 0.1)), ((0.7, 0.2), (0.2, 0.05)), ((0.5,),)],
        ),
    }
    for name, noise_model in noise_models.items():
        noise_model.save(DATA_DIRECTORY / f"noise-{name}.json")
    patchprior.RecurrenceLaw((0.01, 0.2, -0.1), (0.002, 0.25, -0.3), 14.0, 0.125).save(DATA_DIRECTORY / "law.json")


def main(directory):
    rng = np.random.default_rng(0)
    TRAINING_DIRECTORY.mkdir(parents=True, exist_ok=True)
    patchprior.write_image(TRAINING_DIRECTORY / "0.png", data.camera()[60:316:2, 160:416:2])
    clean_image = data.astronaut()[60:140:2, 170:266:2]
    noisy_image = clean_image + rng.normal(0, cases.SIGMA, clean_image.shape)
    np.save(DATA_DIRECTORY / "noisy.npy", noisy_image.round().astype(np.int16))
    write_documents()
    expected = {f"noise-{name}": cases.apply_noise_model(name) for name in cases.NOISE_MODELS}
    expected["law"] = cases.evaluate_recurrence_law()
    for prior, name in WEIGHT_FILES.items():
        write_weights(prior, rng)
        expected[prior] = cases.apply_weights(prior, cases.decompress_file(name, directory))
    for prior in cases.CHECKPOINT_PRIORS:
        write_checkpoint(prior, directory, rng)
        _, weights_path = cases.resume_training(prior, directory)
        expected[f"resumed-{prior}"] = cases.apply_weights(prior, weights_path)
    np.savez_compressed(DATA_DIRECTORY / "expected.npz", **expected)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))

"""What is computed from each file of release 0.1.0. The generator and the tests share these calls."""

import lzma
from pathlib import Path

import numpy as np

import patchprior

DATA_DIRECTORY = Path(__file__).with_name("data")
TRAINING_DIRECTORY = DATA_DIRECTORY / "training-images"
WEIGHT_FILES = {
    **{prior: f"{prior}.safetensors" for prior in ("ksvd", "epll", "foe", "shrinkage-fields", "mlp")},
    **{prior: f"{prior}.onnx" for prior in ("auto", "auto-colour", "upscale")},
}
CHECKPOINT_PRIORS = ("ksvd", "foe", "auto")
TRAINING_STEP_COUNT = 20
"""Each checkpoint is one step short of this."""
NOISE_MODELS = ("gain", "correlation", "opponent")
SIGMA = 20


def read_noisy_image(*, is_color):
    """Return a 40x48 float32 image in 8-bit intensity units."""
    return np.load(DATA_DIRECTORY / "noisy.npy")[..., slice(None) if is_color else 1].astype(np.float32)


def decompress_file(name, output_directory):
    output_path = output_directory / name
    output_path.write_bytes(lzma.decompress((DATA_DIRECTORY / f"{name}.xz").read_bytes()))
    return output_path


def apply_weights(prior, path):
    image = read_noisy_image(is_color=prior == "auto-colour")
    if prior == "upscale":
        return patchprior.upscale(image[:24, :24], 2, weights=path)
    return patchprior.denoise(image, SIGMA, patchprior.load_prior(path))


def resume_training(prior, output_directory):
    """Return the numbers of the steps that ran, and the path of the finished weights."""
    decompress_file(f"{WEIGHT_FILES[prior]}.checkpoint", output_directory)
    output_path = output_directory / WEIGHT_FILES[prior]
    steps = patchprior.training_steps(prior, TRAINING_DIRECTORY, output_path, steps=TRAINING_STEP_COUNT)
    return [progress.step for progress in steps], output_path


def apply_noise_model(name):
    noise_model = patchprior.NoiseModel.load(DATA_DIRECTORY / f"noise-{name}.json")
    return patchprior.denoise(read_noisy_image(is_color=name == "opponent"), prior="bm3d", noise=noise_model)


def evaluate_recurrence_law():
    """Return search radii and neighbor counts, on a grid of arguments and gradients."""
    law = patchprior.RecurrenceLaw.load(DATA_DIRECTORY / "law.json")
    arguments = np.array([[4], [16], [64]])
    gradients = np.array([0, 10, 40])
    functions = patchprior.search_radius, patchprior.expected_neighbors
    return np.stack([function(arguments, gradients, law=law) for function in functions])

import contextlib
import itertools

import numpy as np
import pytest

from patchprior import InputError, denoise, describe_weights, load_prior, train, training_steps
from patchprior.cli.app import main
from patchprior.io.weights import Weights, write_weights
from patchprior.training import loop
from patchprior.training.dataset import TrainingSet
from patchprior.training.registry import TRAINING_TARGETS, create_trainer
from tests.helpers import add_gaussian_noise, compute_psnr


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr("patchprior.training.epll._BATCH_SIZE", 3000)
    monkeypatch.setattr("patchprior.training.ksvd._BATCH_SIZE", 3000)
    with contextlib.suppress(ImportError):
        from patchprior.training import blind, guided, mlp, upscaler

        monkeypatch.setattr("patchprior.training.synthesis.crops.GRAPHICS_PER_PHOTOGRAPH", 1)
        monkeypatch.setattr(mlp.MLPModel, "batch_size", 256)
        monkeypatch.setattr(blind.BlindDenoiserModel, "cpu_crop_size", 32)
        monkeypatch.setattr(upscaler.UpscalerModel, "cpu_crop_size", 16)
        for name, value in {"batch_size": 24, "crop_size": 64, "example_size": 48, "pool_size": 4}.items():
            monkeypatch.setattr(guided.GuidedModel, name, value)
            monkeypatch.setattr(guided.GuidedUpscalerModel, name, value)


def open_trainer(prior, format_version=None, device="cpu"):
    if TRAINING_TARGETS[prior].needs_torch:
        pytest.importorskip("torch")
    format_version = format_version or TRAINING_TARGETS[prior].format_version
    return contextlib.closing(create_trainer(prior, format_version, 0, device))


def run_steps(trainer, image_directory, step_count):
    """Return the losses on one repeated batch, so that only learning can change them."""
    dataset = TrainingSet(sorted(image_directory.iterdir()))
    return [trainer.train_step(dataset, np.random.default_rng(0), 0, 100) for _ in range(step_count)]


@pytest.mark.parametrize(("prior", "format_version"), [*((prior, None) for prior in TRAINING_TARGETS), ("upscale", 1)])
def test_training_lowers_loss_and_updates_every_parameter(prior, format_version, image_directory):
    with open_trainer(prior, format_version) as trainer:
        (initial_loss,) = run_steps(trainer, image_directory, 1)
        initial_weights = trainer.export_weights()
        losses = run_steps(trainer, image_directory, 10 if TRAINING_TARGETS[prior].needs_torch else 3)

    assert losses[-1] < initial_loss
    assert not [
        name for name, tensor in trainer.export_weights().items() if np.array_equal(tensor, initial_weights[name])
    ]


@pytest.mark.cuda
@pytest.mark.parametrize("prior", [prior for prior, target in TRAINING_TARGETS.items() if target.needs_torch])
def test_replayed_cuda_graph_lowers_loss(prior, image_directory, monkeypatch):
    monkeypatch.setattr("patchprior.training.gradient_descent._SYNCHRONIZATION_INTERVAL", 1)
    monkeypatch.setattr("patchprior.training.guided.GuidedModel.crop_size", 32)
    with open_trainer(prior, device="cuda") as trainer:
        losses = run_steps(trainer, image_directory, 15)

    assert losses[-1] < losses[4]


def test_divergence_in_the_last_update_writes_no_weights(image_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("patchprior.training.ksvd.update_dictionary", lambda atoms, *_: (atoms * np.nan, 1.0))

    with pytest.raises(InputError, match="diverged at step 0"):
        train("ksvd", image_directory, tmp_path / "ksvd.safetensors", steps=1)
    assert not (tmp_path / "ksvd.safetensors").exists()


@pytest.mark.parametrize("prior", ["foe", "shrinkage-fields", "mlp"])
def test_inference_code_equals_trained_model(prior, image_directory, gray_image, tmp_path):
    torch = pytest.importorskip("torch")
    with open_trainer(prior) as trainer:
        run_steps(trainer, image_directory, 3)
    write_weights(tmp_path / "weights.safetensors", Weights(prior, trainer.export_weights(), "", ""))
    learned_prior = load_prior(tmp_path / "weights.safetensors")
    size = trainer.model.crop_size
    noisy = (add_gaussian_noise(gray_image[:size, :size], 25) / 25).astype(np.float32)
    noisy -= noisy.mean()
    interior = (slice(trainer.model.inset, -trainer.model.inset),) * 2

    expected = trainer.model(torch.tensor(noisy[None])).numpy(force=True).reshape(-1, *noisy[interior].shape)[-1]
    if prior == "mlp":
        output = learned_prior.predict_centers(noisy.reshape(1, -1)).reshape(expected.shape)
    elif prior == "foe":
        output = type(learned_prior)(weights=learned_prior.weights, iterations=24).denoise_plane(noisy)[interior]
    else:
        output = learned_prior.denoise_plane(noisy)[interior]

    assert np.abs(output - expected).mean() < 0.05 * np.abs(expected - noisy[interior]).mean()


def test_exported_blind_denoiser_equals_trained_module(image_directory, color_image, tmp_path):
    torch = pytest.importorskip("torch")
    from patchprior.backends.onnx.network import Network
    from patchprior.backends.torch.export import write_network

    with open_trainer("auto-blind") as trainer:
        run_steps(trainer, image_directory, 5)
    write_network(tmp_path / "blind.onnx", Weights("auto-blind", trainer.export_weights(), "", "", 2))
    network = Network("auto-blind", tmp_path / "blind.onnx")
    image = color_image.transpose(2, 0, 1) / np.float32(255)
    is_color = np.ones((1, 1, 1), np.float32)
    modules = trainer.model.network.eval()

    noise_map, *_ = network.run("estimator", image=image, is_color=is_color)
    denoised, *_ = network.run("remover", image=image, noise_map=noise_map, is_color=is_color)

    image_batch, map_batch, color_batch = (torch.tensor(array[None]) for array in (image, noise_map, is_color))
    np.testing.assert_allclose(noise_map, modules["estimator"](image_batch, color_batch)[0][0].detach(), rtol=0.01)
    expected = modules["remover"](image_batch, map_batch, color_batch)[0].numpy(force=True)
    assert np.abs(denoised - expected).max() < 0.02 * np.abs(expected - image).max()


@pytest.mark.parametrize("prior", ["ksvd", "foe"])
def test_resumed_run_equals_uninterrupted_run(prior, image_directory, tmp_path, monkeypatch):
    if prior == "foe":
        pytest.importorskip("torch")
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_SECONDS", 0)
    uninterrupted_path = tmp_path / "uninterrupted.safetensors"
    resumed_path = tmp_path / "resumed.safetensors"
    train(prior, image_directory, uninterrupted_path, steps=4)
    list(itertools.islice(training_steps(prior, image_directory, resumed_path, steps=4), 2))

    with pytest.raises(InputError, match="other images or settings"):
        train(prior, image_directory, resumed_path, steps=4, seed=1)
    assert [progress.step for progress in training_steps(prior, image_directory, resumed_path, steps=4)] == [3, 4]
    np.testing.assert_equal(load_prior(resumed_path).tensors, load_prior(uninterrupted_path).tensors)


def run_train_command(path, image_directory):
    arguments = ["train", path.stem, "--data", str(image_directory), "-o", str(path), "--steps", "3"]
    assert main([*arguments, "--credit", "own images"]) == 0
    assert describe_weights(path).data.endswith("; own images")
    assert str(path.parent.parent).encode() not in path.read_bytes()


def test_train_command_writes_dictionary_and_figure(image_directory, tmp_path, gray_image):
    run_train_command(tmp_path / "ksvd.safetensors", image_directory)

    assert compute_psnr(denoise(add_gaussian_noise(gray_image, 25), 25, tmp_path / "ksvd.safetensors"), gray_image) > 27
    assert (tmp_path / "ksvd-learned.png").exists()


def test_trained_network_corrects_bm3d_and_can_be_fine_tuned(image_directory, tmp_path, gray_image):
    torch = pytest.importorskip("torch")
    from patchprior.backends.torch.export import read_network
    from patchprior.priors.bm3d import BM3D
    from patchprior.priors.guided import compute_guided_input

    path = tmp_path / "auto.onnx"
    run_train_command(path, image_directory)
    noisy = (add_gaussian_noise(gray_image, 25) / 255).astype(np.float32)
    estimate, features, _ = compute_guided_input(BM3D().warm(), noisy[None], 0.1, 2)
    expected_correction = 0.1 * read_network(path)(torch.tensor(features[None]))[0, 0].numpy()

    correction = denoise(noisy, 0.1, path) - estimate[0]

    is_large = np.abs(expected_correction) > 0.2 * np.abs(expected_correction).max()
    weights = correction[is_large] / expected_correction[is_large]  # Under 1 where the image is periodic.
    assert weights.min() > -0.01
    assert weights.max() == pytest.approx(1, abs=0.01)
    with contextlib.closing(create_trainer("auto", 2, 1, start_from=path)) as trainer:
        np.testing.assert_array_equal(trainer.export_weights()["0.weight"], read_network(path)[0].weight)


@pytest.mark.parametrize("prior", ["ksvd", "epll"])
def test_numpy_trainers_reject_device(prior, image_directory, tmp_path):
    with pytest.raises(InputError, match="trains on the CPU"):
        train(prior, image_directory, tmp_path / "weights.safetensors", device="cuda")

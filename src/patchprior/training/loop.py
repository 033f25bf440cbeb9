"""The training loop, which is seeded and resumes from checkpoints."""

import contextlib
import shlex
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from patchprior._utils.blas import limit_blas_threads
from patchprior._utils.errors import InputError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.validation import validate_choice, validate_integer
from patchprior.backends.onnx.network import read_network_metadata
from patchprior.io.discovery import find_image_files
from patchprior.io.weights import Weights, read_weights, write_weights
from patchprior.training.dataset import TrainingSet
from patchprior.training.registry import TRAINING_TARGETS, create_trainer

_CHECKPOINT_INTERVAL_SECONDS = 20


class TrainingProgress(NamedTuple):
    """The state after one step."""

    step: int
    """The completed steps, including those of a resumed run."""
    steps: int
    loss: float


def train(
    prior: str,
    data: PathLike,
    output: PathLike,
    *,
    steps: int | None = None,
    seed: int = 0,
    credit: str = "",
    start_from: PathLike | None = None,
    device: str | None = None,
    workers: int | None = None,
) -> None:
    """Train a learned prior or a network on clean images, and write its weights for `load_prior`.

    An interrupted run resumes from its checkpoint beside `output`, if its images and settings are unchanged.

    Parameters
    ----------
    prior : str
        ``"ksvd"``, ``"epll"``, ``"foe"``, ``"shrinkage-fields"``, ``"mlp"``, or one of the networks ``"auto"``,
        ``"auto-colour"``, ``"auto-blind"`` and ``"upscale"``.
    data : path-like
        A directory of clean images.
    output : path-like
        An ``.onnx`` file for a network, and a ``.safetensors`` file otherwise.
    steps : int, optional
        The number of batches. The default depends on `prior`.
    seed : int
        Seeds the initialization and the batches.
    credit : str
        The images' source and terms. It is stored with the weights.
    start_from : path-like, optional
        A network to fine-tune. The output keeps its architecture and format version.
    device : str, optional
        A PyTorch device, such as ``"cuda"``.
    workers : int, optional
        Maximum number of threads.

    Examples
    --------
    >>> patchprior.write_image("data/0.png", np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8))
    >>> patchprior.train("ksvd", "data", "atoms.safetensors", steps=1)
    >>> patchprior.describe_weights("atoms.safetensors").prior
    'ksvd'
    """
    for _ in training_steps(
        prior,
        data,
        output,
        steps=steps,
        seed=seed,
        credit=credit,
        start_from=start_from,
        device=device,
        workers=workers,
    ):
        pass


def training_steps(
    prior: str,
    data: PathLike,
    output: PathLike,
    *,
    steps: int | None = None,
    seed: int = 0,
    credit: str = "",
    start_from: PathLike | None = None,
    device: str | None = None,
    workers: int | None = None,
) -> Iterator[TrainingProgress]:
    """Train as `train` does, and yield after each step.

    Parameters
    ----------
    prior, data, output, steps, seed, credit, start_from, device, workers
        As for `train`.

    Yields
    ------
    step, steps : int
        The completed and the total number of steps.
    loss : float
        The latest training loss.

    Examples
    --------
    >>> patchprior.write_image("data/0.png", np.random.default_rng(0).integers(256, size=(64, 64), dtype=np.uint8))
    >>> next(patchprior.training_steps("ksvd", "data", "atoms.safetensors", steps=5))[:2]
    (1, 5)
    """
    validate_choice("prior to train", prior, tuple(TRAINING_TARGETS))
    target = TRAINING_TARGETS[prior]
    steps = target.step_count if steps is None else steps
    validate_integer("steps", steps, 1)
    validate_integer("seed", seed, 0, 2**63 - 1)
    suffix = ".onnx" if target.is_network else ".safetensors"
    if Path(output).suffix != suffix:
        raise InputError(f"output must end in {suffix} for prior={prior!r}; got {quote_path(output)}")
    initial_weights = None if start_from is None else _read_initial_weights(prior, start_from)
    # Only the last parts of the paths are recorded: weights get shared, and a full path can identify its owner.
    arguments = prior, "--data", Path(data).resolve().name, "-o", Path(output).name, "--steps", steps, "--seed", seed
    command = shlex.join(["patchprior", "train", *map(str, arguments), *(["--device", device] if device else [])])
    if start_from is not None and initial_weights is not None:
        command = f"{initial_weights.command} && {command} --start-from {shlex.quote(Path(start_from).name)}"
    checkpoint_path = Path(f"{output}.checkpoint")
    checkpoint = read_weights(checkpoint_path) if checkpoint_path.exists() else None
    format_version = (checkpoint or initial_weights or target).format_version
    with limit_workers(workers):
        trainer = create_trainer(prior, format_version, seed, device or "cpu", start_from)
        dataset = TrainingSet(find_image_files([data]))
    header = Weights(f"checkpoint of {prior}", {}, command, dataset.description, format_version)
    with contextlib.closing(trainer):
        first_step = 0
        if checkpoint is not None:
            _validate_checkpoint(checkpoint_path, checkpoint, header)
            state = dict(checkpoint.tensors)
            first_step = int(state.pop("steps")[0])
            trainer.load_state(state)
        save_time = time.monotonic()
        for step in range(first_step, steps):
            with limit_workers(workers), limit_blas_threads():
                loss = trainer.train_step(dataset, np.random.default_rng([seed, step]), step, steps)
            _validate_finite([loss], step, seed)
            if time.monotonic() - save_time >= _CHECKPOINT_INTERVAL_SECONDS:
                state = {**trainer.get_state(), "steps": np.array([step + 1])}
                write_weights(checkpoint_path, header._replace(tensors=state))
                save_time = time.monotonic()
            yield TrainingProgress(step + 1, steps, loss)
    tensors = trainer.export_weights()
    _validate_finite(tensors.values(), steps - 1, seed)  # The latest loss precedes the last update.
    sources = [initial_weights.data] if initial_weights else []
    sources.append(f"{dataset.description}; {credit}" if credit else dataset.description)
    data_description = "; then ".join(dict.fromkeys(sources))
    _write_output(output, Weights(prior, tensors, command, data_description, format_version))
    checkpoint_path.unlink(missing_ok=True)


def _read_initial_weights(prior: str, path: PathLike) -> Weights:
    if not TRAINING_TARGETS[prior].is_network:
        raise InputError(f"start_from applies only to networks, not to prior={prior!r}")
    weights = read_network_metadata(path)
    if weights.prior != prior:
        raise InputError(f"start_from={quote_path(path)} holds weights for {weights.prior!r}, not {prior!r}")
    return weights


def _validate_checkpoint(path: Path, checkpoint: Weights, expected_header: Weights) -> None:
    if checkpoint._replace(tensors={}) != expected_header:
        raise InputError(
            f"{path.name!r} is from other images or settings ({checkpoint.command!r}); "
            "run that command to finish it, delete it, or choose another output"
        )


def _validate_finite(values: Iterable[ArrayLike], step: int, seed: int) -> None:
    if not all(np.isfinite(value).all() for value in values):
        raise InputError(f"training diverged at step {step} with seed={seed}; try another seed")


def _write_output(path: PathLike, weights: Weights) -> None:
    if not TRAINING_TARGETS[weights.prior].is_network:
        return write_weights(path, weights)
    from patchprior.backends.torch.export import write_network

    return write_network(path, weights)

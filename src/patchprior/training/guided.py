"""Training the networks that correct an internal estimate. The estimate is computed on the CPU, in the background."""

from abc import abstractmethod
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import ClassVar

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from patchprior._utils.parallelism import get_worker_count, limit_workers
from patchprior._utils.typing import Array
from patchprior.backends.torch.unet import run_mixed_precision
from patchprior.image.color import to_opponent
from patchprior.image.resampling import resize_planes
from patchprior.priors.bm3d import BM3D
from patchprior.priors.guided import compute_guided_input
from patchprior.restoration.upscaling.guided import compute_upscaling_features, upscale_internally
from patchprior.training.dataset import TYPICAL_SIGMA, TrainingSet
from patchprior.training.networks import NetworkModel
from patchprior.training.synthesis.scenes import draw_scene


class GuidedModel(NetworkModel):
    """Crops come from a ring buffer of examples on the device, which worker threads refill."""

    batch_size = 48
    crop_size = 128
    example_size: ClassVar = 256
    pool_size: ClassVar = 2048
    examples_per_step: float

    def __init__(self, name: str, format_version: int, seed: int) -> None:
        super().__init__(name, format_version, seed)
        self._input_count = self.network.get_parameter("0.weight").shape[1]
        self._output_count = len(self.network.get_parameter("2.weight")) // 4
        shape = self.pool_size, self.example_size, self.example_size, self._input_count + self._output_count + 1
        self.pool = nn.Buffer(torch.empty(shape, dtype=torch.float16), persistent=False)
        self._executor = ThreadPoolExecutor(get_worker_count())
        self._pending_examples = deque[Future[Array]]()
        self._next_index = 0

    @abstractmethod
    def create_example(self, dataset: TrainingSet, rng: Generator) -> tuple[Array, Array, Array]:
        """Return the network's input, its target, and the weight of its error."""

    def configure_for_cpu(self) -> None:
        """Take small steps: on a CPU, many of them train faster than a few large ones."""
        self.batch_size //= 6
        self.crop_size //= 2
        self.examples_per_step /= 4

    def sample_batch(self, dataset: TrainingSet, rng: Generator, step: int) -> tuple[Array, ...]:
        """Refill the pool, and return each crop's pool index, corner and orientation."""
        example_count = self.batch_size + min(step, self.pool_size // 4) + int(step * self.examples_per_step)
        self._next_index = max(self._next_index, example_count - self.pool_size)
        while self._next_index < example_count:
            while len(self._pending_examples) < 4 * get_worker_count():
                example_index = self._next_index + len(self._pending_examples)
                self._pending_examples.append(self._executor.submit(self._pack_example, dataset, example_index))
            example = torch.from_numpy(self._pending_examples.popleft().result())
            example = example.pin_memory() if self.pool.is_cuda else example
            self.pool[self._next_index % self.pool_size].copy_(example, non_blocking=True)
            self._next_index += 1
        corner_count = self.example_size - self.crop_size + 1
        upper_bounds = [min(example_count, self.pool_size), corner_count, corner_count, 2, 2, 2]
        return (rng.integers(upper_bounds, size=(self.batch_size, len(upper_bounds))),)

    def _pack_example(self, dataset: TrainingSet, example_index: int) -> Array:
        with limit_workers(1):
            planes = np.concatenate(self.create_example(dataset, np.random.default_rng([self.seed, example_index, 1])))
        return planes.transpose(1, 2, 0).astype(np.float16, order="C")

    def compute_loss(self, *batch: Tensor) -> Tensor:
        """Return the weighted mean squared error on the crops that `batch` addresses."""
        pool_index, top, left, flip_y, flip_x, transpose = batch[0].T[..., None, None]
        offsets = torch.arange(self.crop_size, device=pool_index.device)
        y = top + torch.where(flip_y > 0, offsets.flip(0)[:, None], offsets[:, None])
        x = left + torch.where(flip_x > 0, offsets.flip(0), offsets)
        crops = self.pool[pool_index, torch.where(transpose > 0, x, y), torch.where(transpose > 0, y, x)]
        channel_counts = [self._input_count, self._output_count, 1]
        features, target, weight = torch.split(crops.permute(0, 3, 1, 2).float(), channel_counts, 1)
        output = run_mixed_precision(self.network, features)
        return nn.functional.mse_loss(weight * output, weight * target)

    def close(self) -> None:
        """Stop creating examples."""
        self._executor.shutdown(wait=False, cancel_futures=True)


class GuidedDenoiserModel(GuidedModel):
    """Predicts the error of BM3D under white Gaussian noise."""

    def __init__(self, name: str, format_version: int, seed: int) -> None:
        super().__init__(name, format_version, seed)
        self.examples_per_step = 0.6 if self._output_count == 1 else 0.3

    def create_example(self, dataset: TrainingSet, rng: Generator) -> tuple[Array, Array, Array]:
        """Return the features of a noisy scene, and BM3D's error in units of sigma."""
        channel_count = self._output_count
        clean: Array = draw_scene(dataset.images, channel_count, self.example_size, 0.12, rng) / 255
        is_typical = rng.random() < 0.7
        sigma = float(TYPICAL_SIGMA * np.exp(rng.normal(0, 0.35)) if is_typical else 1.5 * 70 ** rng.random()) / 255
        # Occasionally the stated sigma is wrong.
        true_sigma = sigma * (rng.uniform(0.5, 1.1) if rng.random() < 0.04 else 1)
        noisy: Array = clean + np.float32(true_sigma) * rng.standard_normal(clean.shape, np.float32)
        estimate, features, _ = compute_guided_input(BM3D().warm(), noisy, sigma, self.format_version)
        error = (clean - estimate) / np.float32(sigma)
        target = to_opponent(error) if channel_count == 3 else error
        # Each example counts by its relative error, as in a mean of PSNRs.
        weight = np.full_like(target[:1], (np.square(target).mean() + 0.03 / channel_count) ** -0.5)
        return features, target, weight


class GuidedUpscalerModel(GuidedModel):
    """Predicts the error of upscaling from internal examples. It continues upscaler files of format 1."""

    example_size: ClassVar = 192
    pool_size: ClassVar = 4096
    examples_per_step = 0.15

    def create_example(self, dataset: TrainingSet, rng: Generator) -> tuple[Array, Array, Array]:
        """Return the features of a reduced scene, and the internal estimate's error."""
        original = draw_scene(dataset.images, 1, self.example_size, 0.06, rng)
        scale = rng.integers(2, 5) if rng.random() < 0.75 else 1.1 * 7.3 ** rng.random()
        reduced = np.rint(resize_planes(original, (round(self.example_size / scale),) * 2))
        estimate, _ = upscale_internally(reduced, self.example_size / reduced.shape[1])
        features, unit = compute_upscaling_features(reduced, estimate)
        error = original - estimate
        return features, (error / unit).clip(-100, 100), unit / np.sqrt(np.square(error).mean() + 4)

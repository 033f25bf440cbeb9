"""Training a PyTorch model by gradient descent, on any device."""

import contextlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from patchprior._utils.typing import Array
from patchprior.backends.torch.devices import configure_cudnn, limit_torch_threads
from patchprior.backends.torch.graphs import capture_graph
from patchprior.io.weights import Tensors
from patchprior.training.dataset import TrainingSet
from patchprior.training.trainer import Trainer

_WARMUP_FRACTION = 0.02
_EAGER_STEP_COUNT = 3
"""Steps on CUDA before the graph is captured."""
_SYNCHRONIZATION_INTERVAL = 32
"""Steps on CUDA between reads of the loss."""


class TrainableModel(nn.Module, ABC):
    """A model, with its batches, its loss and its optimizers."""

    batch_size: int
    crop_size: int
    learning_rate: float

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.seed = seed

    @abstractmethod
    def sample_batch(self, dataset: TrainingSet, rng: np.random.Generator, step: int) -> tuple[Array, ...]:
        """Return the arguments of `compute_loss`."""

    @abstractmethod
    def compute_loss(self, *batch: Tensor) -> Tensor:
        """Return the scalar loss, without synchronizing with the host."""

    @abstractmethod
    def export_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that the prior loads."""

    def create_optimizers(self) -> list[torch.optim.Optimizer]:
        """Return optimizers with one parameter group each."""
        return [torch.optim.Adam(self.parameters(), self.learning_rate, (0.9, 0.98))]

    def configure_for_cpu(self) -> None:
        """Reduce the sizes that were set for a GPU."""

    def close(self) -> None:
        """Stop background threads."""


class CropModel(TrainableModel):
    """Maps `(N, crop_size, crop_size)` crops with unit noise to their clean centers."""

    inset: ClassVar[int]
    """The pixels that the output lacks on each side."""

    def sample_batch(self, dataset: TrainingSet, rng: np.random.Generator, step: int) -> tuple[Array, ...]:
        """Return noisy crops, clean crops and loss weights."""
        return dataset.sample_noisy_pairs(self.batch_size, self.crop_size, rng)

    def compute_loss(self, *batch: Tensor) -> Tensor:
        """Return the weighted mean squared error."""
        noisy, clean, weights = batch
        interior = slice(self.inset, -self.inset)
        errors: Tensor = weights * (self(noisy) - clean[:, interior, interior]) ** 2
        return errors.mean()


class GradientDescentTrainer(Trainer):
    """On CUDA, one step is captured as a graph and replayed: launching its small kernels singly is far slower."""

    def __init__(self, build_model: Callable[[int], TrainableModel], seed: int, device: str = "cpu") -> None:
        self._device = torch.device(device)
        self._is_cuda = self._device.type == "cuda"
        with self._enter_seeded_context(seed):
            self.model = build_model(seed).to(self._device)
        if self._device.type == "cpu":
            self.model.configure_for_cpu()
        self._optimizers = self.model.create_optimizers()
        self._inputs: list[Tensor] = []
        self._replay_graph: Callable[[], None] | None = None
        self._graph_outputs: Sequence[Tensor] = ()
        self._learning_rate_factor = torch.ones((), device=self._device)
        self._completed_step_count = 0
        self._latest_loss = 0.0

    @contextlib.contextmanager
    def _enter_seeded_context(self, seed: int) -> Iterator[None]:
        """Limit the threads and seed PyTorch for the block, and restore the caller's random state after it."""
        with limit_torch_threads(), torch.random.fork_rng([self._device] if self._is_cuda else []):
            torch.default_generator.manual_seed(seed)
            with torch.cuda.device(self._device) if self._is_cuda else contextlib.nullcontext():
                if self._is_cuda:
                    torch.cuda.manual_seed(seed)
                yield

    def train_step(self, dataset: TrainingSet, rng: np.random.Generator, step: int, step_count: int) -> float:
        """Take one optimizer step, with a linear warmup and a linear decay of the learning rate."""
        with limit_torch_threads():
            batch = [torch.from_numpy(array) for array in self.model.sample_batch(dataset, rng, step)]
        with self._enter_seeded_context(int(rng.integers(2**62))):
            self._inputs = self._inputs or [torch.empty_like(tensor, device=self._device) for tensor in batch]
            for target, tensor in zip(self._inputs, batch, strict=True):
                target.copy_(tensor, non_blocking=True)
            progress = step / step_count
            self._learning_rate_factor.fill_(min(0.1 + progress / _WARMUP_FRACTION, 1, 1.5 * (1 - progress)))
            (loss,) = self._update_weights_on_cuda() if self._is_cuda else self._update_weights(*self._inputs)
        if not self._is_cuda or self._completed_step_count % _SYNCHRONIZATION_INTERVAL == 0:
            self._latest_loss = float(loss)
        self._completed_step_count += 1
        return self._latest_loss

    def _update_weights(self, *batch: Tensor) -> Sequence[Tensor]:
        """Return the loss before the update, as the only output of a graph."""
        self.model.zero_grad()
        loss = self.model.compute_loss(*batch)
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        for optimizer in self._optimizers:
            learning_rate = optimizer.defaults["lr"] * self._learning_rate_factor
            optimizer.param_groups[0] |= {"lr": learning_rate, "capturable": self._is_cuda}
            optimizer.step()
        return (loss.detach(),)

    def _update_weights_on_cuda(self) -> Sequence[Tensor]:
        if self._replay_graph is None:
            with configure_cudnn(self._device, deterministic=False), warnings.catch_warnings():
                # Adam warns about a capturable step that is not captured, as the eager ones are.
                warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
                if self._completed_step_count < _EAGER_STEP_COUNT:
                    return self._update_weights(*self._inputs)
                self._replay_graph, self._graph_outputs = capture_graph(self._update_weights, self._inputs)
        self._replay_graph()
        return self._graph_outputs

    def export_weights(self) -> Tensors:
        """Return copies of the model's exported tensors."""
        with limit_torch_threads():
            return {name: tensor.numpy(force=True).copy() for name, tensor in self.model.export_tensors().items()}

    def get_state(self) -> Tensors:
        """Return the parameters and the optimizers' state."""
        state = {f"model/{name}": tensor for name, tensor in self.model.state_dict().items()}
        for optimizer_index, optimizer in enumerate(self._optimizers):
            for parameter_index, tensors in optimizer.state_dict()["state"].items():
                state |= {f"{optimizer_index}/{parameter_index}/{name}": tensor for name, tensor in tensors.items()}
        return {name: tensor.numpy(force=True) for name, tensor in state.items()}

    def load_state(self, state: Tensors) -> None:
        """Restore the parameters and the optimizers' state."""
        with limit_torch_threads():
            tensors = {key: torch.tensor(array) for key, array in state.items()}
            self.model.load_state_dict({name: tensors.pop(f"model/{name}") for name in self.model.state_dict()})
            optimizer_states = [optimizer.state_dict() for optimizer in self._optimizers]
            for key, tensor in tensors.items():
                optimizer_index, parameter_index, name = key.split("/")
                optimizer_states[int(optimizer_index)]["state"].setdefault(int(parameter_index), {})[name] = tensor
            for optimizer, optimizer_state in zip(self._optimizers, optimizer_states, strict=True):
                optimizer_state["param_groups"][0]["capturable"] = self._is_cuda
                optimizer.load_state_dict(optimizer_state)

    def close(self) -> None:
        """Stop the model's background threads."""
        self.model.close()

"""The networks that `patchprior train` writes, run in ONNX Runtime or on a PyTorch device."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from patchprior._utils.errors import FileError
from patchprior._utils.paths import PathLike, quote_path
from patchprior._utils.tiling import TileSlices, map_tiles
from patchprior._utils.typing import Array, Planes
from patchprior.backends.onnx.session import OnnxModel
from patchprior.backends.torch.devices import activate_device, configure_cudnn, require_available_device
from patchprior.image.tensors import is_tensor
from patchprior.io.weights import BUNDLED_WEIGHTS_DIRECTORY, Weights, parse_header

STAGE_SELECTOR = "run_estimator"
UPSCALING_FACTORS = 2, 3, 4
"""The scales for which the upscaling network has outputs."""
RECEPTIVE_RADIUS = 112
"""In pixels, of the guided networks."""
_TILE_SIZE = 1200


def get_size_multiple(name: str) -> int:
    """Return the number that the height and width of a network's input must be multiples of."""
    return 16 if name == "auto-blind" else 8


def read_network_metadata(path: PathLike) -> Weights:
    """Return a network's name, training command, data and format version."""
    return parse_header(path, OnnxModel(path).metadata)


class Network:
    """The network `name`, from `path` or from the bundled weights. A wrong file or device raises at once."""

    def __init__(self, name: str, path: PathLike | None = None, device: str = "cpu") -> None:
        require_available_device(device, "onnx")
        if path is not None and (stored_name := read_network_metadata(path).prior) != name:
            raise FileError(f"{quote_path(path)} holds weights for {stored_name!r}, not {name!r}")
        self.size_multiple = get_size_multiple(name)
        self._name = name
        self._custom_path = None if path is None else Path(path).absolute()
        self._device = device

    def __getstate__(self) -> dict[str, Any]:
        """Omit the loaded network, so that another machine finds the bundled weights in its own installation."""
        return {name: value for name, value in vars(self).items() if name not in ("_model", "_module")}

    @functools.cached_property
    def format_version(self) -> int:
        """The file's format version, which determines the network's inputs and outputs."""
        return parse_header(self._model.path, self._model.metadata).format_version

    @functools.cached_property
    def _model(self) -> OnnxModel:
        return OnnxModel(self._custom_path or BUNDLED_WEIGHTS_DIRECTORY / f"{self._name}.onnx")

    @functools.cached_property
    def _module(self) -> Any:
        from patchprior.backends.torch.export import read_network

        return read_network(self._model.path).to(self._device)

    def pad_planes(self, planes: Planes, mode: Literal["constant", "symmetric"] = "symmetric") -> Planes:
        """Return `planes`, extended at the bottom and right to a size that the network accepts."""
        padding = [(0, -length % self.size_multiple) for length in planes.shape[1:]]
        return np.pad(planes, [(0, 0), *padding], mode)

    def run(self, stage: Literal["estimator", "remover"] | None = None, **inputs: Planes) -> Sequence[Planes]:
        """Return the outputs for `(C, H, W)` inputs. `stage` selects one of the two networks of `auto-blind`."""
        batches: dict[str, Array] = {
            name: np.array(planes[None], np.float32, order="C", copy=None) for name, planes in inputs.items()
        }
        if self._device != "cpu":
            return self._run_module(stage or "", batches)
        if stage is not None:
            batches.setdefault("noise_map", np.empty((0, 0, 0, 0), np.float32))
            batches[STAGE_SELECTOR] = np.array(stage == "estimator")
        return [output[0] for output in self._model.session.run(None, batches)]

    def _run_module(self, stage: str, batches: dict[str, Array]) -> list[Planes]:
        import torch

        with activate_device(torch.device(self._device)):
            tensors = [torch.tensor(batch, device=self._device) for batch in batches.values()]
            return [output[0].cpu().numpy() for output in self._call_module(stage, *tensors)]

    def _call_module(self, stage: str, *tensors: Any) -> Sequence[Any]:
        """Run the PyTorch form. The caller has activated the device."""
        with configure_cudnn(tensors[0].device, deterministic=True):
            outputs = self._module.get_submodule(stage)(*tensors)
        return outputs if isinstance(outputs, tuple) else [outputs]

    def _run_guided(self, features: Any) -> Any:
        """Return the output for zero-padded `features`. A tensor stays on its device."""
        if not is_tensor(features):
            return self.run(features=self.pad_planes(features, "constant"))[0]
        from torch.nn import functional

        _, height, width = features.shape
        padding = 0, -width % self.size_multiple, 0, -height % self.size_multiple
        return self._call_module("", functional.pad(features, padding)[None])[0][0]

    def __call__(self, features: Planes) -> Planes:
        """Return a guided network's output for features of any size."""

        def process_tile(source: TileSlices) -> Planes:
            _, height, width = features[:, *source].shape
            output: Planes = self._run_guided(features[:, *source])
            return output[:, :height, :width]

        return map_tiles(process_tile, features.shape[1:], _TILE_SIZE, RECEPTIVE_RADIUS, self.size_multiple)


@functools.cache
def load_bundled_network(name: str, device: str = "cpu") -> Network:
    """Return the bundled network `name`, which all callers in the process share."""
    return Network(name, device=device)


def load_network(name: str, path: PathLike | None = None, device: str = "cpu") -> Network:
    """Return the network in `path`, or the bundled one if `path` is `None`."""
    return load_bundled_network(name, device) if path is None else Network(name, path, device)

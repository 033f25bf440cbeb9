"""Conversion between PyTorch tensors, which are channels-first, and images."""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Image
from patchprior.image.axes import MAX_SAMPLE_COUNT


def is_tensor(image: object) -> bool:
    """Return whether `image` is a `torch.Tensor`, without importing PyTorch."""
    return "torch" in sys.modules and isinstance(image, sys.modules["torch"].Tensor)


def convert_tensor_to_array(tensor: Any) -> Image:
    """Return the values on the CPU, without a gradient. Floats below 32 bits become float32."""
    is_narrow_float = tensor.is_floating_point() and tensor.element_size() < 4
    return np.asarray((tensor.float() if is_narrow_float else tensor).numpy(force=True))


@dataclass(frozen=True)
class TensorLayout:
    """The axes, dtype and device of an `(H, W)`, `(C, H, W)`, `(H, W, C)` or `(N, C, H, W)` tensor."""

    ndim: int
    is_channels_first: bool
    dtype: Any
    """None keeps the dtype of each result."""
    device: Any

    @classmethod
    def from_tensor(cls, tensor: Any) -> TensorLayout:
        """Describe `tensor`. One of three axes is channels-last only if its last axis alone can be samples."""
        shape = tuple(tensor.shape)
        if len(shape) not in (2, 3, 4) or 0 in shape or (len(shape) == 4 and shape[1] > MAX_SAMPLE_COUNT >= shape[3]):
            raise InputError(
                f"a tensor must be nonempty, with the shape (H, W), (C, H, W) or (N, C, H, W); got {shape}"
            )
        is_channels_last = len(shape) == 3 and shape[0] > MAX_SAMPLE_COUNT >= shape[2]
        return cls(len(shape), len(shape) > 2 and not is_channels_last, tensor.dtype, tensor.device)

    def split_images(self, tensor: Any) -> list[Image]:
        """Return each image of `tensor` as `(H, W)` or `(H, W, C)`."""
        array = convert_tensor_to_array(tensor)
        images = list(array) if self.ndim == 4 else [array]
        return [np.moveaxis(image, 0, -1) for image in images] if self.is_channels_first else images

    def convert_array(self, array: Image) -> Any:
        """Return `array` as a tensor on `device`. Floats get `dtype`, if that is a float type."""
        tensor = sys.modules["torch"].from_numpy(np.ascontiguousarray(array))
        keeps_dtype = tensor.is_floating_point() and self.dtype is not None and self.dtype.is_floating_point
        return tensor.to(self.device, self.dtype if keeps_dtype else None)

    def join_images(self, images: Sequence[Image]) -> Any:
        """Invert `split_images`."""
        arrays = [np.moveaxis(np.atleast_3d(image), -1, 0) for image in images] if self.is_channels_first else images
        return self.convert_array(np.stack(arrays) if self.ndim == 4 else arrays[0])


def map_tensor_images(function: Callable[[Image], Image], tensor: Any) -> Any:
    """Apply `function` to each image of `tensor`, and return a tensor of the same layout."""
    layout = TensorLayout.from_tensor(tensor)
    return layout.join_images([function(image) for image in layout.split_images(tensor)])


def accept_tensors[F: Callable[..., Any]](convert_result: Callable[[Any, TensorLayout], Any]) -> Callable[[F], F]:
    """Decorate a function of `image`, so that a tensor gives `convert_result`, and a larger batch a list of those."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def call_function(image: Any, *arguments: Any, **options: Any) -> Any:
            if not is_tensor(image):
                return function(image, *arguments, **options)
            layout = TensorLayout.from_tensor(image)
            results = [
                convert_result(function(array, *arguments, **options), layout) for array in layout.split_images(image)
            ]
            return results if len(results) > 1 else results[0]

        return cast(F, call_function)

    return decorate

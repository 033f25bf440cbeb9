"""The PyTorch implementation of `Backend`, and the selection of its kernels."""

import functools
import importlib.util
import os
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from patchprior._utils.typing import Array
from patchprior.backends.denoising_protocol import MatchCache, MatchingParameters, ShrinkageRule, WeightExponent
from patchprior.backends.torch import bm3d, eager
from patchprior.backends.torch.flow import TorchFlowOperations
from patchprior.backends.torch.idealization import TorchIdealizationOperations
from patchprior.backends.torch.kernel_protocol import Kernels, SearchWindow
from patchprior.backends.torch.total_variation import TorchTotalVariationSolver

MIN_TRITON_CAPABILITY = 8, 0
"""Ampere: the first NVIDIA architecture with TensorFloat-32, and the oldest that Triton supports."""


class TorchBackend(TorchFlowOperations, TorchIdealizationOperations):
    """All the numerical operations on one PyTorch device. `Backend` documents each method."""

    compute_match_distance_map = staticmethod(bm3d.compute_match_distance_map)

    def run_bm3d_stage(
        self,
        noisy: Tensor,
        pilot: Tensor | None,
        matching: MatchingParameters,
        rule: ShrinkageRule,
        sigma: float,
        threshold_factors: Sequence[float],
        match_cache: MatchCache | None,
    ) -> Tensor:
        """Match, filter and aggregate all groups at once."""
        return bm3d.run_bm3d_stage(self.kernels, noisy, pilot, matching, rule, sigma, threshold_factors, match_cache)

    def average_fixed_window(
        self, planes: Tensor, window_gains: Array, patch_size: int, exponent: WeightExponent
    ) -> Tensor:
        """Visit both halves of the window, so that each pixel has one writer."""
        _, height, width = planes.shape
        gain_bytes = window_gains.astype(np.float32).tobytes()
        window = _get_search_window(gain_bytes, len(window_gains) - 1, (height, width), patch_size, planes.device)
        padding = window.border, window.border
        return self.kernels.average_window(self.pad_symmetric(planes, padding, padding), window, patch_size, exponent)

    def create_tv_solver(self, planes: Tensor, weight: float) -> TorchTotalVariationSolver:
        """Allocate the primal and dual variables."""
        return TorchTotalVariationSolver(self.kernels, planes, weight)


@functools.cache
def get_torch_backend(device: torch.device) -> TorchBackend:
    """Return the backend of `device`."""
    return TorchBackend(device, _select_kernels(device))


def _select_kernels(device: torch.device) -> Kernels:
    """Return the Triton kernels on an NVIDIA GPU that they support, and on the CPU under Triton's interpreter."""
    if device.type == "cuda":
        supports_triton = not torch.version.hip and torch.cuda.get_device_capability(device) >= MIN_TRITON_CAPABILITY
    else:
        supports_triton = device.type == "cpu" and os.environ.get("TRITON_INTERPRET") == "1"
    if supports_triton and importlib.util.find_spec("triton") is not None:
        from patchprior.backends.torch import triton

        return triton
    return eager


@functools.lru_cache(maxsize=8)
def _get_search_window(
    gain_bytes: bytes, radius: int, image_size: tuple[int, int], patch_size: int, device: torch.device
) -> SearchWindow:
    """Return the offsets of the whole window that can stay inside the image, from the gains of its lower half."""
    lower_half = np.frombuffer(gain_bytes, np.float32).reshape(radius + 1, -1)
    gains = np.concatenate([lower_half[:0:-1, ::-1], lower_half])
    offsets = np.argwhere(gains) - radius
    offsets = offsets[(np.abs(offsets) < image_size).all(axis=1)]
    return SearchWindow(
        torch.tensor(np.ascontiguousarray(offsets, np.int32), device=device),
        torch.tensor(gains[*(offsets + radius).T], device=device),
        int(np.abs(offsets).max() + patch_size - 1),
    )

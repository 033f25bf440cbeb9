"""The kernels as PyTorch operations, which run on any device. `Kernels` documents each function."""

from patchprior.backends.torch.eager.bm3d import filter_groups, match_bins
from patchprior.backends.torch.eager.filters import convolve, warp
from patchprior.backends.torch.eager.flow import backtrack_folded_pixels, measure_deformation, relax_flow
from patchprior.backends.torch.eager.nlm import average_window
from patchprior.backends.torch.eager.total_variation import run_tv_iteration

__all__ = [
    "average_window",
    "backtrack_folded_pixels",
    "convolve",
    "filter_groups",
    "is_synchronization_free",
    "match_bins",
    "measure_deformation",
    "relax_flow",
    "run_tv_iteration",
    "warp",
]

is_synchronization_free = False
"""`backtrack_folded_pixels` reads one flag after each pass."""

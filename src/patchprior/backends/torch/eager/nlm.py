"""Non-local means with one search window."""

from torch import Tensor
from torch.nn import functional

from patchprior.backends.denoising_protocol import WeightExponent
from patchprior.backends.torch.eager.chunks import split_chunks
from patchprior.backends.torch.kernel_protocol import SearchWindow
from patchprior.backends.torch.stencils import compute_window_sums, get_shifted_view


def average_window(padded: Tensor, window: SearchWindow, patch_size: int, exponent: WeightExponent) -> Tensor:
    """Process chunks of offsets. A pixel's weight is the sum over the patches that contain it."""
    halo = patch_size - 1
    radius = window.border - halo
    queries = get_shifted_view(padded, radius, 0, 0)
    center = get_shifted_view(queries, halo, 0, 0)
    _, height, width = center.shape
    # The first two axes are `dy + radius` and `dx + radius`.
    shifted = padded.unfold(1, height + 2 * halo, 1).unfold(2, width + 2 * halo, 1).movedim(0, 2)
    is_inside = functional.pad(padded.new_ones(height, width), [radius] * 4).unfold(0, height, 1).unfold(1, width, 1)
    change_sum = center.new_zeros(center.shape)
    weight_sum = center.new_zeros(height, width)
    for chunk in split_chunks(len(window.offsets), queries.numel(), padded.device):
        rows, columns = (window.offsets[chunk] + radius).T
        differences = shifted[rows, columns].sub_(queries)
        distances = compute_window_sums(differences.square().sum(1), patch_size)
        patch_weights = (distances * float(exponent.slope)).add_(float(exponent.intercept)).clamp_(max=0).exp2_()
        weights = compute_window_sums(patch_weights, patch_size) * window.gains[chunk, None, None]
        weights *= is_inside[rows, columns]
        change_sum += (weights[:, None] * get_shifted_view(differences, halo, 0, 0)).sum(0)
        weight_sum += weights.sum(0)
    return (center + change_sum / weight_sum).contiguous()

"""Non-local means with one search window."""

import triton
import triton.language as tl
from torch import Tensor

from patchprior.backends.denoising_protocol import WeightExponent
from patchprior.backends.torch.kernel_protocol import SearchWindow
from patchprior.backends.torch.triton.common import compute_window_sums, launch_kernel

_MIN_TILE_SIZE = 32  # Pixels, including the halo.
_PIXELS_PER_WARP = 128


def average_window(padded: Tensor, window: SearchWindow, patch_size: int, exponent: WeightExponent) -> Tensor:
    """Run one program for each channel of each tile. The halo takes at most half of a tile's height and width."""
    channel_count = len(padded)
    height, width = (length - 2 * window.border for length in padded.shape[1:])
    halo = int(patch_size) - 1
    tile_size = max(triton.next_power_of_2(4 * halo), _MIN_TILE_SIZE)
    tile_row_count, tile_column_count = (-(-length // (tile_size - 2 * halo)) for length in (height, width))
    output = padded.new_empty(channel_count, height, width)
    launch_kernel(
        _average_tile,
        (tile_row_count * tile_column_count, channel_count),
        padded,
        *window,
        output,
        len(window.offsets),
        height,
        width,
        tile_column_count,
        *map(float, exponent),
        channel_count,
        halo,
        tile_size,
        warp_count=min(tile_size**2 // _PIXELS_PER_WARP, 16),
    )
    return output


@triton.jit(do_not_specialize=["border", "offset_count", "height", "width", "tile_column_count"])
def _average_tile(
    padded,
    offsets,
    gains,
    border,
    output,
    offset_count,
    height,
    width,
    tile_column_count,
    intercept,
    slope,
    channel_count: tl.constexpr,
    halo: tl.constexpr,
    tile_size: tl.constexpr,
):
    """Average the pixels at `(y, x)`. The two window sums shift the tile by `halo`, so the queries start before it."""
    tile_row = tl.arange(0, tile_size)[:, None]
    tile_column = tl.arange(0, tile_size)[None, :]
    y = tl.program_id(0) // tile_column_count * (tile_size - 2 * halo) + tile_row
    x = tl.program_id(0) % tile_column_count * (tile_size - 2 * halo) + tile_column
    padded_width = width + 2 * border
    plane_size = (height + 2 * border) * padded_width
    origin = padded + border * padded_width + border
    queries = origin + tl.minimum(y - halo, height + halo - 1) * padded_width + tl.minimum(x - halo, width + halo - 1)
    pixels = (
        origin + tl.program_id(1) * plane_size + tl.minimum(y, height - 1) * padded_width + tl.minimum(x, width - 1)
    )
    center = tl.load(pixels)
    change_sum = tl.zeros((tile_size, tile_size), tl.float32)
    weight_sum = tl.zeros((tile_size, tile_size), tl.float32)
    for offset_index in range(offset_count):
        dy = tl.load(offsets + 2 * offset_index)
        dx = tl.load(offsets + 2 * offset_index + 1)
        shift = dy * padded_width + dx
        squares = tl.zeros((tile_size, tile_size), tl.float32)
        for channel in tl.static_range(channel_count):
            difference = tl.load(queries + (plane_size * channel + shift)) - tl.load(queries + plane_size * channel)
            squares += difference * difference
        patch_weights = tl.exp2(tl.minimum(compute_window_sums(squares, halo + 1) * slope + intercept, 0.0))
        weight = compute_window_sums(patch_weights, halo + 1) * tl.load(gains + offset_index)
        weight = tl.where((y + dy >= 0) & (y + dy < height) & (x + dx >= 0) & (x + dx < width), weight, 0.0)
        change_sum += weight * (tl.load(pixels + shift) - center)
        weight_sum += weight
    mask = (tile_row < tile_size - 2 * halo) & (tile_column < tile_size - 2 * halo) & (y < height) & (x < width)
    mean = center + change_sum / tl.where(mask, weight_sum, 1.0)
    tl.store(output + (tl.program_id(1) * height + y) * width + x, mean, mask)

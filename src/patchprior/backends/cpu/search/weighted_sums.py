"""Running Gaussian-weighted sums of patches, with a running maximum that prevents overflow."""

import numpy as np

from patchprior._utils.arithmetic import round_up
from patchprior._utils.typing import Array
from patchprior.backends.cpu.jit import kernel
from patchprior.backends.cpu.memory import aligned_empty
from patchprior.backends.cpu.simd import LANES, exp2, load, maximum, reduce_sum, splat, store

ZERO_WEIGHT_LOGIT = -1e30
"""A finite substitute for the logarithm of 0."""
_QUERY_BLOCK_SIZE = 96
"""Queries in one matrix product, so that their weights stay in the L2 cache."""


def accumulate_weighted_sums(candidates: Array, queries: Array, max_logits: Array, sums: Array) -> None:
    """Add `(m, pixels)` `candidates` to each query's `sums`, with the weights `2 ** (logit - max_logit)`.

    A logit is the dot product of a row of `queries`, `(n, pixels + 1)`, with `[candidate, -|candidate|^2 / 2]`.
    A row of `sums` holds the weighted pixels, the sum of the weights and the sum of their squares. `max_logits` and
    `sums` are updated in place.
    """
    candidate_count = len(candidates)
    keys = np.zeros((round_up(candidate_count, LANES), queries.shape[1]), np.float32)
    pixels = keys[:candidate_count, :-1]
    pixels[:] = candidates
    values = keys.copy()
    values[:candidate_count, -1] = 1
    keys[:candidate_count, -1] = -0.5 * np.einsum("np,np->n", pixels, pixels)
    keys[candidate_count:, -1] = ZERO_WEIGHT_LOGIT
    weight_buffer = aligned_empty(_QUERY_BLOCK_SIZE, len(keys))
    lane_buffer = aligned_empty(LANES)
    for start in range(0, len(queries), _QUERY_BLOCK_SIZE):
        block = slice(start, start + _QUERY_BLOCK_SIZE)
        weights = np.matmul(queries[block], keys.T, out=weight_buffer[: len(max_logits[block])])
        _convert_logits_to_weights(weights, max_logits[block], sums[block], lane_buffer)
        sums[block, :-1] += weights @ values


@kernel
def _convert_logits_to_weights(logits: Array, max_logits: Array, sums: Array, lane_buffer: Array) -> None:
    """Exponentiate `logits` in place, relative to the updated `max_logits`, and rescale `sums` to those maxima."""
    for query_index in range(len(logits)):
        lane_maxima = splat(max_logits[query_index])
        for offset in range(0, logits.shape[1], LANES):
            lane_maxima = maximum(load(logits, query_index, offset), lane_maxima)
        store(lane_buffer, 0, lane_maxima)
        max_logit = max(lane_buffer)
        if max_logit > max_logits[query_index]:
            rescale_factor = 2.0 ** (max_logits[query_index] - max_logit)
            for column in range(sums.shape[1]):
                sums[query_index, column] *= rescale_factor
            sums[query_index, -1] *= rescale_factor  # The squared weights need the factor twice.
            max_logits[query_index] = max_logit
        squared_weights = splat(0.0)
        for offset in range(0, logits.shape[1], LANES):
            weights = exp2(load(logits, query_index, offset) - max_logit)
            store(logits, query_index, offset, weights)
            squared_weights += weights * weights
        sums[query_index, -1] += reduce_sum(squared_weights)

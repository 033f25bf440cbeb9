"""A fully connected network layer."""

import numpy as np

from patchprior._utils.typing import Array
from patchprior.backends.cpu.memory import aligned_empty


def apply_dense_layer(inputs: Array, weight: Array, bias: Array) -> Array:
    """Return `inputs @ weight.T + bias` in a pooled buffer, which avoids the page faults of a new allocation."""
    outputs = aligned_empty(len(inputs), len(weight))
    np.matmul(inputs, weight.T, out=outputs)
    outputs += bias
    return outputs

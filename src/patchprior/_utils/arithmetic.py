"""Scalar constants and integer arithmetic."""

import math

LOG2_E = math.log2(math.e)
"""Converts a natural exponent to a binary one: `exp(x) = exp2(LOG2_E * x)`."""


def round_up(value: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `value`."""
    return -(-value // multiple) * multiple

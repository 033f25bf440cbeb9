"""Saturation at the bit depth of a file whose samples do not fill their integer type."""

from typing import Any

import numpy as np

from patchprior.image.data import ImageData


def saturate_to_bit_depth(restored: Any, source: ImageData) -> Any:
    """Clip `restored` at 12 bits, for example, as its dtype does at 8 or 16. Floats and other dtypes are unchanged."""
    dtype = source.data.dtype
    if "bit_depth" not in source.metadata or dtype.kind not in "iu" or restored.dtype != dtype:
        return restored
    white_level = min(2 ** source.metadata["bit_depth"] - 1, np.iinfo(dtype).max)
    return np.minimum(restored, np.maximum(np.max(source.data), white_level))

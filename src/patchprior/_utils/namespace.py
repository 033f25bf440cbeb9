"""The array library of a NumPy array or a PyTorch tensor, for code that serves both."""

import sys
from typing import Any

import numpy as np


def get_namespace(array: object) -> Any:
    """Return the module `torch` for a tensor and `numpy` otherwise, without importing PyTorch."""
    torch = sys.modules.get("torch")
    return torch if isinstance(array, getattr(torch, "Tensor", ())) else np

"""Type aliases shared by all packages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = np.ndarray[Any, np.dtype[Any]]
type Image = NDArray[Any]
type Planes = NDArray[np.float32]
type Span = tuple[int, int]

"""The limits on the deformation, which prevent folds and the aliasing of fine detail."""

import numpy as np

from patchprior._utils.typing import Planes
from patchprior.backends.flow_objective import StiffnessSchedule
from patchprior.backends.selection import get_backend

MIN_JACOBIAN = 0.2
"""The hard lower bound on the Jacobian determinant."""
BACKTRACKING_HALVING_COUNT = 3
STIFFNESS_SCHEDULE = StiffnessSchedule(soft_min_jacobian=0.65, min_factor=0.9, max_factor=2.0, max_stiffness=1000.0)
"""Over the iterations, the stiffness acts as the Lagrange multiplier of the strain limit. Tuned."""
MAX_STRAIN_LIMIT = 1.2
"""The limit on `|grad flow|` in constant regions."""
MIN_STRAIN_LIMIT = 0.15
"""The limit on `|grad flow|` in the finest texture."""
HALF_STRAIN_CURVATURE = 80.0
"""The local RMS second difference, in 8-bit intensity units, at which the strain limit is halved."""
CURVATURE_WINDOW_SIGMA = 2.0
"""In pixels."""


def compute_strain_limit(planes: Planes, intensity_unit: float) -> Planes:
    """Return one plane with the limit on `|grad flow|`, which is low where compression would alias fine stripes."""
    backend = get_backend()
    padded = np.pad(planes / intensity_unit, ((0, 0), (1, 1), (1, 1)), "edge")
    energy = np.diff(padded[:, 1:-1], 2, axis=2) ** 2 + np.diff(padded[:, :, 1:-1], 2, axis=1) ** 2
    energy_buffer = backend.upload(energy.mean(axis=0, keepdims=True))
    local_energy = backend.download(backend.blur(energy_buffer, CURVATURE_WINDOW_SIGMA))
    return np.maximum(MAX_STRAIN_LIMIT / (1 + local_energy / HALF_STRAIN_CURVATURE**2), MIN_STRAIN_LIMIT)

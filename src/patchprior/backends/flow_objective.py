"""The objective that `Backend.refine_flow` minimizes, and the constants that all its implementations share."""

from typing import NamedTuple

BRIGHTNESS_EPSILON = 4.0
"""In 8-bit intensity units: the brightness residual at which the Charbonnier penalty becomes linear. Tuned."""
GRADIENT_EPSILON = 0.15
"""In pixels: the normalized gradient residual at which the Charbonnier penalty becomes linear. Tuned."""
OVER_RELAXATION = 1.8
"""The factor of successive over-relaxation, as in Liu's implementation."""
DAMPING = 1e-4
"""The weight of a proximal term on the previous flow, which keeps the system nonsingular in constant regions."""


class FlowObjective(NamedTuple):
    """`brightness_weight * psi(r^2) + gradient_weight * psi(|grad r|^2) + alpha * phi(|grad flow|^2)`.

    `r` is the residual. See the supplement of Rott Shaham and Michaeli (2016), Eq. 6 to 8.
    """

    alpha: float
    epsilon: float
    """`phi(s) = sqrt(s + epsilon^2)`."""
    robust: bool
    """Whether `psi` is the Charbonnier penalty (Eq. 7) or the identity (Eq. 8)."""
    brightness_weight: float = 1.0
    gradient_weight: float = 0.0
    reference_weight: float = 0.0
    """The weight of the reference in the spatial derivatives. The warped image has `1 - reference_weight`."""
    curvature_epsilon: float = 1.0
    """The second derivative, in 8-bit intensity units, below which the gradient residual is not normalized."""


class StiffnessSchedule(NamedTuple):
    """The multiplicative update of the per-pixel smoothness weight that enforces a strain limit."""

    soft_min_jacobian: float
    """The Jacobian determinant below which the stiffness increases."""
    min_factor: float
    max_factor: float
    max_stiffness: float

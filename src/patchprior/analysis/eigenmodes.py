"""The leading eigenvalues and eigenvectors of a denoiser's Jacobian."""

from dataclasses import dataclass, field, replace

import numpy as np
import scipy
from numpy.typing import ArrayLike

from patchprior._utils.blas import limit_blas_threads
from patchprior._utils.errors import PatchpriorError
from patchprior._utils.parallelism import limit_workers
from patchprior._utils.typing import Array
from patchprior._utils.validation import validate_choice, validate_integer, validate_number
from patchprior.analysis.jacobian import Jacobian, JacobianMethod, create_jacobian, estimate_asymmetry
from patchprior.analysis.working_planes import fill_color_channels, prepare_analysis
from patchprior.image.tensors import TensorLayout, accept_tensors
from patchprior.priors.registry import PriorLike, resolve_prior

SOLVER_TOLERANCE = 1e-3
"""ARPACK's bound on each residual, relative to the shifted eigenvalue."""
SPECTRUM_SHIFT = 1.0
"""Added to the eigenvalues, so that deflated directions, at 0, rank last and a zero Jacobian is not singular."""
MAX_RESTARTS = 200
MIN_KRYLOV_DIMENSION = 40
"""A denoiser's eigenvalues cluster near 1, where ARPACK's default of 20 needs many restarts."""
_RANK_TOLERANCE = 1e-6  # Relative singular value, above float32 rounding.


@dataclass(frozen=True, eq=False)
class Eigenmodes:
    """The result of `compute_eigenmodes`.

    Attributes
    ----------
    values : ndarray
        The real parts of the eigenvalues, largest first.
    vectors : ndarray
        ``(count, *image.shape)``, each of unit norm. A complex pair gives its real and its imaginary part.
    imaginary_parts : ndarray
        Those of the eigenvalues. They are zero for a symmetric Jacobian.
    residuals : ndarray
        ``|J v - value v|`` for each complex eigenvector of unit norm. A large one means that the denoiser is not linear
        at the scale of the finite differences.
    asymmetry : float
        An estimate of ``|J - J.T| / |J|`` in the Frobenius norm: 0 for a posterior mean, and 1.41 for a random matrix.
    method : str
        ``"autograd"`` or ``"finite-differences"``.

    Examples
    --------
    >>> modes = patchprior.compute_eigenmodes(np.eye(8), lambda image: 0.75 * image + 0.1, 0.1, count=2)
    >>> modes.values.round(2).tolist(), round(modes.asymmetry, 2)
    ([0.75, 0.75], 0.0)
    """

    values: Array
    vectors: Array = field(repr=False)
    imaginary_parts: Array = field(repr=False)
    residuals: Array = field(repr=False)
    asymmetry: float
    method: str


def _convert_to_tensors(modes: Eigenmodes, layout: TensorLayout) -> Eigenmodes:
    import torch

    vectors = torch.stack([layout.join_images([vector]) for vector in modes.vectors])
    return replace(modes, values=layout.convert_array(modes.values), vectors=vectors)  # type: ignore[arg-type]


@accept_tensors(_convert_to_tensors)
def compute_eigenmodes(
    image: ArrayLike,
    prior: PriorLike,
    sigma: float,
    count: int = 16,
    *,
    method: JacobianMethod = "auto",
    seed: int = 0,
    data_range: float | None = None,
    device: str | None = None,
    workers: int | None = None,
) -> Eigenmodes:
    """Compute the perturbations of an image that a denoiser preserves best: the leading eigenvectors of its Jacobian.

    Parameters
    ----------
    image : array_like
        The point of linearization, ``(H, W)`` or ``(H, W, C)``. No noise is added, so pass a noisy image. The cost is
        several hundred calls of the denoiser.
    prior : str, path-like, Prior or callable
        The denoiser.
    sigma : float
        The noise level that the denoiser is given, in the units of `image`.
    count : int
        The number of eigenvalues, with multiplicity.
    method : {"auto", "autograd", "finite-differences"}
        By default autograd for a differentiable PyTorch module, and otherwise central differences, with BM3D's block
        matches held fixed.
    seed : int
        The seed of the starting vectors.
    data_range, device, workers
        As in `denoise`.

    Returns
    -------
    Eigenmodes
        With ``values``, ``vectors`` and ``asymmetry``.

    References
    ----------
    Mohan, Kadkhodaie, Simoncelli and Fernandez-Granda, "Robust and interpretable blind image denoising via bias-free
    convolutional neural networks", ICLR, 2020.

    Examples
    --------
    >>> from scipy.ndimage import gaussian_filter
    >>> modes = patchprior.compute_eigenmodes(np.eye(16), lambda x: gaussian_filter(x, 1, mode="wrap"), 0.1, count=5)
    >>> modes.values.round(2).tolist()
    [1.0, 0.93, 0.93, 0.93, 0.93]
    """
    validate_number("sigma", sigma, positive=True)
    validate_choice("method", method, ("auto", "autograd", "finite-differences"))
    validate_integer("seed", seed, 0)
    normalized, planes, adapted_prior = prepare_analysis(image, resolve_prior(prior, data_range, device), sigma)
    validate_integer("count", count, 1, planes.size)
    rng = np.random.default_rng(seed)
    with limit_workers(workers), limit_blas_threads():
        jacobian = create_jacobian(adapted_prior, planes, sigma / normalized.scale, method, rng)
        values, vectors, residuals = _solve_eigenproblem(jacobian, count, rng)
        asymmetry = estimate_asymmetry(jacobian, rng)
    template = np.zeros(normalized.image.shape, np.float32)
    real_vectors = np.where(values.imag < 0, vectors.imag, vectors.real).T
    images = [fill_color_channels(template, vector.reshape(planes.shape)) for vector in real_vectors]
    unit_images = [
        vector * (np.sign(vector.flat[np.abs(vector).argmax()]) / np.linalg.norm(vector)) for vector in images
    ]
    return Eigenmodes(values.real, np.stack(unit_images), values.imag, residuals, asymmetry, jacobian.method)


def _solve_eigenproblem(jacobian: Jacobian, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Return complex eigenvalues, eigenvectors as columns, and residuals, by Rayleigh-Ritz on the leading subspace."""
    is_small = jacobian.size <= 2 * max(2 * count + 1, MIN_KRYLOV_DIMENSION)
    basis = np.eye(jacobian.size) if is_small else _find_leading_subspace(jacobian, count, rng)
    products = np.transpose([jacobian.multiply(column) for column in basis.T])
    values, coefficients = scipy.linalg.eig(basis.T @ products)
    order = np.argsort(-values.real, kind="stable")[:count]
    vectors = basis @ coefficients[:, order]
    return values[order], vectors, np.linalg.norm(products @ coefficients[:, order] - vectors * values[order], axis=0)


def _find_leading_subspace(jacobian: Jacobian, count: int, rng: np.random.Generator) -> Array:
    """Return an orthonormal basis of an invariant subspace that contains the `count` leading eigenvectors.

    One Krylov sequence contains only one vector of each eigenspace, so the solver runs again on the deflated operator
    until it finds no larger eigenvalue.
    """
    basis = np.empty((jacobian.size, 0))
    found_values: list[float] = []

    def multiply_deflated(vector: Array) -> Array:
        projected = vector - basis @ (basis.T @ vector)
        product = jacobian.multiply(projected) + SPECTRUM_SHIFT * projected
        return np.asarray(product - basis @ (basis.T @ product))

    operator = scipy.sparse.linalg.LinearOperator((jacobian.size, jacobian.size), multiply_deflated, dtype=float)
    requested_count = count
    while basis.shape[1] < jacobian.size:
        try:
            values, vectors = scipy.sparse.linalg.eigs(
                operator,
                requested_count,
                which="LR",
                ncv=max(2 * requested_count + 1, MIN_KRYLOV_DIMENSION),
                maxiter=MAX_RESTARTS,
                tol=SOLVER_TOLERANCE,
                rng=rng,
            )
        except scipy.sparse.linalg.ArpackError as error:
            raise PatchpriorError(f"the eigensolver failed for count={count} ({error}); try a smaller image") from error
        if found_values and values.real.max() <= sorted(found_values)[-count] * (1 + SOLVER_TOLERANCE):
            break
        found_values.extend(values.real)
        basis = scipy.linalg.orth(np.hstack([basis, vectors.real, vectors.imag]), _RANK_TOLERANCE)
        requested_count = max(count // 4, 1)
    return basis

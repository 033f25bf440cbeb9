"""Plots of the trained parameters of a learned prior."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from patchprior._utils.typing import Array
from patchprior.backends.cpu.filter_bank import KNOT_COUNT, RESPONSE_SCALE
from patchprior.priors.learned import LearnedPrior
from patchprior.visualization.plots import OKABE_ITO_COLORS, create_subplots

_FILTER_RESPONSES = np.linspace(-12, 12, 241)  # In units of sigma.
_RESPONSE_AXIS_LABEL = "Filter response (sigmas)"
_COMPONENT_STRIDE = 10  # Every tenth mixture component is plotted, in order of weight.
_EIGENVECTOR_COUNT = 12
_MLP_FILTER_COUNT = 144


def plot_learned_weights(prior: LearnedPrior) -> Figure:
    """Plot the atoms, eigenvectors or filters of `prior`, and its nonlinearities if it has a filter bank."""
    tensors = prior.tensors
    figure, axes = create_subplots(2 if "filters" in tensors else 1, 6.4, 5)
    match prior.name:
        case "ksvd":
            _plot_patch_grid(axes[0], tensors["atoms"], "Atoms")
        case "epll":
            covariances = tensors["covariances"][np.argsort(-tensors["weights"])[::_COMPONENT_STRIDE]]
            eigenvectors = np.linalg.eigh(covariances).eigenvectors[..., ::-1][..., :_EIGENVECTOR_COUNT]
            patches = np.concatenate(list(eigenvectors.transpose(2, 0, 1)))
            _plot_patch_grid(axes[0], patches, "Leading eigenvectors; one component per column", len(covariances))
        case "mlp":
            _plot_patch_grid(axes[0], tensors["weight.0"][:_MLP_FILTER_COUNT], "Subset of the first layer's filters")
        case "foe":
            _plot_patch_grid(axes[0], tensors["filters"], "Filters", column_count=6)
            energies = np.outer(np.log1p(_FILTER_RESPONSES**2 / 2), tensors["alphas"])
            axes[1].plot(_FILTER_RESPONSES, energies, color=OKABE_ITO_COLORS[0], lw=0.7)
            axes[1].set(title="Experts", xlabel=_RESPONSE_AXIS_LABEL, ylabel="Energy (nats)")
        case _:
            filters = np.concatenate(list(tensors["filters"]))
            _plot_patch_grid(axes[0], filters, "Filters; two rows per stage", column_count=12)
            _plot_shrinkage_functions(axes[1], tensors["pulls"][0])
    return figure


def _plot_shrinkage_functions(axes: Axes, influence_tables: Array) -> None:
    """Plot the shrinkage function of each filter from its influence values at the knots."""
    knots = np.linspace(-1, 1, KNOT_COUNT)
    knot_coordinates = _FILTER_RESPONSES / (RESPONSE_SCALE + np.abs(_FILTER_RESPONSES))
    for influence_values in influence_tables:
        shrunk_responses = _FILTER_RESPONSES - np.interp(knot_coordinates, knots, influence_values)
        axes.plot(_FILTER_RESPONSES, shrunk_responses, color=OKABE_ITO_COLORS[0], lw=0.7)
    axes.set(title="Shrinkage functions of stage 1", xlabel=_RESPONSE_AXIS_LABEL, ylabel="Output (sigmas)")


def _plot_patch_grid(axes: Axes, patches: Array, title: str, column_count: int | None = None) -> None:
    """Plot square patches in a grid, each divided by its maximum absolute value."""
    patch_size = math.isqrt(patches[0].size)
    cell_size = patch_size + 1
    column_count = column_count or math.isqrt(len(patches))
    tiles = patches.reshape(-1, patch_size, patch_size)
    tiles = tiles / np.abs(tiles).max(axis=(1, 2), keepdims=True)
    cells = np.pad(tiles, ((0, 0), (0, 1), (0, 1)), constant_values=np.nan)
    montage = cells.reshape(-1, column_count, cell_size, cell_size).swapaxes(1, 2).reshape(-1, column_count * cell_size)
    image = axes.imshow(montage, "gray", vmin=-1, vmax=1, interpolation="nearest")
    axes.figure.colorbar(image, label="Weight, normalized per patch", shrink=0.7)
    axes.set_title(title)
    axes.set_axis_off()

"""The metrics of all the runs of a comparison on one image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from patchprior._utils.typing import Array, Planes
from patchprior.analysis.edges import compute_edge_histograms
from patchprior.idealization.metrics import compute_distortion_metrics, compute_matched_gains
from patchprior.idealization.result import Idealization
from patchprior.image.resampling import rescale
from patchprior.priors.base import Prior


def measure_runs(runs: Sequence[Idealization], priors: Sequence[Prior], seeds: range) -> dict[str, Array]:
    """Return metrics with the axes `(seeds, runs, ...)`. `runs` is grouped by prior, and ends with the baseline."""
    problem = runs[0].problem
    flows = [run.state.flow for run in runs]

    def compute_gains(prior: Prior, selected_flows: Sequence[Planes]) -> Array:
        return compute_matched_gains(replace(problem, prior=prior).working_image, selected_flows, seeds)

    gain_matrix = np.stack([compute_gains(prior, flows) for prior in priors], axis=-1)
    prior_indices = np.arange(len(priors)).repeat((len(runs) - 1) // len(priors))
    baseline_gains = compute_gains(runs[-1].prior, flows[-1:])
    gains = np.hstack([gain_matrix[:, np.arange(len(prior_indices)), prior_indices], baseline_gains])
    # Edge statistics have a fixed derivative scale, so they too are measured at the working resolution.
    original = problem.original if runs[0].scale == 1 else rescale(problem.original, runs[0].scale)
    original_edges = compute_edge_histograms(original)
    run_edges = [compute_edge_histograms(run.compute_warped_image(original)) for run in runs]
    planes = problem.working_image.planes
    contrast, folded, sharpness = np.transpose([compute_distortion_metrics(planes, flow) for flow in flows])
    deterministic_metrics = {
        "strength": [run.strength for run in runs],
        "displacement (px)": [run.history[-1].displacement for run in runs],
        "contrast": contrast,
        "sharpness": sharpness,
        "folded": folded,
        "orientation": [edges.orientation_histogram - original_edges.orientation_histogram for edges in run_edges],
        "curvature": [edges.curvature_histogram - original_edges.curvature_histogram for edges in run_edges],
    }
    metrics = {name: np.array([values]) for name, values in deterministic_metrics.items()}
    return {"matrix": gain_matrix, "gain (dB)": gains} | metrics

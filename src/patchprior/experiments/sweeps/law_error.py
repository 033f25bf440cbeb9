"""Fig. 1: the error of the recurrence law, under each definition of "mean error"."""

import contextlib

import numpy as np

from patchprior._utils.errors import InputError
from patchprior._utils.typing import Array
from patchprior.experiments.sweeps.summary import Sweep
from patchprior.io.tables import Table
from patchprior.recurrence.law import PUBLISHED_LAW
from patchprior.recurrence.result import Recurrence, evaluate_on_fit_range


def tabulate_law_errors(recurrence: Recurrence) -> Sweep:
    """Compare the published law and a fitted law with `recurrence`, on the range of `Recurrence.fit`."""
    laws = {"published law": PUBLISHED_LAW}
    with contextlib.suppress(InputError):  # Fewer than 3 gradient bins: the table omits the fitted law.
        laws["fitted law"] = recurrence.fit()
    errors = {name: compute_mean_errors(*evaluate_on_fit_range(recurrence, law)) for name, law in laws.items()}
    columns = {name: list(by_definition.values()) for name, by_definition in errors.items()}
    caption = "The error of each law, as a fraction, over the distances and gradients of the fit."
    return Sweep(Table(caption, {"definition": list(errors["published law"]), **columns}))


def compute_mean_errors(predicted: Array, measured: Array) -> dict[str, float]:
    """Return the error of the `predicted` neighbor counts under each definition."""
    absolute_errors = np.abs(predicted - measured)
    log_errors = np.abs(np.log(predicted / measured))
    return {
        "mean(|law - NN| / NN)": float(np.mean(absolute_errors / measured)),
        "mean|law - NN| / mean(NN)": float(absolute_errors.mean() / measured.mean()),
        "mean|log law - log NN| / mean|log NN|": float(log_errors.mean() / np.abs(np.log(measured)).mean()),
        "mean|law - NN| / max(NN)": float(absolute_errors.mean() / measured.max()),
    }

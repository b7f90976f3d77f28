"""Mix the Bayesian fits of other packages."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.convergence.statistics import diagnose
from bayesimpute.errors import DataError
from bayesimpute.pooling.completed import in_table
from bayesimpute.pooling.fits import align, labelled_fit
from bayesimpute.pooling.mixtures import summary_frame, weighted_summary


def pool_posteriors(fits: Iterable[Any], var_names: Sequence[str] | None = None) -> pd.DataFrame:
    """Mix one Bayesian fit from each completed table, with equal weights.

    Parameters
    ----------
    fits
        What ``pm.sample`` or Bambi's ``fit`` returned for each table.
    var_names
        The variables to summarise. By default all.

    Returns
    -------
    DataFrame
        By parameter: ``mean, sd, lower, upper`` (95%). Fits of different tables should differ, so
        ``r_hat, ess_bulk, ess_tail`` are the worst within any one fit. ``mcse`` counts the variation between fits.
    """
    audits, draws = [], []
    for number, fit in enumerate(fits, start=1):
        with in_table(number):
            names, values = _posterior_draws(fit, var_names)
        audits.append(diagnose(values).set_axis(names))
        draws.append(pd.DataFrame(values.reshape(-1, len(names)), columns=names))
    if len(draws) < 2:
        raise DataError(f"Pooling needs the fits of at least 2 completed tables, not {len(draws)}.")
    moments = list(align(labelled_fit(part.mean(), part.var(ddof=0)) for part in draws))
    names, means = moments[0].terms, np.array([fit.estimates for fit in moments])
    weights = np.concatenate([np.full(len(part), 1 / len(part)) for part in draws])
    worst = pd.concat(audits).groupby(level=0).agg({"r_hat": "max", "ess_bulk": "min", "ess_tail": "min"}).loc[names]
    worst["mcse"] = means.std(axis=0, ddof=1) / np.sqrt(len(means))
    return summary_frame(names, *weighted_summary(pd.concat(draws)[names].to_numpy(), weights), worst)


def _posterior_draws(fit: Any, var_names: Sequence[str] | None) -> tuple[list[str], np.ndarray]:
    """Names as ArviZ prints them, and draws of shape (chain, draw, parameter)."""
    if (posterior := getattr(fit, "posterior", None)) is None:
        raise DataError(f"A {type(fit).__name__} has no posterior group. Pass what pm.sample or Bambi's fit returns.")
    names, blocks = [], []
    for name in [var_names] if isinstance(var_names, str) else var_names or posterior.data_vars:
        if name not in posterior.data_vars:
            raise DataError(f"The posterior has no variable {name!r}. Choose from {list(posterior.data_vars)}.")
        array = posterior[name].transpose("chain", "draw", ...)
        for labels in product(*(array[dim].values for dim in array.dims[2:])):
            names.append(f"{name}[{', '.join(map(str, labels))}]" if labels else str(name))
        blocks.append(array.values.reshape(*array.shape[:2], -1))
    return names, np.concatenate(blocks, axis=2)

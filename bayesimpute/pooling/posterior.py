"""The full posterior of an analysis: its complete-data posterior, mixed over draws of the gaps."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain, islice, product
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesimpute.convergence.statistics import diagnose, mcse
from bayesimpute.errors import DataError, warn
from bayesimpute.joint.equation import as_equation
from bayesimpute.pooling.analysis import Analysis, each_table, peek, prepare, refuse_options
from bayesimpute.pooling.design import Design, in_table
from bayesimpute.pooling.families import Normal
from bayesimpute.pooling.fits import Fit, align, labelled_fit
from bayesimpute.pooling.foreign import is_plain, read_fit
from bayesimpute.pooling.importance import EFFECTIVE_DRAWS, Proposal, is_nearly_normal
from bayesimpute.pooling.solver import Objective, Solution, maximise
from bayesimpute.table.column import Column
from bayesimpute.table.table import Table

LIMITS = (0.025, 0.975)
TABLES_PER_BAYESIAN_FIT = 25


def summarise_posterior(
    tables: Iterable[pd.DataFrame],
    analysis: Analysis,
    *,
    chains: int,
    rng: np.random.Generator,
    columns: Mapping[Hashable, Column] | None = None,
    table: Table | None = None,
    weights: Hashable | None = None,
    cluster: Hashable | None = None,
    robust: bool | None = None,
) -> pd.DataFrame:
    """Mix the analysis's complete-data posterior over many completed tables.

    Coefficients have flat priors, unless an `Equation` gives others. A linear model's posterior is
    Student's t. Other families are importance-sampled. Sandwich errors, and models that a function
    fits, give a t approximation.

    Parameters
    ----------
    tables
        Completed tables, chain after chain in equal numbers. Each is read once.
    analysis
        As for `pool_analysis`. A function may also return plain numbers, or a Bayesian fit.
    table
        The data before imputation. Pass it so that knots and centres are those of `pool_analysis`.

    Returns
    -------
    DataFrame
        By term: ``mean, sd, lower, upper`` (95%); ``r_hat, ess_bulk, ess_tail`` of one draw from
        each table; and ``mcse``, the Monte Carlo error of `mean`.
    """
    options = {"weights": weights, "cluster": cluster, "robust": robust}
    if callable(analysis):
        refuse_options(options)
        return _summarise_function(tables, analysis, chains, rng)
    design, frames = prepare(tables, analysis, any_model=True, columns=columns, table=table, **options)
    if type(design) is Design:
        summary = _summarise_formula(frames, design, chains, rng)
    elif as_equation(analysis).priors:
        raise DataError("The summary of a Cox or mixed model cannot use priors. Pass the equation without them.")
    else:
        summary = _summarise_function(frames, design.fit, chains, rng)
    summary.attrs["notes"] = design.notes()
    return summary


def summarise_draws(draws: np.ndarray, names: Sequence[Hashable]) -> pd.DataFrame:
    """The frame of `summarise_posterior`, from draws of shape (chain, draw, term)."""
    flat = draws.reshape(-1, draws.shape[2])
    return _frame(
        names, flat.mean(axis=0), flat.std(axis=0, ddof=1), np.quantile(flat, LIMITS, axis=0), diagnose(draws)
    )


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
    return _frame(names, *_weighted_summary(pd.concat(draws)[names].to_numpy(), weights), worst)


def _summarise_function(
    tables: Iterable[pd.DataFrame], analysis: Callable[[pd.DataFrame], Any], chains: int, rng: np.random.Generator
) -> pd.DataFrame:
    frames = iter(tables)
    first, results = peek(each_table(frames, analysis))
    if hasattr(first, "posterior") and not is_plain(first):
        spaced = islice(frames, TABLES_PER_BAYESIAN_FIT - 1, None, TABLES_PER_BAYESIAN_FIT)
        return pool_posteriors(chain([first], each_table(spaced, analysis)))
    if not is_plain(first):
        return _mix_fits(map(read_fit, results), chains, rng)
    flat = (result.stack() if isinstance(result, pd.DataFrame) else result for result in results)
    fits = list(align(labelled_fit(x, np.zeros(len(x) if isinstance(x, dict) else np.size(x))) for x in flat))
    return summarise_draws(_by_chain([fit.estimates for fit in fits], chains), fits[0].terms)


def _summarise_formula(frames: Any, design: Design, chains: int, rng: np.random.Generator) -> pd.DataFrame:
    priors = design.equation.priors
    if priors and design.robust:
        raise DataError("Priors cannot be combined with weights, clusters or robust errors. Leave out one of the two.")
    if design.robust or (isinstance(design.family, Normal) and not priors):
        return _mix_fits(each_table(frames, design.fit), chains, rng)

    def find_mode(frame: pd.DataFrame) -> tuple[Objective, Solution]:
        objective = Objective(design.family, design.sample(frame), priors)
        return objective, maximise(objective)

    first, modes = peek(each_table(frames, find_mode))
    if is_nearly_normal(*first, rng):
        return _mix_fits((design.reported(mode, objective.sample) for objective, mode in modes), chains, rng)
    proposal = Proposal(*first, rng)
    draws, weights = map(np.array, zip(*(proposal.draw(*mode) for mode in modes), strict=True))
    return _mix_draws(draws[..., : len(design.names)], weights, design.names, chains, rng)


def _mix_fits(fits: Iterable[Fit], chains: int, rng: np.random.Generator) -> pd.DataFrame:
    """An equal mixture of t distributions. Its moments and limits need no simulation."""
    fits = list(align(fits))
    centres, scales = np.array([fit.estimates for fit in fits]), np.sqrt([fit.variances for fit in fits])
    df = np.array([np.broadcast_to(fit.df, len(fit.terms)) for fit in fits], float).clip(max=1e12)
    with np.errstate(divide="ignore", invalid="ignore"):
        variances = np.where(df > 2, scales**2 * df / (df - 2), np.inf)
    sd = np.sqrt(variances.mean(axis=0) + centres.var(axis=0))
    limits = [_mixture_quantiles(centres, scales, df, probability) for probability in LIMITS]
    draws = centres + scales * rng.standard_t(df, centres.shape)
    return _frame(fits[0].terms, centres.mean(axis=0), sd, limits, _audit(draws, centres, chains))


def _mixture_quantiles(centres: np.ndarray, scales: np.ndarray, df: np.ndarray, probability: float) -> np.ndarray:
    from scipy.optimize import brentq

    def excess(point: float, term: int) -> float:
        return special.stdtr(df[:, term], (point - centres[:, term]) / (scales[:, term] + 1e-150)).mean() - probability

    own = centres + scales * special.stdtrit(df, probability)
    brackets = enumerate(zip(own.min(axis=0), own.max(axis=0), strict=True))
    return np.array(
        [
            brentq(excess, low, high, (term,), xtol=1e-9 * (high - low))
            if excess(low, term) < 0 < excess(high, term)
            else (low if excess(low, term) >= 0 else high)
            for term, (low, high) in brackets
        ]
    )


def _mix_draws(
    draws: np.ndarray, weights: np.ndarray, names: pd.Index, chains: int, rng: np.random.Generator
) -> pd.DataFrame:
    """Weighted draws, of shape (table, draw, term)."""
    if (effective := np.median(1 / (weights**2).sum(axis=1))) < EFFECTIVE_DRAWS / 2:
        warn(
            f"The posterior is far from normal, and each table gave only about {effective:.0f} effective draws, so "
            "its limits may be too narrow. Give priors with Equation(priors=...), or fit each table with PyMC."
        )
    chosen = (weights.cumsum(axis=1) > rng.random((len(weights), 1))).argmax(axis=1)
    audit = _audit(draws[np.arange(len(draws)), chosen], np.einsum("td,tdk->tk", weights, draws), chains)
    return _frame(names, *_weighted_summary(draws.reshape(-1, len(names)), weights.ravel()), audit)


def _weighted_summary(draws: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    mean = np.average(draws, axis=0, weights=weights)
    sd = np.sqrt(np.average((draws - mean) ** 2, axis=0, weights=weights))
    return mean, sd, np.quantile(draws, LIMITS, axis=0, weights=weights, method="inverted_cdf")


def _audit(draws: np.ndarray, means: np.ndarray, chains: int) -> pd.DataFrame:
    """The reported mean averages each table's own mean, so its error is theirs."""
    return diagnose(_by_chain(draws, chains)).assign(mcse=mcse(_by_chain(means, chains)))


def _by_chain(values: Any, chains: int) -> np.ndarray:
    if len(values) % chains:
        raise DataError(f"{len(values)} completed tables cannot come from {chains} chains in equal numbers.")
    return np.reshape(values, (chains, len(values) // chains, -1))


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


def _frame(names: Any, mean: np.ndarray, sd: np.ndarray, limits: Any, audit: pd.DataFrame) -> pd.DataFrame:
    summary = {"mean": mean, "sd": sd, "lower": limits[0], "upper": limits[1]}
    return pd.DataFrame(summary | {name: column.to_numpy() for name, column in audit.items()}, index=names)

"""Direct maximum likelihood: a regression read off EM's estimates, with errors from the observed information."""

import numpy as np
from scipy import linalg

from bayesimpute.classical.em_fit import Estimate, SingularCovariance
from bayesimpute.classical.features import independent_columns, most_correlated
from bayesimpute.classical.moments import analysis_columns, regress
from bayesimpute.classical.normal import fit_normal
from bayesimpute.classical.task import Task
from bayesimpute.errors import DataError
from bayesimpute.pooling.fits import Fit
from bayesimpute.table.numeric import numeric_view
from bayesimpute.table.patterns import find_patterns

# The information's size grows with the fourth power of the number of columns.
MOST_COLUMNS = 60
PATTERNS_AT_ONCE = 1000


def direct_likelihood(task: Task) -> Fit:
    """The analysis's terms, its outcome and the other columns are jointly normal."""
    terms, values = analysis_columns(task)
    if len(terms) > MOST_COLUMNS:
        raise DataError(f"Direct maximum likelihood takes at most {MOST_COLUMNS} terms, not {len(terms)}. Use 'mlmi'.")
    values, estimate = _fit_with_auxiliaries(task, values, [*terms[1:], "the outcome"])
    sd = np.sqrt(estimate.scale.diagonal())
    information = observed_information((values - estimate.mean) / sd, estimate.scale / np.outer(sd, sd))
    fitted = regress(estimate.mean, estimate.scale, len(terms) - 1)
    gradient = np.hstack([fitted.by_mean * sd, _fold(fitted.by_covariance * np.outer(sd, sd))])
    # The data say nothing of some covariances, as of two columns that are never seen together. This ridge
    # lets the terms that do not depend on them through, and gives the others a huge error.
    information[np.diag_indices_from(information)] += 1e-6
    try:
        covariance = gradient @ linalg.cho_solve(linalg.cho_factor(information), gradient.T)
    except linalg.LinAlgError as error:
        raise DataError("The likelihood has no clear maximum. Drop the columns with fewest values.") from error
    rows = int((~np.isnan(values)).any(axis=1).sum())
    fewest = (~np.isnan(values[:, : len(terms)])).sum(axis=0).min()
    return Fit(terms, fitted.estimates, covariance, max(fewest - len(terms), 1), rows)


def observed_information(residuals: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Minus the Hessian of the normal log-likelihood, in the mean and then the covariance's upper triangle.

    A pattern of n rows, with precision K of its observed columns and u = K r for each row's residual r, adds
    n K for the mean, tr(dΣ K dΣ (Σ u u' - n K / 2)) for the covariance, and dμ' K dΣ Σ u between them.
    """
    p = len(covariance)
    patterns, residuals = find_patterns(np.isnan(residuals)), np.nan_to_num(residuals)
    rows = np.split(patterns.order, patterns.starts[1:-1])
    means, cross, covariances = np.zeros((p, p)), np.zeros((p * p, p)), np.zeros((p * p, p * p))
    for first in range(0, len(rows), PATTERNS_AT_ONCE):
        batch = slice(first, first + PATTERNS_AT_ONCE)
        seen = ~(patterns.missing[batch, :, None] | patterns.missing[batch, None, :])
        precision = np.linalg.inv(np.where(seen, covariance, np.eye(p))) * seen
        scores = [residuals[members] @ k for members, k in zip(rows[batch], precision, strict=True)]
        counted = precision * patterns.counts[batch, None, None]
        flat = precision.reshape(len(scores), -1).T
        means += counted.sum(axis=0)
        cross += flat @ np.array([u.sum(axis=0) for u in scores])
        covariances += flat @ (np.array([u.T @ u for u in scores]) - counted / 2).reshape(len(scores), -1)
    cross = _fold(cross.reshape(p, p, p))
    covariances = _fold(_fold(covariances.reshape(p, p, p, p).transpose(0, 2, 1, 3)).transpose(2, 0, 1))
    return np.block([[means, cross], [cross.T, covariances]])


def _fold(derivative: np.ndarray) -> np.ndarray:
    """From derivatives in each entry of a symmetric matrix, on the last two axes, to those in its upper triangle."""
    a, b = np.triu_indices(derivative.shape[-1])
    return derivative[..., a, b] + derivative[..., b, a] * (a != b)


def _fit_with_auxiliaries(task: Task, own: np.ndarray, names: list) -> tuple[np.ndarray, Estimate]:
    view, size = numeric_view(task.table), len(names)
    used = np.isin(view.sources, list(task.design.positions if task.design else ()))
    others = np.flatnonzero(independent_columns(np.hstack([own, view.values]))[size:] & ~used)
    incomplete = own[:, np.isnan(own).any(axis=0)]
    if not incomplete.size:
        others = others[:0]
    elif len(others) > (most := max(min(MOST_COLUMNS, (~np.isnan(own)).sum(axis=0).min() // 5) - size, 0)):
        others = others[most_correlated(view.values[:, others], incomplete, most)]
        task.report("auxiliary columns", f"the {most} most correlated were kept", "the likelihood cannot hold more")
    while True:
        values = np.hstack([own, view.values[:, others]])
        try:
            return values, fit_normal(values, [*names, *(view.names[j] for j in others)])
        except SingularCovariance as error:
            if not len(others):
                raise
            dropped = error.position - size if error.position >= size else -1
            task.report(view.names[others[dropped]], "left out", "with it the likelihood has no maximum")
            others = np.delete(others, dropped)

"""Fit a family to one table's arrays: least squares or Newton's method, and sandwich covariances."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesimpute.errors import DataError
from bayesimpute.pooling.families import Family, Normal
from bayesimpute.pooling.objective import Objective, Sample

MOST_STEPS = 100
COLLINEAR = 1e-10
# An eigenvalue of the unit-free information below which the terms are tested for collinearity.
SUSPECT_CURVATURE = 1e-8


class Solution(NamedTuple):
    """All the family's parameters at the maximum, and their covariance."""

    theta: np.ndarray
    covariance: np.ndarray
    df: float
    r_squared: tuple[float, float] | None = None


def solve(family: Family, sample: Sample, robust: bool = False, start: np.ndarray | None = None) -> Solution:
    """The maximum-likelihood fit, with its model-based or sandwich covariance."""
    if isinstance(family, Normal):
        solution = _least_squares(family, sample)
    else:
        solution = maximise(Objective(family, sample), start)
    if not robust:
        return solution
    rows, bread, df = len(sample.y), solution.covariance, solution.df
    if isinstance(family, Normal):
        bread = bread * df / sample.weights.sum()  # back to the likelihood's own estimate of the variance
    scores = Objective(family, sample).scores(solution.theta)
    if sample.clusters is not None:
        scores = np.column_stack([np.bincount(sample.clusters, score) for score in scores.T])
        if len(scores) < 2:
            raise DataError("Clustered errors need at least 2 clusters. Check the cluster column.")
    influence = scores @ bread
    correction = len(scores) / (len(scores) - 1) * (rows - 1) / df
    return solution._replace(covariance=correction * influence.T @ influence, df=min(df, len(scores) - 1))


def maximise(objective: Objective, start: np.ndarray | None = None) -> Solution:
    """The maximum. A `start` nearby, such as another table's maximum, only saves steps."""
    family, sample = objective.family, objective.sample
    df = _residual_df(family, sample)
    if start is not None:
        with suppress(DataError):
            return Solution(*newton(objective, start)[:2], df)
    with np.errstate(all="ignore"):
        start = family.start(sample.x, sample.y)
    return Solution(*newton(objective, start)[:2], df)


def newton(objective: Objective, theta: np.ndarray, tolerance: float = 1e-12) -> tuple[np.ndarray, np.ndarray, float]:
    """Newton's method with step halving: the maximum, its covariance and the objective there.

    It stops when a step's squared length, in standard errors, is below `tolerance`.
    """
    family, idle = objective.family, 0
    with np.errstate(all="ignore"):
        value, gradient, information = objective.derivatives(theta)
        for number in range(MOST_STEPS):
            if not (np.isfinite(value) and np.isfinite(information).all()):
                _check_independence(objective)
                break
            covariance, least_curvature = _inverse(information)
            if not number and least_curvature < SUSPECT_CURVATURE:
                _check_independence(objective)
            step = covariance @ gradient
            gain = gradient @ step
            # Steps that gain nothing yet keep moving some rows far are heading for infinity. An outlier makes only one.
            idle = idle + 1 if gain < 1e-6 and _moves_far(objective, theta, step) else 0
            if idle > 3:
                raise _separation(objective, step)
            if gain < tolerance and not idle:
                if least_curvature < 1e-14:
                    break
                return theta + step, covariance, value + gain / 2
            # The slack lets the last steps through, whose gain is below the objective's rounding error.
            lowest = value - 1e-9 * (1 + abs(value))
            value, gradient, information = objective.derivatives(theta + step)
            if not lowest <= value < np.inf:
                while objective.values((theta + step)[None])[0] < lowest:
                    step /= 2
                value, gradient, information = objective.derivatives(theta + step)
            theta = theta + step
    raise DataError(
        f"The {family.title.lower()} did not converge. Check that the outcome suits this family, and that every "
        "term and level has enough rows; or fit fewer terms."
    )


def _least_squares(family: Normal, sample: Sample) -> Solution:
    df, y, weights = _residual_df(family, sample), family.response(sample.y), sample.weights
    triangle = independent_triangle(np.column_stack([sample.x, y]) * np.sqrt(weights)[:, None], family.terms)
    inverse, squares = np.linalg.inv(triangle[:-1, :-1]), max(triangle[-1, -1] ** 2, 1e-300)
    covariance = np.zeros((family.size, family.size))
    covariance[:-1, :-1], covariance[-1, -1] = inverse @ inverse.T * squares / df, 1 / (2 * df)
    theta = np.append(inverse @ triangle[:-1, -1], np.log(squares / weights.sum()) / 2)
    # As in statsmodels, R² is centred if the terms can make a constant, with or without an intercept.
    centred = "Intercept" in family.terms or np.allclose(sample.x @ (inverse @ inverse.T @ (weights @ sample.x)), 1)
    unexplained = squares / max(weights @ (y - centred * (weights @ y) / weights.sum()) ** 2, squares)
    return Solution(theta, covariance, df, (1 - unexplained, 1 - unexplained * (len(y) - centred) / df))


def _residual_df(family: Family, sample: Sample) -> int:
    rows, coefficients = len(sample.y), len(family.coefficients)
    if rows <= coefficients:
        raise DataError(f"The analysis has {coefficients} coefficients but only {rows} usable rows. Fit fewer terms.")
    return rows - coefficients


def independent_triangle(columns: np.ndarray, terms: list[str]) -> np.ndarray:
    """The R of a QR decomposition, once the leading columns, named by `terms`, prove independent."""
    triangle = np.linalg.qr(columns, mode="r")
    dependent = np.abs(triangle.diagonal()) <= COLLINEAR * np.sqrt((triangle**2).sum(axis=0))
    if dependent[: len(terms)].any():
        term = terms[dependent.argmax()]
        fix = "Write cr(..., constraints='center')" if "cr(" in term else "Remove it, or merge rare levels"
        raise DataError(
            f"The term {term} cannot be estimated: in the rows used it is constant, or a combination of the terms "
            f"before it. {fix}."
        )
    return triangle


def _check_independence(objective: Objective) -> None:
    """A term with a prior can be estimated even if it follows from the others."""
    family = objective.family
    unheld = objective.precision[: len(family.terms)] == 0 if family.coefficients == family.terms else slice(None)
    independent_triangle(objective.sample.x[:, unheld], np.array(family.terms)[unheld].tolist())


def _inverse(information: np.ndarray) -> tuple[np.ndarray, float]:
    """The inverse, made positive definite so that steps go uphill, and at most the least unit-free eigenvalue."""
    scale = np.sqrt(np.abs(information.diagonal())) + 1e-150
    unit_free = information / np.outer(scale, scale)
    triangle, failed = lapack.dpotrf(unit_free)
    if not failed and (bound := 1 / ((root := lapack.dtrtri(triangle)[0]) ** 2).sum()) > SUSPECT_CURVATURE:
        return root @ root.T / np.outer(scale, scale), bound
    curvatures, axes = np.linalg.eigh(unit_free)
    root = axes / scale[:, None] / np.sqrt(np.maximum(np.abs(curvatures), 1e-14))
    return root @ root.T, curvatures.min()


def _moves_far(objective: Objective, theta: np.ndarray, step: np.ndarray) -> bool:
    moves = zip(objective.predictors(step), objective.family.units(theta), strict=False)
    return any(np.abs(moved).max() > 0.3 * unit for moved, unit in moves)


def _separation(objective: Objective, step: np.ndarray) -> DataError:
    family, reach = objective.family, np.zeros(len(step))
    for matrix, part in objective.blocks:
        reach[part] = np.maximum(reach[part], np.abs(step[part] * matrix).max(axis=0))
    runaway = [name for name, moved in zip(family.names, reach, strict=False) if moved > 0.05 * reach.max()]
    return DataError(
        f"The {family.title.lower()} has no finite estimate of {', '.join(runaway)}, because some rows' outcomes "
        "are predicted perfectly (separation). Remove the term, merge rare levels, or give it a prior with "
        "Equation(priors=...) and use posterior_summary."
    )

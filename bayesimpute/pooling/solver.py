"""Fit a family to one table's arrays: least squares or Newton's method, and sandwich covariances."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bayesimpute.errors import DataError
from bayesimpute.joint.equation import Normal as NormalPrior
from bayesimpute.pooling.families import SHAPE_PRIOR_SD, Family, Normal

MOST_STEPS = 100
COLLINEAR = 1e-10
BATCH_VALUES = 1 << 16


class Sample(NamedTuple):
    """The rows of one table that an analysis uses. `clusters` numbers their clusters from 0."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    clusters: np.ndarray | None
    used: np.ndarray


class Solution(NamedTuple):
    """All the family's parameters at the maximum, and their covariance."""

    theta: np.ndarray
    covariance: np.ndarray
    df: float
    r_squared: tuple[float, float] | None = None


class Objective:
    """A sample's log-likelihood, plus the log-density of any normal priors."""

    def __init__(self, family: Family, sample: Sample, priors: Mapping[str, NormalPrior] | None = None) -> None:
        self.family, self.sample = family, sample
        self.blocks = family.blocks(sample.x, sample.y)
        self.centre, self.precision = np.zeros((2, family.size))
        held = {name: NormalPrior(centre, SHAPE_PRIOR_SD) for name, centre in family.held_shapes.items()}
        for name, prior in (held | dict(priors or {})).items():
            if name not in family.names:
                raise DataError(f"There is a prior for {name!r}, but the analysis's terms are {family.names}.")
            place = family.names.index(name)
            self.centre[place], self.precision[place] = prior.mean, prior.sd**-2

    def predictors(self, theta: np.ndarray) -> list[np.ndarray]:
        return [theta[..., part] @ matrix.T for matrix, part in self.blocks]

    def loglik(self, theta: np.ndarray) -> np.ndarray:
        return self.family.loglik(self.sample.y, self.predictors(theta)) @ self.sample.weights

    def values(self, thetas: np.ndarray) -> np.ndarray:
        """The objective at each row of `thetas`; minus infinity where it is undefined."""
        size = max(1, BATCH_VALUES // len(self.sample.y))
        with np.errstate(all="ignore"):
            loglik = np.concatenate([self.loglik(thetas[at : at + size]) for at in range(0, len(thetas), size)])
        return np.where(np.isfinite(loglik), loglik, -np.inf) - (thetas - self.centre) ** 2 @ self.precision / 2

    def scores(self, theta: np.ndarray) -> np.ndarray:
        """Each row's weighted gradient of the log-likelihood."""
        scores = np.zeros((len(self.sample.y), len(theta)))
        slopes = self.family.gradient(self.sample.y, self.predictors(theta))
        for (matrix, part), slope in zip(self.blocks, slopes, strict=True):
            scores[:, part] += matrix * (slope * self.sample.weights)[:, None]
        return scores

    def information(self, theta: np.ndarray) -> np.ndarray:
        """Minus the Hessian. Each row's curvature is a central difference of its gradient."""
        eta, information = self.predictors(theta), np.diag(self.precision)
        for k, ((matrix, part), step) in enumerate(zip(self.blocks, 1e-4 * self.family.units(theta), strict=False)):
            down, up = (
                self.family.gradient(self.sample.y, [*eta[:k], eta[k] + s, *eta[k + 1 :]]) for s in (-step, step)
            )
            for (other, other_part), before, after in zip(self.blocks, down, up, strict=True):
                information[part, other_part] += (
                    matrix.T * ((before - after) / (2 * step) * self.sample.weights)
                ) @ other
        return (information + information.T) / 2


def solve(family: Family, sample: Sample, robust: bool = False) -> Solution:
    """The maximum-likelihood fit, with its model-based or sandwich covariance."""
    solution = _least_squares(family, sample) if isinstance(family, Normal) else maximise(Objective(family, sample))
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


def maximise(objective: Objective) -> Solution:
    """Newton's method with step halving."""
    family, sample = objective.family, objective.sample
    df = _residual_df(family, sample)
    unheld = objective.precision[: len(family.terms)] == 0 if family.coefficients == family.terms else slice(None)
    independent_triangle(sample.x[:, unheld], np.array(family.terms)[unheld].tolist())
    with np.errstate(all="ignore"):
        theta = family.start(sample.x, sample.y)
        value, idle = objective.values(theta[None])[0], 0
        for _ in range(MOST_STEPS):
            gradient = objective.scores(theta).sum(axis=0) - objective.precision * (theta - objective.centre)
            information = objective.information(theta)
            if not (np.isfinite(value) and np.isfinite(information).all()):
                break
            covariance, curvatures = _inverse(information)
            step = covariance @ gradient
            gain = gradient @ step
            # Steps that gain nothing yet keep moving some rows far are heading for infinity. An outlier makes only one.
            idle = idle + 1 if gain < 1e-6 and _moves_far(objective, theta, step) else 0
            if idle > 3:
                raise _separation(objective, step)
            if gain < 1e-12 and not idle:
                if curvatures.min() < 1e-14:
                    break
                return Solution(theta + step, covariance, df)
            # The slack lets the last steps through, whose gain is below the objective's rounding error.
            while (trial := objective.values((theta + step)[None])[0]) < value - 1e-9 * (1 + abs(value)):
                step /= 2
            theta, value = theta + step, trial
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


def _inverse(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse, made positive definite so that steps go uphill, and the unit-free eigenvalues."""
    scale = np.sqrt(np.abs(information.diagonal())) + 1e-150
    curvatures, axes = np.linalg.eigh(information / np.outer(scale, scale))
    root = axes / scale[:, None] / np.sqrt(np.maximum(np.abs(curvatures), 1e-14))
    return root @ root.T, curvatures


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

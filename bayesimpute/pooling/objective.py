"""The log-likelihood of one table's arrays, and its derivatives."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from bayesimpute.errors import DataError
from bayesimpute.formulas.equation import Normal as NormalPrior
from bayesimpute.pooling.families.base import Block, Family

SHAPE_PRIOR_SD = 5.0
# Rows, and rows times parameter vectors, that are taken at a time, so that temporary arrays stay in the cache.
BATCH_ROWS, BATCH_VALUES = 1 << 12, 1 << 14


class Sample(NamedTuple):
    """The rows of one table that an analysis uses. `clusters` numbers their clusters from 0."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    clusters: np.ndarray | None = None
    used: np.ndarray | slice = slice(None)


class Objective:
    """A sample's log-likelihood, plus the log-density of any normal priors."""

    def __init__(self, family: Family, sample: Sample, priors: Mapping[str, NormalPrior] | None = None) -> None:
        self.family, self.sample = family, sample
        self.blocks = family.blocks(sample.x, sample.y)
        self.centre, self.precision = np.zeros((2, family.size))
        held = {name: NormalPrior(centre, SHAPE_PRIOR_SD) for name, centre in family.held_shapes.items()}
        places = {name: place for place, name in enumerate(family.names)}
        for name, prior in (held | dict(priors or {})).items():
            if name not in places:
                raise DataError(f"There is a prior for {name!r}, but the analysis's terms are {family.names}.")
            self.centre[places[name]], self.precision[places[name]] = prior.mean, prior.sd**-2

    def predictors(self, theta: np.ndarray) -> list[np.ndarray]:
        return _predictors(self.blocks, theta)

    def loglik(self, thetas: np.ndarray) -> np.ndarray:
        """The log-likelihood at each row of `thetas`."""
        total = np.zeros(len(thetas))
        for blocks, y, weights in self._batches():
            size = BATCH_VALUES // len(y)
            for at in range(0, len(thetas), size):
                total[at : at + size] += self.family.loglik(y, _predictors(blocks, thetas[at : at + size])) @ weights
        return total

    def values(self, thetas: np.ndarray) -> np.ndarray:
        """The objective at each row of `thetas`; minus infinity where it is undefined."""
        with np.errstate(all="ignore"):
            loglik = self.loglik(thetas)
        return np.where(np.isfinite(loglik), loglik, -np.inf) - self.penalty(thetas)

    def penalty(self, theta: np.ndarray) -> np.ndarray:
        """Minus the priors' log-density, up to a constant."""
        return (theta - self.centre) ** 2 @ self.precision / 2

    def scores(self, theta: np.ndarray) -> np.ndarray:
        """Each row's weighted gradient of the log-likelihood."""
        scores = np.zeros((len(self.sample.y), len(theta)))
        slopes = self.family.gradient(self.sample.y, self.predictors(theta))
        for (matrix, part), slope in zip(self.blocks, slopes, strict=True):
            scores[:, part] += matrix * (slope * self.sample.weights)[:, None]
        return scores

    def derivatives(self, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The objective, its gradient, and minus its Hessian."""
        family, units = self.family, self.family.units(theta)
        value, gradient = -self.penalty(theta), self.precision * (self.centre - theta)
        half = np.diag(self.precision / 2)  # the information is this plus its transpose
        for blocks, y, weights in self._batches():
            eta = _predictors(blocks, theta)
            value += family.loglik(y, eta) @ weights
            slopes = family.gradient(y, eta)
            for k, curvatures in enumerate(family.curvature(y, eta, slopes, units)):
                matrix, part = blocks[k]
                gradient[part] += (slopes[k] * weights) @ matrix
                for j, (other, other_part) in enumerate(blocks[: k + 1]):
                    product = (matrix.T * (curvatures[j] * weights)) @ other
                    half[part, other_part] += product / 2 if j == k else product
        return float(value), gradient, half + half.T

    def _batches(self) -> Iterator[tuple[list[Block], np.ndarray, np.ndarray]]:
        for start in range(0, len(self.sample.y), BATCH_ROWS):
            rows = slice(start, start + BATCH_ROWS)
            yield [(matrix[rows], part) for matrix, part in self.blocks], self.sample.y[rows], self.sample.weights[rows]


def _predictors(blocks: list[Block], theta: np.ndarray) -> list[np.ndarray]:
    return [theta[..., part] @ matrix.T for matrix, part in blocks]

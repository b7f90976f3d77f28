"""What every family shares.

A family is a log-density for each row, in a few linear predictors. Each predictor is a matrix times
a slice of the parameters. A shape, such as a dispersion, is a predictor that is the same in all rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

Block = tuple[np.ndarray, slice]
Curvature = list[list[np.ndarray]]


class Link(NamedTuple):
    """The scale on which an estimate is nearest to normal, the way back, and the derivative of `forward`."""

    forward: Callable[[Any], Any]
    back: Callable[[Any], Any]
    slope: Callable[[Any], Any]


IDENTITY = Link(np.positive, np.positive, np.ones_like)
LOG = Link(np.log, np.exp, np.reciprocal)
LOGIT = Link(special.logit, special.expit, lambda p: 1 / (p * (1 - p)))


class Family:
    """`names` labels the parameters that are reported, which come first among all `size` of them."""

    title: ClassVar[str]
    link: ClassVar[Link] = IDENTITY
    requirement: ClassVar[str] = "numbers"
    shapes: ClassVar[tuple[str, ...]] = ()
    # The likelihood of these shapes can rise for ever, so a wide normal prior around this value holds them.
    held_shapes: ClassVar[dict[str, float]] = {}

    def __init__(self, terms: Sequence[str], levels: Sequence[Any]) -> None:
        self.terms, self.levels = list(terms), list(levels)
        self.coefficients = self.coefficient_names()
        self.names = [*self.coefficients, *self.shapes]
        self.size = len(self.names)

    def coefficient_names(self) -> list[str]:
        return self.terms

    def blocks(self, x: np.ndarray, y: np.ndarray) -> list[Block]:
        """One predictor for each set of coefficients, then one for each shape."""
        width, count, ones = x.shape[1], len(self.coefficients), np.ones((len(x), 1))
        regressions = [(x, slice(start, start + width)) for start in range(0, count, width)]
        return regressions + [(ones, slice(start, start + 1)) for start in range(count, self.size)]

    def allows(self, y: np.ndarray) -> np.ndarray:
        return np.isfinite(y)

    def start(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.zeros(self.size)

    def units(self, theta: np.ndarray) -> np.ndarray:
        """For each predictor, a change that matters."""
        return np.ones(self.size + 1)

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        raise NotImplementedError

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        """The derivative of each row's log-density in each predictor."""
        raise NotImplementedError

    def curvature(
        self, y: np.ndarray, eta: list[np.ndarray], gradient: list[np.ndarray], units: np.ndarray
    ) -> Curvature:
        """The lower triangle of minus each row's second derivatives. By default, central differences of `gradient`."""
        triangle = []
        for k, step in enumerate(1e-4 * units[: len(eta)]):
            down, up = (self.gradient(y, [*eta[:k], eta[k] + side, *eta[k + 1 :]]) for side in (-step, step))
            triangle.append([(down[j] - up[j]) / (2 * step) for j in range(k + 1)])
        return triangle

    def expected(self, theta: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The outcome's mean, of shape (rows, 1), or each level's probability, of shape (rows, levels)."""
        return self.link.back(x @ theta[: x.shape[1], None])

    def average(self, thetas: np.ndarray) -> np.ndarray:
        """The parameters' mean over imputations, for Meng and Rubin's test."""
        return thetas.mean(axis=0)


def least_squares_start(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The coefficients, then the log of the residuals' spread."""
    lengths = np.linalg.norm(x, axis=0) + 1e-300
    beta = np.linalg.lstsq(x / lengths, y)[0] / lengths
    return np.append(beta, np.log(np.mean((y - x @ beta) ** 2)) / 2)


def log_expit(x: np.ndarray) -> np.ndarray:
    """Several times as fast as `scipy.special.log_expit`, since NumPy vectorises these functions."""
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def expit(x: np.ndarray) -> np.ndarray:
    """Likewise faster than `scipy.special.expit`."""
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))

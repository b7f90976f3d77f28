"""The complete-data likelihood of each family of analysis.

A family is a log-density for each row, in a few linear predictors. Each predictor is a matrix times
a slice of the parameters. A shape, such as a dispersion, is a predictor that is the same in all rows.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import special

from bayesimpute.errors import DataError

Block = tuple[np.ndarray, slice]
SHAPE_PRIOR_SD = 5.0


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

    def expected(self, theta: np.ndarray, x: np.ndarray) -> np.ndarray:
        """The outcome's mean, of shape (rows, 1), or each level's probability, of shape (rows, levels)."""
        return self.link.back(x @ theta[: x.shape[1], None])

    def average(self, thetas: np.ndarray) -> np.ndarray:
        """The parameters' mean over imputations, for Meng and Rubin's test."""
        return thetas.mean(axis=0)


class Normal(Family):
    title = "Linear regression"

    def __init__(self, terms: Sequence[str], levels: Sequence[Any]) -> None:
        super().__init__(terms, levels)
        self.size += 1  # log(sigma), which is not reported

    def response(self, y: np.ndarray) -> np.ndarray:
        return y

    def start(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return _least_squares(x, self.response(y))

    def units(self, theta: np.ndarray) -> np.ndarray:
        return np.array([np.exp(theta[-1]), 1])

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        return _normal_loglik(self.response(y), *eta)

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        return _normal_gradient(self.response(y), *eta)

    def average(self, thetas: np.ndarray) -> np.ndarray:
        return np.append(thetas[:, :-1].mean(axis=0), np.log(np.exp(2 * thetas[:, -1]).mean()) / 2)


class Lognormal(Normal):
    title, link, requirement = "Lognormal regression", LOG, "positive numbers"

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y > 0

    def response(self, y: np.ndarray) -> np.ndarray:
        return np.log(y)

    def expected(self, theta: np.ndarray, x: np.ndarray) -> np.ndarray:
        return super().expected(theta, x) * np.exp(np.exp(2 * theta[-1]) / 2)


class Student(Family):
    title, shapes, held_shapes = "Student-t regression", ("log(sigma)", "log(nu)"), {"log(nu)": 2.0}

    def start(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.append(_least_squares(x, y), 2)

    def units(self, theta: np.ndarray) -> np.ndarray:
        return np.array([np.exp(theta[-2]), 1, 1])

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        z, nu = (y - eta[0]) / np.exp(eta[1]), np.exp(eta[2])
        return -special.betaln(nu / 2, 0.5) - eta[2] / 2 - eta[1] - (nu + 1) / 2 * np.log1p(z**2 / nu)

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        z, nu = (y - eta[0]) / np.exp(eta[1]), np.exp(eta[2])
        pull = (nu + 1) * z / (nu + z**2)
        tails = special.digamma((nu + 1) / 2) - special.digamma(nu / 2) - np.log1p(z**2 / nu)
        return [pull / np.exp(eta[1]), pull * z - 1, (nu * tails + pull * z - 1) / 2]


class Bernoulli(Family):
    title, link, requirement = "Logistic regression", LOGIT, "two values"

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        return _log_expit((2 * y - 1) * eta[0])

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        sign = 2 * y - 1
        return [sign * special.expit(-sign * eta[0])]


class Poisson(Family):
    title, link, requirement = "Poisson regression", LOG, "numbers of zero or more"

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def start(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.append(_least_squares(x, np.log((y + y.mean()) / 2))[:-1], np.zeros(len(self.shapes)))

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        return y * eta[0] - np.exp(eta[0]) - special.gammaln(y + 1)

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        return [y - np.exp(eta[0])]


class NegativeBinomial(Poisson):
    """The variance is ``mean + alpha * mean**2``."""

    title, shapes, held_shapes = "Negative binomial regression", ("log(alpha)",), {"log(alpha)": 0.0}

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        size, odds = np.exp(-eta[1]), eta[0] + eta[1]
        return y * odds + (y + size) * _log_expit(-odds) - special.betaln(y + 1, size) - np.log(y + size)

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        size, odds = np.exp(-eta[1]), eta[0] + eta[1]
        by_mean = y - (y + size) * special.expit(odds)
        return [by_mean, by_mean - size * (special.digamma(y + size) - special.digamma(size) + _log_expit(-odds))]


class Beta(Family):
    title, link, requirement, shapes = "Beta regression", LOGIT, "numbers strictly between 0 and 1", ("log(precision)",)

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y > 0) & (y < 1)

    def start(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.append(_least_squares(x, special.logit((y + y.mean()) / 2))[:-1], 1)

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        a, b = special.expit(eta[0]) * np.exp(eta[1]), special.expit(-eta[0]) * np.exp(eta[1])
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        a, b = special.expit(eta[0]) * np.exp(eta[1]), special.expit(-eta[0]) * np.exp(eta[1])
        by_a, by_b = np.log(y) - special.digamma(a), np.log1p(-y) - special.digamma(b)
        return [a * b / (a + b) * (by_a - by_b), a * by_a + b * by_b + (a + b) * special.digamma(a + b)]


class TwoPart(Family):
    """A logistic regression for being above zero, and a lognormal one for the amount."""

    title, link, requirement, shapes = "Two-part regression", LOG, "numbers of zero or more", ("log(sigma)",)

    def coefficient_names(self) -> list[str]:
        return [*self.terms, *(f"nonzero: {term}" for term in self.terms)]

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def start(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        amounts = _least_squares(x[y > 0], np.log(y[y > 0]))
        return np.insert(amounts, -1, np.zeros(x.shape[1]))

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        amount = _normal_loglik(np.log(y + (y == 0)), eta[0], eta[2])
        return np.where(y > 0, _log_expit(eta[1]) + amount, _log_expit(-eta[1]))

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        by_mean, by_scale = _normal_gradient(np.log(y + (y == 0)), eta[0], eta[2])
        return [(y > 0) * by_mean, (y > 0) - special.expit(eta[1]), (y > 0) * by_scale]

    def expected(self, theta: np.ndarray, x: np.ndarray) -> np.ndarray:
        nonzero = special.expit(x @ theta[x.shape[1] : -1, None])
        return nonzero * super().expected(theta, x) * np.exp(np.exp(2 * theta[-1]) / 2)


class Nominal(Family):
    """Each level's log odds against the first."""

    title, link, requirement = "Multinomial logistic regression", LOGIT, "levels"

    def coefficient_names(self) -> list[str]:
        return [f"{level}: {term}" for level in self.levels[1:] for term in self.terms]

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        own = sum((y == level) * odds for level, odds in enumerate(eta, start=1))
        return own - special.logsumexp([0 * eta[0], *eta], axis=0)

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        shares = special.softmax([0 * eta[0], *eta], axis=0)
        return [(y == level) - shares[level] for level in range(1, len(shares))]

    def expected(self, theta: np.ndarray, x: np.ndarray) -> np.ndarray:
        return special.softmax(np.insert(x @ theta.reshape(-1, x.shape[1]).T, 0, 0, axis=1), axis=1)


class Ordinal(Family):
    """Proportional odds: ``logit P(y <= level) = cut - x @ beta``. The cuts replace the intercept."""

    title, link, requirement = "Ordinal logistic regression", LOGIT, "levels"

    def coefficient_names(self) -> list[str]:
        self.slopes = [place for place, term in enumerate(self.terms) if term != "Intercept"]
        cuts = [f"{low}/{high}" for low, high in zip(self.levels[:-1], self.levels[1:], strict=True)]
        return [self.terms[place] for place in self.slopes] + cuts

    def blocks(self, x: np.ndarray, y: np.ndarray) -> list[Block]:
        cuts = np.arange(len(self.levels) - 1)
        return [(np.hstack([-x[:, self.slopes], cut[:, None] == cuts]), slice(None)) for cut in (y - 1, y)]

    def start(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        below = np.bincount(y.astype(int), minlength=len(self.levels)).cumsum()[:-1] / len(y)
        return np.append(np.zeros(len(self.slopes)), special.logit(below))

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        low, high = self._limits(y, eta)
        return _log_expit(high) + _log_expit(-low) + np.log(-np.expm1(low - high))

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        low, high = self._limits(y, eta)
        squeeze = 1 / np.expm1(high - low)
        return [-special.expit(low) - squeeze, special.expit(-high) + squeeze]

    def expected(self, theta: np.ndarray, x: np.ndarray) -> np.ndarray:
        beta, cuts = np.split(theta, [len(self.slopes)])
        return np.diff(special.expit(cuts - x[:, self.slopes] @ beta[:, None]), prepend=0, append=1)

    def _limits(self, y: np.ndarray, eta: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return np.where(y == 0, -np.inf, eta[0]), np.where(y == len(self.levels) - 1, np.inf, eta[1])


FAMILIES: dict[str, type[Family]] = {
    "normal": Normal,
    "lognormal": Lognormal,
    "student": Student,
    "bernoulli": Bernoulli,
    "ordinal": Ordinal,
    "nominal": Nominal,
    "poisson": Poisson,
    "negbinomial": NegativeBinomial,
    "twopart": TwoPart,
    "beta": Beta,
}


def family_named(name: str) -> type[Family]:
    if name not in FAMILIES:
        raise DataError(
            f"The family {name!r} has no standard complete-data fit. Choose from {', '.join(FAMILIES)}, "
            "or pass a function that fits your model to one table."
        )
    return FAMILIES[name]


def _least_squares(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The coefficients, then the log of the residuals' spread."""
    lengths = np.linalg.norm(x, axis=0) + 1e-300
    beta = np.linalg.lstsq(x / lengths, y)[0] / lengths
    return np.append(beta, np.log(np.mean((y - x @ beta) ** 2)) / 2)


def _log_expit(x: np.ndarray) -> np.ndarray:
    """Several times as fast as `scipy.special.log_expit`, since NumPy vectorises these functions."""
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def _normal_loglik(y: np.ndarray, mean: np.ndarray, log_sd: np.ndarray) -> np.ndarray:
    return -(((y - mean) / np.exp(log_sd)) ** 2 + np.log(2 * np.pi)) / 2 - log_sd


def _normal_gradient(y: np.ndarray, mean: np.ndarray, log_sd: np.ndarray) -> list[np.ndarray]:
    z = (y - mean) / np.exp(log_sd)
    return [z / np.exp(log_sd), z**2 - 1]

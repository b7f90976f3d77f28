"""Families for two or more levels, which are numbered from 0."""

import numpy as np
from scipy import special

from bayesimpute.pooling.families.base import LOGIT, Block, Curvature, Family, expit, log_expit


class Bernoulli(Family):
    title, link, requirement = "Logistic regression", LOGIT, "two values"

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        return log_expit((2 * y - 1) * eta[0])

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        sign = 2 * y - 1
        return [sign * expit(-sign * eta[0])]

    def curvature(
        self, y: np.ndarray, eta: list[np.ndarray], gradient: list[np.ndarray], units: np.ndarray
    ) -> Curvature:
        other_level = np.abs(gradient[0])
        return [[other_level * (1 - other_level)]]


class Nominal(Family):
    """Each level's log odds against the first."""

    title, link, requirement = "Multinomial logistic regression", LOGIT, "levels"

    def coefficient_names(self) -> list[str]:
        return [f"{level}: {term}" for level in self.levels[1:] for term in self.terms]

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        own = sum((y == level) * odds for level, odds in enumerate(eta, start=1))
        odds, largest = _scaled_odds(eta)
        return own - largest - np.log(odds.sum(axis=0))

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        odds, _ = _scaled_odds(eta)
        shares = odds / odds.sum(axis=0)
        return [(y == level) - shares[level] for level in range(1, len(shares))]

    def curvature(
        self, y: np.ndarray, eta: list[np.ndarray], gradient: list[np.ndarray], units: np.ndarray
    ) -> Curvature:
        shares = [(y == level) - slope for level, slope in enumerate(gradient, start=1)]
        return [[share * ((j == k) - shares[j]) for j in range(k + 1)] for k, share in enumerate(shares)]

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
        cuts, negated = np.arange(len(self.levels) - 1)[:, None], -x.T[self.slopes]
        return [(np.vstack([negated, cuts == cut]).T, slice(None)) for cut in (y - 1, y)]

    def start(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        below = np.bincount(y.astype(int), minlength=len(self.levels)).cumsum()[:-1] / len(y)
        return np.append(np.zeros(len(self.slopes)), special.logit(below))

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        low, high = self._limits(y, eta)
        return log_expit(high) + log_expit(-low) + np.log(-np.expm1(low - high))

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        low, high = self._limits(y, eta)
        squeeze = 1 / np.expm1(high - low)
        return [-expit(low) - squeeze, expit(-high) + squeeze]

    def curvature(
        self, y: np.ndarray, eta: list[np.ndarray], gradient: list[np.ndarray], units: np.ndarray
    ) -> Curvature:
        low, high = self._limits(y, eta)
        squeeze, below, above = 1 / np.expm1(high - low), expit(low), expit(-high)
        shared = squeeze * (1 + squeeze)
        return [[below * (1 - below) + shared], [-shared, above * (1 - above) + shared]]

    def expected(self, theta: np.ndarray, x: np.ndarray) -> np.ndarray:
        beta, cuts = np.split(theta, [len(self.slopes)])
        return np.diff(expit(cuts - x[:, self.slopes] @ beta[:, None]), prepend=0, append=1)

    def _limits(self, y: np.ndarray, eta: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        return np.where(y == 0, -np.inf, eta[0]), np.where(y == len(self.levels) - 1, np.inf, eta[1])


def _scaled_odds(eta: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each level's odds over the largest, and the log of that largest."""
    log_odds = np.array([np.zeros_like(eta[0]), *eta])
    largest = log_odds.max(axis=0)
    return np.exp(log_odds - largest), largest

"""Families for counts."""

import numpy as np
from scipy import special

from bayesimpute.pooling.families.base import LOG, Family, expit, least_squares_start, log_expit


class Poisson(Family):
    title, link, requirement = "Poisson regression", LOG, "numbers of zero or more"

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y >= 0

    def start(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.append(least_squares_start(x, np.log((y + y.mean()) / 2))[:-1], np.zeros(len(self.shapes)))

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        return y * eta[0] - np.exp(eta[0]) - special.gammaln(y + 1)

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        return [y - np.exp(eta[0])]


class NegativeBinomial(Poisson):
    """The variance is ``mean + alpha * mean**2``."""

    title, shapes, held_shapes = "Negative binomial regression", ("log(alpha)",), {"log(alpha)": 0.0}

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        size, odds = np.exp(-eta[1]), eta[0] + eta[1]
        return y * odds + (y + size) * log_expit(-odds) - special.betaln(y + 1, size) - np.log(y + size)

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        size, odds = np.exp(-eta[1]), eta[0] + eta[1]
        by_mean = y - (y + size) * expit(odds)
        return [by_mean, by_mean - size * (special.digamma(y + size) - special.digamma(size) + log_expit(-odds))]

"""Families for measurements, shares and amounts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from bayesimpute.pooling.families.base import (
    LOG,
    LOGIT,
    Family,
    expit,
    least_squares_start,
    log_expit,
)


class Normal(Family):
    title = "Linear regression"

    def __init__(self, terms: Sequence[str], levels: Sequence[Any]) -> None:
        super().__init__(terms, levels)
        self.size += 1  # log(sigma), which is not reported

    def response(self, y: np.ndarray) -> np.ndarray:
        return y

    def start(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return least_squares_start(x, self.response(y))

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
        return np.append(least_squares_start(x, y), 2)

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


class Beta(Family):
    title, link, requirement, shapes = "Beta regression", LOGIT, "numbers strictly between 0 and 1", ("log(precision)",)

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y > 0) & (y < 1)

    def start(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.append(least_squares_start(x, special.logit((y + y.mean()) / 2))[:-1], 1)

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        a, b = expit(eta[0]) * np.exp(eta[1]), expit(-eta[0]) * np.exp(eta[1])
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - special.betaln(a, b)

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        a, b = expit(eta[0]) * np.exp(eta[1]), expit(-eta[0]) * np.exp(eta[1])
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
        amounts = least_squares_start(x[y > 0], np.log(y[y > 0]))
        return np.insert(amounts, -1, np.zeros(x.shape[1]))

    def loglik(self, y: np.ndarray, eta: list[np.ndarray]) -> np.ndarray:
        amount = _normal_loglik(np.log(y + (y == 0)), eta[0], eta[2])
        return np.where(y > 0, log_expit(eta[1]) + amount, log_expit(-eta[1]))

    def gradient(self, y: np.ndarray, eta: list[np.ndarray]) -> list[np.ndarray]:
        by_mean, by_scale = _normal_gradient(np.log(y + (y == 0)), eta[0], eta[2])
        return [(y > 0) * by_mean, (y > 0) - expit(eta[1]), (y > 0) * by_scale]

    def expected(self, theta: np.ndarray, x: np.ndarray) -> np.ndarray:
        nonzero = expit(x @ theta[x.shape[1] : -1, None])
        return nonzero * super().expected(theta, x) * np.exp(np.exp(2 * theta[-1]) / 2)


def _normal_loglik(y: np.ndarray, mean: np.ndarray, log_sd: np.ndarray) -> np.ndarray:
    return -(((y - mean) / np.exp(log_sd)) ** 2 + np.log(2 * np.pi)) / 2 - log_sd


def _normal_gradient(y: np.ndarray, mean: np.ndarray, log_sd: np.ndarray) -> list[np.ndarray]:
    z = (y - mean) / np.exp(log_sd)
    return [z / np.exp(log_sd), z**2 - 1]

"""Minus the log-likelihood of a mixed model, at a point that ends with the triangle of the effects' root L."""

import numpy as np
from scipy import linalg, sparse

from bayesimpute.pooling.families import Family, Normal, Ordinal
from bayesimpute.pooling.objective import Objective, Sample
from bayesimpute.pooling.solver import MOST_STEPS


class Clustered:
    """A sample, and the terms `z` whose coefficients vary by cluster."""

    def __init__(self, sample: Sample, z: np.ndarray) -> None:
        assert sample.clusters is not None
        self.sample, self.z, self.of_row = sample, z, sample.clusters
        self.members = sparse.csr_array((np.ones(len(z)), (self.of_row, np.arange(len(z)))))
        self.count, self._triangle = self.members.shape[0], np.tril_indices(z.shape[1])
        self.size = len(self._triangle[0])

    def products(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Each cluster's aᵀb."""
        return (self.members @ (a[:, :, None] * b[:, None]).reshape(len(a), -1)).reshape(self.count, a.shape[1], -1)

    def root(self, point: np.ndarray) -> np.ndarray:
        root = np.zeros((self.z.shape[1],) * 2)
        root[self._triangle] = point[-self.size :]
        return root

    def start(self, point: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        triangle = 0.5 * np.eye(self.z.shape[1])[self._triangle]
        return np.r_[point, triangle], linalg.block_diag(covariance, np.eye(self.size) / (2 * self.count))


class Restricted:
    """REML. A point is log(sigma), then L / sigma."""

    def __init__(self, data: Clustered, family: Normal) -> None:
        x, y = data.sample.x, family.response(data.sample.y)
        basis, self._triangle = np.linalg.qr(x)
        self.data, self._fitted, self._df = data, basis.T @ y, len(y) - x.shape[1]
        both = np.column_stack([basis, y - basis @ self._fitted])
        self._gram, self._zz, self._zx = both.T @ both, data.products(data.z, data.z), data.products(data.z, both)

    def start(self, theta: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.data.start(theta[-1:], covariance[-1:, -1:])

    def _solve(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        """The Cholesky factor of the weighted cross-products of (x, y), and half the log-determinant of the weights."""
        root = self.data.root(point)
        inner = np.linalg.cholesky(np.eye(len(root)) + root.T @ self._zz @ root)
        shared = np.linalg.solve(inner, root.T @ self._zx).reshape(-1, len(self._gram))
        return np.linalg.cholesky(self._gram - shared.T @ shared), np.log(inner.diagonal(axis1=1, axis2=2)).sum()

    def cost(self, point: np.ndarray) -> float:
        try:
            factor, determinant = self._solve(point)
        except np.linalg.LinAlgError:
            return np.inf
        squares = factor[-1, -1] ** 2 * np.exp(-2 * point[0])
        return determinant + np.log(factor.diagonal()[:-1]).sum() + self._df * point[0] + squares / 2

    def coefficients(self, point: np.ndarray) -> np.ndarray:
        factor = self._solve(point)[0]
        return np.linalg.solve(self._triangle, self._fitted + np.linalg.solve(factor[:-1, :-1].T, factor[-1, :-1]))

    def coefficient_covariance(self, point: np.ndarray) -> np.ndarray:
        root = np.exp(point[0]) * np.linalg.inv(self._solve(point)[0][:-1, :-1].T @ self._triangle)
        return root @ root.T

    def spreads(self, point: np.ndarray) -> tuple[np.ndarray, float | None]:
        return np.exp(point[0]) * self.data.root(point), np.exp(point[0])


class Laplace:
    """A point is the family's parameters, then L."""

    def __init__(self, data: Clustered, family: Family) -> None:
        self.data, self.family, self._objective = data, family, Objective(family, data.sample)
        # An ordinal outcome's two predictors are cuts minus the linear predictor.
        self._signs = (-1, -1) if isinstance(family, Ordinal) else (1, *[0] * len(family.shapes))
        self._modes = np.zeros((data.count, data.z.shape[1]))

    def start(self, theta: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.data.start(theta, 2 * covariance)

    def cost(self, point: np.ndarray) -> float:
        data, objective, theta, y = self.data, self._objective, point[: self.family.size], self.data.sample.y
        fixed, z, modes = objective.predictors(theta), data.z @ data.root(point), self._modes.copy()
        difference = 1e-4 * self.family.units(theta)[0]

        def predictors(effects: np.ndarray) -> list[np.ndarray]:
            return [eta + sign * effects for eta, sign in zip(fixed, self._signs, strict=True)]

        def slope(effects: np.ndarray) -> np.ndarray:
            return np.dot(self._signs, self.family.gradient(y, predictors(effects)))

        for _ in range(MOST_STEPS):
            effects = (z * modes[data.of_row]).sum(axis=1)
            down, up = slope(effects - difference), slope(effects + difference)
            weights = np.maximum(down - up, 0) / (2 * difference)
            precision = np.eye(z.shape[1]) + data.products(z * weights[:, None], z)
            gradient = data.members @ (z * ((down + up) / 2)[:, None]) - modes
            if not np.isfinite(gradient).all():
                break
            step = np.linalg.solve(precision, gradient[..., None])[..., 0]
            if np.abs(step).max() < 1e-8:
                self._modes = modes
                penalty = ((modes**2).sum() + np.linalg.slogdet(precision)[1].sum()) / 2 + objective.penalty(theta)
                return penalty - self.family.loglik(y, predictors(effects)).sum()
            modes += step / np.maximum(1, np.abs(step).max(axis=1, keepdims=True))
        return np.inf

    def coefficients(self, point: np.ndarray) -> np.ndarray:
        return point[: len(self.family.names)]

    def spreads(self, point: np.ndarray) -> tuple[np.ndarray, float | None]:
        return self.data.root(point), None

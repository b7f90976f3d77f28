"""The EM algorithm for a mean and covariance, on arrays."""

from collections.abc import Callable, Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesimpute.classical import em_errors
from bayesimpute.errors import ConvergenceWarning, DataError, warn
from bayesimpute.kernels.expectation import expect_gaps
from bayesimpute.table.patterns import find_patterns

Errors = Literal["normal", "student", "contaminated"]
MOST_STEPS = 2000
SMALLEST_UNEXPLAINED_SHARE = 1e-8
# Up to this many multiplications, the interpreter finishes before the kernel would have loaded.
INTERPRETED_WORK = 2000


class SingularCovariance(DataError):
    """The likelihood has no maximum, because the column at `position` is a linear function of others."""

    def __init__(self, position: int, name: Hashable) -> None:
        super().__init__(
            f"Column {name!r} is constant or an exact linear function of other columns where it is observed, so the "
            "likelihood has no maximum. It may be a copy or a total, or have too few values for so many columns. "
            "Drop it."
        )
        self.position = position


class Estimate(NamedTuple):
    """`scale` is the covariance under normal errors. `weights` has one entry for each row, NaN if it is empty."""

    mean: np.ndarray
    scale: np.ndarray
    loglik: float
    steps: int
    converged: bool
    shape: dict[str, float]
    weights: np.ndarray

    def warn_unless_converged(self) -> None:
        if not self.converged:
            advice = "Drop the columns with fewest values."
            warn(f"EM had not converged after {self.steps} steps. {advice}", ConvergenceWarning)


def maximum_likelihood(
    values: np.ndarray,
    names: Sequence[Hashable] | None = None,
    errors: Errors = "normal",
    df: float | None = None,
    tolerance: float = 1e-10,
) -> Estimate:
    """Fit `values`, of shape (rows, columns) with NaN in the gaps. `names` serve the error messages.

    Stops when a step moves no parameter of the standardised columns by more than `tolerance`.
    Raises `SingularCovariance` when the likelihood is unbounded.
    """
    p = values.shape[1]
    names = range(p) if names is None else names
    missing = np.isnan(values)
    counts = len(values) - missing.sum(axis=0)
    standard = np.where(missing, 0.0, values)
    centre = standard.sum(axis=0) / np.maximum(counts, 1)
    standard -= centre
    standard *= ~missing
    unit = np.sqrt(np.einsum("ij,ij->j", standard, standard) / np.maximum(counts, 1))
    for position in np.flatnonzero(unit <= 1e-14 * np.abs(centre)).tolist():
        raise SingularCovariance(position, names[position])
    standard /= unit

    step = _Step(Cases(standard, missing, condense=errors == "normal"), names, errors, df)
    start = np.r_[np.zeros(p), np.eye(p).ravel(), np.log([0.1, 9.0]) if errors == "contaminated" else []]
    theta, converged = _accelerate(step, start, tolerance)
    loglik = step(theta)[1] - counts @ np.log(unit * np.sqrt(2 * np.pi))
    mean, scale = theta[:p], theta[p : p + p * p].reshape(p, p)
    weights = np.where(missing.all(axis=1), np.nan, 1.0)
    if errors != "normal":
        weights[step.cases.order] = step.weights
    scale = (scale + scale.T) / 2 * np.outer(unit, unit)
    return Estimate(centre + unit * mean, scale, float(loglik), step.calls, converged, step.shape, weights)


class Cases:
    """The rows that hold data, sorted by pattern, with zeros in the gaps.

    With `condense`, each large pattern is replaced by a few rows with the same sums and cross-products.
    `ones` is what the column of ones becomes in them, so a residual is always `rows - ones * mean`.
    """

    def __init__(self, values: np.ndarray, missing: np.ndarray, condense: bool = False) -> None:
        patterns = find_patterns(missing)
        kept = len(patterns.missing) - int(patterns.missing[-1].all())
        self.missing, self.counts = patterns.missing[:kept], patterns.counts[:kept]
        self.starts = patterns.starts[: kept + 1]
        self.order = patterns.order[: self.starts[-1]]
        self.rows, self.ones = values[self.order], np.ones(len(self.order))
        if condense:
            self._condense()
        self.observed = np.repeat(~self.missing, np.diff(self.starts), axis=0)
        self.rows[~self.observed] = 0
        small = np.count_nonzero(~self.observed) * values.shape[1] + self.missing.size < INTERPRETED_WORK
        self._expect = expect_gaps.py_func if small else expect_gaps

    def _condense(self) -> None:
        size = self.rows.shape[1] + 1
        sizes, keep = self.counts.copy(), np.ones(len(self.rows), bool)
        for pattern in np.flatnonzero(self.counts > 3 * size):
            first, last = self.starts[pattern : pattern + 2]
            mean = self.rows[first:last].mean(axis=0)
            centred = self.rows[first:last] - mean
            variances, axes = np.linalg.eigh(centred.T @ centred)
            root = np.sqrt(last - first)
            self.rows[first : first + size] = np.vstack([root * mean, (axes * np.sqrt(variances.clip(0))).T])
            self.ones[first], self.ones[first + 1 : first + size] = root, 0
            sizes[pattern], keep[first + size : last] = size, False
        self.rows, self.ones, self.starts = self.rows[keep], self.ones[keep], np.r_[0, sizes.cumsum()]

    def expect(self, mean: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Expected residuals, the summed covariance of the gaps, and the summed log determinant of their precision."""
        residuals = np.multiply.outer(self.ones, -mean)
        residuals *= self.observed
        residuals += self.rows
        spread = np.zeros(precision.shape)
        log_determinant = self._expect(residuals, self.missing, self.starts, self.counts, precision, spread)
        return residuals, spread, log_determinant


class _Step:
    """One EM step on the vector (mean, scale, log shape). Returns the next vector and this one's log-likelihood."""

    def __init__(self, cases: Cases, names: Sequence[Hashable], errors: Errors, df: float | None) -> None:
        self.cases, self.names, self.errors, self.df = cases, names, errors, df
        self.sizes = np.repeat((~cases.missing).sum(axis=1), np.diff(cases.starts))
        self.weights, self.calls = np.ones(0), 0
        self.shape: dict[str, float] = {}

    def __call__(self, theta: np.ndarray) -> tuple[np.ndarray, float]:
        self.calls += 1
        p, n = len(self.names), self.cases.counts.sum()
        mean, scale, log_shape = theta[:p], theta[p : p + p * p].reshape(p, p), theta[p + p * p :]
        root, precision = self._factorise(scale)
        residuals, spread, log_determinant = self.cases.expect(mean, precision)
        loglik = -n * np.log(root.diagonal()).sum() - log_determinant / 2
        if self.errors == "normal":
            scatter, total, weight = residuals.T @ residuals, self.cases.ones @ residuals, n
            loglik -= np.vdot(scatter, precision) / 2
        else:
            distances = np.einsum("ij,ij->i", residuals @ precision, residuals)
            if self.errors == "student":
                self.weights, kernel, self.shape = em_errors.student(distances, self.sizes, self.df)
            else:
                contamination, inflation = np.exp(log_shape.clip(-50, 50))
                self.weights, kernel, self.shape = em_errors.contaminated(
                    distances, self.sizes, contamination, inflation
                )
                log_shape = np.log(list(self.shape.values()))
            scatter = (residuals.T * self.weights) @ residuals
            total, weight = self.weights @ residuals, self.weights.sum()
            loglik += kernel
        scale = (scatter + spread - np.outer(total, total) / weight) / n
        return np.concatenate([mean + total / weight, scale.ravel(), log_shape]), loglik

    def _factorise(self, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Cholesky factor and the precision."""
        root, failed = lapack.dpotrf(scale, lower=True, clean=True)
        # Gross outliers can leave a robust scale far below 1, so judge each column against its own variance.
        floor = SMALLEST_UNEXPLAINED_SHARE * np.maximum(scale.diagonal(), SMALLEST_UNEXPLAINED_SHARE)
        given_earlier = ~(root.diagonal() ** 2 > floor)
        if failed:
            given_earlier[failed - 1] = True
        if given_earlier.any():
            position = int(given_earlier.argmax())
        else:
            inverse_root = lapack.dtrtri(root, lower=True)[0]
            precision = inverse_root.T @ inverse_root
            given_all = np.flatnonzero(precision.diagonal() * floor > 1)
            if not len(given_all):
                return root, precision
            position = int(given_all[-1])
        raise SingularCovariance(position, self.names[position])


def _accelerate(
    step: Callable[[np.ndarray], tuple[np.ndarray, float]], theta: np.ndarray, tolerance: float
) -> tuple[np.ndarray, bool]:
    """Iterate to a fixed point, extrapolating along each two steps (SQUAREM; Varadhan and Roland 2008)."""
    longest = 4.0
    for _ in range(MOST_STEPS // 3):
        first, _ = step(theta)
        second, loglik = step(first)
        if np.abs(second - first).max() < tolerance:
            return second, True
        slope, bend = first - theta, second - 2 * first + theta
        length = np.clip(np.sqrt(slope @ slope / max(bend @ bend, 1e-300)), 1, longest)
        try:
            theta, leap_loglik = step(theta + 2 * length * slope + length**2 * bend)
        except SingularCovariance:
            leap_loglik = -np.inf
        if not leap_loglik >= loglik - 1e-12 * abs(loglik):
            theta, longest = second, max(2.0, length / 4)
        elif length == longest:
            longest *= 4
    return theta, False

"""The state of one chain of column-by-column imputation."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayesimpute.classical.features import Features, most_correlated
from bayesimpute.classical.task import Task
from bayesimpute.errors import DataError
from bayesimpute.table.table import Fills
from bayesimpute.table.variable import Variable

ColumnFunction = Callable[[np.ndarray, np.ndarray, np.ndarray, np.random.Generator], Any]
Step = Callable[["Chain", "Target"], np.ndarray]

RIDGE = 0.01


class Target:
    """An incomplete column.

    Attributes
    ----------
    own, predictors
        Columns of `Chain.x`, whose column 0 is all ones.
    ridge
        The prior precision of each least-squares coefficient, relative to the noise. It is slight, but for
        a predictor of which the observed rows say nothing, such as a level that occurs only in the gaps.
    """

    def __init__(self, task: Task, features: Features, variable: Variable) -> None:
        position = variable.position
        self.variable, self.y = variable, task.table.observed(position)
        missing = task.table.missing[position]
        self.gaps, self.observed = np.flatnonzero(missing), np.flatnonzero(~missing)
        self.levels = np.empty(0) if variable.support is None else variable.support
        self.codes = np.searchsorted(self.levels, self.y)
        reading = np.array([position in read for read in features.reads])
        self.readers = np.flatnonzero(reading).tolist()
        self.inputs = set().union(*(features.reads[j] for j in self.readers)) - {position}
        own, others = features.encoding(variable), np.flatnonzero(features.independent & ~reading)
        if len(others) > (most := (len(self.y) - 1) // 2):
            others = others[most_correlated(features.values[:, others], features.values[:, own], most)]
            task.report(variable.name, f"predicted from its {most} best predictors", f"it has {len(self.y)} values")
        seen = features.values.take(self.observed, axis=0)
        varies = (np.fmax.reduce(seen) > np.fmin.reduce(seen))[others]
        self.ridge = np.r_[0, np.where(varies, RIDGE, 1.0)]
        self.own, self.predictors = own + 1, np.r_[0, others + 1]


class Chain:
    """The current completed table.

    Attributes
    ----------
    x, gram
        A column of ones and the features, and their cross-products over all rows.
    x_gaps
        During a step, the rows of `x` in which the step's column has gaps.
    modes
        Each categorical column's last fitted coefficients, from which its next fit starts.
    """

    def __init__(self, task: Task, features: Features, steps: Mapping[Target, Step], dispersed: bool) -> None:
        self.features, self.steps, self.rng = features, steps, task.rng.spawn(1)[0]
        self.values = task.table.values.copy()
        for position in set().union(*features.reads):
            if (missing := task.table.missing[position]).any():
                observed = task.table.observed(position)
                self.values[position, missing] = (
                    self.rng.choice(observed, missing.sum()) if dispersed else observed.mean()
                )
        self.x = np.column_stack([np.ones(task.table.rows), np.nan_to_num(features.values)])
        if dispersed:
            for j, read in enumerate(features.reads):
                self.x[:, j + 1] = features.encode(j, {position: self.values[position] for position in read})
        self.gram, self.x_gaps = self.x.T @ self.x, self.x[:0]
        self.modes: dict[Target, np.ndarray] = {}

    def sweep(self, update: bool = True) -> Fills:
        """Refill each column in turn. With `update`, later steps see the new values."""
        fills = {}
        for target, step in self.steps.items():
            self.x_gaps = self.x.take(target.gaps, axis=0)
            fills[target.variable.position] = values = step(self, target)
            if update:
                self._store(target, values)
        return fills

    def split(self, target: Target) -> tuple[np.ndarray, np.ndarray]:
        """The predictors in the rows where the column is observed, and in its gaps."""
        return self.x.take(target.observed, axis=0)[:, target.predictors], self.x_gaps[:, target.predictors]

    def _store(self, target: Target, values: np.ndarray) -> None:
        self.values[target.variable.position][target.gaps] = values
        columns = {position: self.values[position][target.gaps] for position in target.inputs}
        columns[target.variable.position] = values
        for feature in target.readers:
            j, new = feature + 1, self.features.encode(feature, columns)
            change = new - self.x_gaps[:, j]
            shift = change @ self.x_gaps
            self.gram[j] += shift
            self.gram[:, j] += shift
            self.gram[j, j] += change @ change
            self.x_gaps[:, j] = self.x[:, j][target.gaps] = new


def function_step(function: ColumnFunction) -> Step:
    """A step from `function(x_observed, y_observed, x_missing, rng)`, which returns a value for each gap."""

    def step(chain: Chain, target: Target) -> np.ndarray:
        first = int(len(target.predictors) > 1)
        observed, gaps = (x[:, first:] for x in chain.split(target))
        y = target.codes if len(target.levels) else target.y
        values = np.asarray(function(observed, y.copy(), gaps, chain.rng), float)
        valid = np.isin(values, target.codes) if len(target.levels) else np.isfinite(values)
        if values.shape != target.gaps.shape or not valid.all():
            wanted = "level numbers that occur in y_observed" if len(target.levels) else "finite numbers"
            raise DataError(f"The function for column {target.variable.name!r} must return {len(gaps)} {wanted}.")
        return target.levels[values.astype(int)] if len(target.levels) else values

    return step

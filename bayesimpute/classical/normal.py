"""Imputation from a multivariate normal at its maximum-likelihood estimate."""

from collections.abc import Hashable, Sequence

import numpy as np

from bayesimpute.classical.em_fit import Cases, Estimate, maximum_likelihood
from bayesimpute.classical.features import INDICATED_KINDS, Features, decode_tables, fill_unmodelled
from bayesimpute.classical.task import Filled, Task
from bayesimpute.errors import check_count
from bayesimpute.table.table import Fills


def fit_normal(values: np.ndarray, names: Sequence[Hashable]) -> Estimate:
    estimate = maximum_likelihood(values, names, tolerance=1e-8)
    estimate.warn_unless_converged()
    return estimate


class _Normal:
    """The fitted distribution of the independent features."""

    def __init__(self, features: Features) -> None:
        self.features, self.kept = features, np.flatnonzero(features.independent)
        self.values = features.values[:, self.kept]
        self.missing = np.isnan(self.values)
        estimate = fit_normal(self.values, [features.names[j] for j in self.kept])
        self.mean, self.root = estimate.mean, np.linalg.cholesky(estimate.scale)
        self.precision = np.linalg.inv(estimate.scale)
        self.cases = Cases(self.values, self.missing)

    def complete(self, noise: np.ndarray) -> np.ndarray:
        """Move each row of `noise` to match the observed cells. Draws of the model become draws of the gaps."""
        order = self.cases.order
        self.cases.rows = np.nan_to_num(self.values - noise)[order]
        filled = noise + self.mean
        filled[order] += self.cases.expect(self.mean, self.precision)[0]
        return filled

    def expect(self, filled: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The mean of the columns `own`, given all the others."""
        pull = (filled - self.mean) @ self.precision[:, own]
        return filled[:, own] - pull @ np.linalg.inv(self.precision[np.ix_(own, own)])

    def all_features(self, filled: np.ndarray) -> np.ndarray:
        values = self.features.values.copy()
        values[:, self.kept] = filled
        for j in np.flatnonzero(np.isnan(values).any(axis=0)):
            gaps = np.isnan(values[:, j])
            basis = np.column_stack([np.ones(len(filled)), filled[:, (self.missing == gaps[:, None]).all(axis=0)]])
            values[gaps, j] = basis[gaps] @ np.linalg.lstsq(basis[~gaps], values[~gaps, j])[0]
        return values


def expectations(task: Task) -> Filled:
    """Each gap's conditional mean."""
    features = Features(task)
    if not features.targets:
        return decode_tables(task, features, [features.values])
    model = _Normal(features)
    return decode_tables(task, features, [model.all_features(model.complete(np.zeros(model.values.shape)))])


def likelihood_imputation(task: Task, *, m: int = 40) -> Filled:
    """Draws of the gaps, all at the same parameters. Rubin's rules do not apply to them."""
    check_count("m", m)
    features = Features(task)
    model = _Normal(features) if features.targets else None
    draws = fill_unmodelled(task, features, [_draw(task, model) if model else {} for _ in range(m)])
    return Filled(task, draws, note="All tables share one parameter estimate, so Rubin's rules understate uncertainty.")


def _draw(task: Task, model: _Normal) -> Fills:
    features, fills = model.features, {}
    filled = model.complete(task.rng.standard_normal(model.values.shape) @ model.root.T)
    # Rounding a normal draw would bias a level's share. Its expected indicator is a chance that does not.
    for variable in features.targets:
        own, gaps = features.encoding(variable), task.table.missing[variable.position]
        if variable.kind in INDICATED_KINDS and features.independent[own].all():
            places = model.kept.searchsorted(own)
            fills[variable.position] = features.decode(variable, model.expect(filled[gaps], places), task.rng)
            filled[np.ix_(gaps, places)] = np.column_stack([features.encode(j, fills) for j in own])
    values = model.all_features(filled)
    for variable in features.targets:
        if variable.position not in fills:
            cells = np.ix_(task.table.missing[variable.position], features.encoding(variable))
            fills[variable.position] = features.decode(variable, values[cells])
    return fills

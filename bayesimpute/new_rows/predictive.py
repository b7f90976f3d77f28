"""Draw the gaps of new rows, holding the parameters at their posterior draws."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.errors import DataError
from bayesimpute.joint.blocks import Block, Plan, RegressionBlock, inputs
from bayesimpute.joint.expression import columns_read, evaluate
from bayesimpute.joint.margins import Margin, RankMargin
from bayesimpute.joint.rules import Rules, absent_rows
from bayesimpute.models.base import JointModel
from bayesimpute.new_rows.leading import Leading, fit_leading
from bayesimpute.new_rows.rows import NewRows
from bayesimpute.sampling.gibbs import Gibbs
from bayesimpute.sampling.run import Run
from bayesimpute.table.encoded import EncodedTable
from bayesimpute.table.table import Fills, Table

WARM_UP_SWEEPS = 50
FEWEST_SWEEPS_BETWEEN = 20
COMPANIONS = 64


class Predictive:
    """The posterior predictive distribution of a fitted model.

    Attributes
    ----------
    used, filled
        The columns that the model reads or fills, and those that it fills.
    conditioned
        The columns that have no block, since they had no gaps.
    """

    def __init__(self, model: Any, run: Run, seed: int) -> None:
        if not isinstance(model, JointModel) or model.fixed is None:
            raise DataError(
                "Your own pymc.Model cannot impute new rows, because it is written for the rows of one table. "
                "Add the rows to that table, and impute again."
            )
        self.model, self.seed, self._workers, self._spacing = model, seed, run.workers, run.spacing
        self.plan, self.table = model.fixed
        clustered = ["clusters"] * (self.plan.clusters is not None)
        if (
            stated := self.plan.structure.stated
            + clustered
            + ["a shift" for v in self.table.variables if v.rule.shift is not None]
        ):
            raise DataError(
                f"A model with {stated[0]} cannot impute new rows. Add them to the table, and impute again."
            )
        self._parameters = [snapshot.parameters for snapshot in run.snapshots]
        self._rules = Rules(self.table, set(self.plan.modelled).union(*map(inputs, self.plan.blocks)))
        self.conditioned = frozenset(self._rules.usable) - set(self.plan.modelled)
        variables = self.table.variables
        drawn = {*self._rules.usable, *self.plan.computed}
        self.filled = tuple(at for at in sorted(drawn) if variables[at].rule.role == "model")
        limits = [limit for at in drawn for limit in variables[at].rule.bounds or ()]
        self.used = drawn | {self.table.position(limit) for limit in limits if not isinstance(limit, Real | None)}
        self._companions = _companions(self.table, run.snapshots[0].fills, self._rules.usable)
        self._fitted: dict[frozenset[int], Leading] = {}

    def read(self, data: Any) -> NewRows:
        return NewRows(data, self.table, self.used)

    def leading(self, targets: Collection[int]) -> Leading:
        """A model for some of the `conditioned` columns, fitted on first need."""
        if (key := frozenset(targets)) not in self._fitted:
            count = len(self._parameters)
            self._fitted[key] = fit_leading(self.model, self._rules, key, count, self.seed, self._workers)
        return self._fitted[key]

    def incomplete(self, values: np.ndarray) -> np.ndarray:
        """The mask of rows with something to impute."""
        return np.isnan(values[list(self.filled)]).any(axis=0)

    def plan_for_new_rows(self, leading: Sequence[Block]) -> Plan:
        blocks = tuple(_accepting_any_value(block) for block in (*leading, *self.plan.blocks))
        return replace(self.plan, blocks=blocks, filled=self.filled, stated=())

    def draw(
        self, values: np.ndarray, labels: pd.Index, leading: Leading, draws: Sequence[int], spaced: bool = True
    ) -> list[Fills]:
        """One imputation of the encoded rows for each of the numbered `draws` of the parameters.

        Unless `spaced`, they may be correlated, which does no harm to their mean.
        The random numbers follow from the seed and the rows, so that separate calls do not share their noise.
        """
        plan = self.plan_for_new_rows(leading.blocks)
        index = pd.Index([*labels, *[None] * self._companions.shape[1]], object, tupleize_cols=False)
        table = EncodedTable(
            pd.DataFrame(np.empty((len(index), len(values)), bool), index, self.table.frame.columns),
            self.table.variables,
            np.hstack([values, self._companions]),
            self.table.identities,
        )
        _check_support(plan, table)
        rng = np.random.Generator(np.random.SFC64([self.seed, fingerprint(values)]))
        spacing = max(FEWEST_SWEEPS_BETWEEN, self._spacing, leading.spacing)
        between = spacing if spaced else spacing // 4
        gaps = np.isnan(values).sum(axis=1)
        drawn: list[Fills] = []
        with self._workers.single_blas_thread():
            chain = Gibbs(plan, table).new_chain(rng)
            for k in draws:
                chain.set_point(chain.point() | leading.parameters[k] | self._parameters[k])
                for _ in range(between if drawn else max(WARM_UP_SWEEPS, 2 * spacing)):
                    chain.sweep(learn=False)
                drawn.append({at: fills[: gaps[at]] for at, fills in chain.snapshot().fills.items() if gaps[at]})
        return drawn

    def impute(self, data: Any) -> list[pd.DataFrame]:
        rows = self.read(data)
        if rows.unseen.any():
            raise DataError(
                f"{rows.describe_unseen()} Recode those cells, set them to NaN, or impute again with such rows."
            )
        wanted, count = self.incomplete(rows.values), len(self._parameters)
        rows.warn_of_empty_gaps()
        if not wanted.any():
            return [rows.complete({}) for _ in range(count)]
        values = rows.values[:, wanted]
        leading = self.leading([at for at in self.conditioned if np.isnan(values[at]).any()])
        return [rows.complete(fills) for fills in self.draw(values, rows.frame.index[wanted], leading, range(count))]


def fingerprint(values: np.ndarray) -> int:
    """The same number for the same encoded values, whatever the bits of their NaNs and zeros."""
    return int.from_bytes(hashlib.blake2b(np.nan_to_num(values + 0.0, nan=np.inf).tobytes(), digest_size=16).digest())


class _OpenRankMargin(RankMargin):
    """A value beyond the margin's ends ranks as that end does, not as infinitely far out."""

    def locate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return super().locate(np.clip(values, self.curve.y[0], self.curve.y[-1]))


def _accepting_any_value(block: Block) -> Block:
    def opened(margin: Margin) -> Any:
        return _OpenRankMargin(**vars(margin)) if isinstance(margin, RankMargin) else margin

    return replace(block, margins=tuple(map(opened, block.margins)))


def _companions(table: Table, fills: Fills, columns: Sequence[int]) -> np.ndarray:
    """Some completed training rows, with every level and each column's ends.

    The sampler takes its starting values and step sizes from the observed cells of its table, and new rows may
    have none. With the parameters fixed, rows are independent, so these leave the new rows' distribution alone.
    """
    values = table.values.copy()
    for position, drawn in fills.items():
        values[position, table.missing[position]] = drawn
    rows = [np.linspace(0, table.rows - 1, COMPANIONS).astype(int)]
    for position in columns:
        seen = np.flatnonzero(~table.missing[position])
        first = seen[np.unique(table.observed(position), return_index=True)[1]]
        rows.append(first if table.variables[position].categorical else first[[0, -1]])
    return values[:, np.unique(np.concatenate(rows))]


def _check_support(plan: Plan, table: Table) -> None:
    """Refuse observed cells to which the model gives no density."""

    def refuse(wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            raise DataError(f"{problem} in the new row {table.frame.index[np.argmax(wrong)]!r}. Mend or empty it.")

    for position in plan.conditions:
        variable = table.variables[position]
        stray = absent_rows(table, plan.conditions, position) & ~table.missing[position]
        refuse(stray, f"Column {variable.name!r} has a value, though {variable.rule.when!r} is false,")
    for block in plan.blocks:
        if isinstance(block, RegressionBlock) and block.outcome is not None:
            for position in columns_read(block.outcome):
                if (gaps := table.missing[position]).any():
                    raise DataError(
                        f"A Cox analysis needs every time and status, but column {table.variables[position].name!r} "
                        f"is empty in the new row {table.frame.index[np.argmax(gaps)]!r}. To impute rows without "
                        "them, fit a model without that analysis."
                    )
        for term in block.predictors:
            if not (finite := np.isfinite(evaluate(term.expr, table.values))).all():
                known = ~table.missing[sorted(columns_read(term.expr))].any(axis=0)
                refuse(known & ~finite, f"The term {term.name} is undefined")
        for margin in block.margins:
            variable, seen = table.variables[margin.position], ~table.missing[margin.position]
            if isinstance(block, RegressionBlock):
                block.family.margin(variable, table.observed(margin.position))
            if not isinstance(margin, RankMargin):
                scores = margin.locate(table.values[margin.position])[0]
                refuse(seen & ~np.isfinite(scores), f"Column {variable.name!r} has a value that its model cannot give")

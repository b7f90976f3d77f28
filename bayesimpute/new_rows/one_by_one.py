"""One value for each gap, as a function of its row alone."""

import numpy as np

from bayesimpute.joint.builder import MOST_LEVELS
from bayesimpute.new_rows.predictive import Predictive, fingerprint
from bayesimpute.new_rows.rows import NewRows
from bayesimpute.sampling.finishing import finish
from bayesimpute.table.encoded import EncodedTable
from bayesimpute.table.table import Fills

# A typical value summarises this many copies of its row, under each of so many draws of the parameters.
COPIES, PARAMETER_DRAWS = 16, 4


class OneByOne:
    """Each distinct row gets a chain of its own, seeded by its values.

    All columns are modelled from the start, since which of them have gaps depends on the other rows.
    A row of the training table reuses the `imputations` that it already has.
    """

    def __init__(self, predictive: Predictive, imputations: list[Fills], typical: bool) -> None:
        """`typical` asks for the mean, or the commonest category, in place of a single draw."""
        self.predictive, self._typical, self._count = predictive, typical, len(imputations)
        table = predictive.table
        self._unwieldy = [
            at
            for at in predictive.conditioned
            if table.variables[at].categorical and len(np.unique(table.observed(at))) > MOST_LEVELS
        ]
        self._targets = predictive.conditioned - set(self._unwieldy)
        predictive.leading(self._targets)

        training = predictive.read(table.frame).values
        self._completed = training.copy()
        for position in imputations[0]:
            draws = np.array([fills[position] for fills in imputations])
            self._completed[position, np.isnan(training[position])] = self._summarise(position, draws)
        self._training_rows = {fingerprint(training[:, k]): k for k in np.flatnonzero(predictive.incomplete(training))}

    def fills(self, rows: NewRows) -> Fills:
        completed, known = rows.values.copy(), {}
        wanted = self.predictive.incomplete(np.where(rows.unseen, 0, rows.values))
        for k in np.flatnonzero(wanted).tolist():
            if (key := fingerprint(rows.values[:, k])) in self._training_rows:
                known[key] = self._completed[:, self._training_rows[key]]
            elif key not in known:
                known[key] = self._complete(rows, k, key)
            completed[:, k] = known[key]
        gaps = np.isnan(rows.values)
        drawn = {at: completed[at, gaps[at]] for at in self.predictive.filled if gaps[at].any()}
        # The rules apply once more, since a function of typical values is not the typical value of the function.
        training = self.predictive.table
        table = EncodedTable(rows.frame, training.variables, rows.values, training.identities)
        plan = self.predictive.plan_for_new_rows(())
        fills = finish(plan, table, drawn)
        for at in (plan.computed.keys() - plan.conditions.keys()) & drawn.keys():
            fills[at] = np.where(np.isnan(fills[at]), drawn[at], fills[at])  # it reads a column that keeps its gaps
        return fills

    def _complete(self, rows: NewRows, k: int, key: int) -> np.ndarray:
        row = rows.values[:, k].copy()
        for position in self._unwieldy:
            if np.isnan(row[position]):
                levels, counts = np.unique(self.predictive.table.observed(position), return_counts=True)
                row[position] = levels[counts.argmax()]
        copies, count = (COPIES, PARAMETER_DRAWS) if self._typical else (1, 1)
        drawn = self.predictive.draw(
            row[:, None].repeat(copies, axis=1),
            rows.frame.index[[k] * copies],
            self.predictive.leading(self._targets),
            [(key + step) % self._count for step in range(count)],
            spaced=False,
        )
        for position in drawn[0]:
            row[position] = self._summarise(position, np.concatenate([fills[position] for fills in drawn])[:, None])[0]
        return row

    def _summarise(self, position: int, draws: np.ndarray) -> np.ndarray:
        """`draws` has a row for each imputation and a column for each gap."""
        if not self._typical:
            return draws[0]
        variable = self.predictive.table.variables[position]
        if variable.support is None:
            return np.ma.masked_invalid(draws).mean(axis=0).filled(np.nan)
        return variable.support[np.argmax([(draws == level).sum(axis=0) for level in variable.support], axis=0)]

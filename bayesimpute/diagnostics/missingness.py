"""Describe a table's gaps."""

import html
import textwrap
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd

from bayesimpute.diagnostics import missingness_tests as tests
from bayesimpute.diagnostics.gap_regression import logistic_regressions
from bayesimpute.errors import DataError
from bayesimpute.plots import missingness as plots
from bayesimpute.table.column import Column
from bayesimpute.table.numeric import NumericView, numeric_view
from bayesimpute.table.patterns import find_patterns
from bayesimpute.table.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHOWN_COLUMNS, SHOWN_PATTERNS = 25, 6
# Rows times squared terms, past which printing does not wait for Little's test.
QUICK_TEST_WORK = 2e8
CAVEAT = (
    "No test can tell whether gaps depend on the missing values themselves (MNAR) or only on observed ones (MAR). "
    "Imputation assumes MAR unless you say otherwise."
)


class Missingness:
    """A table's gaps, as `missingness` returns them. Each part is computed when first asked for."""

    def __init__(self, table: Table) -> None:
        self.table = table

    @cached_property
    def counts(self) -> pd.DataFrame:
        """For each column: its `kind`, the numbers `observed` and `missing`, and the `percent` missing."""
        rows, missing = self.table.rows, self.table.missing.sum(axis=1)
        return self.table.kinds.to_frame().assign(
            observed=rows - missing, missing=missing, percent=100 * missing / rows
        )

    @cached_property
    def complete_rows(self) -> int:
        """How many rows have no gap."""
        return int(np.count_nonzero(~self.table.missing.any(axis=0)))

    @cached_property
    def patterns(self) -> pd.DataFrame:
        """A row for each pattern, True where observed. The index counts the pattern's `rows` and `gaps`.

        The order is that of mice's `md.pattern`: columns by their number of gaps, and observed before missing.
        """
        order = np.argsort(self.counts["missing"].to_numpy(), kind="stable")
        found = find_patterns(self.table.missing[order].T)
        index = pd.MultiIndex.from_arrays([found.counts, found.missing.sum(axis=1)], names=["rows", "gaps"])
        return pd.DataFrame(~found.missing, index, self.table.frame.columns[order])

    @cached_property
    def flux(self) -> pd.DataFrame:
        """Van Buuren's measures of how columns inform one another.

        `influx` is high when a column's gaps fall in rows that are otherwise observed, and `outflux` when it is
        observed where others have gaps. `ainb` and `aout` are the same counts, relative to the column's own missing
        and observed cells. `pobs` is its share observed, and `fico` the share of incomplete rows among those.
        """
        missing = self.table.missing
        p, gaps_by_row = len(missing), missing.sum(axis=0)
        gaps, observed = self.counts["missing"].to_numpy(), self.counts["observed"].to_numpy()
        shared = np.array([gaps_by_row[column].sum() for column in missing])
        inbound, outbound = p * gaps - shared, gaps.sum() - shared
        fractions = {
            "pobs": (observed, self.table.rows),
            "influx": (inbound, observed.sum()),
            "outflux": (outbound, gaps.sum()),
            "ainb": (inbound, (p - 1) * gaps),
            "aout": (outbound, (p - 1) * observed),
            "fico": (observed - self.complete_rows, observed),
        }
        return pd.DataFrame({name: a / np.maximum(b, 1) for name, (a, b) in fractions.items()}, self.counts.index)

    @cached_property
    def little(self) -> tests.LittleTest:
        """Little's (1988) test that gaps are missing completely at random, with the ML covariance (divisor n)."""
        return tests.little_test(self._view)

    @cached_property
    def t_tests(self) -> pd.DataFrame:
        """Separate-variance t tests of each `term`, between rows where the column `gaps_in` is observed and missing."""
        return tests.t_tests(self.table, self._view)

    @property
    def logistic(self) -> pd.DataFrame:
        """For each incomplete column, a likelihood-ratio test of whether the other columns predict its gaps."""
        return self._regressions[0]

    @property
    def logistic_coefficients(self) -> pd.DataFrame:
        """The log odds of a gap for each standard deviation of a term, under a Normal(0, 2.5) prior."""
        return self._regressions[1]

    def plot_matrix(self) -> "Figure":
        """Where the gaps lie, with rows and columns in the table's order."""
        return plots.matrix(self.table.missing, self.table.frame.columns)

    def plot_patterns(self) -> "Figure":
        """The commonest patterns, and how many rows have each."""
        return plots.patterns(self._commonest_patterns)

    def plot_correlation(self, of: Literal["gaps", "values"] = "gaps") -> "Figure":
        """A heat map of the correlations between the columns' `"gaps"`, or between their observed `"values"`."""
        if of == "values":
            values = pd.DataFrame(self._view.values, columns=self._view.names)
            return plots.heat_map(values.corr(), "Correlation of observed values, pair by pair")
        if of != "gaps":
            raise DataError(f"Unknown of={of!r}. Choose 'gaps' or 'values'.")
        varying = self.counts["percent"].between(0, 100, inclusive="neither").to_numpy()
        names = self.counts.index[varying]
        correlation = np.atleast_2d(np.corrcoef(self.table.missing[varying])) if len(names) else None
        return plots.heat_map(pd.DataFrame(correlation, names, names), "Correlation of gaps")

    def __repr__(self) -> str:
        return "\n\n".join(
            textwrap.fill(part, 100) if isinstance(part, str) else part.to_string(index=False) for part in self._parts()
        )

    def _repr_html_(self) -> str:
        # Jupyter would otherwise typeset text between dollar signs.
        body = "".join(
            f"<p>{html.escape(part)}</p>" if isinstance(part, str) else part.to_html(index=False, border=0)
            for part in self._parts()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'

    @cached_property
    def _view(self) -> NumericView:
        return numeric_view(self.table)

    @cached_property
    def _regressions(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return logistic_regressions(self.table, self._view)

    @property
    def _commonest_patterns(self) -> pd.DataFrame:
        return self.patterns.iloc[np.argsort(-self.patterns.index.get_level_values("rows"), kind="stable")]

    def _parts(self) -> list[str | pd.DataFrame]:
        """The paragraphs and tables that are displayed."""
        rows, columns, gaps = self.table.rows, len(self.counts), self.counts["missing"].sum()
        shown = self.counts.assign(influx=self.flux["influx"], outflux=self.flux["outflux"])
        shown = shown.drop(columns="observed").round({"percent": 1, "influx": 2, "outflux": 2})
        shown.insert(0, "column", [str(name) for name in shown.index])
        size = f"{rows:,} rows and {columns:,} columns"
        parts: list[str | pd.DataFrame] = [
            f"{size}, with {gaps:,} gaps ({gaps / (rows * columns):.1%} of the cells). "
            f"{self.complete_rows:,} rows are complete ({self.complete_rows / rows:.1%})."
            if gaps
            else f"{size}, with no gaps."
        ]
        if columns > SHOWN_COLUMNS:
            parts += [f"The {SHOWN_COLUMNS} columns with most gaps (.counts has them all):"]
            shown = shown.nlargest(SHOWN_COLUMNS, "missing")
        parts.append(shown)
        if not gaps:
            return parts
        commonest = self._commonest_patterns.head(SHOWN_PATTERNS)
        if len(self.patterns) > SHOWN_PATTERNS:
            parts += [f"The {SHOWN_PATTERNS} commonest of {len(self.patterns):,} patterns:"]
        listed = [_list_names(commonest.columns[~observed]) for observed in commonest.to_numpy()]
        patterns = pd.DataFrame({"rows": commonest.index.get_level_values("rows"), "gaps in": listed})
        return [*parts, patterns, self.verdict(), CAVEAT]

    def verdict(self) -> str:
        """Little's test in words."""
        if self.table.rows * len(self._view.names) ** 2 > QUICK_TEST_WORK and "little" not in vars(self):
            return "Little's test of MCAR takes a while on a table of this size. Ask for it with .little."
        try:
            test = self.little
        except DataError as error:
            return f"Little's test of MCAR is not available. {error}"
        if test.p < 0.05:
            return f"Little's test: {test}. The gaps are related to observed values, so complete cases may mislead."
        if test.df > self.table.rows:
            return f"Little's test: {test}. With so many patterns it detects little; .logistic is more sensitive."
        return f"Little's test: {test}. It finds no sign that the gaps are related to observed values."


def _list_names(names: pd.Index) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(map(str, names[:5])) + more if len(names) else "(none)"


def missingness(data: pd.DataFrame, *, columns: Mapping[Hashable, Column] | None = None) -> Missingness:
    """Describe the gaps: counts, patterns, flux, tests of MCAR and plots.

    The tests can show that gaps are not missing completely at random. None can tell MAR from MNAR.

    Parameters
    ----------
    data
        The table.
    columns
        Overrides inferred kinds, as in `impute`.

    Examples
    --------
    >>> gaps = missingness(datasets.card_krueger())
    >>> gaps.complete_rows
    760
    """
    return Missingness(Table(data, columns))

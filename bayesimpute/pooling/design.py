"""A formula, read once and then applied to each completed table."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.errors import DataError, warn
from bayesimpute.joint.equation import Equation, as_equation
from bayesimpute.joint.expression import Expr, columns_read, evaluate
from bayesimpute.joint.formula import read_outcome, read_terms
from bayesimpute.joint.parsing import Factor
from bayesimpute.pooling.families import Bernoulli, Family, Nominal, Ordinal, family_named
from bayesimpute.pooling.fits import Fit
from bayesimpute.pooling.python_factors import AnalysisReader
from bayesimpute.pooling.solver import Sample, Solution, solve
from bayesimpute.table.column import Column, Kind
from bayesimpute.table.table import Table

Values = dict[int, np.ndarray]
MOST_LEVELS = 50


class Design:
    """An analysis whose terms, levels, knots and centres are the same for every table.

    They come from the observed values of `table`, the data before imputation, as do those of the
    imputation model. Without it they come from `first`, the first completed table.
    """

    def __init__(
        self,
        analysis: str | Equation,
        first: pd.DataFrame,
        *,
        table: Table | None = None,
        columns: Mapping[Hashable, Column] | None = None,
        weights: Hashable | None = None,
        cluster: Hashable | None = None,
        robust: bool | None = None,
    ) -> None:
        self.equation = as_equation(analysis)
        if cluster is not None and robust is False:
            raise DataError("Clustered errors are robust errors. Leave out robust=False.")
        self.robust = weights is not None or cluster is not None if robust is None else robust
        if table is None:
            table = Table(first, columns)
        rules = {variable.name: variable.rule for variable in table.variables} | dict(columns or {})
        if table.missing.all(axis=1).any():
            table = Table(first, rules)
        elif any(variable.rule != rules[variable.name] for variable in table.variables):
            table = Table(table.frame, rules)
        self.weights, self.cluster = (_column_name(name, table) for name in (weights, cluster))
        self._read(table, first)
        self.family_name = self.equation.family_for(self._outcome_kind())
        family = family_named(self.family_name)
        values = self.values(first, self.positions)
        used = self._usable(first, values)[0]
        factors = [factor.expr for factor in self.reader.factors.values()]
        factors += [self.outcome_expr] * (family in (Ordinal, Nominal))
        if not used.all() and any(
            not np.isin(self.reader.observed(f), evaluate(f, values)[used]).all() for f in factors
        ):
            # A level that occurs only in dropped rows must get no term.
            self._read(Table(first[used], rules), first)
        self.levels = self._outcome_levels(family)
        self.family = family([term.name for term in self.terms], list(self.levels))
        self.names = pd.Index(self.family.names)
        self.dropped: list[int] = []
        self.causes: set[str] = set()

    @property
    def title(self) -> str:
        event = f" ({self.outcome_name} = {list(self.levels)[1]})" if len(self.levels) == 2 else ""
        return f"{self.family.title} {self.equation.formula}{event}"

    @property
    def predictors(self) -> list[Hashable]:
        """The columns that the terms read."""
        variables = self.reader.table.variables
        read = {variables[position].name for position in self.inputs if position < len(variables)}
        read.update(name for part in self.reader.python if part.positions[0] in self.inputs for name in part.reads)
        return [variable.name for variable in variables if variable.name in read]

    def values(self, frame: pd.DataFrame, positions: set[int]) -> Values:
        """The frame's encoded columns at `positions`."""
        values: Values = {}
        for position in positions.intersection(range(len(self.reader.table.variables))):
            variable = self.reader.table.variables[position]
            series = series_named(frame, variable.name)
            try:
                values[position] = variable.encode(series)
            except (TypeError, ValueError) as error:
                raise DataError(
                    f"Column {variable.name!r} must hold values of type {variable.dtype}: {error}"
                ) from error
            if variable.labels is not None and (unknown := np.isnan(values[position])).any():
                # Any code that is not a level: such a row is refused if it is used, and not dropped.
                values[position][unknown & series.notna().to_numpy()] = -1
        for part in self.reader.python:
            if part.positions[0] in positions:
                values |= part.columns(frame)
        return values

    def matrix(self, values: Values, rows: int) -> np.ndarray:
        for name, factor in self.reader.factors.items():
            _places(name, evaluate(factor.expr, values), factor.codes.values())
        x = np.empty((len(self.terms), rows))
        for place, term in enumerate(self.terms):
            x[place] = evaluate(term.expr, values)
        if not np.isfinite(x).all():
            place = int(np.isfinite(x).all(axis=1).argmin())
            raise _undefined(self.terms[place].name, x[place])
        return x.T

    def sample(self, frame: pd.DataFrame) -> Sample:
        """The rows that have every column used, and a weight above zero. Dropped rows are recorded."""
        values = self.values(frame, self.positions)
        used, weights, empty = self._usable(frame, values)
        self.dropped.append(len(used) - len(weights))
        if self.dropped[-1]:
            self.causes.update(empty)
            values = {position: column[used] for position, column in values.items()}
        clusters = None if self.cluster is None else pd.factorize(frame[self.cluster][used])[0]
        weights = weights / weights.mean() if self.robust else weights
        return Sample(self.matrix(values, len(weights)), self._response(values), weights, clusters, used)

    def solve(self, sample: Sample) -> Solution:
        return solve(self.family, sample, self.robust)

    def fit(self, frame: pd.DataFrame) -> Fit:
        sample = self.sample(frame)
        return self.reported(self.solve(sample), sample)

    def reported(self, solution: Solution, sample: Sample) -> Fit:
        shown = slice(len(self.names))
        covariance = solution.covariance[shown, shown]
        return Fit(self.names, solution.theta[shown], covariance, solution.df, len(sample.y), solution.r_squared)

    def notes(self) -> tuple[str, ...]:
        """What a reader of the results must know. Dropped rows also raise a warning."""
        notes = []
        if most := max(self.dropped):
            count = most if most == min(self.dropped) else f"{min(self.dropped)} to {most}"
            notes.append(f"Dropped {count} rows of each table that have no value for {', '.join(sorted(self.causes))}.")
            warn(notes[0])
        if self.weights is not None:
            notes.append(f"Weighted by {self.weights}.")
        if self.robust:
            notes.append(f"Standard errors are {'robust' if self.cluster is None else f'clustered by {self.cluster}'}.")
        return tuple(notes)

    def _read(self, table: Table, first: pd.DataFrame) -> None:
        self.reader = AnalysisReader(table, first)
        self.outcome_name, self.outcome = read_outcome(self.equation.formula, self.reader)
        self.outcome_expr: Expr = self.outcome.expr if isinstance(self.outcome, Factor) else self.outcome
        outcomes = columns_read(self.outcome_expr) | {table.position(n) for p in self.reader.python for n in p.reads}
        extras = {table.position(name) for name in (self.weights, self.cluster) if name is not None}
        self.terms = read_terms(self.equation.formula, self.reader, outcomes | extras)
        self.inputs = columns_read(*(term.expr for term in self.terms), *(f.expr for f in self.reader.factors.values()))
        self.positions = self.inputs | columns_read(self.outcome_expr)

    def _outcome_kind(self) -> Kind:
        variables, expr = self.reader.table.variables, self.outcome_expr
        if expr.op == "column" and expr.value < len(variables) and self.outcome_name[:2] != "C(":
            return variables[expr.value].kind
        if isinstance(self.outcome, Factor):
            return "binary" if len(self.outcome.codes) == 2 else "nominal"
        return "continuous"

    def _outcome_levels(self, family: type[Family]) -> dict[Any, float]:
        """The codes of the levels that stand for 0, 1, 2 and so on. Empty if the outcome is taken as a number."""
        name, present = self.outcome_name, np.unique(self.reader.observed(self.outcome_expr)).tolist()
        if isinstance(self.outcome, Factor):
            levels = {label: code for label, code in self.outcome.codes.items() if code in present}
        else:
            levels = {int(code) if code.is_integer() else code: code for code in present}
        if family not in (Bernoulli, Ordinal, Nominal):
            if not isinstance(self.outcome, Factor):
                return {}
            if self.outcome.numeric:
                self.outcome_expr = self.outcome.numbers()
                return {}
            if len(levels) != 2:
                raise DataError(f"{name} holds labels, not numbers. Use the family 'nominal' or 'ordinal'.")
        if len(levels) < 2:
            raise DataError(f"The outcome {name} does not vary in the rows used, so it cannot be modelled.")
        if len(levels) > (2 if family is Bernoulli else MOST_LEVELS):
            raise DataError(f"{name} has {len(levels)} values, too many for a {family.title.lower()}. Group them.")
        if (
            family is Ordinal
            and isinstance(self.outcome, Factor)
            and not (self.outcome.ordered or self.outcome.numeric)
        ):
            raise DataError(f"The labels of {name} have no order. Make it an ordered pandas Categorical.")
        return levels

    def _usable(self, frame: pd.DataFrame, values: Values) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """The mask of usable rows, their weights, and the columns in which the other rows are empty."""
        empty = {self._source(position): np.isnan(column) for position, column in values.items()}
        weights = np.ones(len(frame))
        if self.weights is not None:
            weights = _checked_weights(series_named(frame, self.weights))
            empty[f"the weight {self.weights}"] = ~(weights > 0)
        if self.cluster is not None:
            empty[str(self.cluster)] = series_named(frame, self.cluster).isna().to_numpy()
        used = ~np.any(list(empty.values()), axis=0)
        causes = [] if used.all() else [name for name, mask in empty.items() if mask.any()]
        if not used.any():
            raise DataError(f"No row has a value for all of {', '.join(causes)}. Remove one from the analysis.")
        return used, weights[used], causes

    def _source(self, position: int) -> str:
        code = next((part.factor.code for part in self.reader.python if position in part.positions), None)
        return code or str(self.reader.table.variables[position].name)

    def _response(self, values: Values) -> np.ndarray:
        name, y = self.outcome_name, evaluate(self.outcome_expr, values)
        if self.levels:
            y = _places(name, y, self.levels.values())
            if not (counts := np.bincount(y, minlength=len(self.levels))).all():
                raise DataError(f"No row has {name} = {list(self.levels)[counts.argmin()]}. Merge rare levels.")
        if not np.isfinite(y).all():
            raise _undefined(name, y)
        if not (allowed := self.family.allows(y)).all():
            raise DataError(
                f"A {self.family.title.lower()} needs {self.family.requirement}, but {name} is "
                f"{y[~allowed][0]:g} in a row. Choose another family, or give the column bounds when imputing."
            )
        return y.astype(float)


@contextmanager
def in_table(number: int) -> Iterator[None]:
    """Say in which completed table a fit failed."""
    try:
        yield
    except DataError as error:
        raise DataError(f"In completed table {number}: {error}") from error


def series_named(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    if name not in frame.columns:
        raise DataError(f"The table has no column {name!r}. Its columns include {list(frame.columns[:12])}.")
    return frame[name]


def _column_name(name: Hashable | None, table: Table) -> Hashable | None:
    if not isinstance(name, Hashable) or isinstance(name, pd.Series):
        raise DataError("weights and cluster each take the name of a column. Add the values to the table.")
    return None if name is None else table.variables[table.position(name)].name


def _checked_weights(series: pd.Series) -> np.ndarray:
    weights = pd.to_numeric(series, errors="coerce").to_numpy(float, na_value=np.nan)
    if ((weights < 0) | np.isinf(weights) | (np.isnan(weights) & series.notna().to_numpy())).any():
        raise DataError(
            f"The weights in {series.name!r} must be finite numbers of zero or more. Mend or empty the others."
        )
    return weights


def _places(name: str, values: np.ndarray, codes: Iterable[float]) -> np.ndarray:
    """Each value's place among a factor's codes."""
    known = np.fromiter(codes, float)
    order = known.argsort()
    places = order[np.searchsorted(known, values, sorter=order).clip(max=len(known) - 1)]
    if (known[places] != values).any():
        raise DataError(
            f"{name} takes a value that is not among its levels. If it was imputed as a number, impute again "
            "with Column(kind='nominal') or Column(kind='ordinal'); otherwise check the spelling, or merge rare levels."
        )
    return places


def _undefined(name: str, values: np.ndarray) -> DataError:
    return DataError(
        f"{name} is undefined or infinite in {(~np.isfinite(values)).sum()} rows, as the log of zero would be. "
        "Change the transform or, if imputed values are the cause, give the column bounds when imputing."
    )

"""Delete cells from a table by a known mechanism."""

from collections.abc import Hashable, Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from bayesimpute.errors import DataError
from bayesimpute.table.numeric import numeric_view
from bayesimpute.table.table import Table

MECHANISMS = ("MCAR", "MAR", "MNAR")
Names = Hashable | list[Hashable]


def ampute(
    data: pd.DataFrame,
    rate: float | Mapping[Hashable, float] = 0.2,
    mechanism: str = "MCAR",
    *,
    columns: Names | None = None,
    patterns: Sequence[Names] | None = None,
    depends_on: Names | Mapping[Hashable, float] | None = None,
    strength: float = 1.5,
    seed: int | np.random.Generator | None = None,
) -> pd.DataFrame:
    """Return a copy of the table with new gaps.

    Under MAR and MNAR, the log odds of a gap rise by `strength` for each standard deviation of a
    score, which is a weighted sum of standardised columns. The number of gaps is exact.

    Parameters
    ----------
    rate
        The share of each column's observed cells to delete, or a share for each named column.
        With `patterns`, the share of rows that get a pattern.
    mechanism
        ``"MCAR"``: by chance alone. ``"MAR"``: by columns that stay observed. ``"MNAR"``: by the deleted values.
    columns
        The columns that get gaps. The default is all but identifiers, constants, nominal columns with over 30
        levels, and the columns that MAR depends on. If that would leave it none, the first column is spared.
    patterns
        Lists of columns that go missing together. They occur equally often, and a row gets at most one.
    depends_on
        The columns of the score, or their weights. The default is all that stay observed for MAR,
        and the deleted ones for MNAR.
    strength
        Negative values delete from the rows with low scores.

    Returns
    -------
    DataFrame
        Columns that could not hold a gap change dtype: integers to floats, and bool to ``"boolean"``.

    Examples
    --------
    >>> ampute(df, 0.3, "MAR", columns=["income"], depends_on="age", seed=1)
    """
    mechanism = str(mechanism).upper()
    if mechanism not in MECHANISMS:
        raise DataError(f"Unknown mechanism {mechanism!r}. Choose from {', '.join(MECHANISMS)}.")
    if mechanism == "MCAR" and depends_on is not None:
        raise DataError("MCAR gaps depend on nothing. Drop depends_on, or pass mechanism='MAR'.")
    if (columns is not None) + (patterns is not None) + isinstance(rate, Mapping) > 1:
        raise DataError("Name the columns once: in columns, in patterns or as the keys of rate.")
    if not np.isfinite(strength):
        raise DataError(f"strength must be a finite number, not {strength!r}.")
    table, rng = Table(data), np.random.default_rng(seed)
    weights = _weights(table, depends_on)
    usable = list(dict.fromkeys(numeric_view(table).sources))
    if patterns is not None:
        plan = [(_positions(table, pattern), rate) for pattern in patterns]
    elif isinstance(rate, Mapping):
        plan = [([table.position(name)], share) for name, share in rate.items()]
    else:
        spared = (list(weights) or usable[:1]) if mechanism == "MAR" else []
        chosen = [p for p in usable if p not in spared] if columns is None else _positions(table, columns)
        plan = [([position], rate) for position in chosen]
    if not plan or not all(positions for positions, _ in plan):
        raise DataError("There is no column to delete from. Name one with columns=.")

    everywhere = {position for positions, share in plan for position in positions if share}
    turn = rng.permutation(table.rows) % len(plan)
    deleted = np.zeros_like(table.missing)
    for number, (positions, share) in enumerate(plan):
        if not (isinstance(share, Real) and 0 <= float(share) <= 1):
            raise DataError(f"rate must lie between 0 and 1, not {share!r}. Write 20% as 0.2.")
        rows = np.flatnonzero(~table.missing[positions[0]] if patterns is None else turn == number)
        urge = rng.logistic(size=len(rows))
        if mechanism == "MAR":
            hidden = everywhere if patterns is None else set(positions)
            urge += strength * _score(table, _observed_weights(table, weights, usable, hidden))[rows]
        elif mechanism == "MNAR":
            urge += strength * _score(table, weights or dict.fromkeys(positions, 1.0))[rows]
        deleted[np.ix_(positions, rows[np.argsort(-urge)[: round(float(share) * len(rows))]])] = True
    amputed = table.frame
    for position in np.flatnonzero(deleted.any(axis=1)):
        amputed.isetitem(position, _able_to_hold_gaps(amputed.iloc[:, position]).mask(deleted[position]))
    return amputed


def _positions(table: Table, names: Names) -> list[int]:
    several = pd.api.types.is_list_like(names) and not (isinstance(names, tuple) and names in table.frame)
    return list(dict.fromkeys(map(table.position, names if several else [names])))  # type: ignore[arg-type]


def _weights(table: Table, depends_on: Names | Mapping[Hashable, float] | None) -> dict[int, float]:
    if isinstance(depends_on, Mapping):
        return {table.position(name): weight for name, weight in depends_on.items()}
    return {} if depends_on is None else dict.fromkeys(_positions(table, depends_on), 1.0)


def _observed_weights(table: Table, weights: dict[int, float], usable: list[int], hidden: set[int]) -> dict[int, float]:
    for position in hidden & set(weights):
        raise DataError(
            f"Column {table.variables[position].name!r} gets gaps, so depending on it is not MAR. "
            "Spare it, or pass mechanism='MNAR'."
        )
    weights = weights or {position: 1.0 for position in usable if position not in hidden}
    if not weights:
        raise DataError("MAR gaps depend on a column that stays observed, and none does. Spare one.")
    return weights


def _score(table: Table, weights: dict[int, float]) -> np.ndarray:
    """Labels count by their place in order, and gaps that were already there count as the mean."""
    score = sum(weight * _standardised(table.values[position]) for position, weight in weights.items())
    if not np.std(score) > 1e-9:
        names = ", ".join(repr(table.variables[position].name) for position in weights)
        raise DataError(f"The gaps cannot depend on {names}, whose weighted sum does not vary. Change depends_on.")
    return _standardised(np.asarray(score))


def _standardised(values: np.ndarray) -> np.ndarray:
    series = pd.Series(values)
    return ((series - series.mean()) / series.std()).fillna(0).to_numpy()


def _able_to_hold_gaps(series: pd.Series) -> pd.Series:
    if not isinstance(series.dtype, np.dtype) or series.dtype.kind not in "biu":
        return series
    exact_as_float = series.dtype.kind != "b" and series.abs().max() <= 2**53
    return series.astype(float) if exact_as_float else series.convert_dtypes()

"""Tests and intervals from an estimate, its standard error and degrees of freedom."""

from collections.abc import Iterable
from html import escape

import numpy as np
import pandas as pd
from scipy import special

from bayesimpute.errors import DataError


def t_table(terms: pd.Index, estimate: np.ndarray, se: np.ndarray, df: np.ndarray, level: float = 0.95) -> pd.DataFrame:
    """A row for each term: ``estimate, se, df, p, lower, upper``."""
    if not 0 < level < 1:
        raise DataError(f"level must lie between 0 and 1, such as 0.95, not {level}.")
    with np.errstate(all="ignore"):
        p = 2 * special.stdtr(np.maximum(df, 1e-3), -np.abs(estimate / se))
        margin = special.stdtrit(df, (1 + level) / 2) * se
    table = {"estimate": estimate, "se": se, "df": df, "p": p, "lower": estimate - margin, "upper": estimate + margin}
    return pd.DataFrame(table, index=terms)


def as_text(title: str, table: pd.DataFrame, notes: Iterable[str] = ()) -> str:
    return "\n".join([title, table.to_string(float_format=_number, max_rows=200), *notes])


def as_html(title: str, table: pd.DataFrame, notes: Iterable[str] = ()) -> str:
    footer = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<p><strong>{escape(title)}</strong></p>{table.to_html(float_format=_number, max_rows=200)}{footer}"


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"

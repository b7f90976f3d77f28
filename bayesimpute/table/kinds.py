"""Infer a column's kind from its dtype, name and values."""

import re

import numpy as np
import pandas as pd

from bayesimpute.table.column import Kind

IDENTIFIER_NAME = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*|row[\W_]?(names?|num(ber)?)?|index|unnamed: 0)|.*[a-z]I[dD]")
TIME_NAME = re.compile(r"(?i)t|.*(time|year|month|week|day|period|wave|trial|step|age|dose).*")
FEWEST_ROWS_TO_JUDGE = 8


def infer_numeric_kind(name: str, observed: np.ndarray, complete: bool) -> Kind:
    """The kind of a numeric column with these observed values."""
    whole = is_whole(observed)
    low, high = observed.min(), observed.max()
    two_valued = low < high and bool(((observed == low) | (observed == high)).all())
    if two_valued and ((low, high) == (0, 1) or len(observed) >= FEWEST_ROWS_TO_JUDGE):
        return "binary"
    if whole and complete and _is_serial_number(name, observed):
        return "identifier"
    return "integer" if whole else "continuous"


def infer_label_kind(observed: pd.Series, levels: int) -> Kind:
    """The kind of a text, boolean or categorical column in which `levels` different labels occur."""
    declared = isinstance(observed.dtype, pd.CategoricalDtype)
    if declared and observed.dtype.ordered and levels > 2:
        return "ordinal"
    all_different = levels == len(observed) >= (FEWEST_ROWS_TO_JUDGE if declared else 4)
    if all_different or levels > max(20, len(observed) / 2):
        return "identifier"
    return "binary" if levels == 2 else "nominal"


def is_whole(observed: np.ndarray) -> bool:
    return bool((observed == np.floor(observed)).all())


def _is_serial_number(name: str, values: np.ndarray) -> bool:
    if IDENTIFIER_NAME.fullmatch(name):
        return len(np.unique(values)) > min(20, len(values) - 1)
    counts_rows = values[0] in (0, 1) and bool((np.diff(values) == 1).all())
    return counts_rows and len(values) > 20 and not TIME_NAME.fullmatch(name)

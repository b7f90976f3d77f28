"""Functions of coefficients, and their variances by the delta method."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesimpute.errors import DataError
from bayesimpute.formulas.expression import evaluate
from bayesimpute.formulas.formula import read_expression
from bayesimpute.table.table import Table

Function = Callable[[np.ndarray], np.ndarray]


def jacobian(function: Function, theta: np.ndarray, se: np.ndarray) -> np.ndarray:
    """Central differences in each parameter, the last axis of `theta`. They form the result's last axis."""
    steps = np.where(se > 0, 1e-4 * se, 1.0)
    shifts = zip(np.diag(steps), steps, strict=True)
    return np.stack([(function(theta + shift) - function(theta - shift)) / (2 * step) for shift, step in shifts], -1)


def read_contrasts(contrasts: Iterable[Any], terms: pd.Index) -> tuple[list[Hashable], Function]:
    """The contrasts' names, and a function from estimates of shape (m, terms) to values of shape (m, contrasts)."""
    named: list[tuple[Hashable, Any]] = []
    for contrast in contrasts:
        default = contrast if isinstance(contrast, str) else f"contrast {len(named) + 1}"
        named.extend(contrast.items() if isinstance(contrast, Mapping) else [(default, contrast)])
    if not named:
        raise DataError("Give at least one contrast, such as 'x - z'.")
    functions = [_read_contrast(name, contrast, terms) for name, contrast in named]
    return [name for name, _ in named], lambda estimates: np.column_stack([each(estimates) for each in functions])


def find_terms(wanted: Iterable[Hashable], terms: pd.Index) -> list[int]:
    """The places of these terms. A factor's or a spline's name stands for all its columns."""
    places: list[int] = []
    for name in wanted:
        found = [place for place, term in enumerate(terms) if name in (term, _stem(term), _stem(term).split(": ")[-1])]
        if not found:
            raise DataError(f"There is no term {name!r}. The terms are {list(terms)}.")
        places += found
    return list(dict.fromkeys(places))


def _stem(term: Hashable) -> str:
    return re.sub(r"\[[^\[\]]*\](?=:|$)", "", str(term))


def _read_contrast(name: Hashable, contrast: Any, terms: pd.Index) -> Function:
    if callable(contrast):
        return lambda estimates: np.array([float(contrast(pd.Series(row, terms))) for row in estimates])
    if isinstance(contrast, str):
        return _read_text(contrast, [str(term) for term in terms])
    if isinstance(contrast, pd.Series) and contrast.index.isin(terms).all():
        contrast = contrast.reindex(terms, fill_value=0).to_numpy()
    if isinstance(contrast, pd.Series) or np.shape(contrast) != (len(terms),):
        raise DataError(f"{name} must be an expression, a function, or a weight for each of {list(terms)}.")
    return lambda estimates: estimates @ np.asarray(contrast, float)


def _read_text(text: str, terms: list[str]) -> Function:
    """Terms such as ``g[T.b]:x`` are no Python names, so they are quoted first. ``a = b`` means ``a - b``."""
    # A term that is a bare number, such as a group's label, must be put in backticks by the user.
    spelt = sorted((term for term in terms if not re.fullmatch(r"[-\d.]*", term)), key=len, reverse=True)
    pattern = rf"`[^`]*`|(?<![\w.])({'|'.join(map(re.escape, spelt)) or '(?!)'})(?![\w.(\[])|(=+)"
    quoted = re.sub(pattern, lambda match: f"`{match[1]}`" if match[1] else ") - (" if match[2] else match[0], text)
    try:
        expr = read_expression(f"({quoted})", Table(pd.DataFrame([np.zeros(len(terms))], columns=terms)))
    except DataError as error:
        raise DataError(f"Cannot read the contrast {text!r}. Write arithmetic on the terms {terms}.") from error
    if expr.op == "constant":
        raise DataError(f"The contrast {text!r} has no term. Put terms that look like numbers in backticks.")
    return lambda estimates: evaluate(expr, estimates.T)

"""Formulas and column rules as expression trees.

formulaic reads a formula's structure, `parsing` reads each factor, and patsy chooses the contrasts and
the order of the terms, so that they are those of statsmodels.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from operator import mul
from typing import Any, NamedTuple

import numpy as np
import patsy
from patsy.builtins import C
from patsy.tokens import normalize_token_spacing

from bayesimpute.errors import DataError
from bayesimpute.formulas.equation import Equation
from bayesimpute.formulas.expression import Expr, columns_read, constant, total
from bayesimpute.formulas.parsing import Factor, Reader
from bayesimpute.formulas.splines import Basis
from bayesimpute.table.table import Table

Value = Expr | Factor | Basis
GROUP_TERM = re.compile(r"(?:\+|(?<=~))\s*\(((?:[^()|]|\((?:[^()]|\([^()]*\))*\))+)\|([^|()]+)\)")


class Term(NamedTuple):
    """One column of a design matrix, as a function of the table's encoded columns."""

    name: str
    expr: Expr


@dataclass(frozen=True)
class Regression:
    """A formula, read against a table. The intercept, if any, is the term ``"Intercept"``.

    The coefficients of the `varying` terms differ by `cluster`.
    """

    outcome: Expr
    terms: tuple[Term, ...]
    cluster: str | None = None
    varying: tuple[Term, ...] = ()


def read_formula(formula: str, table: Table) -> Regression:
    """Read a formula such as ``"np.log(y) ~ x * group + I(x**2)"``. A labelled outcome stands for its codes."""
    reader, (formula, varying, cluster) = Reader(table), split_groups(formula)
    _, outcome = read_outcome(formula, reader)
    expr = outcome.expr if isinstance(outcome, Factor) else outcome
    if cluster is None:
        return Regression(expr, read_terms(formula, reader, columns_read(expr)))
    taken = columns_read(expr) | {table.position(cluster)}
    return Regression(expr, read_terms(formula, reader, taken), cluster, read_terms(varying, reader, taken))


def split_groups(formula: str) -> tuple[str, str, str | None]:
    """``"y ~ x + (1 + x | school)"`` as ``("y ~ x", "y ~ 1 + x", "school")``. The cluster may be None."""
    if not isinstance(formula, str) or not (found := GROUP_TERM.findall(formula)):
        return formula, "", None
    if len(found) > 1:
        raise DataError(f"{formula!r} has {len(found)} terms with a |, and one is allowed, such as (1 + x | school).")
    left, right = GROUP_TERM.sub("", formula).split("~", 1)
    return (
        f"{left}~ {right.strip().removeprefix('+').strip() or 1}",
        f"{left}~ {found[0][0]}",
        found[0][1].strip().strip("`"),
    )


def read_expression(text: str, table: Table) -> Expr:
    """Read a rule such as ``"employed == 'yes' and age >= 18"`` or ``"weight / height**2"``."""
    if not isinstance(text, str):
        raise DataError(f"Expected an expression in quotes, such as 'age >= 18', not {text!r}.")
    return Reader(table).number(text)


def check_events(status: np.ndarray, equation: Equation) -> np.ndarray:
    """The mask of the rows whose time is that of an event."""
    if not np.isin(status, (0, 1)).all():
        raise DataError(
            f"The event {equation.event!r} must be 1 for an event and 0 for censoring, but it takes the values "
            f"{np.unique(status)[:5].tolist()}. Name the event with a condition, such as event='{equation.event} == 2'."
        )
    if not status.any():
        raise DataError(f"No row has the event {equation.event!r}, so there is no hazard to model.")
    return status == 1


def read_outcome(formula: str, reader: Reader) -> tuple[str, Expr | Factor]:
    """The name and the value of the formula's left side."""
    terms = _structure(formula, reader, set())[0]
    if len(terms) == 1 and len(terms[0]) == 1:
        name, value = _read_factor(terms[0][0], formula, reader)
        if not isinstance(value, dict):
            return name, value
    raise DataError(f"The formula {formula!r} needs one outcome before the ~. Put arithmetic inside I().")


def read_terms(formula: str, reader: Reader, outcomes: set[int]) -> tuple[Term, ...]:
    """The design columns of the formula's right side. A dot leaves out the columns at `outcomes`."""
    left, right = _structure(formula, reader, outcomes)
    if not right:
        raise DataError(f"The formula {formula!r} has no terms after the ~. For a mean alone, write ~ 1.")
    if repeated := [term for term in left if term in right]:
        raise DataError(f"{repeated[0][0]} stands on both sides of {formula!r}. Remove it from the right.")
    read = {factor: _read_factor(factor, formula, reader) for factor in dict.fromkeys(sum(right, ()))}
    values = {name: _with_observed_levels(name, value, reader) for name, value in read.values()}
    reader.factors |= {name: value for name, value in values.items() if isinstance(value, Factor)}
    terms = [patsy.Term([patsy.LookupFactor(read[factor][0]) for factor in term]) for term in right]
    stand_ins = {name: _stand_in(value) for name, value in values.items()}
    try:
        (design,) = patsy.design_matrix_builders([terms], lambda: iter([stand_ins]), patsy.EvalEnvironment([]))
    except (patsy.PatsyError, TypeError, ValueError) as error:
        reason = getattr(error, "message", error)
        raise DataError(f"Cannot code the categories of {formula!r}: {reason}. Check each level named.") from error
    return tuple(term for subterms in design.term_codings.values() for s in subterms for term in _columns(s, values))


def _structure(formula: str, reader: Reader, outcomes: set[int]) -> list[list[tuple[Any, ...]]]:
    """The terms on each side of the ~, each as a tuple of formulaic's factors. The intercept is empty."""
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    if not isinstance(formula, str) or "~" not in formula:
        raise DataError(f"Expected a formula such as 'y ~ x + z', not {formula!r}.")
    others = [
        str(variable.name)
        for variable in reader.table.variables
        if variable.position not in outcomes and variable.kind != "identifier" and variable.rule.role != "ignore"
    ]
    parser = DefaultFormulaParser()
    try:
        if any(token.token == "|" for token in parser.get_tokens(formula)):
            raise DataError(f"The formula {formula!r} has a | outside I(). Add group effects as + (1 + x | school).")
        _refuse_idle_operators(parser.get_ast(formula), formula, reader)
        parsed = parser.get_terms(formula, context={"__formulaic_variables_available__": others})
        sides = parsed.lhs, parsed.rhs
    except (FormulaicError, SyntaxError, AttributeError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise DataError(
            f"Cannot read the formula {formula!r}: {reason}. Write it as 'y ~ x + z', with arithmetic inside I() "
            "and odd column names in backticks."
        ) from error
    return [[() if str(term) == "1" else tuple(term.factors) for term in side] for side in sides]


def _refuse_idle_operators(node: Any, formula: str, reader: Reader) -> None:
    """In a formula ``x**2`` is x crossed with itself, which is x. Nobody means that."""
    if not hasattr(node, "operator"):
        return
    if node.operator.symbol in ("**", "^"):
        base = {token.token: token for token in _tokens(node.args[0]) if token.kind.value != "value"}
        if len(base) == 1 and "." not in base:
            ((name, token),) = base.items()
            if not isinstance(reader.read(name) if token.kind.value == "python" else reader.column(name), Factor):
                power = "".join(token.token for token in _tokens(node.args[1]))
                raise DataError(f"In {formula!r}, a bare power of {name} would mean {name}. Write I({name}**{power}).")
    for argument in node.args:
        _refuse_idle_operators(argument, formula, reader)


def _tokens(node: Any) -> Iterator[Any]:
    if hasattr(node, "operator"):
        for argument in node.args:
            yield from _tokens(argument)
    else:
        yield node


def _read_factor(factor: Any, formula: str, reader: Reader) -> tuple[str, Value]:
    if factor.eval_method.value == "lookup":
        return factor.expr, reader.column(factor.expr)
    if factor.eval_method.value == "literal":
        raise DataError(f"{factor.expr} is not a term of {formula!r}. Put arithmetic in I(), and names in backticks.")
    return _as_typed(factor.expr, formula), reader.read(factor.expr)


def _as_typed(code: str, formula: str) -> str:
    """formulaic respells Python code, whereas statsmodels keeps the user's quotes, digits and brackets."""
    from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
    from formulaic.parser.algos.tokenize import tokenize

    for token in tokenize(formula):
        typed = token.token
        if token.kind.value == "python" and next(iter(sanitize_tokens([token]))).token == code:
            return code if "`" in typed else normalize_token_spacing(typed)
    return code


def _with_observed_levels(name: str, value: Value, reader: Reader) -> Value:
    if not isinstance(value, Factor) or (value.expr.op != "column" and set(value.codes) == {False, True}):
        return value
    present = set(reader.observed(value.expr))
    if not present:
        raise DataError(f"{name} has no observed values. Remove it from the formula.")
    return replace(value, codes={label: code for label, code in value.codes.items() if code in present})


def _stand_in(value: Value) -> Any:
    """Data that shows patsy a factor's levels, or that it is numeric."""
    if not isinstance(value, Factor):
        return np.zeros(1)
    return C(list(value.codes), value.contrast, list(value.codes))


def _columns(subterm: Any, values: dict[str, Value]) -> Iterator[Term]:
    """Every product of one column from each factor, the first factor varying fastest."""
    choices = [
        _coded(factor.name(), values[factor.name()], subterm.contrast_matrices.get(factor))
        for factor in subterm.factors
    ]
    for parts in product(*choices[::-1]):
        name = ":".join(part.name for part in parts[::-1]) or "Intercept"
        yield Term(name, reduce(mul, (part.expr for part in parts[::-1]), constant(1)))


def _coded(name: str, value: Value, contrast: Any) -> list[Term]:
    if isinstance(value, Expr):
        return [Term(name, value)]
    if isinstance(value, dict):
        return [Term(f"{name}[{number}]" if len(value) > 1 else name, expr) for number, expr in value.items()]
    indicators = [value.expr.equals(code) for code in value.codes.values()]
    return [
        Term(name + suffix, total(weights[level] * indicators[level] for level in np.flatnonzero(weights)))
        for suffix, weights in zip(contrast.column_suffixes, contrast.matrix.T, strict=True)
    ]

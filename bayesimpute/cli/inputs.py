"""Turn a command's arguments into the library's inputs."""

import re
from argparse import Namespace
from collections.abc import Hashable

import pandas as pd

import bayesimpute as bi
from bayesimpute.errors import DataError
from bayesimpute.table.column import Column
from bayesimpute.table.text import quote


def read_table(arguments: Namespace) -> pd.DataFrame:
    na: dict[Hashable, list[str]] = {}
    for given in arguments.na:
        name, _, code = given.rpartition("=")
        if re.fullmatch(r"-?[\d.]+(, ?-?[\d.]+)+", code):
            raise DataError(f"--na takes one code, not {code!r}. Repeat --na for each, and give decimals a point.")
        na.setdefault(name or ..., []).append(code)
    options = {name: getattr(arguments, name) for name in ("sheet", "encoding", "decimal", "date_format")}
    data = bi.read(arguments.file, na=na, **options)
    for name, listed in arguments.order:
        if name not in data.columns:
            raise DataError(f"--order names no column of the file: {name!r}. Its columns include {quote(data)}.")
        if data[name].dtype.kind in "iuf":
            raise DataError(f"Column {name!r} holds numbers, which have their order. Use --kind {name}=ordinal.")
        levels, labels = list(dict.fromkeys(map(str.strip, listed.split(",")))), data[name].astype("str")
        if unlisted := sorted(set(labels.dropna()) - set(levels)):
            raise DataError(f"Column {name!r} also holds {quote(unlisted)}. Add them to --order, or to --na.")
        data[name] = pd.Categorical(labels, levels, ordered=True)
    return data


def column_rules(arguments: Namespace) -> dict[Hashable, Column]:
    ignored = dict.fromkeys(arguments.ignore, Column(role="ignore"))
    return {name: Column(kind=kind) for name, kind in arguments.kind} | ignored


def unread_columns(data: pd.DataFrame, arguments: Namespace) -> dict[Hashable, Column]:
    """A column that the formula cannot be reading needs no kind, which a text file does not record."""
    if re.search(r"(?<!\w)\.(?!\w)", arguments.formula):  # all the other columns
        return {}
    unread = [name for name in data if str(name) not in arguments.formula and name != arguments.weights]
    return dict.fromkeys(unread, Column(role="ignore"))


def analysis(arguments: Namespace) -> "str | bi.Equation":
    return bi.Equation(arguments.formula, arguments.family) if arguments.family else arguments.formula

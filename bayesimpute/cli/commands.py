"""What each command does. Each takes the parsed arguments and returns an exit code."""

from argparse import Namespace
from collections.abc import Hashable, Iterable
from typing import Any

import pandas as pd

import bayesimpute as bi
from bayesimpute.errors import DataError
from bayesimpute.table.text import quote


def describe(arguments: Namespace) -> int:
    gaps = bi.missingness(_read_ordered(arguments), columns=_columns(arguments))
    print(gaps)
    _print_events(gaps.table.events)
    if arguments.tests and len(gaps.logistic):
        print(f"\nDo the other columns predict a column's gaps?\n{_show(gaps.logistic)}")
    return 0


def _read(arguments: Namespace) -> pd.DataFrame:
    na: dict[Hashable, list[str]] = {}
    for given in arguments.na:
        name, _, code = given.rpartition("=")
        na.setdefault(name or ..., []).append(code)
    options = {name: getattr(arguments, name) for name in ("sheet", "encoding", "decimal", "date_format")}
    return bi.read(arguments.file, na=na, **options)


def _read_ordered(arguments: Namespace) -> pd.DataFrame:
    data = _read(arguments)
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


def _columns(arguments: Namespace) -> dict[Hashable, Any]:
    return {name: bi.Column(kind=kind) for name, kind in arguments.kind}


def _print_events(events: Iterable[object]) -> None:
    if lines := [f"  {event}" for event in events]:
        print("\nDecisions:", *lines, sep="\n")


def _show(table: pd.DataFrame) -> str:
    return table.to_string(float_format="{:.4g}".format)

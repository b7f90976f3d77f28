"""From the text cells of a CSV file or worksheet to a table: find the header, then each column's type."""

import re
import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from bayesimpute.errors import DataError, warn
from bayesimpute.table.kinds import GLANCE
from bayesimpute.table.text import (
    DATE_LIKE,
    MARKERS,
    NUMBER_LIKE,
    NUMERIC_MARKERS,
    PADDED_CODE,
    mostly,
    quote,
    sample,
)

SUMMARY_LABEL = re.compile(r"(?i)(grand )?(totals?|sum|mean|average):?")
OTHER_MARK = {".": ",", ",": "."}
GROUPING = " '’\u00a0\u202f"
CURRENCY = "[$€£¥]"
PLAIN_NUMBER = r"-?(0|[1-9]\d{0,17})(\.\d+)?([eE][-+]?\d+)?"


def locate_table(cells: pd.DataFrame) -> pd.DataFrame:
    """Name the columns by the header row, and drop titles, footnotes, and empty rows and columns."""
    cells = pd.DataFrame({position: column.fillna("").str.strip() for position, column in cells.items()})
    filled = (cells != "").to_numpy(bool)
    cells, filled = cells.loc[:, filled.any(axis=0)], filled[:, filled.any(axis=0)]
    if cells.empty:
        raise DataError("The file holds no data.")
    counts, width = filled.sum(axis=1), filled.shape[1]
    lone = filled[:, 0] & (counts == 1) & (width > 1)
    header = int(np.argmax((2 * counts > counts[:100].max()) & ~lone | (filled[:, -1] & (width == 2))))
    last = np.flatnonzero(counts)[-1]
    end = np.flatnonzero((counts > 0) & ~lone).max(initial=header) + 1
    # Rows with only their first cell filled are footnotes if an empty row sets them apart.
    end += int(np.argmin(np.r_[counts[end:], 0] > 0))
    if mostly(NUMBER_LIKE, cells.iloc[end : last + 1, 0].tolist()):
        end = last + 1
    for place, outside in ("above", cells.iloc[:header]), ("below", cells.iloc[end : last + 1]):
        if text := [cell for cell in outside.to_numpy().ravel() if cell]:
            warn(f"Skipped the text {place} the table: {quote(text)}.")
    names = [name or f"Unnamed: {position}" for position, name in enumerate(cells.iloc[header])]
    _check_header(names)
    body = cells.iloc[header + 1 : end].set_axis(names, axis=1)
    if width > 1 and (empty := counts[header + 1 : end] == 0).any():
        warn(f"Skipped the empty rows within the table ({empty.sum()}).")
        body = body[~empty]
    if len(body) > 1:
        label = next((cell for cell in body.iloc[-1].items() if cell[1]), ("", ""))
        if SUMMARY_LABEL.fullmatch(label[1]) and (body[label[0]] == label[1]).sum() == 1:
            raise DataError(f"The last row, {label[1]!r}, sums up the others and is not a case. Delete it.")
    return body.reset_index(drop=True)


def _check_header(names: list[str]) -> None:
    numbers = [name for name in names if NUMBER_LIKE.fullmatch(name)]
    if 2 * len(numbers) >= len(names):
        advice = f"The header holds the numbers {quote(numbers)}. If that row is data, add column names above it."
        if len(set(numbers)) < len(numbers) or not all(name.isdigit() for name in numbers):
            raise DataError(advice)
        warn(advice)
    if (twice := pd.Index(names).duplicated()).any():
        raise DataError(f"The column name {names[twice.argmax()]!r} is used twice. Rename one of them.")


def type_columns(
    cells: pd.DataFrame, decimal: str | None, date_format: str | None, point_is_usual: bool
) -> pd.DataFrame:
    """Turn text into numbers, dates and booleans, where every cell of a column that is not a gap allows it.

    A column such as 1,234 or 1.234 takes the decimal mark of the other columns, unless `decimal` says.
    With `point_is_usual`, 1.234 needs no such evidence.
    """
    _check_first_row(cells)
    columns, undecided = {}, {}
    evidence: set[str] = set()
    for name, text in cells.items():
        values = _without(text, NUMERIC_MARKERS)
        seen = sample(values.dropna())
        readings = _read_numbers(values) if mostly(NUMBER_LIKE, seen) or not seen else {}
        if len(readings) == 2:
            undecided[name] = readings
        elif readings:
            evidence.update(mark for mark in readings if mark)
        typed = next(iter(readings.values())) if readings else _read_others(values, seen, date_format)
        columns[name] = _without(text, MARKERS).str.normalize("NFC") if typed is None else typed
        _report(text, columns[name], seen)
    for name, readings in undecided.items():
        example = cells[name][(readings["."] - readings[","]).abs() > 0].iloc[0]
        mark = decimal or (evidence.copy().pop() if len(evidence) == 1 else None)
        if "." in example and point_is_usual and not decimal:
            mark = None if evidence == {","} else "."
        if mark is None:
            raise DataError(
                f"Column {name!r} holds {example!r}, whose mark could set off decimals or thousands. "
                "Name the decimal mark (decimal= in read, --decimal on the command line)."
            )
        columns[name] = readings[mark]
    return pd.DataFrame(columns)


def _without(text: pd.Series, markers: tuple[str, ...]) -> pd.Series:
    short = text[text.str.len() <= max(map(len, markers))].dropna().unique()
    found = [marker for marker in short.tolist() if marker.lower() in markers]
    return text.mask(text.isin(found)) if found else text


def _check_first_row(cells: pd.DataFrame) -> None:
    top = cells.head(30).fillna("")
    first = [text.iloc[0] for _, text in top.items() if mostly(NUMBER_LIKE, text.iloc[1:].tolist())]
    words = [cell for cell in first if cell.lower() not in MARKERS]
    if len(words) > 1 and not any(map(NUMBER_LIKE.fullmatch, words)):
        raise DataError(
            f"The row below the header holds {quote(words)} where the others hold numbers. If it gives units or "
            "descriptions, delete it. If those mark gaps, declare them (na= in read, --na on the command line)."
        )


def _report(text: pd.Series, typed: pd.Series, seen: list[str]) -> None:
    markers = [marker for marker in text[typed.isna()].dropna().unique() if marker]
    is_text = typed.dtype == "str"
    # Among country or region codes, NA may be one of them.
    if not (is_text and seen and all(re.fullmatch("[A-Z]{2}", label) for label in seen)):
        markers = [marker for marker in markers if marker not in ("NA", "NaN")]
    if markers:
        warn(f"Column {text.name!r}: read {quote(markers)} as missing.")
    if is_text and mostly(NUMBER_LIKE, seen) and not typed.str.fullmatch(PADDED_CODE).any():
        strays = typed[~typed.str.fullmatch(_number_pattern("."))].dropna().unique()
        warn(f"Column {text.name!r} stays text, because it holds {quote(strays) or 'very long numbers'}.")


def _number_pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}([{OTHER_MARK[mark]}{GROUPING}]\d{{3}})+"
    return rf"[-+]?((({grouped}|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?|[iI]nf(inity)?)"


def _read_numbers(text: pd.Series) -> dict[str, pd.Series]:
    """The column as numbers, under each decimal mark that fits it. The key is empty if the mark plays no part."""
    if _all_match(text, r"-?(0|[1-9]\d{0,17})"):
        return {"": _to_integers(text)}
    if _all_match(text, PLAIN_NUMBER) and not _all_match(text, _number_pattern(",")):
        return {".": _to_floats(text)}
    if text.str.fullmatch(rf"{PADDED_CODE}|\d{{19,}}").any():
        return {}
    text = text.str.replace("−", "-")
    if len(symbols := set(re.findall(CURRENCY, "".join(text.dropna())))) == 1:
        text = text.str.replace(symbols.pop(), "").str.strip()
    marks = ".," if text.str.contains("[.,]").any() else "."
    readings = {}
    for mark in marks:
        if _all_match(text, _number_pattern(mark)):
            plain = text.str.replace(f"[{OTHER_MARK[mark]}{GROUPING}]|^[+]", "", regex=True).str.replace(mark, ".")
            numbers = _to_integers(plain) if _all_match(plain, r"-?\d{1,18}") else _to_floats(plain)
            readings[mark if len(marks) == 2 else ""] = numbers
    return readings


def _all_match(text: pd.Series, pattern: str) -> bool:
    parts = (text.head(GLANCE), text) if len(text) > 100 * GLANCE else (text,)
    return all(part.str.fullmatch(pattern, na=True).all() for part in parts)


def _to_floats(text: pd.Series) -> pd.Series:
    # Arrow rounds correctly, where pandas.to_numeric can miss the last bit.
    return text.astype("float64[pyarrow]").astype(float)


def _to_integers(text: pd.Series) -> pd.Series:
    """With gaps, floats as pandas would give, unless they would lose digits."""
    numbers = text.astype("int64[pyarrow]")
    if not numbers.hasnans:
        return numbers.astype("int64")
    return numbers.astype("Int64" if (numbers.abs() >= 2**53).any() else float)


def _read_others(text: pd.Series, seen: list[str], date_format: str | None) -> pd.Series | None:
    if mostly(DATE_LIKE, seen):
        return _read_dates(text, seen, date_format)
    lower = text.str.lower()
    if seen and lower.dropna().isin(["true", "false"]).all():
        return (lower == "true").astype("boolean").mask(text.isna()) if text.hasnans else lower == "true"
    return None


def _read_dates(text: pd.Series, seen: list[str], date_format: str | None) -> pd.Series | None:
    def parse(formats: Iterable[str]) -> dict[str, pd.Series]:
        utc = bool(re.search(r":\d\d(\.\d+)? ?(Z|[-+]\d\d:?\d\d)$", seen[0]))
        tried = {spelling: pd.to_datetime(text, format=spelling, errors="coerce", utc=utc) for spelling in formats}
        return {spelling: dates for spelling, dates in tried.items() if dates.count() == text.count()}

    readings = parse([date_format] if date_format else []) or parse(["ISO8601"]) or parse(_date_formats(seen))
    if not readings:
        warn(
            f"Column {text.name!r} stays text, because no one date format fits {quote(dict.fromkeys(seen))}. "
            "Correct it, or name the format (date_format= in read, --date-format on the command line)."
        )
        return None
    first, *others = readings.values()
    for other in others:
        if not other.equals(first):
            raise DataError(
                f"Column {text.name!r} holds {text[(first != other) & text.notna()].iloc[0]!r}, which could have the "
                f"day or the month first. Name the format, {' or '.join(readings)} (date_format= in read, "
                "--date-format on the command line)."
            )
    return first


def _date_formats(seen: list[str]) -> list[str]:
    with warnings.catch_warnings(action="ignore"):
        guesses = {guess_datetime_format(text, dayfirst) for text in seen[:30] for dayfirst in (False, True)}
    # Nobody writes the year and then the day, or the month first with dots.
    return sorted(guess for guess in guesses if guess and not re.match(r"%Y.%d|%m\.", guess))

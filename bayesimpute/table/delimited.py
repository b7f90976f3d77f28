"""Split a CSV or other delimited file into cells of text."""

import csv
import re
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

from bayesimpute.errors import DataError, warn

LINES_TO_JUDGE = 200


def text_cells(path: Path, encoding: str | None) -> tuple[pd.DataFrame, str]:
    """The cells, and the separator that was found."""
    data = path.read_bytes()
    if encoding or not data.isascii():
        data = data.decode(encoding or "utf-8-sig").encode()
    if not data or data.isspace():
        raise DataError(f"{path.name!r} is empty.")
    if quoted := b'"' in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")  # also within a cell
    lines = re.split(r"\r\n?|\n", data[:2_000_000].decode(errors="ignore"), maxsplit=LINES_TO_JUDGE)[:LINES_TO_JUDGE]
    separator, width = _layout([line for line in lines if line.strip()])
    names = [str(position) for position in range(width)]
    uneven: list[Any] = []

    def set_aside(row: Any) -> str:
        uneven.append(row)
        return "skip"

    cells = arrow_csv.read_csv(
        pa.BufferReader(data),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << (24 if quoted else 21)),
        arrow_csv.ParseOptions(
            delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
    ).to_pandas()
    if len(cells) and "\n" in (swallowed := cells.iloc[-1, -1]) and not data.rstrip().endswith(b'"'):
        raise DataError(f"In {path.name!r}, the quote before {swallowed[:40]!r} is never closed. Close or delete it.")
    empty_above = int((cells.head(200) != "").any(axis=1).argmax()) if len(cells) else 0
    for earlier, row in enumerate(uneven):
        content = row.text.strip(f"{separator} \t")
        title_like = width > 2 and content.count(separator) + 1 <= width / 2
        if content and title_like and row.number - earlier - 1 <= empty_above:
            warn(f"Skipped the text above the table: {content!r}.")
        elif content:
            raise DataError(
                f"Row {row.number} of {path.name!r} has {row.actual_columns} cells where the others have {width}: "
                f"{row.text[:80]!r}. Correct or delete it. Text that holds {separator!r} needs quotes around it."
            )
    return cells, separator


def _layout(lines: list[str]) -> tuple[str, int]:
    """The separator that splits most lines into the same number of cells, and that number."""
    found = [(len(lines) / 2, ",", 1)]
    for separator in "\t;,| ":
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator))
        width, agreeing = max(widths.items(), key=lambda item: (item[1], item[0]))
        # Spaces also occur within cells, so they are the last resort.
        if width > 1 and (separator != " " or (width > 2 and len(found) == 1)):
            found.append((len(lines) * agreeing / widths.total() + 0.1, separator, width))
    return max(found, key=lambda layout: layout[0])[1:]

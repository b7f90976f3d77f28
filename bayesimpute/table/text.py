"""Recognise text that is not the plain labels it seems: numbers, missing markers and stray spellings."""

import re
import unicodedata
from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from bayesimpute.errors import DataError
from bayesimpute.table.events import Event
from bayesimpute.table.kinds import IDENTIFIER_NAME

MARKERS = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", ".")
"""Text that means a gap in any column, in lower case."""
SHEET_ERRORS = ("#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")
NUMERIC_MARKERS = (*MARKERS, *SHEET_ERRORS, "-", "--", "–", "—", "?", "..", "none", "missing")
"""Text that means a gap among numbers or dates, but could be a label elsewhere."""

# A number as people write it, with thousands separators, either decimal mark, a currency or a percent sign.
NUMBER_LIKE = re.compile(
    r"\(?[-+−]?[$€£¥]?\s?[-−]?((\d{1,3}([,.'’\s]\d{2,3})*[,.'’\s]\d{3}|\d+)([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?\s?[%€]?\)?"
)
PADDED_CODE = r"0\d+"
STATA_DATE = r"\d\d?[A-Za-z]{3}\d{4}"
DATE_LIKE = re.compile(
    rf"{STATA_DATE}|"
    r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}\b.*|(\d{1,2}\.? [A-Za-z]{3,9}|[A-Za-z]{3,9}\.? \d{1,2}),? \d{4}\b.*"
)
LABELS_TO_JUDGE, MOST_STRAYS = 2000, 20


def sample(labels: pd.Index | pd.Series) -> list[str]:
    """Enough of the labels to judge a column by, evenly spaced, without gaps and without their margins."""
    places = np.flatnonzero(pd.notna(labels.array))
    chosen = labels.array.take(places[:: 1 + len(places) // LABELS_TO_JUDGE])
    return [str(label).strip() for label in chosen.to_numpy(object)]


def quote(values: Iterable[object]) -> str:
    listed = [repr(value) for value in values]
    return ", ".join(listed[:5]) + (" and others" if len(listed) > 5 else "")


def mostly(pattern: re.Pattern[str], labels: list[str]) -> bool:
    """Whether at least half of the labels match, missing markers aside."""
    matches = [bool(pattern.fullmatch(label)) for label in labels if label.lower() not in NUMERIC_MARKERS]
    return 2 * sum(matches) >= len(matches) > 0


def review_labels(name: Hashable, labels: pd.Index, identifier: bool) -> list[Event]:
    """Refuse a text column that should not be taken for labels, and record what is doubtful about the rest."""
    seen = sample(labels)
    if mostly(NUMBER_LIKE, seen):
        return [_review_numbers(name, seen)]
    if mostly(DATE_LIKE, seen):
        return [Event(name, "treated as text", "to use it as dates, convert it with pandas.to_datetime")]
    if identifier:
        return []
    spellings: dict[str, object] = {}
    for label in labels:
        plain = " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())
        if (first := spellings.setdefault(plain.removesuffix(".") or plain, label)) != label:
            raise DataError(
                f"Column {name!r} has the labels {first!r} and {label!r}, which differ only in how they are typed. "
                "Spell them one way or, if they do differ, give the column the kind 'nominal'."
            )
    if markers := [label for label in labels if str(label).strip().lower() in (*MARKERS, "?")]:
        return [Event(name, f"kept {quote(markers)} as a level", "if it marks a gap, replace it with None")]
    return []


def _review_numbers(name: Hashable, labels: list[str]) -> Event:
    strays = [label for label in labels if not NUMBER_LIKE.fullmatch(label)]
    markers = any(label.lower() in NUMERIC_MARKERS for label in strays)
    if IDENTIFIER_NAME.fullmatch(str(name)):
        return Event(name, "treated as text", "its name suggests that its numbers are codes")
    if len(strays) > MOST_STRAYS or any(re.fullmatch(PADDED_CODE, label) for label in labels):
        return Event(name, "treated as text", "it holds codes with letters or leading zeros")
    if len(labels) <= 2 and not markers and not strays:
        return Event(name, "treated as text", "it holds only two numbers")
    if not markers and len(labels) <= 10 and strays and all(len(label) == 1 and label.isalnum() for label in labels):
        return Event(name, "treated as text", f"it mixes single digits with {quote(strays)}, as grades do")
    otherwise = "If the values are codes, give the column the kind 'nominal' or 'identifier'."
    if strays:
        raise DataError(
            f"Column {name!r} holds numbers, but also {quote(strays)}. Correct those, or declare them missing "
            f"(na= in read, --na on the command line). {otherwise}"
        )
    example = max(labels, key=lambda label: len(re.sub(r"[\d.-]", "", label)))
    raise DataError(
        f"Column {name!r} holds numbers stored as text, such as {example!r}. Remove any signs other than the decimal "
        f"point, and convert it with pandas.to_numeric. {otherwise}"
    )

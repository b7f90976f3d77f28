"""The record of automatic decisions."""

from collections.abc import Hashable
from typing import NamedTuple


class Event(NamedTuple):
    """One decision that the library took about a column, and why."""

    column: Hashable
    action: str
    reason: str

    def __str__(self) -> str:
        return f"{self.column}: {self.action} ({self.reason})"

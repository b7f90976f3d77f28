"""How results show in a terminal and in a notebook."""

from html import escape

import pandas as pd


class Displayed:
    """A result that shows as a title, a table and notes, in a terminal and in a notebook."""

    def _display(self) -> tuple[str, pd.DataFrame, list[str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        title, table, notes = self._display()
        return "\n".join([title, table.to_string(float_format=_number, max_rows=200), *notes])

    def _repr_html_(self) -> str:
        title, table, notes = self._display()
        footer = "".join(f"<p>{escape(note)}</p>" for note in notes)
        return f"<p><strong>{escape(title)}</strong></p>{table.to_html(float_format=_number, max_rows=200)}{footer}"


def _number(value: float) -> str:
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"

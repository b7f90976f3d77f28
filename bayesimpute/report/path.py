"""Refuse a bad path before the work of a report begins."""

import os
from pathlib import Path

from bayesimpute.errors import DataError


def check_report_path(path: str | os.PathLike) -> Path:
    """Insisting on the suffix also keeps a slip from overwriting a data file."""
    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm") or target.is_dir():
        raise DataError(f"The report is an HTML page, but {str(path)!r} is not. Give a file name such as 'audit.html'.")
    if not target.parent.is_dir():
        raise DataError(f"The folder {str(target.parent)!r} does not exist. Create it, or write the report elsewhere.")
    return target

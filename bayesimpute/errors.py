"""The errors and warnings that users can act on."""

import warnings
from numbers import Integral
from pathlib import Path


class DataError(ValueError):
    """Input that the user can mend. The message names the column, the cause and the fix."""


class ImputationWarning(UserWarning):
    """A result needs care: gaps were left empty, or an analysis does not suit the imputations."""


class ConvergenceWarning(ImputationWarning):
    """The chains failed the convergence audit."""


def check_count(name: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise DataError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def warn(message: str, category: type[Warning] = ImputationWarning) -> None:
    """Warn at the line of the user's code that called the library."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parent),))

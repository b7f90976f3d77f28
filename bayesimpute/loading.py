"""Open a saved result."""

import os

from bayesimpute.imputations import Imputations
from bayesimpute.storage.saving import restore


def load(path: str | os.PathLike) -> Imputations:
    """Open a file written by `Imputations.save`, in this or an earlier release. No code from the file is run.

    Examples
    --------
    >>> bi.load("imputations.nc").pool("y ~ x")  # doctest: +SKIP
    """
    return Imputations(*restore(path))

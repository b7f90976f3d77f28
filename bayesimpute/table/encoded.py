"""A table whose columns were read before."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesimpute.table.table import Table
from bayesimpute.table.variable import Variable

if TYPE_CHECKING:
    from bayesimpute.table.identities import Identity


class EncodedTable(Table):
    """Takes its variables and values as given, so that a plan made for them still applies.

    `fitted` is the table that the plan was made for, if these rows are new to it.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        variables: Sequence[Variable],
        values: np.ndarray,
        identities: tuple["Identity", ...] = (),
        fitted: Table | None = None,
    ) -> None:
        self.identities, self.fitted = identities, fitted
        self.frame, self.variables, self.values = frame, list(variables), np.ascontiguousarray(values)
        self._index()

"""Audit draws that came from another package."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from bayesimpute.convergence.audit import Audit, Quantity
from bayesimpute.errors import DataError

# In a larger variable, a few healthy entries would pass R-hat 1.01 by chance.
MOST_KEY_ENTRIES = 50
SHAPE = "Draws need the shape (chain, draw) or (chain, draw, ...). For a single chain, pass draws[None]."


class ForeignAudit(Audit):
    longer = "Run the chains longer."
    remedy = "reparameterise the model, or set tighter priors"


def audit(draws: Any, names: Sequence[Hashable] | None = None) -> Audit:
    """Judge chains from any sampler by the rules that `impute` applies to its own.

    Each entry of a variable with at most 50 entries is a key quantity. In a larger variable, 50 evenly
    spaced entries are.

    Parameters
    ----------
    draws
        An array of shape (chain, draw, ...), a dict of such arrays, an xarray Dataset, or a DataTree
        with a posterior group, whose divergences are judged too.
    names
        For an array of shape (chain, draw, quantity), the quantities' names.

    Examples
    --------
    >>> audit(np.random.default_rng(1).normal(size=(4, 1000, 2)), names=["a", "b"]).converged
    True
    """
    posterior = getattr(draws, "posterior", draws)
    variables = getattr(posterior, "data_vars", posterior if isinstance(posterior, Mapping) else {"x": posterior})
    if not len(variables):
        raise DataError("There are no draws to audit. Pass an array, or a DataTree with a posterior group.")
    quantities, blocks = [], []
    for name, variable in variables.items():
        values, labels = _entries(name, variable)
        key = set(np.linspace(0, len(labels) - 1, MOST_KEY_ENTRIES).round().tolist())
        quantities += [Quantity(str(name), label, name, k in key) for k, label in enumerate(labels)]
        blocks.append(values)
    if len(shapes := {block.shape[:2] for block in blocks}) > 1:
        raise DataError(f"The variables differ in their numbers of chains and draws: {sorted(shapes)}.")
    if names is not None:
        if len(names) != len(quantities):
            raise DataError(f"Got {len(names)} names for {len(quantities)} quantities. {SHAPE}")
        quantities = [Quantity(str(name), "", name, old.key) for name, old in zip(names, quantities, strict=True)]
    diverging = getattr(getattr(draws, "sample_stats", None), "diverging", None)
    divergences = getattr(posterior, "attrs", {}).get("divergences", 0) if diverging is None else diverging.sum()
    return ForeignAudit(np.concatenate(blocks, axis=2), quantities, int(divergences))


def _entries(name: Hashable, variable: Any) -> tuple[np.ndarray, list[str]]:
    """A variable's draws, of shape (chain, draw, entry), and each entry's label."""
    labelled = hasattr(variable, "dims")
    if labelled:
        if not {"chain", "draw"} <= set(variable.dims):
            raise DataError(f"Variable {name!r} has dimensions {variable.dims}. It needs 'chain' and 'draw'.")
        variable = variable.transpose("chain", "draw", ...)
    try:
        values = np.asarray(variable, float)
    except (TypeError, ValueError):
        raise DataError(f"The draws of {name!r} are not an array of numbers. {SHAPE}") from None
    if values.ndim < 2 or not values.size or values.shape[0] > values.shape[1]:
        raise DataError(f"The draws of {name!r} have shape {values.shape}. {SHAPE}")
    axes = [variable[dim].values for dim in variable.dims[2:]] if labelled else map(range, values.shape[2:])
    return values.reshape(*values.shape[:2], -1), [", ".join(map(str, index)) for index in product(*axes)]

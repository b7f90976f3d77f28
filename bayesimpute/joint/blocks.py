"""A joint model as plain data: an ordered product of conditional blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayesimpute.joint.expression import Expr, columns_read
from bayesimpute.joint.families import Family
from bayesimpute.joint.margins import FixedMargin, Margin
from bayesimpute.joint.structure import Structure
from bayesimpute.table.events import Event


class Predictor(NamedTuple):
    """A term of a design. The samplers see (expr − centre) / scale. `shrinkage` narrows its default prior."""

    name: str
    expr: Expr
    centre: float
    scale: float
    shrinkage: float = 1.0

    @property
    def standardised(self) -> Expr:
        return (self.expr - self.centre) * (1 / self.scale)


@dataclass(frozen=True, eq=False)
class LatentBlock:
    """Columns whose latents are jointly normal, given an intercept (the first predictor) and other terms.

    Latent j is regressed on the predictors and on the latents before it. `coefficient_sd[j]` holds the
    prior standard deviations, predictors first. A residual variance with `sigma_df` 0 is fixed at 1.
    """

    name: str
    margins: tuple[Margin, ...]
    predictors: tuple[Predictor, ...]
    coefficient_sd: np.ndarray
    mean_centre: np.ndarray
    mean_sd: np.ndarray
    sigma_df: np.ndarray
    sigma_squares: np.ndarray
    margin_rows: float

    @property
    def free_coefficients(self) -> np.ndarray:
        """The mask of the entries of `coefficient_sd` that stand for a parameter."""
        place = np.arange(self.coefficient_sd.shape[1])
        return (place > 0) & (place < len(self.predictors) + np.arange(len(self.margins))[:, None])


@dataclass(frozen=True, eq=False)
class RegressionBlock:
    """One column given its predictors.

    The parameters are the coefficients of each linear predictor in turn, then the family's extras.
    Their prior is multivariate normal. An `outcome` replaces the column by a function of the table as given.
    """

    name: str
    margins: tuple[FixedMargin]
    predictors: tuple[Predictor, ...]
    family: Family
    prior_mean: np.ndarray
    prior_precision: np.ndarray
    outcome: Expr | None = None


Block = LatentBlock | RegressionBlock


class Shift(NamedTuple):
    """Each imputation adds one draw of Normal(mean, sd) to a column's gaps where `rows` is 1."""

    position: int
    mean: float
    sd: float
    rows: Expr


class Group(NamedTuple):
    """A mask of rows, and the plan for the table of those rows."""

    label: str
    rows: np.ndarray
    plan: "Plan"


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything that is fixed before sampling. Columns are named by position.

    Attributes
    ----------
    blocks
        Each reads only complete columns and the columns of earlier blocks.
    conditions
        Where a column exists, for those under skip logic.
    computed
        Columns whose gaps are a function of the others: derived and constant ones.
    rule_order
        Those two kinds of column, each after the ones that its rule reads.
    filled
        The columns whose gaps the imputations fill.
    stated
        The blocks that are the user's own equations or analyses.
    exact_analyses
        The block of each analysis whose stored draws are its posterior, by `analysis_key`.
    selections
        Regressions of whether a column is missing. They may read any column.
    groups
        The separate models, if there are any. The plan then has no blocks of its own.
    """

    blocks: tuple[Block, ...]
    conditions: dict[int, Expr] = field(default_factory=dict)
    computed: dict[int, Expr] = field(default_factory=dict)
    rule_order: tuple[int, ...] = ()
    filled: tuple[int, ...] = ()
    stated: tuple[int, ...] = ()
    exact_analyses: dict[str, int] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    structure: Structure = Structure()
    shifts: tuple[Shift, ...] = ()
    selections: tuple[RegressionBlock, ...] = ()
    groups: tuple[Group, ...] = ()

    @property
    def modelled(self) -> list[int]:
        return [margin.position for block in self.blocks for margin in block.margins]


def inputs(block: Block) -> set[int]:
    """The columns that a block's predictors read."""
    return columns_read(*(predictor.expr for predictor in block.predictors))


def to_data_units(predictors: Sequence[Predictor], margin: Margin) -> tuple[np.ndarray, np.ndarray]:
    """(matrix, offset) that turn standardised coefficients into those of the terms as written."""
    centres, scales = np.array([(predictor.centre, predictor.scale) for predictor in predictors]).T
    matrix, offset = np.diag(margin.scale / scales), np.zeros(len(predictors))
    matrix[0] -= margin.scale * centres / scales
    offset[0] = margin.centre
    return matrix, offset


def regression_to_data_units(
    predictors: Sequence[Predictor], margin: FixedMargin, family: Family
) -> tuple[np.ndarray, np.ndarray]:
    """`to_data_units` for all the parameters of a regression block."""
    one, shift = to_data_units(predictors, margin)
    size = len(one) * len(family.predictors)
    matrix = np.eye(size + len(family.extras))
    matrix[:size, :size] = np.kron(np.eye(len(family.predictors)), one)
    extras = [np.log(margin.scale) * (name == "log(sigma)") for name in family.extras]
    return matrix, np.concatenate([np.tile(shift, len(family.predictors)), extras])


def parameter_names(predictors: Sequence[Predictor], family: Family) -> list[str]:
    """A regression block's parameters as users name them in `Equation.priors`."""
    terms = [f"{part} {predictor.name}".lstrip() for part in family.predictors for predictor in predictors]
    return terms + list(family.extras)

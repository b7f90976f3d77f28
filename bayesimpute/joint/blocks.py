"""A joint model as plain data: an ordered product of conditional blocks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from bayesimpute.formulas.equation import Normal
from bayesimpute.formulas.expression import Expr, columns_read
from bayesimpute.joint.families import Family
from bayesimpute.joint.margins import FixedMargin, Margin
from bayesimpute.joint.structure import Structure
from bayesimpute.table.events import Event

ZERO = 1e-9
"""The prior standard deviation of a coefficient that is not in the model."""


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


class Clusters(NamedTuple):
    """The column at `position` puts row i in cluster `of_row[i]`. `leads` holds the first row of each cluster,
    and `constant` the columns that have one value in each."""

    position: int
    of_row: np.ndarray
    leads: np.ndarray
    constant: tuple[int, ...]

    @property
    def is_lead(self) -> np.ndarray:
        return self.leads[self.of_row] == np.arange(len(self.of_row))

    def observed(self, values: np.ndarray) -> np.ndarray:
        """One observed value from each cluster, or NaN."""
        own, seen = np.full(len(self.leads), np.nan), ~np.isnan(values)
        own[self.of_row[seen]] = values[seen]
        return own


class Series(NamedTuple):
    """`clock` and `periods` count steps of time. `order` sorts the rows by cluster and time, and `steps` says
    how long after the row before it each of those comes: infinitely long at the start of a series."""

    position: int
    clock: Expr
    periods: tuple[float, ...]
    order: np.ndarray
    steps: np.ndarray


class ClusterEffects(NamedTuple):
    """Random coefficients for the predictors numbered in `multipliers`, in each equation of a block.

    Each cluster has `count` standard normal factors, read as if they were the table's columns from `column` on. The
    predictors from `first` on are each multiplier times each factor. The `cluster_terms` are constant within
    clusters, and `products[r, w]` writes multiplier r times cluster term w in the other predictors, or is zero.
    """

    first: int
    column: int
    count: int  # type: ignore[assignment]
    multipliers: tuple[int, ...]
    cluster_terms: tuple[int, ...]
    products: np.ndarray


class SerialEffects(NamedTuple):
    """The predictors from `first` on are each equation's autoregressive state, read as columns from `column` on."""

    first: int
    column: int
    count: int  # type: ignore[assignment]
    log_memory: Normal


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
    effects: ClusterEffects | None = None
    serial: SerialEffects | None = None

    @property
    def free_coefficients(self) -> np.ndarray:
        """The mask of the entries of `coefficient_sd` that stand for a parameter."""
        place = np.arange(self.coefficient_sd.shape[1])
        earlier = place < len(self.predictors) + np.arange(len(self.margins))[:, None]
        return (place > 0) & earlier & (self.coefficient_sd != ZERO)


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
    effects: ClusterEffects | None = None

    serial: ClassVar[None] = None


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
    factors
        How many factors and states the blocks read as further columns.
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
    clusters: Clusters | None = None
    series: Series | None = None
    factors: int = 0

    @property
    def modelled(self) -> list[int]:
        return [margin.position for block in self.blocks for margin in block.margins]


def inputs(block: Block) -> set[int]:
    """The columns that a block's predictors read."""
    return columns_read(*(predictor.expr for predictor in block.predictors))


def fixed_predictors(block: Block) -> tuple[Predictor, ...]:
    effects = block.effects or block.serial
    return block.predictors[: effects.first] if effects else block.predictors


def with_predictors(block: Block, added: Sequence[Predictor], sd: np.ndarray) -> Block:
    """Further predictors, whose coefficients in equation j have independent priors Normal(0, sd[j])."""
    predictors, count = (*block.predictors, *added), len(block.predictors)
    if isinstance(block, LatentBlock):
        before, after = np.hsplit(block.coefficient_sd, [count])
        return replace(block, predictors=predictors, coefficient_sd=np.hstack([before, sd, after]))
    is_new = np.r_[np.tile(np.arange(len(predictors)) >= count, len(sd)), np.zeros(len(block.family.extras), bool)]
    mean, precision = np.zeros(len(is_new)), np.zeros((len(is_new),) * 2)
    mean[~is_new], precision[np.ix_(~is_new, ~is_new)] = block.prior_mean, block.prior_precision
    precision[is_new, is_new] = sd.ravel() ** -2.0
    return replace(block, predictors=predictors, prior_mean=mean, prior_precision=precision)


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

"""Clusters of rows: their random effects, and the columns that belong to a whole cluster."""

import copy
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from bayesimpute.errors import DataError
from bayesimpute.joint.blocks import ZERO, Block, ClusterEffects, Clusters, LatentBlock, Predictor, with_predictors
from bayesimpute.joint.builder import Builder
from bayesimpute.joint.expression import Curve, column, columns_read, interp
from bayesimpute.joint.formula import Term
from bayesimpute.joint.sections import Section
from bayesimpute.joint.structure import complete_column
from bayesimpute.table.table import Table

LOADING_SD = 1.0
CLUSTERS_FOR_A_MEAN, FEWEST_MEANS = 8, 4


def read_clusters(table: Table, name: Hashable) -> Clusters:
    position = complete_column(table, name, "cluster")
    _, leads, of_row = np.unique(table.values[position], return_index=True, return_inverse=True)
    if not 1 < len(leads) < table.rows:
        raise DataError(
            f"Column {name!r} makes {len(leads)} clusters of {table.rows} rows. There must be at least two clusters, "
            "and some must hold several rows. Check the column, or leave out cluster."
        )
    clusters = Clusters(position, of_row, leads, ())
    constant = [
        variable.position
        for variable, values, gaps in zip(table.variables, table.values, table.missing, strict=True)
        if variable.position != position
        and not (variable.rule.when or variable.rule.derive or variable.rule.role == "ignore")
        and (clusters.observed(values)[of_row] == values)[~gaps].all()
    ]
    return clusters._replace(constant=tuple(constant))


def filled_within(table: Table, clusters: Clusters) -> Table:
    """The table with each cluster's own values copied to all its rows."""
    values = table.values.copy()
    for position in clusters.constant:
        values[position] = clusters.observed(values[position])[clusters.of_row]
    return table.view(slice(None), values)


def cluster_means(builder: Builder, clusters: Clusters, columns: set[int]) -> list[Predictor]:
    """With these terms, a complete column's slope between clusters may differ from that within them.

    Where the clusters are too few for all of them, the terms that differ most between clusters are kept.
    """
    codes, sizes = builder.table.values[clusters.position, clusters.leads], np.bincount(clusters.of_row)
    found = []
    for term in (term for at in sorted(columns - set(clusters.constant)) for term in builder.terms.linear(at)):
        means = np.bincount(clusters.of_row, builder.terms.values(term.expr)) / sizes
        if means.std() > 1e-6 * term.scale:
            expr = interp(column(clusters.position), Curve(codes, means))
            found.append((means.std() / term.scale, Term(f"cluster mean({term.name})", expr)))
    found.sort(key=lambda pair: -pair[0])
    return [
        builder.terms.standardise(term) for _, term in found[: max(FEWEST_MEANS, len(sizes) // CLUSTERS_FOR_A_MEAN)]
    ]


def cluster_column_blocks(
    builder: Builder, clusters: Clusters, targets: set[int], given: set[int], flexible: bool
) -> list[Block]:
    """An equation for each target, on the table that has one row for each cluster."""
    if not targets:
        return []
    rules = copy.copy(builder.rules)
    rules.table = builder.table.view(clusters.leads)
    upper = Builder(rules, builder.priors, set())
    upper.events, upper.unused_means = builder.events, builder.unused_means
    own = sorted(given & set(clusters.constant))
    section = Section(upper, sorted(targets), own, cluster_means(builder, clusters, given), flexible)
    for target in sorted(targets, key=lambda at: -upper.seen(at)):
        section.add_equation(target, section.family(target))
    return section.blocks


def with_cluster_effects(
    block: Block, builder: Builder, clusters: Clusters, first_column: int, varying: Sequence[str], stated: bool
) -> Block:
    """Give each equation of the block a random intercept, and random slopes for the terms named in `varying`."""
    fixed, count = block.predictors, len(clusters.leads)
    if fixed[0].name != "Intercept":
        raise DataError(f"The equation of {block.name!r} needs an intercept, since it has cluster effects.")
    multipliers = (0, *(k for k, term in enumerate(fixed) if k and term.name in varying))
    upper = [k for k, term in enumerate(fixed) if columns_read(term.expr) <= {clusters.position, *clusters.constant}]
    if constant := [fixed[k].name for k in multipliers[1:] if k in upper]:
        raise DataError(
            f"{constant[0]} is constant within clusters, so it cannot have a random slope. Remove it before the |."
        )
    parts = len(block.margins) if isinstance(block, LatentBlock) else len(block.family.predictors)
    size = parts * len(multipliers)
    sd = np.full((size, size), LOADING_SD)
    if isinstance(block, LatentBlock):
        below = min(LOADING_SD / 2, builder.priors.slope_sd(count, size))
        sd = np.where(np.eye(size), sd, np.where(np.tri(size), below, ZERO))
        if not stated:  # the clusters, not the rows, inform these slopes
            slope_sd = block.coefficient_sd.copy()
            slope_sd[:, upper] = np.minimum(slope_sd[:, upper], builder.priors.slope_sd(count, len(upper)))
            block = replace(block, coefficient_sd=slope_sd)
    added = [
        Predictor(f"{fixed[m].name}:cluster factor {k}", fixed[m].standardised * column(first_column + k), 0.0, 1.0)
        for m in multipliers
        for k in range(size)
    ]
    products = _products(builder, fixed, multipliers, upper)
    effects = ClusterEffects(len(fixed), first_column, size, multipliers, tuple(upper), products)
    return replace(with_predictors(block, added, sd.reshape(parts, -1)), effects=effects)


def _products(builder: Builder, fixed: Sequence[Predictor], multipliers: Sequence[int], upper: list[int]) -> np.ndarray:
    products = np.zeros((len(multipliers), len(upper), len(fixed)))
    products[0, range(len(upper)), upper] = 1
    design = builder.terms.matrix(fixed)
    for r, multiplier in enumerate(multipliers[1:], 1):
        wanted = design[multiplier] * design[upper]
        weights = np.linalg.lstsq(design.T, wanted.T)[0].T
        products[r] = weights * (np.abs(weights @ design - wanted).max(axis=1, keepdims=True) < 1e-7)
    return products

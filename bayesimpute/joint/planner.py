"""Order a joint model around the user's equations and analyses.

The order is p(predictors) · p(outcomes | predictors) · p(other columns | both). Only complete
predictors are conditioned on: the other columns are modelled even when complete, so that they inform
the gaps without entering an analysis.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesimpute.errors import DataError
from bayesimpute.joint.blocks import Block, Plan, Predictor
from bayesimpute.joint.builder import MOST_LEVELS, Builder
from bayesimpute.joint.equation import Equation
from bayesimpute.joint.expression import Expr, columns_read
from bayesimpute.joint.formula import Term, read_expression, read_formula, split_groups
from bayesimpute.joint.groups import plan_by_group
from bayesimpute.joint.not_at_random import read_selections, read_shifts, selection_blocks
from bayesimpute.joint.priors import Priors
from bayesimpute.joint.rows import Rows
from bayesimpute.joint.rules import Rules, in_order
from bayesimpute.joint.sections import Section
from bayesimpute.joint.series import SeriesBuilder
from bayesimpute.joint.skewed_outcomes import relaxed_block
from bayesimpute.joint.structure import Structure
from bayesimpute.joint.survival import cox_block
from bayesimpute.joint.terms import INTERCEPT
from bayesimpute.table.identities import deduced
from bayesimpute.table.table import Table

# The families whose parameters in a block are those of a complete-data fit.
PLAIN_FAMILIES = ("normal", "lognormal", "student", "bernoulli", "poisson", "negbinomial", "beta")


@dataclass(frozen=True)
class Link:
    """The equations that share an outcome, merged."""

    equation: Equation
    position: int
    outcome: Expr
    terms: tuple[Term, ...]
    sources: tuple[Equation, ...]
    event: Expr | None = None
    varying: tuple[str, ...] = ()


def make_plan(
    table: Table,
    priors: Priors,
    equations: Sequence[Equation],
    analyses: Sequence[Equation],
    fill_section: Callable[[Section], list[Block]],
    flexible: bool,
    structure: Structure,
    whole: Table | None = None,
) -> Plan:
    """`fill_section` supplies the blocks of the columns that have no equation.

    If `table` is one group of rows, formulas are read against the `whole` table.
    """
    if structure.by is not None and whole is None:
        return plan_by_group(
            table,
            structure,
            lambda part: make_plan(part, priors, equations, analyses, fill_section, flexible, structure, table),
        )
    links = _read_links([*equations, *analyses], whole or table)
    selections = read_selections(structure.selection, whole or table)
    selected_on = columns_read(*(term.expr for _, terms in selections.values() for term in terms))
    statuses = columns_read(*(link.event for link in links.values() if link.event is not None))
    grouping = [split_groups(equation.formula)[2] for equation in (*equations, *analyses)]
    rows = Rows(deduced(table), structure, grouping)
    table = rows.table
    named = set(links).union(
        rows.keys,
        selected_on,
        statuses,
        *(columns_read(*(term.expr for term in link.terms)) for link in links.values()),
    )
    rules = Rules(table, named)
    usable = set(rules.usable) - rows.keys
    reads = {at: _inputs(link, rules) & usable for at, link in links.items()}
    builder = rows.builder(rules, priors, selected_on.union(*reads.values()))
    if whole is not None or rows.series is not None:
        links = {
            at: replace(link, terms=_unrepeated([*link.terms, *rows.calendar()], builder)) for at, link in links.items()
        }
    incomplete = {at for at in usable if table.missing[at].any() or at in rules.conditions}

    def section(targets: set[int], given: set[int], required: Sequence[Predictor] = ()) -> list[Block]:
        if not targets:
            return []
        required = [*required, *rows.further_terms(given - incomplete)]
        return fill_section(Section(builder, sorted(targets), sorted(given), required, flexible, not rows.keys))

    required: list[Predictor] = []
    stated = equations or any(analysis.family or analysis.priors for analysis in analyses)
    stated = stated or any(link.varying for link in links.values())
    written = [expr for link in links.values() for expr in (link.outcome, *(term.expr for term in link.terms))]
    if not stated and (
        not any(read & incomplete for read in reads.values())
        or isinstance(builder, SeriesBuilder)
        and builder.hold_straight(written, incomplete)
    ):
        required = [builder.terms.standardise(term) for link in links.values() for term in link.terms]
        required = [term for term in required if not columns_read(term.expr) & incomplete]
        links, reads = {}, {}
    rows.refuse_constant(set(links))
    for position in links.keys() - usable:
        name = table.variables[position].name
        raise DataError(f"Column {name!r} is derived or constant, so it cannot be the outcome of an equation.")

    head, upper = rows.constant.union(*reads.values()) - links.keys(), rows.constant & incomplete
    head |= usable - incomplete if upper and not links else set()
    blocks, earlier = rows.leading_blocks(upper, head - incomplete, flexible), set(head)
    blocks += section(head & incomplete - upper, head - incomplete | upper)
    exact: dict[str, int] = {}
    stated_blocks = tuple(range(len(blocks), len(blocks) + len(links)))
    for position in in_order(reads, table, "equations"):
        link = links[position]
        predictors = _predictors(link, builder)
        if not any(source in equations for source in link.sources):
            # With several analyses, or skip logic, an outcome must also depend on what its formula leaves out.
            omitted = earlier - _direct_inputs(link, rules) - (statuses if link.event is not None else set())
            predictors += [term for at in sorted(omitted) for term in builder.terms.linear(at)]
        family = link.equation.family_for(table.variables[position].kind)
        unstated_normal = flexible and not stated and family == "normal" and link.outcome.op == "column"
        if unstated_normal and (relaxed := relaxed_block(builder, position, predictors)):
            blocks.append(relaxed)
            earlier.add(position)
            continue
        if (
            family in PLAIN_FAMILIES
            and whole is None
            and len(predictors) > 1
            and not ({position} | reads[position]) & rules.conditions.keys()
        ):
            own = [
                source for source in link.sources if len(read_formula(source.formula, table).terms) == len(predictors)
            ]
            exact |= {
                analysis_key(s): len(blocks) for s in own if s.family_for(table.variables[position].kind) == family
            }
        if link.event is None:
            blocks.append(builder.users_equation(link.equation, position, link.outcome, predictors))
        else:
            slopes = [term for term in predictors if term is not INTERCEPT]
            blocks.append(cox_block(builder, link.equation, link.outcome, link.event, slopes))
            earlier |= columns_read(link.event) & usable
        earlier.add(position)

    rest = usable - earlier
    informing = {at for at in rest - incomplete if _can_inform(builder, at)} if earlier & incomplete else set()
    given = earlier if earlier & incomplete else usable - (rest & incomplete)
    blocks += section(rest & incomplete | informing, given, required)

    for position in builder.unused_means:
        raise DataError(
            f"Column {table.variables[position].name!r} cannot take a prior for its mean. That needs a numeric "
            "column with gaps, in a MultivariateNormal or a RegressionChain."
        )
    shifts, missingness = read_shifts(rules), selection_blocks(builder, selections)
    events = tuple(dict.fromkeys([*table.events, *rules.events, *builder.events]))
    rows.refuse_constant({block.margins[0].position for block in missingness} | {shift.position for shift in shifts})
    plan = Plan(
        tuple(blocks),
        rules.conditions,
        rules.computed,
        rules.order,
        tuple(sorted(rules.filled)),
        stated_blocks,
        {} if shifts else exact,
        events,
        structure,
        shifts,
        missingness,
    )
    return rows.complete(plan, {at: link.varying for at, link in links.items()})


def analysis_key(analysis: Equation) -> str:
    """The same for two spellings of an analysis that differ only in spaces."""
    return repr(("".join(analysis.formula.split()), analysis.family, sorted(analysis.priors.items())))


def _read_links(equations: Sequence[Equation], table: Table) -> dict[int, Link]:
    links: dict[int, Link] = {}
    for equation in equations:
        regression = read_formula(equation.formula, table)
        if len(outcomes := columns_read(regression.outcome)) != 1:
            raise DataError(
                f"The outcome of {equation.formula!r} must come from one column. Store it as its own column."
            )
        link = Link(equation, min(outcomes), regression.outcome, regression.terms, (equation,))
        if slopes := [term for term in regression.varying if term.name != "Intercept"]:
            further = (term for term in slopes if all(term.name != fixed.name for fixed in link.terms))
            link = replace(link, terms=(*link.terms, *further), varying=tuple(term.name for term in slopes))
        if equation.event is not None:
            event = read_expression(equation.event, table)
            terms = tuple(term for term in link.terms if not columns_read(term.expr) & columns_read(event))
            link = replace(link, terms=terms, event=event)
        links[link.position] = _merged(links[link.position], link) if link.position in links else link
    return links


def _merged(first: Link, second: Link) -> Link:
    a, b = first.equation, second.equation
    if (
        a.event != b.event
        or a.formula.split("~")[0].strip() != b.formula.split("~")[0].strip()
        or len({a.family, b.family} - {None}) > 1
    ):
        raise DataError(f"{a.formula!r} and {b.formula!r} model one outcome in two ways. Impute for each separately.")
    terms = {frozenset(term.name.split(":")): term for term in reversed(first.terms + second.terms)}
    ordered = sorted(
        (t for t in first.terms + second.terms if any(t is kept for kept in terms.values())),
        key=lambda t: t.name != "Intercept",
    )
    equation = replace(a, family=a.family or b.family, priors={**b.priors, **a.priors})
    sources, varying = first.sources + second.sources, first.varying + second.varying
    return replace(first, equation=equation, terms=tuple(ordered), sources=sources, varying=varying)


def _inputs(link: Link, rules: Rules) -> set[int]:
    """The columns that must come before the outcome."""
    condition = [rules.conditions[link.position]] if link.position in rules.conditions else []
    return columns_read(*(rules.resolve(term.expr) for term in link.terms), *condition)


def _direct_inputs(link: Link, rules: Rules) -> set[int]:
    """The columns that the formula names, or that its derived columns and its own condition read."""
    read = columns_read(*(term.expr for term in link.terms))
    while further := columns_read(*(rules.computed[at] for at in read & rules.computed.keys())) - read:
        read |= further
    return read | (columns_read(rules.conditions[link.position]) if link.position in rules.conditions else set())


def _predictors(link: Link, builder: Builder) -> list[Predictor]:
    centred = link.terms[0].name == "Intercept"
    return [INTERCEPT] * centred + [builder.terms.standardise(term, centred) for term in link.terms[centred:]]


def _unrepeated(terms: Sequence[Term], builder: Builder) -> tuple[Term, ...]:
    """The terms that earlier ones do not repeat, as a group's own indicator repeats the intercept within it."""
    design = builder.terms.matrix([builder.terms.standardise(term, centred=False) for term in terms])
    kept: list[int] = []
    for k in range(len(terms)):
        if np.linalg.matrix_rank(design[[*kept, k]]) > len(kept):
            kept.append(k)
    return tuple(terms[k] for k in kept)


def _can_inform(builder: Builder, position: int) -> bool:
    if (
        builder.table.variables[position].kind != "nominal"
        or len(np.unique(builder.table.values[position])) <= MOST_LEVELS
    ):
        return True
    builder.note(
        position, "left out of the model", f"outside the analysis, a column may have at most {MOST_LEVELS} levels"
    )
    return False

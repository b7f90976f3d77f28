"""The sampler that a plan needs."""

from functools import partial

from bayesimpute.joint.blocks import Plan
from bayesimpute.sampling.chain import Sampler
from bayesimpute.sampling.gibbs.sampler import Gibbs
from bayesimpute.sampling.grouped import Grouped
from bayesimpute.table.table import Table


def sampler_for(plan: Plan, table: Table, nuts: bool = False) -> Sampler:
    if plan.groups:
        return Grouped(plan, table, partial(sampler_for, nuts=nuts))
    gibbs = Gibbs(plan, table)
    if not (nuts and plan.blocks):
        return gibbs
    from bayesimpute.sampling.pymc.nuts import Nuts

    return Nuts(gibbs)

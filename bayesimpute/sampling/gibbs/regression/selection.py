"""The Gibbs sampler's view of an equation for a column's missingness."""

import numpy as np

from bayesimpute.joint.blocks import RegressionBlock
from bayesimpute.sampling.gibbs.regression.sampler import RegressionSampler
from bayesimpute.sampling.gibbs.roles import Role
from bayesimpute.sampling.gibbs.workspace import Workspace


class SelectionSampler(RegressionSampler):
    """Its outcome is known in every row, unlike the column that it is about."""

    def __init__(self, block: RegressionBlock, workspace: Workspace, roles: dict[int, Role]) -> None:
        position, none = block.margins[0].position, np.zeros(workspace.table.rows, bool)
        known = Role(none, none, ~none, none, None, roles[position].is_read)
        super().__init__(block, workspace, roles | {position: known})
        self.names = [block.name]

"""The sampler that a block needs."""

from bayesimpute.joint.blocks import Block, LatentBlock, Plan
from bayesimpute.sampling.block_sampler import BlockSampler
from bayesimpute.sampling.cluster_regression import ClusterRegressionSampler
from bayesimpute.sampling.latent_effects import LatentEffectSampler
from bayesimpute.sampling.latent_sampler import LatentSampler
from bayesimpute.sampling.regression_sampler import RegressionSampler
from bayesimpute.sampling.roles import Role
from bayesimpute.sampling.workspace import Workspace


def block_sampler(block: Block, workspace: Workspace, roles: dict[int, Role], plan: Plan) -> BlockSampler:
    if isinstance(block, LatentBlock):
        plain = block.effects is None and block.serial is None
        return LatentSampler(block, workspace, roles) if plain else LatentEffectSampler(block, workspace, roles, plan)
    if block.effects is None:
        return RegressionSampler(block, workspace, roles)
    return ClusterRegressionSampler(block, workspace, roles, plan)

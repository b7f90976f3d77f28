"""The sampler that a block needs."""

from bayesimpute.joint.blocks import Block, LatentBlock, Plan
from bayesimpute.sampling.gibbs.block_sampler import BlockSampler
from bayesimpute.sampling.gibbs.effects.latent import LatentEffectSampler
from bayesimpute.sampling.gibbs.effects.regression import ClusterRegressionSampler
from bayesimpute.sampling.gibbs.latent.sampler import LatentSampler
from bayesimpute.sampling.gibbs.regression.sampler import RegressionSampler
from bayesimpute.sampling.gibbs.roles import Role
from bayesimpute.sampling.gibbs.workspace import Workspace


def block_sampler(block: Block, workspace: Workspace, roles: dict[int, Role], plan: Plan) -> BlockSampler:
    if isinstance(block, LatentBlock):
        plain = block.effects is None and block.serial is None
        return LatentSampler(block, workspace, roles) if plain else LatentEffectSampler(block, workspace, roles, plan)
    if block.effects is None:
        return RegressionSampler(block, workspace, roles)
    return ClusterRegressionSampler(block, workspace, roles, plan)

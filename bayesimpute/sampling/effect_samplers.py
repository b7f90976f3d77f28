"""The Gibbs sampler's view of blocks with cluster effects or serial states."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property

import numpy as np

from bayesimpute.convergence.audit import Quantity
from bayesimpute.joint.blocks import (
    Block,
    ClusterEffects,
    LatentBlock,
    Plan,
    RegressionBlock,
    SerialEffects,
    fixed_predictors,
)
from bayesimpute.joint.calculus import derivative
from bayesimpute.kernels import interpreter
from bayesimpute.kernels.latent import Block as KernelBlock
from bayesimpute.sampling.assembler import Assembler
from bayesimpute.sampling.block_sampler import BlockSampler, Point, variable_name
from bayesimpute.sampling.cluster_factors import ClusterFactors, draw_normal
from bayesimpute.sampling.latent_sampler import LatentSampler
from bayesimpute.sampling.regression_sampler import RegressionSampler
from bayesimpute.sampling.roles import Role
from bayesimpute.sampling.serial_states import SerialStates
from bayesimpute.sampling.workspace import Slots, State, Workspace

Update = Callable[[bool, int | None], None]


class WithEffects[B: Block](BlockSampler[B]):
    """Traces what the effects imply, in place of their loadings, whose signs are not identified."""

    clusters: ClusterFactors | None = None
    serial: SerialStates | None = None

    @property
    def layers(self) -> list[ClusterFactors | SerialStates]:
        return [layer for layer in (self.clusters, self.serial) if layer is not None]

    def _cells(self, effects: ClusterEffects | SerialEffects) -> Slots:
        return Slots(self.workspace.column(effects.column).value, effects.count)

    def _trace_effects(self) -> None:
        hidden = tuple(term.name for term in self.block.predictors[len(fixed_predictors(self.block)) :])
        self._kept = np.array([not quantity.label.endswith(hidden) for quantity in super().quantities(False)])  # type: ignore[safe-super]
        self.recorded = np.concatenate([self.recorded[self._kept], *(layer.recorded for layer in self.layers)])

    def quantities(self, stated: bool) -> list[Quantity]:
        own = [quantity for quantity, kept in zip(super().quantities(stated), self._kept, strict=True) if kept]  # type: ignore[safe-super]
        return own + [quantity for layer in self.layers for quantity in layer.quantities()]

    def report(self, draws: np.ndarray) -> None:
        first, full = self._kept.sum(), np.zeros((*draws.shape[:-1], len(self._kept)))
        full[..., self._kept] = draws[..., :first]
        super().report(full)  # type: ignore[safe-super]
        draws[..., :first] = full[..., self._kept]
        for layer in self.layers:
            layer.report(draws[..., first : first + len(layer.recorded)])
            first += len(layer.recorded)

    def parameters(self, state: State) -> Point:
        point = super().parameters(state)  # type: ignore[safe-super]
        return point | {name: value for layer in self.layers for name, value in layer.parameters(state).items()}

    def set_point(self, state: State, point: Point) -> None:
        super().set_point(state, point)  # type: ignore[safe-super]
        for layer in self.layers:
            layer.set_point(state, point)
        self._summarise(state)

    @abstractmethod
    def _summarise(self, state: State) -> None: ...


class LatentEffectSampler(WithEffects[LatentBlock], LatentSampler):
    def __init__(self, block: LatentBlock, workspace: Workspace, roles: dict[int, Role], plan: Plan) -> None:
        super().__init__(block, workspace, roles)
        self._held = np.array([~(role.gaps & role.active & ~role.shared & ~role.bounded) for role in self.roles], float)
        if block.effects is not None and plan.clusters is not None:
            places, sd = (
                x[:, : len(block.predictors)].copy() for x in (self._coefficients.indices, block.coefficient_sd)
            )
            centre = np.zeros(sd.shape)
            places[:, 0], centre[:, 0], sd[:, 0] = self._mean.indices, block.mean_centre, block.mean_sd
            equations = [
                (str(name), name, margin.scale) for name, margin in zip(self.names, block.margins, strict=True)
            ]
            cells = self._cells(block.effects)
            self.clusters = ClusterFactors(
                self, block.effects, plan.clusters, cells, equations, places, centre, sd.ravel() ** -2
            )
        if block.serial is not None and plan.series is not None:
            self.serial = SerialStates(self, block.serial, plan.series, self._cells(block.serial))
        self._trace_effects()

    def bind(self, state: State) -> Update:
        sweep, block, size = super().bind(state), self.kernel_block(state), len(self.names)
        parameters = block.parameters

        def mixing() -> np.ndarray:
            return np.eye(size) - parameters.coefficients[:, -size:]

        def update(learn: bool, warm_up: int | None) -> None:
            # Until the first sweep there are no parameters.
            if learn and parameters.weights.any():
                if self.clusters is not None:
                    self.clusters.interweave(state, self._draw_factors(state, block, self.clusters), mixing())
                if self.serial is not None:
                    self.serial.draw(state, block, mixing, self.clusters)
                    if not self._held.all():
                        self.serial.draw_with_gaps(state, block, self._held)
            sweep(learn, warm_up)
            self._summarise(state)

        return update

    def _draw_factors(self, state: State, block: KernelBlock, clusters: ClusterFactors) -> np.ndarray:
        """Gaps that nothing else reads move with their cluster, so a cluster with nothing observed mixes at once."""
        size, weights, factors = len(self.names), block.parameters.weights, clusters.factors(state)
        turned, loadings = weights[:, -size:].T, block.regression[:, clusters.rows].reshape(clusters.size, -1)
        counts, pulls = clusters.sums(state, self._held, (turned @ weights) @ block.matrix)
        precision = np.eye(clusters.size) + loadings.T @ (counts * (turned @ turned.T)) @ loadings
        change = draw_normal(precision, pulls @ loadings - factors.T, state.rng).T
        moved = (loadings @ change).reshape(size, len(clusters.multipliers), -1)
        for j, rows in enumerate(self._loose):
            multipliers = block.matrix[np.ix_(clusters.multipliers, rows)]
            block.matrix[j - size, rows] += (moved[j][:, clusters.clusters.of_row[rows]] * multipliers).sum(axis=0)
        return factors + change

    @cached_property
    def _loose(self) -> list[np.ndarray]:
        return [np.flatnonzero(held == 0) for held in self._held]

    def _summarise(self, state: State) -> None:
        if self.clusters is not None:
            self.clusters.summarise(state, self._regression.of(state))
        if self.serial is not None:
            self.serial.summarise(state, self._coefficients.of(state))


class RegressionEffectSampler(WithEffects[RegressionBlock], RegressionSampler):
    clusters: ClusterFactors

    def __init__(self, block: RegressionBlock, workspace: Workspace, roles: dict[int, Role], plan: Plan) -> None:
        super().__init__(block, workspace, roles)
        assert block.effects is not None
        assert plan.clusters is not None
        parts, (name,) = self.family.predictors, self.names
        size = len(parts) * len(block.predictors)
        self._places = self._theta.indices[:size].reshape(len(parts), -1)
        self.clusters = ClusterFactors(
            self,
            block.effects,
            plan.clusters,
            self._cells(block.effects),
            [(f"{name} {part}".rstrip(" :"), name, self.margin.scale) for part in parts],
            self._places,
            block.prior_mean[:size],
            block.prior_precision[:size, :size],
        )
        self._trace_effects()
        self._information = workspace.numbers(np.zeros((len(plan.clusters.leads), *[block.effects.count] * 2)))
        self._by_row, density, rows = workspace.slots(1 + len(parts)), self._density(self._y), Assembler(workspace)
        values = [density, *(derivative(density, eta) for eta in self._etas)]
        rows.add(np.flatnonzero(self.active), {self._by_row[k]: value for k, value in enumerate(values)})
        self._row_densities = rows.program()

    def bind(self, state: State) -> Update:
        own = super().bind(state)

        def update(learn: bool, warm_up: int | None) -> None:
            if learn and not self.clusters.cells.of(state).any():
                self.clusters.set_factors(state, state.rng.standard_normal(self.clusters.factors(state).shape))
                own(False, None)
            own(learn, warm_up)
            if learn:
                self.clusters.interweave(state, self._draw_factors(state, own, warm_up is not None))
                own(False, None)
                self._summarise(state)

        return update

    def _draw_factors(self, state: State, own: Update, tune: bool) -> np.ndarray:
        """A Langevin step in each cluster, which is an exact draw where the tuned curvature is right."""
        clusters, rng, information = self.clusters, state.rng, self._information.of(state)
        loadings, of_row = clusters.loadings(state), clusters.clusters.of_row

        def evaluate(factors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            interpreter.run(self._row_densities, state.cells, state.numbers, rng)
            density, scores = self._by_row.of(state)[0], self._by_row.of(state)[1:]
            squares, sums = clusters.sums(state, scores, np.ones_like(scores))
            return np.bincount(of_row, density) - (factors**2).sum(axis=1) / 2, sums @ loadings - factors, squares

        old = clusters.factors(state).T
        density, gradient, squares = evaluate(old)
        if tune and np.isfinite(squares).all():
            sizes = np.bincount(of_row, self.active)[:, None, None]
            information += 0.2 * (
                (sizes * squares + 3 * sizes * squares.sum(axis=0) / sizes.sum()) / (sizes + 3) - information
            )
        root = np.linalg.cholesky(np.eye(clusters.size) + loadings.T @ information @ loadings)
        back = np.linalg.inv(root)
        reach = np.minimum(4 ** rng.uniform(-2, 2, (len(old), 1)), 1)
        spread, noise = np.sqrt(reach * (2 - reach)), rng.standard_normal(old.shape)
        step = reach * np.einsum("cab,cb->ca", back, gradient) + spread * noise
        new = old + np.einsum("cba,cb->ca", back, step)
        clusters.set_factors(state, new.T)
        own(False, None)
        with np.errstate(all="ignore"):
            new_density, new_gradient, _ = evaluate(new)
            undo = (step + reach * np.einsum("cab,cb->ca", back, new_gradient)) / spread
            log_ratio = new_density - density + (noise**2 - undo**2).sum(axis=1) / 2
        return np.where(log_ratio > -rng.standard_exponential(len(old)), new.T, old.T)

    def tuning(self, state: State) -> Point:
        return super().tuning(state) | {variable_name(self.block.name, "information"): self._information.of(state)}

    def _summarise(self, state: State) -> None:
        self.clusters.summarise(state, state.numbers[self._places])


def block_sampler(block: Block, workspace: Workspace, roles: dict[int, Role], plan: Plan) -> BlockSampler:
    if isinstance(block, LatentBlock):
        plain = block.effects is None and block.serial is None
        return LatentSampler(block, workspace, roles) if plain else LatentEffectSampler(block, workspace, roles, plan)
    if block.effects is None:
        return RegressionSampler(block, workspace, roles)
    return RegressionEffectSampler(block, workspace, roles, plan)

"""The cluster effects of one block.

Effect a, the intercept or a slope of one equation, is loadings[a] · f in a cluster whose factors f are standard
normal. Given f, the loadings are ordinary coefficients, which the block's own kernel draws. That alone mixes slowly
in large clusters, so `interweave` redraws the coefficients with the clusters' own regressions held fixed instead.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from bayesimpute.convergence.audit import Quantity
from bayesimpute.joint.blocks import ClusterEffects, Clusters
from bayesimpute.joint.expression import Expr, columns_read, substitute, total
from bayesimpute.kernels.clusters import cluster_sums
from bayesimpute.sampling.block_sampler import BlockSampler, Point, variable_name
from bayesimpute.sampling.workspace import Slots, State

MOST_AT_ONCE = 64


def draw_normal(precision: np.ndarray, pull: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """From Normal(precision⁻¹ pull, precision⁻¹), for each matrix of a stack."""
    noise = np.linalg.cholesky(precision) @ rng.standard_normal((*pull.shape, 1))
    return np.linalg.solve(precision, pull[..., None] + noise)[..., 0]


class ClusterFactors:
    """`places` locates the coefficients, (equation, predictor), in `State.numbers`. Their prior is normal, with
    `centre` and `precision` (a diagonal or a matrix) for the flattened array."""

    def __init__(
        self,
        sampler: BlockSampler,
        effects: ClusterEffects,
        clusters: Clusters,
        cells: Slots,
        equations: Sequence[tuple[str, Hashable, float]],
        places: np.ndarray,
        centre: np.ndarray,
        precision: np.ndarray,
    ) -> None:
        """Each of the `equations` has a label, a column, and the scale of its units."""
        self.sampler, self.effects, self.clusters, self.cells = sampler, effects, clusters, cells
        self.size, self.multipliers = effects.count, list(effects.multipliers)
        self.rows = slice(effects.first, effects.first + len(self.multipliers) * self.size)
        self.name = variable_name(sampler.block.name, "factors")
        self._places, self._centre, self._precision = places, centre.ravel(), precision
        # A cluster's terms are read from an active row, since the design is zero in the others.
        self._leads = clusters.leads.copy()
        self._leads[clusters.of_row[sampler.active]] = np.flatnonzero(sampler.active)
        diagonal = precision if precision.ndim == 1 else precision.diagonal()
        self._free = self._square(diagonal.reshape(places.shape)) < 1e12
        self._df = len(self._leads) - self._free.sum(axis=0) - np.arange(self.size)
        self._moves = self._translations()
        self._inverse, self._covariance = (sampler.workspace.numbers(np.zeros((self.size,) * 2)) for _ in range(2))

        terms = [sampler.block.predictors[m] for m in self.multipliers]
        self._labels = [(f"{label} ~ {term.name}", name) for label, name, _ in equations for term in terms]
        self._units = np.array([scale / term.scale for *_, scale in equations for term in terms])
        self._pairs = np.tril_indices(self.size, -1)
        self.recorded = np.r_[self._covariance.indices.diagonal(), self._covariance.indices[self._pairs]]

    def _square(self, coefficients: np.ndarray) -> np.ndarray:
        return coefficients[:, self.rows].reshape(self.size, self.size)

    def loadings(self, state: State) -> np.ndarray:
        return self._square(state.numbers[self._places])

    def factors(self, state: State) -> np.ndarray:
        """Of shape (factor, cluster)."""
        return self.cells.of(state)[:, self._leads]

    def set_factors(self, state: State, factors: np.ndarray) -> None:
        cells, design = self.cells.of(state), self.sampler.design.of(state)
        np.take(factors, self.clusters.of_row, axis=1, out=cells, mode="clip")
        for multiplier, rows in zip(self.multipliers, design[self.rows].reshape(-1, *cells.shape), strict=True):
            np.multiply(cells, design[multiplier], out=rows)

    def sums(self, state: State, weights: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """See `cluster_sums`."""
        squares, sums = np.zeros((len(self._leads), self.size, self.size)), np.zeros((len(self._leads), self.size))
        multipliers = self.sampler.design.of(state)[self.multipliers]
        cluster_sums(weights, multipliers, values, self.clusters.of_row, squares, sums)
        return squares, sums

    def _weigh(self, changes: np.ndarray) -> np.ndarray:
        return changes * self._precision if self._precision.ndim == 1 else changes @ self._precision

    def _translations(self) -> list[tuple[np.ndarray, ...]]:
        """Changes of the coefficients that one effect can undo: the effect, the cluster's term, the change, and its
        prior precision. They come in batches that are drawn together."""
        products, count = self.effects.products, len(self.multipliers)
        found = [
            (j, r, w)
            for w in range(products.shape[1])
            for r in range(count)
            for j in range(len(self._places))
            if products[r, w].any()
        ]
        found.sort(key=lambda move: (move[1:] != (0, 0), move[0]))
        batches: list[tuple[np.ndarray, ...]] = []
        for first in range(0, len(found), MOST_AT_ONCE):
            j, r, w = np.array(found[first : first + MOST_AT_ONCE]).T
            changes = np.zeros((len(j), *self._places.shape))
            changes[np.arange(len(j)), j, : products.shape[2]] = products[r, w]
            changes = changes.reshape(len(j), -1)
            batches.append((j * count + r, w, changes, self._weigh(changes) @ changes.T))
        return batches

    def interweave(self, state: State, factors: np.ndarray, mixing: np.ndarray | None = None) -> None:
        """Redraw coefficients and factors together, without changing any row's prediction.

        In a latent normal block a column's mean enters later equations too: intercepts = `mixing` @ means.
        """
        theta, rng = state.numbers[self._places], state.rng
        flat, loadings = theta.ravel(), self._square(theta) * self._free
        terms = self.sampler.design.of(state)[np.ix_(self.effects.cluster_terms, self._leads)]
        inverse = np.linalg.inv(loadings)
        for effect, w, changes, prior in self._moves:
            undo, values = inverse[:, effect], terms[w]
            if mixing is not None and len(mixing) > 1:
                undo[:, w == 0] = inverse @ mixing[:, effect[w == 0]]
            precision = (undo.T @ undo) * (values @ values.T) + prior
            precision.flat[:: len(w) + 1] *= 1 + 1e-12
            pull = ((undo.T @ factors) * values).sum(axis=1) - changes @ self._weigh(flat - self._centre)
            amounts = draw_normal(precision, pull, rng)
            flat += amounts @ changes
            factors = factors - (undo * amounts) @ values
        if (self._df > 0).all():
            # Bartlett's decomposition draws the triangular map of the factors; the loadings' prior then judges it.
            root = np.tril(rng.standard_normal(loadings.shape), -1) + np.diag(np.sqrt(rng.chisquare(self._df)))
            back = np.linalg.cholesky(factors @ factors.T) @ np.linalg.inv(root)
            theta[:, self.rows], new = loadings.reshape(len(theta), -1), theta.copy()
            new[:, self.rows] = (loadings @ back * self._free).reshape(len(theta), -1)
            before, after = (x.ravel() - self._centre for x in (theta, new))
            if after @ self._weigh(after) - before @ self._weigh(before) < 2 * rng.standard_exponential():
                theta, factors = new, np.linalg.solve(back, factors)
        state.numbers[self._places] = theta
        self.set_factors(state, factors)

    def prepare_to_follow(self, state: State) -> None:
        self._inverse.of(state)[:] = np.linalg.inv(self.loadings(state))

    def following(self, position: int, value: Expr) -> dict[int, Expr]:
        """The change in each factor that keeps the cluster's intercepts when a column of its own takes `value`."""
        predictors, count = self.sampler.block.predictors, len(self.multipliers)
        changes = {
            m: term - substitute(term, {position: value})
            for m in self.effects.cluster_terms
            if position in columns_read(term := predictors[m].standardised)
        }
        lost = [
            total(Expr("number", value=int(row[m])) * change for m, change in changes.items()) for row in self._places
        ]
        return {
            self.effects.column + k: total(self._inverse[k, j * count] * amount for j, amount in enumerate(lost))
            for k in range(self.size * bool(changes))
        }

    def summarise(self, state: State, coefficients: np.ndarray) -> None:
        loadings = self._square(coefficients)
        np.dot(loadings, loadings.T, self._covariance.of(state))

    def quantities(self) -> list[Quantity]:
        labels = self._labels
        pairs = [(f"{labels[b][0]}, {labels[a][0]}", labels[a][1]) for a, b in zip(*self._pairs, strict=True)]
        return [Quantity("cluster_sd", *label, True) for label in labels] + [
            Quantity("cluster_correlation", *pair, False) for pair in pairs
        ]

    def report(self, draws: np.ndarray) -> None:
        sd = np.sqrt(draws[..., : self.size])
        draws[..., self.size :] /= sd[..., self._pairs[0]] * sd[..., self._pairs[1]]
        draws[..., : self.size] = sd * self._units

    def parameters(self, state: State) -> Point:
        return {self.name: self.factors(state)}

    def set_point(self, state: State, point: Point) -> None:
        self.set_factors(state, point[self.name])

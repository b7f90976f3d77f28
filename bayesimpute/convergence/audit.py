"""The verdict on a set of chains."""

import html
import textwrap
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from bayesimpute.convergence import statistics
from bayesimpute.errors import DataError
from bayesimpute.plots import chains as plots

if TYPE_CHECKING:
    from matplotlib.figure import Figure

R_HAT_LIMIT = 1.01
R_HAT_HARD_LIMIT = 1.05
ESS_LIMIT = 400
SHARE_ALLOWED_ABOVE = 0.01
SHARE_ALLOWED_DIVERGENT = 0.001
SLOWEST_AMONG = 30
# A quantity whose rough R-hat is below this passes without the exact one.
SURELY_PASSES = 1.008
MOST_SHOWN = 8
RULES = (
    f"Each key quantity needs R-hat ≤ {R_HAT_LIMIT}, and bulk and tail ESS ≥ {ESS_LIMIT}. Of the others, at most "
    f"{SHARE_ALLOWED_ABOVE:.0%} may have R-hat above {R_HAT_LIMIT}, and none above {R_HAT_HARD_LIMIT}."
)


class Quantity(NamedTuple):
    """A scalar that is traced. Each `key` one must pass the audit by itself."""

    variable: str
    label: str
    column: Hashable
    key: bool

    def __str__(self) -> str:
        return f"{self.variable}[{self.label}]" if self.label else self.variable


class Failure(NamedTuple):
    quantity: Quantity
    statistic: str
    value: float

    @property
    def shortfall(self) -> float:
        """About how many times longer the run must be."""
        ratio = (self.value - 1) / (R_HAT_LIMIT - 1) if self.statistic == "r_hat" else ESS_LIMIT / self.value
        return ratio if np.isfinite(ratio) else np.inf

    def __str__(self) -> str:
        value = f"{self.value:.3f}" if self.statistic == "r_hat" else f"{self.value:.0f}"
        owner = f" (mostly {self.quantity.column!r})" if self.quantity.variable == "slowest" else ""
        return f"{self.quantity}{owner} has {self.statistic} {value}"


class Audit:
    """Judges draws of shape (chain, draw, quantity), after adding their slowest linear function.

    Every key quantity needs R-hat ≤ 1.01 and bulk and tail ESS ≥ 400. Of the others, at most 1% may
    have R-hat above 1.01, and none above 1.05. At most one draw in 1,000 may follow a divergence of NUTS.
    Print the audit for its verdict, its worst quantities and what to try.
    """

    # How to run longer, and what to do if that is not enough.
    longer = "Run longer, with a larger draws= or with extend(draws=)."
    remedy = "drop predictors that are rarely observed with them, merge rare levels, or set tighter priors"

    def __init__(self, draws: np.ndarray, quantities: Sequence[Quantity], divergences: int = 0) -> None:
        self.draws, self.quantities, self.divergences = draws, list(quantities), divergences
        if len(quantities) > 1 and draws.shape[1] >= 4 * statistics.FEWEST_DRAWS and np.isfinite(draws).all():
            series, leader = _slowest(draws)
            self.draws = np.concatenate([draws, series[..., None]], axis=2)
            self.quantities.append(Quantity("slowest", "", quantities[leader].column, True))
        self._key = np.array([quantity.key for quantity in self.quantities], bool)

    @property
    def converged(self) -> bool:
        return not self.failures and not self.divergent

    @property
    def divergent(self) -> bool:
        """Whether NUTS diverged too often. A longer run is no cure, so this is not among the `failures`."""
        return self.divergences > SHARE_ALLOWED_DIVERGENT * self.draws.shape[0] * self.draws.shape[1]

    @cached_property
    def key_failures(self) -> list[Failure]:
        """The failures among the key quantities, which are cheap to find."""
        return self._sorted(
            Failure(self.quantities[k], name, value)
            for name, values in self._key_statistics.items()
            for k, value in zip(np.flatnonzero(self._key), values, strict=True)
            if not (value <= R_HAT_LIMIT if name == "r_hat" else value >= ESS_LIMIT)
        )

    @cached_property
    def failures(self) -> list[Failure]:
        """What breaks the rules, worst first."""
        others = np.flatnonzero(~self._key)
        r_hat = statistics.rough_r_hat(self.draws)[others]
        doubtful = ~(r_hat < SURELY_PASSES)
        r_hat[doubtful] = _confirmed("r_hat", self.draws[..., others[doubtful]])
        too_many = np.sum(~(r_hat <= R_HAT_LIMIT)) > SHARE_ALLOWED_ABOVE * len(others)
        failing = ~(r_hat <= (R_HAT_LIMIT if too_many else R_HAT_HARD_LIMIT))
        found = (Failure(self.quantities[others[k]], "r_hat", r_hat[k]) for k in np.flatnonzero(failing))
        return self._sorted([*self.key_failures, *found])

    @property
    def least_ess(self) -> float:
        return float(np.min([self._key_statistics[name] for name in ("ess_bulk", "ess_tail")], initial=np.inf))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each quantity."""
        table = statistics.diagnose(self.draws)
        table.insert(0, "mean", self.draws.mean(axis=(0, 1)))
        table.insert(1, "sd", self.draws.std(axis=(0, 1)))
        table["column"], table["key"] = [quantity.column for quantity in self.quantities], self._key
        return table.set_axis(pd.Index(map(str, self.quantities), name="quantity"))

    def worst(self, count: int = MOST_SHOWN) -> pd.DataFrame:
        """The failing quantities, worst first, and then the key ones that came closest to failing."""
        places = self._worst_places(count)
        failing = {failure.quantity for failure in self.failures}
        chosen = [self.quantities[k] for k in places]
        table = statistics.diagnose(self.draws[..., places]).set_axis(pd.Index(map(str, chosen), name="quantity"))
        table.insert(0, "column", [quantity.column for quantity in chosen])
        return table.assign(passes=[quantity not in failing for quantity in chosen])

    @property
    def verdict(self) -> str:
        """The outcome in a sentence or two."""
        chains, length, count = self.draws.shape
        if not count:
            return "Nothing needed sampling."
        size = f"{chains} {'chain' if chains == 1 else 'chains'} of {length} draws, {count} quantities"
        diverged = f" NUTS diverged in {self.divergences} of its steps." if self.divergences else ""
        if self.failures:
            worst = {failure.quantity: failure for failure in reversed(self.failures)}
            return f"Not converged: {size}. {'; '.join(map(str, self._sorted(worst.values())[:4]))}.{diverged}"
        return (
            f"{'Not converged' if self.divergent else 'Converged'}: {size}. Among the key quantities the largest R-hat "
            f"is {self._key_statistics['r_hat'].max():.3f} and the smallest ESS is {self.least_ess:.0f}.{diverged}"
        )

    @property
    def advice(self) -> list[str]:
        """What to try, or nothing if the audit passed."""
        advice = []
        if self.divergent:
            advice.append(
                "Divergences mean that NUTS missed part of the posterior, and a longer run will not mend that. Write "
                "group effects in non-centred form, set tighter priors, or use the Gibbs sampler on a built-in model."
            )
        if not self.failures:
            return advice
        worst = self.failures[0]
        draws = self.draws[..., self.quantities.index(worst.quantity)]
        if not np.isfinite(draws).all():
            return [*advice, f"{worst.quantity} has draws that are not finite. Check its model for overflow."]
        if (chain := _odd_chain(draws)) is not None:
            advice.append(
                f"Chain {chain} stands apart from the others in {worst.quantity}, so it may be stuck or in another "
                "mode. Look at plot_trace()."
            )
        columns = list(dict.fromkeys(repr(failure.quantity.column) for failure in self.failures))
        named = ", ".join(columns[:5]) + (f" and {len(columns) - 5} more" if len(columns) > 5 else "")
        return [
            *advice,
            f"The audit needs R-hat ≤ {R_HAT_LIMIT} and ESS ≥ {ESS_LIMIT}. {self.longer}",
            f"If that is slow, the data say little about {named}: {self.remedy}.",
        ]

    @property
    def message(self) -> str:
        """The verdict and the advice, as one paragraph."""
        return " ".join([self.verdict, *self.advice])

    def plot_trace(self, quantities: Sequence[str] | None = None) -> "Figure":
        """Each chain's path, for the worst quantities or for those named as in `table`."""
        return plots.trace(*self._series(quantities))

    def plot_rank(self, quantities: Sequence[str] | None = None) -> "Figure":
        """Each chain's ranks among all the draws. Chains that mix have flat histograms."""
        return plots.rank(*self._series(quantities))

    def plot_r_hat(self) -> "Figure":
        """Every quantity's R-hat against its bulk ESS, with the audit's limits."""
        return plots.overview(self.table, R_HAT_LIMIT, ESS_LIMIT)

    def __repr__(self) -> str:
        table = [self._shown().to_string(index=False)] if self.quantities else []
        return "\n\n".join([textwrap.fill(self.verdict, 100), *table, *(textwrap.fill(a, 100) for a in self.advice)])

    def _repr_html_(self) -> str:
        table = self._shown().to_html(index=False, border=0) if self.quantities else ""
        advice = "".join(f"<p>{html.escape(line)}</p>" for line in self.advice)
        verdict = f"<p><strong>{html.escape(self.verdict)}</strong></p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{verdict}{table}{advice}</div>'

    def _shown(self) -> pd.DataFrame:
        table = self.worst().reset_index()
        for name, form in {"r_hat": "{:.3f}", "ess_bulk": "{:.0f}", "ess_tail": "{:.0f}", "mcse": "{:.2g}"}.items():
            table[name] = table[name].map(form.format)
        return table.assign(passes=np.where(table["passes"], "yes", "NO"))

    def _worst_places(self, count: int) -> list[int]:
        key = self._key_statistics
        closeness = np.fmax(
            (key["r_hat"] - 1) / (R_HAT_LIMIT - 1), ESS_LIMIT / np.fmin(key["ess_bulk"], key["ess_tail"])
        )
        place = {quantity: k for k, quantity in enumerate(self.quantities)}
        closest = np.flatnonzero(self._key)[np.argsort(-closeness)].tolist()
        return list(dict.fromkeys([*(place[failure.quantity] for failure in self.failures), *closest]))[:count]

    def _series(self, wanted: Sequence[str] | None) -> tuple[np.ndarray, list[str]]:
        names, wanted = list(map(str, self.quantities)), [wanted] if isinstance(wanted, str) else wanted
        if unknown := [name for name in wanted or () if name not in names]:
            raise DataError(f"No quantity is named {unknown[0]!r}. Choose from the audit's table, such as {names[:3]}.")
        if not (places := [names.index(name) for name in wanted] if wanted else self._worst_places(6)):
            raise DataError("Nothing needed sampling, so there are no chains to plot.")
        return self.draws[..., places], [names[k] for k in places]

    @cached_property
    def _key_statistics(self) -> dict[str, np.ndarray]:
        draws = self.draws[..., self._key]
        return {name: _confirmed(name, draws) for name in ("r_hat", "ess_bulk", "ess_tail")}

    @staticmethod
    def _sorted(failures: Iterable[Failure]) -> list[Failure]:
        return sorted(failures, key=lambda failure: -failure.shortfall)


def _confirmed(name: str, draws: np.ndarray) -> np.ndarray:
    """A statistic of each quantity from the vectorised screen, with ArviZ's own value for the worst."""
    values = getattr(statistics, name)(draws)
    if len(values) and len(draws) > 1 and np.isfinite(values).all():
        from arviz_stats.base import array_stats

        worst = np.argmax(values) if name == "r_hat" else np.argmin(values)
        with np.errstate(all="ignore"):
            if name == "r_hat":
                own = array_stats.rhat(draws[..., worst])
            else:
                tails = statistics.TAIL_PROBABILITIES if name == "ess_tail" else None
                own = array_stats.ess(draws[..., worst], method=name.removeprefix("ess_"), prob=tails)
        values[worst] = own if np.isfinite(own) else values[worst]
    return values


def _odd_chain(draws: np.ndarray) -> int | None:
    """The one chain without which the others agree, if the disagreement is gross."""
    if len(draws) < 3 or not statistics.r_hat(draws[..., None])[0] > 1.1:
        return None
    without = statistics.r_hat(np.stack([np.delete(draws, k, axis=0) for k in range(len(draws))], axis=2))
    return int(without.argmin()) if without.min() < 1.02 else None


def _slowest(draws: np.ndarray) -> tuple[np.ndarray, int]:
    """The combination with the highest lag-one autocorrelation, and the quantity most like it.

    It is fitted to the first quarter of the draws, so that fitting noise barely inflates its autocorrelation.
    """
    early = draws[:, : draws.shape[1] // 4]
    ranked = np.argsort(-np.nan_to_num(statistics.lag_one_autocorrelation(early), nan=-2), kind="stable")
    chosen = ranked[: max(1, min(SLOWEST_AMONG, early[..., 0].size // 40))]
    scaled = draws[..., chosen] - draws[..., chosen].mean(axis=(0, 1))
    scaled /= np.where((spread := scaled.std(axis=(0, 1))) > 0, spread, 1)
    early = scaled[:, : early.shape[1]]
    flat, steps = early.reshape(-1, len(chosen)), np.diff(early, axis=1).reshape(-1, len(chosen))
    ridge = 1e-6 * len(flat) * np.eye(len(chosen))
    direction = linalg.eigh(flat.T @ flat, steps.T @ steps + ridge)[1][:, -1]
    series = scaled @ direction
    likeness = np.tensordot(series, scaled, 2)
    leader = np.argmax(np.abs(likeness))
    return series * np.sign(likeness[leader]) / (series.std() or 1), int(chosen[leader])

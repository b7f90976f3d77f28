"""The result of `impute`."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
import pandas as pd

from bayesimpute.convergence.audit import Audit
from bayesimpute.convergence.inference_data import to_datatree
from bayesimpute.errors import ConvergenceWarning, check_count, warn
from bayesimpute.joint.blocks import Plan
from bayesimpute.joint.congeniality import lacking_terms
from bayesimpute.joint.equation import Equation, as_equation
from bayesimpute.joint.planner import analysis_key
from bayesimpute.new_rows.predictive import Predictive
from bayesimpute.pooling.analysis import Analysis, pool_analysis
from bayesimpute.pooling.posterior import summarise_draws, summarise_posterior
from bayesimpute.pooling.rubin import Pooled
from bayesimpute.sampling.run import Run
from bayesimpute.table.events import Event
from bayesimpute.table.files import stack
from bayesimpute.table.table import Table

if TYPE_CHECKING:
    import xarray as xr


class Imputations(Sequence[pd.DataFrame]):
    """A sequence of `m` completed DataFrames, each built when it is asked for.

    Attributes
    ----------
    model
        The model as it was fitted. Print it to see its blocks and priors.
    analyses
        The analyses that were passed to `impute`.
    seed
        Reproduces the result, also when `impute` was given none.
    """

    def __init__(self, table: Table, model: Any, plan: Plan, run: Run, analyses: Sequence[Equation], seed: int) -> None:
        self.table, self.model, self.plan, self.run = table, model, plan, run
        self.analyses, self.seed = tuple(analyses), seed

    def __len__(self) -> int:
        return len(self.run.snapshots)

    @overload
    def __getitem__(self, index: int) -> pd.DataFrame: ...
    @overload
    def __getitem__(self, index: slice) -> list[pd.DataFrame]: ...
    def __getitem__(self, index: int | slice) -> pd.DataFrame | list[pd.DataFrame]:
        if isinstance(index, slice):
            return [self[k] for k in range(len(self))[index]]
        return self.table.complete(self.run.snapshots[index].fills)

    @property
    def m(self) -> int:
        return len(self)

    @property
    def kinds(self) -> pd.Series:
        """The kind of each column, as inferred or as given."""
        return self.table.kinds

    @property
    def events(self) -> list[Event]:
        """Each decision that was taken automatically, with its column and reason."""
        return list(self.plan.events)

    @property
    def audit(self) -> Audit:
        """The convergence audit. Print it for the verdict."""
        return self.run.audit

    @property
    def converged(self) -> bool:
        return self.audit.converged

    def diagnostics(self) -> pd.DataFrame:
        """A row for each traced quantity, with `mean, sd, r_hat, ess_bulk, ess_tail, mcse, column, key`."""
        return self.audit.table.copy()

    @cached_property
    def idata(self) -> "xr.DataTree":
        """The audited draws, for ArviZ."""
        return to_datatree(self.audit)

    def pool(self, analysis: Analysis, **options: Any) -> Pooled:
        """Fit an analysis to each completed table, and combine the fits by Rubin's rules.

        `analysis` is a formula, an `Equation`, or a function from a DataFrame to a fitted model.
        The options are those of `pool_analysis`: `weights`, `cluster`, `robust` and `df_complete`.
        """
        pooled = pool_analysis(self, analysis, **options)
        self._warn_of_lacking_terms(analysis)
        return pooled

    def posterior_summary(self, analysis: Analysis, *, draws: int = 1000, **options: Any) -> pd.DataFrame:
        """The full posterior of an analysis: by term, `mean, sd, lower, upper` (95%) and the diagnostics.

        If the analysis is a block of the model, this summarises its stored draws. Otherwise it mixes
        the analysis's complete-data posterior over `draws` further draws of the gaps.
        The options are `weights`, `cluster` and `robust`, as in `pool`.
        """
        block = (
            None if callable(analysis) or options else self.plan.exact_analyses.get(analysis_key(as_equation(analysis)))
        )
        if block is not None:
            return self._summarise_block(self.table.variables[self.plan.blocks[block].margins[0].position].name)
        chains = len(self.run.chains)
        tables = (
            self.table.complete(drawn.fills)
            for drawn in self.run.further_draws(-(-check_count("draws", draws, 20) // chains))
        )
        rng = np.random.default_rng(self.seed)
        summary = summarise_posterior(tables, analysis, chains=chains, rng=rng, table=self.table, **options)
        self._warn_of_lacking_terms(analysis)
        return summary

    def extend(self, m: int = 0, *, draws: int = 0) -> Self:
        """Carry on from where the chains stopped, in place.

        `draws` lengthens each chain and audits it again; the imputations are then drawn afresh.
        `m` adds that many imputations.
        """
        count = check_count("m", m, 0)
        if check_count("draws", draws, 0):
            self.run.sample(draws)
            count += len(self)
            self.run.snapshots = []
            self.__dict__.pop("idata", None)
            self.warn_unless_converged()
        self.run.draw_imputations(count)
        self.__dict__.pop("_predictive", None)
        return self

    def impute_new(self, rows: pd.DataFrame) -> list[pd.DataFrame]:
        """`m` completed copies of rows that the model was not fitted to, from its posterior predictive.

        Copy k uses the parameters of imputation k. The rows inform neither the parameters nor one another.
        """
        return self._predictive.impute(rows)

    @cached_property
    def _predictive(self) -> Predictive:
        return Predictive(self.model, self.run, self.seed)

    def to_long(self, include_original: bool = False) -> pd.DataFrame:
        """The completed tables stacked, with `.imp` and `.id` as in mice. The original data are `.imp` 0."""
        return stack(self.table.frame if include_original else None, self)

    def to_xarray(self) -> "xr.Dataset":
        """A variable for each column, with dimensions `imputation` and `row`."""
        import xarray as xr

        tables, frame = list(self), self.table.frame
        variables = {
            name: (("imputation", "row"), np.array([table[name].to_numpy() for table in tables])) for name in frame
        }
        return xr.Dataset(
            variables, {"imputation": np.arange(1, len(self) + 1), "row": frame.index.to_flat_index().to_numpy()}
        )

    def warn_unless_converged(self) -> None:
        if not self.converged:
            warn(str(self.audit), ConvergenceWarning)

    def __repr__(self) -> str:
        rows, columns = self.table.frame.shape
        gaps = int(self.table.missing[list(self.plan.filled)].sum())
        title = f"{len(self)} imputations of {gaps} gaps in {rows} rows and {columns} columns"
        return "\n".join([title, str(self.audit), *(f"  {event}" for event in self.events)])

    def _summarise_block(self, outcome: Hashable) -> pd.DataFrame:
        quantities = enumerate(self.audit.quantities)
        terms = {
            k: q.label.removeprefix(f"{outcome} ~ ")
            for k, q in quantities
            if (q.variable, q.column) == ("coefficient", outcome)
        }
        return summarise_draws(self.audit.draws[..., list(terms)], list(terms.values()))

    def _warn_of_lacking_terms(self, analysis: Analysis) -> None:
        if callable(analysis) or not self.plan.blocks:
            return
        formula = as_equation(analysis).formula
        if lacking := lacking_terms(formula, self.plan, self.table):
            warn(
                f"The imputation model lacked {', '.join(lacking)}, which can bias the estimates towards zero. "
                f"Impute again with analysis={formula!r}."
            )

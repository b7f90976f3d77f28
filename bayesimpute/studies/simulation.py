"""A repeated-sampling study of ways to handle gaps."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

from bayesimpute.classical.task import Task
from bayesimpute.errors import DataError, check_count, warn
from bayesimpute.studies.amputation import ampute
from bayesimpute.studies.checkpoint import Records, append, open_checkpoint
from bayesimpute.studies.comparison import Outcome, describe, run_methods
from bayesimpute.studies.estimators import fit_table
from bayesimpute.studies.methods import Method, Methods, labelled
from bayesimpute.studies.performance import Study
from bayesimpute.table.column import Column

type Source = pd.DataFrame | Callable[[np.random.Generator], pd.DataFrame]
Gaps = Mapping[str, Any] | Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame] | None
NUMBERS = ["estimate", "se", "lower", "upper"]


def simulate(
    source: Source,
    analysis: Any,
    methods: Methods = None,
    *,
    gaps: Gaps = None,
    truth: Mapping[str, float] | pd.Series | None = None,
    rows: int | None = None,
    repeats: int = 200,
    columns: Mapping[Hashable, Column] | None = None,
    seed: int | None = None,
    checkpoint: str | PathLike[str] | None = None,
    cores: int | None = None,
    progress: bool = True,
) -> Study:
    """Sample, delete and analyse many times, to measure each method's bias and coverage.

    Parameters
    ----------
    source
        A function from a NumPy generator to a table. Or a complete table, which stands for a population:
        each repeat draws `rows` of it with replacement, by default as many as it has.
    analysis, methods, columns
        As in `compare`.
    gaps
        The keywords of `ampute` in a dict, or a function from a table and a generator to a table with gaps.
        Leave it out if `source` makes its own gaps.
    truth
        The true values of the terms to study. For a table, the default is the analysis of all of it.
    checkpoint
        A file that keeps each finished repeat. The same call then resumes, or adds repeats.
    cores
        The number of processes, or -1 for all cores. The default is one, or what ``joblib.parallel_config``
        sets, such as a Dask cluster. Results do not depend on it.

    Examples
    --------
    >>> simulate(df, "y ~ x", ["listwise", "pmm"], gaps={"rate": 0.3, "mechanism": "MAR"}, rows=200, seed=1)
    """
    check_count("repeats", repeats, 2)
    if seed is not None:
        check_count("seed", seed, 0)
    true_values = _true_values(source, Task(source, analysis, columns), truth, gaps, rows)
    chosen, path = labelled(methods), None if checkpoint is None else Path(checkpoint)
    study_seed = int(np.random.default_rng().integers(2**31) if seed is None else seed)
    finished: dict[int, Records] = {}
    if path:
        study_seed, finished = open_checkpoint(path, study_seed)
        if seed not in (None, study_seed):
            raise DataError(f"{path} holds a study with seed={study_seed}. Use that seed, or name another file.")
    design = _Design(source, rows, gaps, analysis, columns, chosen, list(true_values.index), study_seed)

    # The first repeat runs here. It shows a mistake in the call at once, and whether the file is this study's.
    first = design.run(0)
    if 0 in finished and not _same_results(first, finished[0]):
        raise DataError(f"{path} holds another study: its first repeat gave other results. Name another file.")
    waiting = [repeat for repeat in range(repeats) if repeat not in finished]
    with joblib.Parallel(cores, return_as="generator") as parallel:
        runs = parallel(joblib.delayed(design.run)(repeat) for repeat in waiting if repeat)
        console = Console(stderr=True)
        hidden = not (progress and (console.is_terminal or console.is_jupyter))
        for repeat in track(waiting, "Simulating", console=console, transient=True, disable=hidden):
            finished[repeat] = next(runs) if repeat else first
            if path:
                append(path, {"repeat": repeat, "records": finished[repeat]})
        next(runs, None)
    records = [{"repeat": repeat, **record} for repeat in range(repeats) for record in finished[repeat]]
    study = Study(pd.DataFrame(records), true_values, study_seed)
    if len(study.failures):
        counts = study.failures.groupby("method").sum().to_dict()
        warn(f"Some repeats failed and are left out of the summary: {counts}. See .failures.")
    return study


@dataclass(frozen=True)
class _Design:
    source: Source
    rows: int | None
    gaps: Gaps
    analysis: Any
    columns: Mapping[Hashable, Column] | None
    methods: dict[str, Method]
    terms: list[Any]
    seed: int

    def run(self, repeat: int) -> Records:
        rng = np.random.default_rng([self.seed, repeat])
        # Sums depend on the number of threads in their last bits, which a sampler would magnify.
        with threadpool_limits(1):
            try:
                task = Task(self._sample(rng), self.analysis, self.columns, int(rng.integers(2**31)), cores=1)
                outcomes = run_methods(task, self.methods)
            except Exception as error:
                if not repeat:
                    raise
                outcomes = dict.fromkeys(self.methods, Outcome(None, 0.0, [], [], error))
        found = {term for outcome in outcomes.values() if outcome.table is not None for term in outcome.table.index}
        if not repeat and found and (unknown := [term for term in self.terms if term not in found]):
            raise DataError(
                f"The analysis has no term {unknown[0]!r}. Give the truth of some of {sorted(map(str, found))}."
            )
        return [_record(label, term, outcome) for label, outcome in outcomes.items() for term in self.terms]

    def _sample(self, rng: np.random.Generator) -> pd.DataFrame:
        if isinstance(self.source, pd.DataFrame):
            data = self.source.iloc[rng.integers(len(self.source), size=self.rows or len(self.source))]
        else:
            data = self.source(rng)
        if self.gaps is None:
            return data
        return self.gaps(data, rng) if callable(self.gaps) else ampute(data, **{**self.gaps, "seed": rng})


def _true_values(source: Source, task: Task, truth: Any, gaps: Gaps, rows: int | None) -> pd.Series:
    if isinstance(source, pd.DataFrame):
        if gaps is None:
            raise DataError("Say how to delete cells from the table, such as gaps={'rate': 0.3, 'mechanism': 'MAR'}.")
        if rows is not None:
            check_count("rows", rows, 2)
        if truth is None:
            if (incomplete := source.columns[source.isna().any()]).size:
                raise DataError(f"Column {incomplete[0]!r} has gaps, so the truth is unknown. Pass complete rows.")
            return fit_table(task, source).summary()["estimate"]
    elif not callable(source):
        raise DataError(f"source must be a DataFrame, or a function that returns one, not {type(source).__name__}.")
    elif rows is not None:
        raise DataError("rows= applies to a table. A function chooses its own number of rows.")
    if not isinstance(truth, Mapping | pd.Series) or not len(truth):
        raise DataError("Give the true values by term, such as truth={'x': 0.5}.")
    return pd.Series(truth, dtype=float)


def _record(label: str, term: Any, outcome: Outcome) -> dict[str, Any]:
    numbers = dict.fromkeys(NUMBERS, np.nan)
    if outcome.table is not None and term in outcome.table.index:
        numbers = {name: float(outcome.table.at[term, name]) for name in NUMBERS}
    error = describe(outcome.error) if outcome.error else ""
    if not error and not np.isfinite(list(numbers.values())).all():
        error = "A term has no finite estimate or interval."
    messages = {"warning": " ".join(outcome.warnings), "error": error}
    return {"method": label, "term": term, **numbers, "seconds": outcome.seconds, **messages}


def _same_results(new: Records, old: Records) -> bool:
    a, b = (pd.DataFrame(records).set_index(["method", "term"])[NUMBERS] for records in (new, old))
    return a.index.equals(b.index) and np.allclose(a, b, rtol=1e-6, atol=0, equal_nan=True)

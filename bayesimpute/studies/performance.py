"""The results of a repeated-sampling study, with their Monte Carlo errors (Morris, White and Crowther 2019)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesimpute.pooling.display import Displayed


@dataclass(frozen=True, eq=False, repr=False)
class Study(Displayed):
    """What `simulate` found.

    Attributes
    ----------
    results
        A row for each repeat, method and term: ``estimate, se, lower, upper, seconds, warning, error``.
    truth
        The true value of each term.
    seed
        Repeats the study.
    """

    results: pd.DataFrame
    truth: pd.Series
    seed: int

    @property
    def failures(self) -> pd.Series:
        """How many repeats failed, by method and error."""
        return self._count("error")

    @property
    def warnings(self) -> pd.Series:
        """How many repeats warned, by method and message. They count in the summary."""
        return self._count("warning")

    def summary(self) -> pd.DataFrame:
        """A row for each method and term.

        `bias`, `coverage` and `width` of the 95% interval, `rmse` and the processor's `seconds` each have a
        Monte Carlo error, such as `bias_mcse`. They rest on the `repeats` that gave a result, not the `failed` ones.
        """
        groups = self.results.groupby(["method", "term"], sort=False)
        table = pd.DataFrame({key: _measures(rows, self.truth[key[1]]) for key, rows in groups}).T
        return table.astype({"repeats": int, "failed": int}).rename_axis(["method", "term"])

    def _display(self) -> tuple[str, pd.DataFrame, list[str]]:
        notes = [
            f"{method} {verb} in {count} repeats: {message}"
            for verb, counts in (("failed", self.failures), ("warned", self.warnings))
            for (method, message), count in counts.groupby("method", sort=False).head(3).items()
        ]
        return f"A study of {self.results['repeat'].nunique()} repeats", self.summary(), notes

    def _count(self, column: str) -> pd.Series:
        runs = self.results[self.results[column] != ""].drop_duplicates(["repeat", "method", column])
        return runs.value_counts(["method", column]).rename("repeats")


def _measures(rows: pd.DataFrame, truth: float) -> dict[str, float]:
    good = rows[rows["error"] == ""]
    error = good["estimate"] - truth
    measures: dict[str, float] = {}
    for name, values in {
        "bias": error,
        "coverage": 1.0 * ((good["lower"] <= truth) & (truth <= good["upper"])),
        "width": good["upper"] - good["lower"],
        "rmse": error**2,
        "seconds": good["seconds"],
    }.items():
        measures |= {name: values.mean(), f"{name}_mcse": values.sem()}
    measures["rmse"] = np.sqrt(measures["rmse"])
    measures["rmse_mcse"] /= 2 * measures["rmse"] or 1
    return measures | {"repeats": len(good), "failed": len(rows) - len(good)}

"""CPU time and memory of pooling, checks, the report and studies, beside their peers, as a Markdown table.

Run `python benchmarks/analysis_speed.py [WORD ...] [--seed N]` with OMP_NUM_THREADS=1. Words choose the tasks whose
names contain them. The variable RSCRIPT names an R with mice and lme4; without one, R's column stays empty.

We pool 20 tables, and build them as we go. A peer fits one ready-made table, with its covariance, and that time is
multiplied by the number of tables. `posterior_summary` is charged for drawing its 1,000 tables too. Memory is
the peak of Python's and NumPy's allocations in a second call.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

import bayesimpute as bi

RSCRIPT = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
M, DRAWS, TERMS = 20, 1000, "x1 * x2 + x3 + x4 + arm"
SMALL, LARGE = (1_000, 10_000), (1_000, 10_000, 100_000)


def trial(rows, rng):
    """An outcome of each kind, in sites of about 25 rows. Three predictors lack a fifth of their values."""
    x = rng.normal(size=(rows, 4)) + 0.6 * rng.normal(size=(rows, 1))
    arm, site = rng.integers(3, size=rows), np.sort(rng.integers(rows // 25, size=rows))
    linear = x @ [0.4, -0.3, 0.2, 0.1] + 0.3 * arm + (0.5 + 0.3 * x[:, 3]) * rng.normal(size=rows)[site]
    times = rng.exponential(np.exp(-linear))
    table = pd.DataFrame(x, columns=["x1", "x2", "x3", "x4"]).assign(
        arm=np.array(["a", "b", "c"])[arm],
        site=site,
        y=linear + rng.normal(size=rows),
        cured=1 * (linear + rng.logistic(size=rows) > 1),
        grade=pd.cut(linear + rng.logistic(size=rows), [-np.inf, -1, 0, 1, 2, np.inf], labels=list("ABCDE")),
        choice=np.array(list("pqrs"))[(np.outer(linear, [0, 1, -1, 0.5]) + rng.gumbel(size=(rows, 4))).argmax(axis=1)],
        time=times.clip(max=2).round(3) + 0.001,
        died=1 * (times < 2),
    )
    return bi.ampute(table, 0.2, "MAR", columns=["x1", "x2", "x3"], depends_on="x4", seed=rng)


def numbers(columns):
    def table(rows, rng):
        values = rng.normal(size=(rows, columns)) + 0.6 * rng.normal(size=(rows, 1))
        return bi.ampute(pd.DataFrame(values).add_prefix("x"), 0.1, "MAR", seed=rng)

    return table


class Inputs:
    """A table, and what tasks need from it, each made once and outside the timing."""

    def __init__(self, make, rows, seed):
        self.table, self.seed = make(rows, np.random.default_rng(seed)), seed

    def impute(self):
        columns = {"site": bi.Column(role="ignore")} if "site" in self.table else None
        self.imp = bi.impute(self.table, columns=columns, m=M, draws=100, seed=self.seed, progress=False)
        self.completed = self.imp[0]


class Task(NamedTuple):
    """`statsmodels` and `r` handle one of `tables` completed tables, or the table with its gaps if that is 0."""

    name: str
    ours: Callable
    sizes: tuple = LARGE
    statsmodels: Callable | None = None
    r: str | None = None
    tables: int = 0
    make: Callable = trial
    imputed: bool = True


def pooling(name, analysis, statsmodels, r, sizes=LARGE):
    return Task(f"`pool`, {name}", lambda i: i.imp.pool(analysis).summary(), sizes, statsmodels, f"vcov({r})", M)


def posterior(name, analysis, statsmodels, r):
    def ours(inputs):
        return inputs.imp.posterior_summary(analysis, draws=DRAWS)

    return Task(f"`posterior_summary`, {name}", ours, SMALL, statsmodels, f"vcov({r})", DRAWS)


def regress_gaps(table):
    """The two regressions for each incomplete column that `logistic` compares."""
    gaps = table.isna().loc[:, lambda gaps: gaps.any()]
    filled = table.fillna(table.mean())
    for name in gaps:
        null = sm.add_constant(gaps.drop(columns=name).to_numpy(float))
        for design in null, np.hstack([null, filled.drop(columns=name)]):
            sm.Logit(gaps[name].to_numpy(float), design).fit(disp=0)


def patterns_and_flux(inputs):
    gaps = bi.missingness(inputs.table)
    return gaps.patterns, gaps.flux


def report(inputs):
    with tempfile.TemporaryDirectory() as folder:
        inputs.imp.report(Path(folder, "report.html"), "x1 ~ x2 + x3")


LINEAR = f"y ~ {TERMS}", lambda d: smf.ols(f"y ~ {TERMS}", d).fit().bse, f"lm(y ~ {TERMS}, d)"
LOGISTIC = (
    f"cured ~ {TERMS}",
    lambda d: smf.logit(f"cured ~ {TERMS}", d).fit(disp=0).bse,
    f"glm(cured ~ {TERMS}, binomial, d)",
)
TASKS = [
    pooling("linear", *LINEAR),
    pooling("logistic", *LOGISTIC),
    pooling(
        "ordinal",
        f"grade ~ {TERMS}",
        lambda d: OrderedModel.from_formula(f"grade ~ {TERMS}", d, distr="logit").fit(method="lbfgs", disp=0).bse,
        f"polr(grade ~ {TERMS}, d, Hess = TRUE)",
    ),
    pooling(
        "nominal",
        f"choice ~ {TERMS}",
        lambda d: smf.mnlogit(f"code ~ {TERMS}", d.assign(code=pd.factorize(d.choice)[0])).fit(disp=0).bse,
        f"multinom(choice ~ {TERMS}, d, trace = FALSE)",
    ),
    pooling(
        "Cox",
        bi.Equation(f"time ~ {TERMS}", "cox", event="died"),
        None,
        f"coxph(Surv(time, died) ~ {TERMS}, d)",
    ),
    pooling("random intercept", f"y ~ {TERMS} + (1 | site)", None, f"lmer(y ~ {TERMS} + (1 | site), d)"),
    pooling("random slope", f"y ~ {TERMS} + (x4 | site)", None, f"lmer(y ~ {TERMS} + (x4 | site), d)"),
    pooling(
        "mixed logistic",
        f"cured ~ {TERMS} + (1 | site)",
        None,
        f"glmer(cured ~ {TERMS} + (1 | site), d, binomial)",
        SMALL,
    ),
    posterior("linear", *LINEAR),
    posterior("logistic", *LOGISTIC),
    Task(
        "`missingness`, patterns and flux",
        patterns_and_flux,
        r="list(md.pattern(d, plot = FALSE), flux(d))",
        imputed=False,
    ),
    Task("`missingness`, Little's test", lambda i: bi.missingness(i.table).little, imputed=False),
    Task("`missingness`, t tests", lambda i: bi.missingness(i.table).t_tests, imputed=False),
    Task(
        "`missingness`, logistic",
        lambda i: bi.missingness(i.table).logistic,
        (10_000, 100_000, 1_000_000),
        regress_gaps,
        make=numbers(12),
        imputed=False,
    ),
    Task("`check_calibration`", lambda i: i.imp.check_calibration()),
    Task("`check_propensity`", lambda i: i.imp.check_propensity()),
    Task("`report`", report, SMALL),
    Task("`report`, wide", report, (1_000,), make=numbers(100)),
    Task(
        "`compare`",
        lambda i: bi.compare(i.table, "x0 ~ x1 + x2", seed=1),
        SMALL,
        make=numbers(6),
        imputed=False,
    ),
    Task(
        "`ampute`",
        lambda i: bi.ampute(i.table, 0.3, "MAR", patterns=list(i.table), seed=1),
        r="ampute(d, 0.3, mech = 'MAR')",
        make=lambda rows, rng: pd.DataFrame(rng.normal(size=(rows, 12))).add_prefix("x"),
        imputed=False,
    ),
    Task(
        "`sensitivity`, 9 shifts",
        lambda i: bi.sensitivity(i.imp, LINEAR[0], "x1", term="x1"),
        LARGE,
        LINEAR[1],
        f"vcov({LINEAR[2]})",
        9 * M,
    ),
]


def seconds(function, argument):
    """The best of as many calls as fit into half a second."""
    times = []
    while sum(times) < 0.5:
        start = time.process_time()
        function(argument)
        times.append(time.process_time() - start)
    return min(times)


def megabytes(function, argument):
    tracemalloc.start()
    function(argument)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def r_seconds(call, table):
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "table.csv"), index=False)
        command = [RSCRIPT, Path(__file__).with_name("analysis_peers.R"), path, call]
        return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


@cache
def inputs_for(make, rows, seed, imputed):
    inputs = Inputs(make, rows, seed)
    if imputed:
        inputs.impute()
    return inputs


def measure(task, seed):
    """The cells of a row for each size."""
    before = None
    for rows in task.sizes:
        inputs = inputs_for(task.make, rows, seed, task.imputed)
        if before is None:
            task.ours(inputs)  # imports and compiles
        ours = np.array([seconds(task.ours, inputs), megabytes(task.ours, inputs)])
        growth = "" if before is None else "{:.1f}, {:.1f}".format(*ours / before)
        table = inputs.completed if task.tables else inputs.table
        peers = task.statsmodels and seconds(task.statsmodels, table), RSCRIPT and task.r and r_seconds(task.r, table)
        ratios = [f"{peer * max(task.tables, 1) / ours[0]:.1f}" if peer else "" for peer in peers]
        yield [task.name, f"{rows:,} × {table.shape[1]}", f"{ours[0]:.3g}", f"{ours[1]:.1f}", growth, *ratios]
        before = ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the chains are cut short, and the imputer is not told of the analyses
    print("| Task | Rows × columns | CPU s | Peak MB | Growth of time, memory | statsmodels ÷ ours | R ÷ ours |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for task in TASKS:
        if any(word in task.name for word in options.words):
            for cells in measure(task, options.seed):
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

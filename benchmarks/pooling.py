"""CPU time to pool an analysis of the demo, beside a statsmodels fit to each table."""

from time import process_time

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import bayesimpute as bi
from bayesimpute.pooling.posterior import summarise_posterior

LINEAR, LOGISTIC = "emptot ~ nj * treatment", "kfc ~ nj * emptot"


def seconds(function, *arguments, **options):
    """The best of three runs, so that imports are not counted."""
    times = []
    for _ in range(3):
        start = process_time()
        function(*arguments, **options)
        times.append(process_time() - start)
    return min(times)


def fit_each(model, formula, tables, **options):
    return [model(formula, table).fit(**options).cov_params() for table in tables]


def main():
    data, rng = bi.datasets.card_krueger(), np.random.default_rng(0)
    # How the gaps were filled does not affect the time.
    tables = [data.fillna({"emptot": pd.Series(rng.choice(data.emptot.dropna(), len(data)))}) for _ in range(1000)]
    for formula, model, options in [(LINEAR, smf.ols, {}), (LOGISTIC, smf.logit, {"disp": 0})]:
        ours = seconds(bi.pool_analysis, tables[:100], formula)
        theirs = seconds(fit_each, model, formula, tables[:100], **options)
        posterior = seconds(summarise_posterior, tables, formula, chains=4, rng=rng)
        print(f"{formula}: 100 tables {ours:.3f} s, statsmodels {theirs:.3f} s, ratio {theirs / ours:.1f}")
        print(f"{formula}: posterior over 1,000 tables {posterior:.2f} s")


if __name__ == "__main__":
    main()

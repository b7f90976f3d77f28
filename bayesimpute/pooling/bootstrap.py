"""The variance for bootstrap, then impute (von Hippel and Bartlett 2021)."""

import numpy as np
import pandas as pd

from bayesimpute.errors import warn
from bayesimpute.pooling.fits import Fit
from bayesimpute.pooling.likelihood import SMALLEST_DF


def pool_bootstrap(terms: pd.Index, estimates: np.ndarray) -> Fit:
    """Split estimates of shape (resample, imputation, term) into sampling and imputation variance."""
    resamples, imputations, _ = estimates.shape
    between = imputations * estimates.mean(axis=1).var(axis=0, ddof=1)
    within = estimates.var(axis=1, ddof=1).mean(axis=0)
    gross, noise = (resamples + 1) / (resamples * imputations) * between, within / imputations
    # bootImpute divides this fallback by the number of estimates, which leaves out the sampling variance.
    variance = np.where(between > within, gross - noise, estimates.var(axis=(0, 1), ddof=1))
    if (hidden := (between <= within) & (within > 0)).any():
        warn(
            f"Imputation noise hides the sampling variance of {list(terms[hidden])}, so the error includes that noise. "
            "Use more resamples."
        )
    with np.errstate(invalid="ignore"):
        df = variance**2 / (gross**2 / (resamples - 1) + noise**2 / (resamples * (imputations - 1)))
    df = np.where(between > within, np.maximum(df, SMALLEST_DF), SMALLEST_DF)
    return Fit(terms, estimates.mean(axis=(0, 1)), variance, df)

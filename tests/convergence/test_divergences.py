import numpy as np
import pandas as pd
import pytest

import bayesimpute as bi


@pytest.mark.slow
def test_a_funnel_fails_by_its_divergences_and_the_report_says_so(tmp_path):
    import pymc as pm

    data = pd.DataFrame({"y": np.r_[np.random.default_rng(0).normal(size=60), np.full(15, np.nan)]})
    with pm.Model() as model:
        scale = pm.Normal("log_scale", 0, 3)
        effects = pm.Normal("effects", 0, pm.math.exp(scale), shape=3)
        pm.Normal("seen", effects[0], 1, observed=data["y"].dropna())
        pm.Normal("y_missing", effects[0], 1, shape=15)
    with pytest.warns(bi.ConvergenceWarning, match="NUTS diverged"):
        imp = bi.impute(data, model, seed=1, chains=2, draws=300, m=4)
    assert imp.audit.divergent
    assert imp.idata.posterior.attrs["divergences"] == imp.audit.divergences
    imp.save(tmp_path / "run.nc")
    for result in (imp, bi.load(tmp_path / "run.nc")):
        text = result.report(tmp_path / "a.html").read_text(encoding="utf-8")
        assert "divergent transitions" in text
        assert "Calibration was not checked" in text
        assert "a Gibbs sampler" not in text

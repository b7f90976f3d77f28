"""What every model promises."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import bayesimpute as bi

MODELS = {"default": None, "copula": bi.Copula(), "normal": bi.MultivariateNormal(), "chain": bi.RegressionChain()}


@pytest.fixture(scope="module")
def mixed():
    rng, n = np.random.default_rng(0), 240
    z = rng.multivariate_normal(np.zeros(9), 0.3 + 0.7 * np.eye(9), n).T
    columns = {
        "age": z[0] * 10 + 50,
        "income €": np.exp(z[1]).astype("float32"),
        "visits": pd.array(np.floor(np.exp(z[2])), "Int16"),
        "insured": pd.array(z[3] > 0, "boolean"),
        "region": pd.array(np.array(["north", "south", "west"])[np.digitize(z[4], [-0.4, 0.5])], "str"),
        "health": pd.Categorical.from_codes(np.digitize(z[5], [-1, 0, 1]), ["poor", "fair", "good", "top"], True),
        "smoker": pd.Categorical(np.where(z[6] > 1.2, "yes", "no"), ["no", "yes", "unused"]),
        7: (z[7] > 0) + 1.0,
    }
    frame = pd.DataFrame(columns)
    frame = frame.mask(rng.random(frame.shape) < np.where(frame.columns == "age", 0, 0.12))
    return frame.assign(id=np.arange(n), note=[f"visit {k}" for k in range(n)]).set_axis(rng.integers(50, size=n))


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    return MODELS[request.param]


@pytest.fixture(scope="module")
def imp(mixed, model):
    before = mixed.copy()
    result = bi.impute(mixed, model, m=6, seed=1, cores=2)
    assert_frame_equal(mixed, before)
    return result


def test_tables_keep_their_labels_dtypes_and_observed_cells(mixed, imp):
    assert imp.converged
    assert len(imp) == 6
    for table in imp:
        assert table.notna().all().all()
        assert_frame_equal(table.mask(mixed.isna().to_numpy()), mixed, check_exact=True)
    assert not imp[0].equals(imp[1])


def test_imputations_lie_in_the_support(mixed, imp, model):
    drawn = pd.concat(list(imp))
    for name in ["insured", "region", "health", "smoker", 7]:
        assert set(drawn[name]) == set(mixed[name].dropna())
    if not isinstance(model, bi.MultivariateNormal):
        assert drawn["income €"].min() > 0
        assert drawn["visits"].min() == 0


def test_a_seed_gives_the_same_result_on_any_number_of_cores(mixed, imp, model):
    again = bi.impute(mixed, model, m=6, seed=1, cores=1)
    assert_frame_equal(again.to_long(), imp.to_long(), check_exact=True)


def test_identifiers_are_left_out_and_said_to_be(imp):
    assert {event.column for event in imp.events if "left out" in event.action} == {"id", "note"}
    assert imp.kinds["health"] == "ordinal"
    assert "health (ordinal" in str(imp.model)


def test_changing_a_completed_table_changes_nothing_else(imp):
    first, before = imp[0], imp[0].copy()
    first.iloc[:, 0] = 0.0
    first.iloc[0, 1] = -1
    assert_frame_equal(imp[0], before)


@pytest.mark.filterwarnings("ignore::bayesimpute.ConvergenceWarning")
def test_results_do_not_depend_on_units(model):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.multivariate_normal([0, 0, 0], 0.5 + 0.5 * np.eye(3), 100), columns=list("abc"))
    frame.iloc[:20, 1] = frame.iloc[15:30, 2] = np.nan
    units = np.array([2.0**30, 2.0**-20, 8.0])
    plain, scaled = (bi.impute(data, model, m=2, draws=20, seed=1)[1] for data in (frame, frame * units))
    np.testing.assert_allclose(scaled / units, plain, atol=1e-6)


@pytest.fixture(scope="module")
def survey():
    return bi.datasets.card_krueger()


@pytest.mark.parametrize("model", [None, bi.MultivariateNormal()], ids=["default", "normal"])
@pytest.mark.parametrize(
    ("outcome", "effect", "within", "se"), [("emptot", 2.86, 0.1, 1.68), ("wage_st", 0.4775, 0.005, 0.051)]
)
def test_card_krueger(survey, model, outcome, effect, within, se):
    formula = f"{outcome} ~ nj * treatment"
    imp = bi.impute(survey, model, analysis=formula, m=200, seed=1)
    assert imp.converged
    pooled, posterior = (
        table.loc["nj:treatment"] for table in (imp.pool(formula).summary(), imp.posterior_summary(formula))
    )
    assert [pooled.estimate, posterior["mean"]] == pytest.approx([effect] * 2, abs=within)
    assert [pooled.se, posterior.sd] == pytest.approx([se] * 2, rel=0.02)


def test_the_default_finds_the_interaction_by_itself(survey, recwarn):
    pooled = bi.impute(survey, m=200, seed=1).pool("wage_st ~ nj * treatment")
    assert pooled.summary().estimate["nj:treatment"] > 0.465
    assert not recwarn.list


def test_pooling_names_a_term_that_the_model_lacked(survey):
    imp = bi.impute(survey, bi.MultivariateNormal(), m=5, seed=1)
    imp.pool("wage_st ~ nj + treatment + emptot")
    with pytest.warns(bi.ImputationWarning, match="lacked nj:treatment,"):
        imp.pool("wage_st ~ nj * treatment")
    with pytest.warns(bi.ImputationWarning, match=r"lacked I\(emptot \*\* 2\),"):
        imp.pool("wage_st ~ emptot + I(emptot**2)")


def test_asking_twice_gives_the_same_posterior_and_extending_keeps_the_imputations(survey):
    imp = bi.impute(survey, m=3, seed=1)
    assert_frame_equal(*(imp.posterior_summary("emptot ~ nj", draws=40) for _ in range(2)))
    assert_frame_equal(imp.extend(4).to_long(), bi.impute(survey, m=7, seed=1).to_long())
    assert imp.to_xarray()["emptot"].shape == (7, 820)


def test_a_short_run_warns_and_can_be_extended_until_it_passes(survey):
    with pytest.warns(bi.ConvergenceWarning, match="emptot|wage_st"):
        imp = bi.impute(survey, m=3, draws=30, seed=1)
    assert not imp.converged
    assert imp.idata.posterior.sizes["draw"] == 30
    assert imp.extend(draws=2000).converged
    assert (len(imp), imp.idata.posterior.sizes["draw"]) == (3, 2030)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"m": 0}, "m must be"),
        ({"sampler": "hmc"}, "Unknown sampler"),
        ({"analysis": "emptot ~ njj"}, "Did you mean 'nj'"),
        ({"analysis": "emptot ~ wage_st**2"}, r"I\(wage_st"),
        ({"analysis": bi.Equation("emptot ~ nj", "poisson")}, "whole numbers.*'emptot'"),
        ({"analysis": bi.Equation("emptot ~ nj", "gaussian")}, "Unknown family"),
        ({"analysis": bi.Equation("emptot ~ nj", priors={"kfc": bi.Normal(0, 1)})}, "no parameter 'kfc'"),
        ({"model": bi.RegressionChain(["emptot ~ wage_st", "wage_st ~ emptot"])}, "cycle: .*'wage_st'"),
        ({"model": bi.Copula(priors=bi.Priors(means={"emptot": bi.Normal(20, 1)}))}, "'emptot' cannot take a prior"),
        ({"columns": {"emptot": bi.Column(bounds=(5, 1))}}, "bounds of column 'emptot'"),
        ({"columns": {"emptot": bi.Column(when="nj == 1")}}, "'emptot' has values in 1.. rows where"),
    ],
)
def test_bad_input_is_named(survey, options, message):
    with pytest.raises(bi.DataError, match=message):
        bi.impute(survey, **options)


@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
def test_ctrl_c_stops_a_long_run_that_shows_its_progress():
    script = """
import signal, numpy as np, pandas as pd, bayesimpute as bi
signal.signal(signal.SIGINT, signal.default_int_handler)
frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20000, 3))).mask(lambda f: f > 1.5)
bi.impute(frame, draws=10**5)
"""
    run = subprocess.Popen(
        [sys.executable, "-c", script],
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"},
    )
    try:
        assert any("Sampling" in line for line in run.stderr)
        time.sleep(0.2)
        run.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in run.communicate(timeout=60)[1]
    finally:
        run.kill()

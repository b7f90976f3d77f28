import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal

from bayesimpute.convergence.statistics import diagnose


@pytest.mark.parametrize("length", [11, 100, 501])
def test_statistics_equal_arviz(length):
    rng = np.random.default_rng(length)
    noise = rng.normal(size=(4, length))
    series = [signal.lfilter([1], [1, -rho], rng.normal(size=(4, length))) for rho in (-0.7, 0, 0.5, 0.99)]
    series += [noise.round(), np.exp(3 * noise), noise + np.arange(4)[:, None], noise * np.arange(1, 5)[:, None]]
    by_quantity = np.array(series)
    ours = diagnose(by_quantity.transpose(1, 2, 0))
    np.testing.assert_allclose(ours.r_hat, array_stats.rhat(by_quantity))
    np.testing.assert_allclose(ours.ess_bulk, array_stats.ess(by_quantity))
    np.testing.assert_allclose(ours.ess_tail, array_stats.ess(by_quantity, method="tail", prob=(0.05, 0.95)))
    np.testing.assert_allclose(ours.mcse, array_stats.mcse(by_quantity))


def test_a_constant_passes_and_a_nan_does_not():
    draws = np.ones((4, 50, 2))
    draws[0, 0, 1] = np.nan
    table = diagnose(draws)
    assert table.loc[0].tolist() == [1, 200, 200, 0]
    assert table.loc[1].isna().all()

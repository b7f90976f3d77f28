import numpy as np
import pytest

from bayesimpute.kernels.exponentials import exp_into, log_into

SPECIAL = [0, 1, -1, np.nan, np.inf, -np.inf, 800, -800]


@pytest.mark.parametrize(
    ("ours", "theirs", "x"),
    [
        (exp_into, np.exp, np.linspace(-700, 700, 9999)),
        (log_into, np.log, np.r_[np.geomspace(1e-300, 1e300, 9999), 1 + np.linspace(-1e-9, 1e-9, 9)]),
    ],
)
def test_values_are_numpys(ours, theirs, x):
    x = np.r_[SPECIAL, x, SPECIAL]
    ours(x, out := np.empty(len(x)))
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(out, theirs(x), rtol=1e-13)

import numpy as np
import pandas as pd

import bayesimpute as bi


def by_restaurant(table):
    visits = np.hstack(np.split(table.to_numpy(np.float32), 2))
    return visits[np.lexsort(visits.T)]


def test_holds_the_same_restaurants_as_the_reference(shared):
    expected = pd.read_csv(shared / "data" / "card_krueger_long.csv")
    table = bi.datasets.card_krueger()
    assert table.dtypes.equals(expected.dtypes)
    np.testing.assert_array_equal(by_restaurant(table), by_restaurant(expected))


def test_gaps_and_difference_in_differences():
    table = bi.datasets.card_krueger()
    assert table.shape == (820, 7)
    assert table.isna().sum().to_dict() == dict.fromkeys(table, 0) | {"wage_st": 41, "emptot": 26}
    change = table.groupby(["nj", "treatment"])["emptot"].mean().unstack().diff(axis=1)[1]
    assert round(change[1] - change[0], 4) == 2.7536

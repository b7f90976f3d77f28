"""Single imputation by predictions from the other columns, and scikit-learn's imputers."""

from functools import partial

import numpy as np

from bayesimpute.classical import constants, linear_steps, logistic_steps
from bayesimpute.classical.chain import Chain, Step, Target, function_step
from bayesimpute.classical.features import Features, decode_tables, fill_unmodelled
from bayesimpute.classical.task import Filled, Task
from bayesimpute.errors import check_count

SWEEPS = 10


def regression(task: Task) -> Filled:
    """One regression for each column, in which the gaps of the predictors stand at their means."""
    return _predict(task, linear_steps.regression, linear_steps.regression)


def logistic(task: Task) -> Filled:
    """As `regression`, with the likeliest level of a logistic regression for categories."""
    return _predict(task, linear_steps.regression, logistic_steps.likeliest_level)


def trees(task: Task, *, trees: int = 30) -> Filled:
    """As `regression`, with a random forest for each column."""
    check_count("trees", trees)
    return _predict(task, *(function_step(partial(_forest, trees, categorical)) for categorical in (False, True)))


def iterated_regression(task: Task) -> Filled:
    return _iterate(task, linear_steps.regression)


def stochastic_regression(task: Task) -> Filled:
    return _iterate(task, linear_steps.stochastic_regression)


def nearest_neighbours(task: Task, *, k: int = 5) -> Filled:
    from sklearn import config_context
    from sklearn.impute import KNNImputer

    check_count("k", k)
    features = Features(task)
    with config_context(working_memory=64):
        filled = [KNNImputer(n_neighbors=k).fit_transform(features.values) if features.targets else features.values]
    return decode_tables(task, features, filled)


def cluster_means(task: Task, *, k: int = 8) -> Filled:
    """The mean or mode of the row's k-means cluster, which is found with the gaps at their means."""
    from sklearn.cluster import KMeans

    check_count("k", k)
    x = np.column_stack([np.ones(task.table.rows), np.nan_to_num(Features(task).values)])
    clusters = KMeans(min(k, len(np.unique(x, axis=0))), random_state=_seed(task.rng)).fit_predict(x)
    return constants.fill_by_group(task, clusters)


def iterative_imputer(task: Task, *, m: int = 40) -> Filled:
    """`m` runs of scikit-learn's IterativeImputer with sample_posterior=True."""
    from sklearn.impute import IterativeImputer

    check_count("m", m)
    features = Features(task)
    imputer = partial(IterativeImputer, sample_posterior=True, skip_complete=True)
    filled = [
        imputer(random_state=_seed(task.rng)).fit_transform(features.values) if features.targets else features.values
        for _ in range(m)
    ]
    return decode_tables(task, features, filled)


def _chain(task: Task, for_numbers: Step, for_levels: Step) -> Chain:
    features = Features(task)
    steps = {Target(task, features, v): for_levels if v.categorical else for_numbers for v in features.targets}
    return Chain(task, features, steps, dispersed=False)


def _predict(task: Task, for_numbers: Step, for_levels: Step) -> Filled:
    chain = _chain(task, for_numbers, for_levels)
    return Filled(task, fill_unmodelled(task, chain.features, [chain.sweep(update=False)]))


def _iterate(task: Task, step: Step) -> Filled:
    chain = _chain(task, step, step)
    for _ in range(SWEEPS - 1):
        chain.sweep()
    return Filled(task, fill_unmodelled(task, chain.features, [chain.sweep()]))


def _forest(
    trees: int, categorical: bool, x: np.ndarray, y: np.ndarray, x_gaps: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    forest = RandomForestClassifier if categorical else partial(RandomForestRegressor, max_features=1 / 3)
    return forest(n_estimators=trees, min_samples_leaf=5, random_state=_seed(rng)).fit(x, y).predict(x_gaps)


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))

"""Steps of a chain for categories: logistic, multinomial and proportional-odds regression.

Coefficients are drawn from the normal approximation at their posterior mode. A weak prior keeps
the mode finite when a predictor separates the levels.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.special import expit, logit

from bayesimpute.classical.chain import Chain, Target
from bayesimpute.classical.features import draw_levels

SLOPE_PRECISION = 2.5**-2
INTERCEPT_PRECISION = 10.0**-2
MOST_NEWTON_STEPS = 50

Likelihood = Callable[[np.ndarray], tuple[float, np.ndarray, np.ndarray]]
"""From coefficients to the log-likelihood, its gradient and the information matrix."""


def multinomial(chain: Chain, target: Target) -> np.ndarray:
    """A draw from a multinomial logistic regression, which for two levels is the ordinary one."""
    observed, gaps = chain.split(target)
    mode, root = _fit_multinomial(chain, target, observed)
    return target.levels[draw_levels(_softmax(gaps, _draw(mode, root, chain.rng)).T, chain.rng)]


def likeliest_level(chain: Chain, target: Target) -> np.ndarray:
    observed, gaps = chain.split(target)
    return target.levels[_softmax(gaps, _fit_multinomial(chain, target, observed)[0]).argmax(axis=0)]


def ordinal(chain: Chain, target: Target) -> np.ndarray:
    """A draw from a proportional-odds regression."""
    observed, gaps = (x[:, 1:] for x in chain.split(target))
    cuts, slopes = len(target.levels) - 1, observed.shape[1]
    shares = np.bincount(target.codes).cumsum()[:-1] / len(target.codes)
    start = chain.modes.get(target, np.append(logit(shares), np.zeros(slopes)))
    prior = np.repeat([INTERCEPT_PRECISION, SLOPE_PRECISION], [cuts, slopes])
    chain.modes[target], root = _posterior_mode(ordinal_likelihood(observed, target.codes, cuts), start, prior)
    drawn = _draw(chain.modes[target], root, chain.rng)
    latent = gaps @ drawn[cuts:] + chain.rng.logistic(size=len(gaps))
    return target.levels[np.sort(drawn[:cuts]).searchsorted(latent)]


def multinomial_likelihood(x: np.ndarray, codes: np.ndarray, theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """`theta` holds the coefficients of level 1, then of level 2, and so on. Those of level 0 are zero."""
    chances = _softmax(x, theta)
    loglik = np.log(chances[codes, np.arange(len(x))].clip(1e-300)).sum()
    others, size = chances[1:], x.shape[1]
    residuals = (codes == np.arange(1, len(chances))[:, None]) - others
    information = np.empty((len(others), size, len(others), size))
    for a, b in zip(*np.triu_indices(len(others)), strict=True):
        weighted = x * np.sqrt(others[a] * (1 - others[a] if a == b else others[b]))[:, None]
        information[a, :, b] = information[b, :, a] = weighted.T @ weighted * (1 if a == b else -1)
    return loglik, (residuals @ x).ravel(), information.reshape(len(theta), -1)


def ordinal_likelihood(x: np.ndarray, codes: np.ndarray, cuts: int) -> Likelihood:
    """The coefficients are the cut points and then the slopes, with P(code <= k) = expit(cut[k] - x slopes)."""
    above, below = (np.hstack([codes[:, None] == np.arange(cuts) + shift, -x]) for shift in (0, 1))

    def likelihood(theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        high, low = np.where(codes < cuts, expit(above @ theta), 1), np.where(codes > 0, expit(below @ theta), 0)
        chance = (high - low).clip(1e-100)
        up, down = high * (1 - high) / chance, low * (1 - low) / chance
        both = -(up * down)[:, None]
        information = above.T @ (above * (up * (up - 1 + 2 * high))[:, None] + below * both)
        information += below.T @ (below * (down * (down + 1 - 2 * low))[:, None] + above * both)
        return np.log(chance).sum(), up @ above - down @ below, information

    return likelihood


def _fit_multinomial(chain: Chain, target: Target, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    prior = np.tile(np.r_[INTERCEPT_PRECISION, np.full(x.shape[1] - 1, SLOPE_PRECISION)], len(target.levels) - 1)
    start = chain.modes.get(target, np.zeros(len(prior)))
    chain.modes[target], root = _posterior_mode(partial(multinomial_likelihood, x, target.codes), start, prior)
    return chain.modes[target], root


def _softmax(x: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """The chances, with shape (levels, rows)."""
    scores = np.vstack([np.zeros(len(x)), theta.reshape(-1, x.shape[1]) @ x.T])
    odds = np.exp(scores - scores.max(axis=0))
    return odds / odds.sum(axis=0)


def _posterior_mode(likelihood: Likelihood, theta: np.ndarray, prior: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Newton's method with step halving. Also returns the upper Cholesky factor of the posterior precision."""
    best, step = -np.inf, np.zeros(len(theta))
    for _ in range(MOST_NEWTON_STEPS):
        loglik, gradient, information = likelihood(theta + step)
        height = loglik - prior @ (theta + step) ** 2 / 2
        if height < best:
            step = step / 2
            continue
        theta, best = theta + step, height
        root, gradient = cholesky(information + np.diag(prior)), gradient - prior * theta
        step = cho_solve((root, False), gradient)
        # A step of under a third of a standard error lands on the mode, because convergence is quadratic.
        if step @ gradient < 0.1:
            return theta + step, root
    return theta, root


def _draw(mode: np.ndarray, root: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return mode + solve_triangular(root, rng.standard_normal(len(mode)))

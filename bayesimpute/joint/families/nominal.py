from itertools import accumulate

from bayesimpute.joint.expression import Expr, constant, exp, log, total, uniform
from bayesimpute.joint.families.base import Exprs, LevelFamily


class Nominal(LevelFamily):
    """Multinomial logit, with the log-odds of each level against the first."""

    name = "nominal"

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(f"{level}:" for level in self.levels[1:])

    def log_density(self, y: Expr, eta: Exprs, extra: Exprs) -> Expr:
        return total(y.equals(k) * odds for k, odds in enumerate(eta, 1)) - log(1 + total(map(exp, eta)))

    def draw(self, eta: Exprs, extra: Exprs) -> Expr:
        *steps, whole = accumulate(map(exp, eta), initial=constant(1))
        place = uniform() * whole
        return total(place > step for step in steps)

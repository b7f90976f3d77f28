"""The distributions of a regression block, one in each module."""

from bayesimpute.joint.families.base import Family
from bayesimpute.joint.families.bernoulli import Bernoulli
from bayesimpute.joint.families.beta import Beta
from bayesimpute.joint.families.lognormal import Lognormal
from bayesimpute.joint.families.negbinomial import NegativeBinomial
from bayesimpute.joint.families.nominal import Nominal
from bayesimpute.joint.families.normal import Gaussian
from bayesimpute.joint.families.ordinal import Ordinal
from bayesimpute.joint.families.poisson import Poisson
from bayesimpute.joint.families.student import Student
from bayesimpute.joint.families.twopart import TwoPart

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (Gaussian, Lognormal, Student, Bernoulli, Ordinal, Nominal, Poisson, NegativeBinomial, TwoPart, Beta)
}

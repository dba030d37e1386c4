"""Exponential families: the conditional distribution of one site given the others."""

from automodels.families.base import Family
from automodels.families.binned import Binned
from automodels.families.continuous import Beta, Exponential, Gamma, TruncatedExponential
from automodels.families.discrete import Bernoulli, Binomial, Categorical, Poisson, TruncatedPoisson
from automodels.families.gaussian import HalfNormal, Normal, RootNormal, TruncatedNormal
from automodels.families.hurdle import Hurdle
from automodels.families.mixed import MixedState
from automodels.families.rounded import RoundedGamma
from automodels.families.support import Counts, Interval, Polyhedron
from automodels.families.warped import WarpedNormal

__all__ = [
    "Bernoulli",
    "Beta",
    "Binned",
    "Binomial",
    "Categorical",
    "Counts",
    "Exponential",
    "Family",
    "Gamma",
    "HalfNormal",
    "Hurdle",
    "Interval",
    "MixedState",
    "Normal",
    "Poisson",
    "Polyhedron",
    "RootNormal",
    "RoundedGamma",
    "TruncatedExponential",
    "TruncatedNormal",
    "TruncatedPoisson",
    "WarpedNormal",
]

"""Posterior sampling, and auto-models as parts of the user's PyMC models."""

from automodels.posterior.embedding import (
    add_admissible_variables,
    add_potential,
    add_prior_variables,
)
from automodels.posterior.inference_data import sample_posterior_predictive
from automodels.posterior.observed import add_observed
from automodels.posterior.pymc_model import build_pymc_model
from automodels.posterior.sampling import sample_posterior

__all__ = [
    "add_admissible_variables",
    "add_observed",
    "add_potential",
    "add_prior_variables",
    "build_pymc_model",
    "sample_posterior",
    "sample_posterior_predictive",
]

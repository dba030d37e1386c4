"""A model with too many free parameters can be declared and stored, but not fitted."""

from types import SimpleNamespace

import numpy as np
import psutil
import pymc as pm
import pytensor.tensor as pt
import pytest

import automodels as am
from automodels.data.groups import make_groups
from automodels.data.model_data import prepare_data
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.specification import parameters

FIELD = np.random.default_rng(0).integers(8, size=(14, 14))


@pytest.fixture(scope="module")
def model():
    model = am.AutoModel(am.Categorical(8), am.Lattice(radius=5))
    assert model.admissibility.size > parameters.MAX_PARAMETER_COUNT
    return model


def test_limit_counts_formula_terms_and_interactions_together(monkeypatch):
    declaration = am.autologistic(formula="1 + height").declaration
    data = prepare_data(declaration, FIELD > 3, covariates={"height": FIELD.T})
    monkeypatch.setattr(parameters, "MAX_PARAMETER_COUNT", 4)
    assert PseudoLikelihood(data, make_groups(data)).site_counts == FIELD.size
    monkeypatch.setattr(parameters, "MAX_PARAMETER_COUNT", 3)
    with pytest.raises(ValueError, match="4 free parameters, above the limit"):
        PseudoLikelihood(data, make_groups(data))


def test_large_model_can_be_printed_saved_and_evaluated(model, tmp_path):
    assert "Default priors" in str(model)
    am.save(tmp_path / "model.nc", model)
    assert am.load(tmp_path / "model.nc").model == model
    params = dict.fromkeys(model.parameter_names, 0)
    assert model.log_pseudolikelihood(FIELD, params) == pytest.approx(-FIELD.size * np.log(8))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("fit", {}),
        ("fit", {"likelihood": "exact"}),
        ("sample", {}),
        ("sample", {"likelihood": "exact"}),
        ("to_pymc", {}),
    ],
)
def test_large_model_cannot_be_fitted(model, method, options):
    with pytest.raises(ValueError, match="above the limit"):
        getattr(model, method)(FIELD, **options)


def test_large_model_cannot_be_embedded(model):
    params = dict.fromkeys(model.parameter_names, pt.dscalar())
    with pm.Model(), pytest.raises(ValueError, match="above the limit"):
        model.potential("field", FIELD, params)
    with pm.Model(), pytest.raises(ValueError, match="above the limit"):
        model.prior_variables(FIELD)


@pytest.mark.parametrize(
    ("family", "layer_count", "message"),
    [
        (am.Bernoulli(), 2000, "the default beta of 2,000 layers needs"),
        (am.Poisson(), 100, "the admissible set of 5,050 free parameters needs"),
    ],
)
def test_declaration_that_exceeds_memory_is_rejected(monkeypatch, family, layer_count, message):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**9))
    with pytest.raises(ValueError, match=message):
        am.AutoModel({f"x{index}": family for index in range(layer_count)}, None)


def test_a_centered_fit_counts_its_shifts():
    labels = np.random.default_rng(0).integers(27, size=(30, 30))
    with pytest.raises(am.InputError, match="centered=False") as error:
        am.AutoModel(am.Categorical(27), am.Lattice()).fit(labels)
    assert (error.value.code, error.value.fields["limit"]) == ("size_limit", 4000)

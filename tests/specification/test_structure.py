"""Directed and edge-weighted interaction terms, against dense matrices in plain NumPy."""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy import optimize, special
from statsmodels.discrete.discrete_model import Logit

import automodels as am
from automodels.conditionals.field_distribution import build_field_distribution
from automodels.conditionals.numeric import (
    compute_energy,
    compute_log_conditionals,
    compute_natural_parameters,
)
from automodels.constraints import AdmissibleSet
from automodels.data import chunks
from automodels.data.groups import make_groups
from automodels.data.model_data import prepare_data
from automodels.estimation.fitting import estimate_parameters
from automodels.optimization.newton import maximize_newton
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.specification.structure import BACKWARD, FORWARD, InteractionTerm, Source
from automodels.symbolic.conditionals import SymbolicFields

SHAPE = (20, 6)
RNG = np.random.default_rng(0)
FIELDS = 1.0 * (RNG.random((5, *SHAPE)) < 0.4)
HEIGHT = RNG.normal(size=SHAPE)
HORIZONTAL, VERTICAL = 0, 1
# The matrices that select each site's right and lower neighbor.
RIGHT = np.kron(np.eye(SHAPE[0]), np.eye(SHAPE[1], k=1))
BELOW = np.kron(np.eye(SHAPE[0], k=1), np.eye(SHAPE[1]))
WEIGHTS = RNG.normal(size=int(BELOW.sum()))
WEIGHTED_BELOW = np.zeros_like(BELOW)
WEIGHTED_BELOW[*am.Lattice().list_edges(SHAPE)[VERTICAL][:2]] = WEIGHTS

# The sources of the first and of the second interaction parameter, each with its matrix.
UNDIRECTED = {Source(0, HORIZONTAL, FORWARD): RIGHT, Source(0, HORIZONTAL, BACKWARD): RIGHT.T}
CASES = {
    "directed": [
        {Source(0, HORIZONTAL, BACKWARD): RIGHT.T},
        {Source(0, VERTICAL, BACKWARD): BELOW.T},
    ],
    "weighted": [
        UNDIRECTED,
        {
            Source(0, VERTICAL, FORWARD, weight_index=0): WEIGHTED_BELOW,
            Source(0, VERTICAL, BACKWARD, weight_index=0): WEIGHTED_BELOW.T,
        },
    ],
    "weighted_lag": [UNDIRECTED, {Source(0, VERTICAL, FORWARD, 1, 0): WEIGHTED_BELOW}],
}


def prepare_case(case, centered=False, formula=None):
    is_lagged = case == "weighted_lag"
    model = am.autologistic(formula=formula, centered=centered, previous=[[1e-3 * is_lagged]])
    data = prepare_data(model.declaration, FIELDS, covariates=formula and {"height": HEIGHT})
    terms = tuple(
        InteractionTerm(0, source, index)
        for index, sources in enumerate(CASES[case], data.structure.parameters.size - 2)
        for source in sources
    )
    return replace(data, structure=replace(data.structure, terms=terms, edge_weights=(WEIGHTS,)))


def compute_expected_theta(case, vector, centered=False):
    x = FIELDS.reshape(len(FIELDS), -1)
    alpha = vector[0] + (vector[1] * HEIGHT.ravel() if len(vector) == 4 else 0)
    by_lag = [x - centered * special.expit(alpha), np.vstack([np.full_like(x[0], np.nan), x[:-1]])]
    theta = alpha + sum(
        coefficient * by_lag[source.lag] @ matrix.T
        for coefficient, sources in zip(vector[-2:], CASES[case], strict=True)
        for source, matrix in sources.items()
    )
    return theta.reshape(FIELDS.shape)


def compute_expected_densities(*arguments):
    theta = compute_expected_theta(*arguments)
    return FIELDS * theta - np.log1p(np.exp(theta))


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SITES", 8)


@pytest.mark.parametrize("formula", [None, "1 + height"])
@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize("case", CASES)
class TestAgainstDenseMatrices:
    def test_numeric_and_symbolic_conditionals(self, case, centered, formula):
        data = prepare_case(case, centered, formula)
        vector = np.array([0.4, -0.3, 0.8, -0.5])[-data.structure.parameters.size :]
        theta = compute_natural_parameters(data, vector)[0]
        np.testing.assert_allclose(
            theta, compute_expected_theta(case, vector, centered), atol=1e-12
        )
        expected = compute_expected_densities(case, vector, centered)
        np.testing.assert_allclose(compute_log_conditionals(data, vector)[0], expected)
        for values in (None, [pt.as_tensor(FIELDS)]):
            fields = SymbolicFields(data, values)
            (densities,) = fields.compute_log_conditionals(list(map(pt.as_tensor, vector)))
            np.testing.assert_allclose(densities.eval(mode="FAST_COMPILE"), np.nan_to_num(expected))

    def test_fitted_pseudolikelihood(self, case, centered, formula):
        data = prepare_case(case, centered, formula)
        start = np.zeros(data.structure.parameters.size)
        result = maximize_newton(PseudoLikelihood(data, make_groups(data)), start[None])
        expected = optimize.minimize(
            lambda vector: -np.nansum(compute_expected_densities(case, vector, centered)), start
        )
        np.testing.assert_allclose(result.vectors[0], expected.x, atol=1e-4)
        assert result.derivatives.value[0] == pytest.approx(-expected.fun)
        estimates = estimate_parameters(data, make_groups(data))
        np.testing.assert_allclose(estimates.vectors[0], expected.x, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_estimates_match_logistic_regression(case):
    data = prepare_case(case)
    estimates = estimate_parameters(data, make_groups(data))
    design = np.column_stack([compute_expected_theta(case, unit).ravel() for unit in np.eye(3)])
    expected = Logit(FIELDS.ravel(), design, missing="drop").fit(disp=False)
    assert estimates.site_counts[0] == expected.nobs
    np.testing.assert_allclose(estimates.vectors[0], expected.params, atol=1e-7)
    np.testing.assert_allclose(
        estimates.information[0], -expected.model.hessian(expected.params), rtol=1e-3
    )
    if case == "directed":
        # Without a directed cycle, the pseudo-likelihood is the likelihood.
        np.testing.assert_allclose(
            np.sqrt(estimates.covariance[0].diagonal()), expected.bse, rtol=0.3
        )


@pytest.mark.parametrize("family", [am.Binomial(3), am.Categorical(3)])
@pytest.mark.parametrize("case", ["directed", "weighted"])
def test_bounded_statistics_have_no_constraints(case, family):
    structure = am.AutoModel(family, am.Lattice()).admissibility.structure
    structure = replace(
        structure, terms=prepare_case(case).structure.terms, edge_weights=(WEIGHTS,)
    )
    assert AdmissibleSet(structure, SHAPE).inequalities == ()


@pytest.mark.parametrize("case", CASES)
def test_unbounded_statistics_are_rejected(case):
    data = prepare_case(case)
    layers = am.autopoisson().declaration.layers
    data = replace(data, structure=replace(data.structure, layers=layers))
    with pytest.raises(ValueError, match=r"only for bounded statistics, but those of Poisson"):
        estimate_parameters(data, make_groups(data))


def test_energy_counts_each_weighted_edge_once():
    data, vector = prepare_case("weighted"), np.array([0.4, -0.3, 0.8])
    x = FIELDS.reshape(len(FIELDS), -1)
    expected = pytest.approx(0.4 * x.sum() + np.vdot(x @ (-0.3 * RIGHT + 0.8 * WEIGHTED_BELOW), x))
    assert compute_energy(data, vector) == expected
    energy = SymbolicFields(data).compute_energy(list(map(pt.as_tensor, vector)))
    assert energy.eval(mode="FAST_COMPILE") == expected


@pytest.mark.parametrize(
    ("case", "function", "message"),
    [
        ("directed", build_field_distribution, "a directed term of lag 0"),
        ("directed", compute_energy, "a directed term of lag 0"),
        ("weighted", build_field_distribution, "terms with edge weights"),
    ],
)
def test_unsupported_terms_are_rejected(case, function, message):
    with pytest.raises(ValueError, match=message):
        function(prepare_case(case), np.zeros(3))


def test_only_the_lagged_terms_of_a_declaration_are_directed():
    model = am.autologistic(previous=[["p"]], previous_neighbors=[["q"]])
    structure = model.admissibility.structure
    assert len(structure.terms) == 9
    assert structure.directed_terms == {term for term in structure.terms if term.source.lag}
    assert len(structure.directed_terms) == 5

"""Membership, bounds, interior points and error messages."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import automodels as am
from automodels.families import (
    Bernoulli,
    Beta,
    Gamma,
    HalfNormal,
    MixedState,
    Normal,
    Poisson,
)
from automodels.graphs import Graph

POSITIVE = MixedState(HalfNormal())
ONLY_C = [["c", 0], [0, 0]]


@pytest.mark.parametrize(
    ("family", "alpha", "beta", "reason"),
    [
        (Poisson(), None, 0.2, "never be admissible: the fixed entry 0.2, .* must be <= 0"),
        (POSITIVE, ["a", 0], ONLY_C, "never be admissible: its fixed entries violate 0 > 0"),
        (Gamma(), None, [[0, 0], [0, "e"]], r"certified .* e\[horizontal\].* must be 0 while"),
        (Normal(), None, [[0, "d"], [0, 0]], "must be 0 while the entry between x.2 and x.2 is 0"),
        (Beta(), [-2, "b"], [[0, "d"], ["d", 0]], "no values satisfy .* strictly"),
        (Normal(), ["a", 0], ONLY_C, "no values satisfy"),
    ],
)
def test_infeasible_templates_are_rejected(make_set, family, alpha, beta, reason):
    with pytest.raises(ValueError, match=reason):
        make_set(family, None, alpha, beta)


def test_ties_between_opposite_signs_are_rejected(make_set):
    layers = {"x": HalfNormal(), "y": Normal()}
    with pytest.raises(ValueError, match="no values satisfy t > 0 and t < 0"):
        make_set(layers, Graph.isolated(), {"x": "t", "y": [0, "t"]}, 0)
    with pytest.raises(ValueError, match="tied to an entry of the opposite sign"):
        make_set(layers, None, None, {"x": "t", ("x", "y"): [[0, "t"]]}, isotropic=True)


def test_infeasible_bounds_are_rejected(make_set):
    admissible_set = make_set(POSITIVE, beta=[[0, "d"], ["d", 0]], isotropic=True)
    with pytest.raises(ValueError, match="the bounds leave no admissible parameters"):
        admissible_set.with_bounds(-np.inf, [np.inf, 1, -0.25])
    with pytest.raises(ValueError, match=r"violate the bound b <= 1: b = 2"):
        admissible_set.with_bounds(-np.inf, [np.inf, 1, -0.2]).check_admissible([0, 2, -0.21])


@pytest.mark.parametrize(
    ("family", "beta", "vector", "message"),
    [
        (POSITIVE, ONLY_C, [0, -1, 0, 0], "not admissible: they violate b > 0 (b = -1)"),
        (POSITIVE, ONLY_C, [0, 0, 0, 0], "not admissible: they violate b > 0 (b = 0)"),
        (POSITIVE, ONLY_C, [np.nan, 1, 0, 0], "must be finite: a = nan"),
        (POSITIVE, ONLY_C, [0, 1], "shape (2,), not (4,)"),
        (Poisson(), "c", [0, 0, 0.5], "not admissible: they violate c[vertical] <= 0"),
        (
            POSITIVE,
            [[0, 0], ["d", 0]],
            [0, 1, -2, 0],
            "not admissible: they violate b + min(0, d[horizontal]) > 0, whose left side is -1",
        ),
        (
            Normal(),
            ONLY_C,
            [0, -1, 2, 0],
            "not certified as admissible: they violate the sufficient",
        ),
    ],
)
def test_error_names_the_violated_inequality(make_set, family, beta, vector, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        make_set(family, beta=beta).check_admissible(vector)


@pytest.mark.parametrize("family", [Bernoulli(), POSITIVE, Normal()])
def test_symbolic_membership_test_accepts_only_admissible_vectors(make_set, family):
    admissible_set, rng = make_set(family, isotropic=True), np.random.default_rng(0)
    vectors = rng.normal(size=(200, admissible_set.size)) * (
        rng.uniform(size=(200, admissible_set.size)) < 0.7
    )
    with np.errstate(all="ignore"):
        contained = admissible_set.build_membership_test(vectors).eval(mode="FAST_COMPILE")
    assert contained[(admissible_set.compute_slacks(vectors) > 0).all(axis=-1)].all()
    assert contained.any()
    assert all(map(admissible_set.is_admissible, vectors[contained]))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_step_from_a_face_to_the_interior_is_small_at_any_scale(make_set, scale):
    admissible_set = make_set(POSITIVE, isotropic=True)
    units = scale ** np.array([0, 1, 0, 1, 1, 2])
    vector = np.array([0.6, 1, 0.5, -0.5, 0.1, 0]) * units
    moved = admissible_set.move_to_interior(vector)
    assert (admissible_set.compute_slacks(moved) > 0).all()
    assert np.abs((moved - vector) / units).max() < 1e-5
    np.testing.assert_array_equal(admissible_set.move_to_interior(moved), moved)


def make_bounded_model(entry):
    return am.AutoModel(am.Bernoulli(), am.Lattice(), [entry], [["c"]], isotropic=True)


def make_field(fraction):
    return np.random.default_rng(0).random((40, 40)) < fraction


@pytest.mark.parametrize(
    ("fraction", "equivalent_entry", "on_boundary"), [(0.2, "a", False), (0.7, 0, True)]
)
def test_upper_bound_acts_as_a_fixed_entry_when_active(fraction, equivalent_entry, on_boundary):
    fit, other = (
        make_bounded_model(entry).fit(make_field(fraction)) for entry in ("a<=0", equivalent_entry)
    )
    assert_allclose(fit.vector, [0] * on_boundary + list(other.vector), atol=1e-6)
    assert bool(fit.edge) == on_boundary


def test_upper_bound_is_saved_and_restricts_the_posterior(tmp_path):
    am.save(tmp_path / "model.nc", make_bounded_model("a <= 0"))
    model = am.load(tmp_path / "model.nc").model
    assert model != make_bounded_model("a")
    assert model.is_admissible({"a": 0, "c": 1})
    assert not model.is_admissible({"a": 0.1, "c": 1})
    idata = model.sample(make_field(0.7), draws=100, tune=100, chains=1, random_seed=0, quiet=True)
    assert idata.posterior.a.max() < 0


def test_other_bounds_are_rejected():
    with pytest.raises(ValueError, match="a name is an identifier"):
        make_bounded_model("a <= 1")
    with pytest.raises(ValueError, match="only alpha takes a bound"):
        am.AutoModel(am.Bernoulli(), am.Lattice(), ["a"], [["c <= 0"]])

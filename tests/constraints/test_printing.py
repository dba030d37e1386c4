"""Inequalities as text and LaTeX."""

import numpy as np

from automodels.families import (
    Beta,
    HalfNormal,
    MixedState,
    Normal,
)
from automodels.graphs import Lattice

POSITIVE = MixedState(HalfNormal())
ONLY_C = [["c", 0], [0, 0]]


def test_directions_are_merged_under_a_running_index(make_set):
    admissible_set = make_set(POSITIVE, Lattice(radius=3))
    facet = "b + sum_k min(0, d_star[k]) + sum_k min(0, d[k]) > 0"
    assert admissible_set.format_conditions() == ("e[k] <= 0", facet)
    assert admissible_set.inequalities[0] == "e[horizontal] < 0"
    assert len(admissible_set.inequalities) == 25
    assert admissible_set.incidence_matrix.sum(axis=1).tolist() == [1] * 24 + [49]
    assert (
        admissible_set.format_conditions(latex=True)[-1]
        == r"b + \sum_k \min(0, {d^*}_{k}) + \sum_k \min(0, {d}_{k}) > 0"
    )


def test_eigenvalue_and_linear_terms_are_formatted(make_set):
    assert make_set(Normal(), beta=ONLY_C).inequalities == (
        "-b - |c[horizontal]| - |c[vertical]| > 0",
    )
    assert make_set(Normal(), Lattice(8), beta=ONLY_C).inequalities == (
        "-b - 0.5 lambda_max(c) > 0",
    )
    cooperative = make_set(Beta(), beta=[[0, "d"], ["d", 0]], isotropic=True)
    assert cooperative.inequalities == ("d < 0", "1 + a + 2.773 d > 0", "1 + b + 2.773 d > 0")


def test_labels_are_not_parsed_as_placeholders(make_set):
    terms = {"a": ["Intercept", "min_<L0>}"]}
    admissible_set = make_set(
        HalfNormal(), None, "a ~ u", 0, terms=terms, rows=np.array([[-1], [1]])
    )
    assert admissible_set.inequalities == ("a[Intercept] + min_i(a[min_<L0>}] min_<L0>}_i) > 0",)
    assert r"\text{min\_ L0 \}}" in admissible_set.format_conditions(latex=True)[0]

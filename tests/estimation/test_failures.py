"""The errors of fits that have no estimate."""

import numpy as np
import pytest
from scipy import ndimage, optimize

import automodels as am


@pytest.mark.parametrize("full", [False, True])
def test_degenerate_fields(full):
    model = am.positive_gaussian(full=full)
    with pytest.raises(am.EstimateError, match="all zero"):
        model.fit(np.zeros((20, 20)))
    with pytest.raises(am.EstimateError, match="no zero"):
        model.fit(np.random.default_rng(0).uniform(1, 2, (20, 20)))
    with pytest.raises(am.EstimateError, match="no site is observed"):
        model.fit(np.full((20, 20), np.nan))


@pytest.mark.parametrize("side", [20, 1000])
@pytest.mark.parametrize("pattern", ["halves", "checkerboard", "single site"])
def test_separation(pattern, side):
    rows, columns = np.indices((side, side))
    z = {
        "halves": columns < side // 2,
        "checkerboard": (rows + columns) % 2,
        "single site": (rows == 5) & (columns == 5),
    }[pattern]
    x = z * np.random.default_rng(0).uniform(1, 2, z.shape)
    with pytest.raises(am.EstimateError, match="separation"):
        am.positive_gaussian(isotropic=True).fit(x)


def test_separation_agrees_with_linear_programming(build_design):
    rng = np.random.default_rng(4)
    z = (rng.random((300, 5, 5)) < rng.uniform(0.1, 0.9, (300, 1, 1))).astype(float)
    failed = am.autologistic().fit(z, by="field").reason != ""
    for field, has_failed in zip(z, failed.values, strict=True):
        design = build_design(field).reshape(-1, 3)
        signed = design * (2 * field.reshape(-1, 1) - 1)
        best = optimize.linprog(-signed.sum(0), -signed, np.zeros(25), bounds=(-1, 1))
        assert has_failed == (best.fun < -1e-9 or np.linalg.matrix_rank(design) < 3)
    assert 10 < failed.sum() < 290


def test_a_single_row_does_not_identify_the_vertical_interaction(fields):
    with pytest.raises(am.EstimateError, match=r"cannot determine c\[vertical\]"):
        am.positive_gaussian().fit(fields[0, :1])


def test_a_constant_gaussian_field():
    with pytest.raises(am.EstimateError):
        am.autonormal().fit(np.full((12, 12), 2.5))


def test_one_degenerate_field_leaves_the_others_fitted(fields):
    degenerate = fields.copy()
    degenerate[2] = 0
    fit = am.positive_gaussian().fit(degenerate, by="draw")
    assert np.isnan(fit.params.a.values).tolist() == [False, False, True, False, False, False]
    assert "all zero" in fit.reason[2].item()
    assert "all zero" in fit.summary().loc[2, "a"]["note"]


def test_slow_convergence_is_not_separation():
    rng, x = np.random.default_rng(0), np.zeros(64 * 64)
    x[rng.choice(len(x), 25, replace=False)] = rng.uniform(1, 1.2, 25)
    fit = am.mixed_gamma(boundary="torus").fit(x.reshape(64, 64), priors={})
    assert (1 + fit.params.s) / fit.params.b == pytest.approx(x[x > 0].mean(), rel=0.01)


def test_a_prior_makes_the_estimate_finite():
    x = np.random.default_rng(0).uniform(1, 2, (20, 20))
    assert np.isfinite(am.positive_gaussian().fit(x, priors={}).summary()).all(axis=None)


def test_nearly_empty_fields_have_a_reason():
    x = np.zeros((4, 12, 12))
    x[1, 3, 3], x[2, 3, 3:5], x[3, 2:5, 3] = 0.01, 0.01, [0.01, 0.01, 0.02]
    assert (am.mixed_gamma().fit(x, by="field").reason != "").all()


@pytest.mark.parametrize("likelihood", ["pseudo", "exact", "coding"])
def test_a_failure_has_a_code_and_fields(likelihood):
    with pytest.raises(am.EstimateError) as caught:
        am.autologistic().fit(np.ones((6, 6)), likelihood=likelihood)
    assert caught.value.code == "constant_statistic"
    assert caught.value.fields["value"] == 1
    # Coding takes no priors, so it must not suggest them.
    assert ("priors=" in str(caught.value)) == (likelihood != "coding")


@pytest.mark.parametrize("scale", [1e-200, 1e100, 1e200])
@pytest.mark.parametrize(
    "options", [{}, {"priors": {}}, {"likelihood": "exact"}, {"likelihood": "coding"}]
)
def test_an_extreme_scale_is_named(scale, options):
    x = np.random.default_rng(0).exponential(size=(12, 12)) * scale
    with pytest.raises(am.EstimateError, match="beyond the range of float64") as caught:
        am.autoexponential().fit(x, **options)
    assert caught.value.code == "extreme_scale"
    assert caught.value.fields["scale"] == x.max()


def test_an_extreme_scale_affects_only_its_group():
    x = np.random.default_rng(0).exponential(size=(12, 12))
    fit = am.autoexponential().fit([x * 1e200, x], by="field")
    assert "beyond the range of float64" in fit.reason[0].item()
    np.testing.assert_allclose(fit.estimates.vectors[1], am.autoexponential().fit(x).vector)


@pytest.mark.parametrize("isotropic", [False, True])
def test_the_mean_of_a_centered_autonormal_is_unidentified_on_the_boundary_of_a_torus(isotropic):
    x = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(24, 24)), 2, mode="wrap")
    model = am.autonormal(boundary="torus", isotropic=isotropic)
    with pytest.raises(am.EstimateError, match=r"boundary of b - .*centered=False") as caught:
        model.fit(x)
    assert caught.value.code == "unidentified_on_boundary"
    assert caught.value.fields["parameters"] == ["a"]
    assert (
        model.replace(centered=False).fit(x).edge.item() == caught.value.fields["inequalities"][0]
    )

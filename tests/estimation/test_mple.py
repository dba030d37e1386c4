"""Maximum pseudo-likelihood estimates, against logistic regressions and SciPy."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import ndimage, optimize

import automodels as am
from automodels.pseudolikelihood import site_rows


@pytest.fixture
def fit_by_regression(build_design):
    """The four-parameter fit is a logistic regression and a closed form for b."""

    def fit(x, mask=True):
        z = np.where(np.isnan(x), np.nan, x > 0)
        design = build_design(z)
        mask = mask & ~np.isnan(z + design.sum(axis=-1))
        intercept, *c = sm.Logit(z[mask], design[mask]).fit(disp=0, tol=1e-12).params
        b = z[mask].sum() / (2 * np.sum(x[mask] ** 2))
        return [intercept - np.log(np.pi / (4 * b)) / 2, b, *c]

    return fit


def test_agrees_with_logistic_regression(fields, fit_by_regression):
    fit = am.positive_gaussian().fit(fields[0])
    np.testing.assert_allclose(fit.vector, fit_by_regression(fields[0].values), rtol=1e-7)
    assert list(fit.summary().index) == ["a", "b", "c[horizontal]", "c[vertical]"]


def test_missing_sites_and_their_neighbors_give_no_conditional(fields, fit_by_regression):
    x = fields[0].values.copy()
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    model = am.positive_gaussian()
    np.testing.assert_allclose(model.fit(x).vector, fit_by_regression(x), rtol=1e-7)
    np.testing.assert_array_equal(model.fit(np.ma.masked_invalid(x)).vector, model.fit(x).vector)


def test_a_fixed_boundary_is_conditioned_on(fields, fit_by_regression):
    inner = np.pad(np.ones((46, 38), bool), 1)
    fit = am.positive_gaussian(boundary="fixed").fit(fields[0])
    np.testing.assert_allclose(fit.vector, fit_by_regression(fields[0].values, inner), rtol=1e-7)


def test_blocks_keep_their_true_neighbors(fields, fit_by_regression):
    fit = am.positive_gaussian().fit(fields[0], blocks=(22, 20))
    assert dict(fit.params.sizes) == {"block_y": 2, "block_x": 2, "direction": 2}
    block = np.zeros((48, 40), bool)
    block[22:44, :20] = True
    np.testing.assert_allclose(
        fit.summary().loc[22, 0]["estimate"], fit_by_regression(fields[0].values, block), rtol=1e-7
    )


def test_pooling_maximizes_the_sum_over_fields(fields):
    model = am.positive_gaussian()

    def compute_loss(v):
        params = {"a": v[0], "b": np.exp(v[1]), "c": v[2:]}
        return -sum(model.log_pseudolikelihood(field, params) for field in fields.values)

    best = optimize.minimize(compute_loss, [0, 1, 0.5, 0.5]).x
    np.testing.assert_allclose(
        model.fit(fields).vector, [best[0], np.exp(best[1]), *best[2:]], atol=1e-4
    )


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_the_fit_is_equivariant_under_a_change_of_units(fields, unit):
    model = am.positive_gaussian()
    plain, scaled = model.fit(fields[0]), model.fit(fields[0] * unit)
    assert scaled.params.b * unit**2 == pytest.approx(plain.params.b)
    assert scaled.params.a + np.log(unit) == pytest.approx(plain.params.a)
    np.testing.assert_allclose(scaled.stderr.c, plain.stderr.c, rtol=1e-4)


def test_a_lattice_as_a_graph_gives_the_same_estimates(fields):
    graph = am.Graph.from_lattice(am.Lattice(), (48, 40))
    on_graph = am.positive_gaussian(full=True, graph=graph).fit(fields[0].values.ravel())
    on_lattice = am.positive_gaussian(full=True).fit(fields[0])
    xr.testing.assert_allclose(on_graph.params, on_lattice.params, atol=1e-6)


def test_a_start_from_a_subsample_does_not_change_the_estimate(monkeypatch):
    x = np.cumsum(np.random.default_rng(7).normal(size=(90, 90)), axis=1).clip(0)
    full_data = am.mixed_gaussian().fit(x)
    monkeypatch.setattr(site_rows, "BATCH_ROWS", 1000)
    subsampled = am.mixed_gaussian().fit(x)
    assert subsampled.edge.item() == full_data.edge.item() != ""
    np.testing.assert_allclose(subsampled.vector, full_data.vector, atol=1e-4)


def test_clustered_counts_put_an_autopoisson_on_the_boundary():
    rng = np.random.default_rng(5)
    counts = rng.poisson(np.kron(rng.gamma(2, size=(8, 8)), np.ones((4, 4))))
    fit = am.autopoisson(isotropic=True).fit(counts)
    assert fit.params.c == 0
    assert fit.params.a == pytest.approx(np.log(counts.mean()))
    assert np.isnan(fit.stderr.c)
    assert np.isfinite(fit.stderr.a)
    assert "edge" in fit.summary().loc["c", "note"]


@pytest.mark.parametrize("model", [am.positive_gaussian(full=True), am.autonormal()])
def test_a_boundary_estimate_is_a_local_maximum(model):
    rng = np.random.default_rng(6)
    x = np.maximum(ndimage.gaussian_filter(rng.normal(size=(40, 40)), 2) * 5, 0)
    fit = model.fit(x)
    assert fit.edge.item()
    assert model.is_admissible(fit.params, x.shape)
    best, admissible_set = model.log_pseudolikelihood(x, fit.params), fit.model_data.admissible_set
    for _ in range(100):
        inside = admissible_set.constrain_values(rng.normal(size=len(fit.vector)))
        nearby = fit.model_data.structure.parameters.to_dataset(0.999 * fit.vector + 0.001 * inside)
        assert model.log_pseudolikelihood(x, nearby) < best + 1e-6


@pytest.fixture(scope="module")
def covariates():
    rng = np.random.default_rng(0)
    return xr.Dataset(
        {
            "height": (("y", "x"), rng.uniform(1, 3, (30, 20))),
            "soil": ("x", rng.choice(["clay", "loam", "sand"], 20)),
            "wind": ("time", rng.normal(size=5)),
        }
    )


def test_formula_agrees_with_logistic_regression(covariates):
    model = am.autologistic(formula="1 + wind + np.log(height) + soil", isotropic=True)
    truth = {"a": [-1, 0.5, 1, 0.3, -0.3], "c": 0.3}
    z = model.simulate(truth, covariates=covariates, sweeps=40, random_seed=0)
    assert z.dims == ("time", "y", "x")
    fit = model.fit(z, covariates=covariates)

    neighbor_sum = sum(z.shift({dim: by}, fill_value=0) for dim in "xy" for by in (1, -1))
    table = covariates.assign(z=z, neighbor_sum=neighbor_sum).to_dataframe()
    columns = [table.wind, np.log(table.height), table.soil == "loam", table.soil == "sand"]
    design = np.column_stack([np.ones(len(table)), *columns, table.neighbor_sum])
    np.testing.assert_allclose(fit.vector, sm.Logit(table.z, design).fit(disp=0).params, atol=1e-6)
    assert fit.params.a_term.values.tolist()[:3] == ["Intercept", "wind", "np.log(height)"]
    assert (abs(fit.vector - [*truth["a"], 0.3]) < 4 * fit.summary().stderr).all()
    assert fit.simulate(sweeps=5).shape == z.shape


def test_admissibility_is_required_at_every_site(covariates):
    model = am.AutoModel(am.MixedState(am.HalfNormal()), am.Lattice(), ["a", "b ~ 1 + height"], 0)
    assert model.is_admissible({"a": 0, "b": [3.1, -1]}, covariates=covariates)
    assert not model.is_admissible({"a": 0, "b": [2.9, -1]}, covariates=covariates)


def test_new_covariates_are_encoded_as_in_the_fit(covariates):
    model = am.autologistic(formula="1 + soil")
    z = np.broadcast_to(covariates.soil == "sand", (30, 20)).copy()
    z ^= np.random.default_rng(1).random(z.shape) < 0.1
    fit = model.fit(z, covariates=covariates)
    on_sand = fit.simulate((30, 20), covariates={"soil": "sand"}, sweeps=20, random_seed=0)
    assert on_sand.mean() > 0.8
    with pytest.raises(ValueError, match="category 'peat'"):
        fit.simulate((30, 20), covariates={"soil": "peat"}, sweeps=1)


def test_invalid_covariates_are_named(covariates):
    z = np.random.default_rng(2).integers(2, size=(30, 20))
    with pytest.raises(ValueError, match="uses 'slope'"):
        am.autologistic(formula="slope").fit(z, covariates=covariates)
    with pytest.raises(ValueError, match=r"log\(height - 2\) is nan at y="):
        am.autologistic(formula="log(height - 2)").fit(z, covariates=covariates)
    with pytest.raises(am.EstimateError, match="collinear"):
        am.autologistic(formula="height + I(2 * height)").fit(z, covariates=covariates)


class TestPreviousField:
    model = am.autologistic(previous=[["p"]], previous_neighbors=[["q"]])
    truth = {"a": -2, "c": [0.3, 0.2], "p": 1, "q": [0.1, 0.9, 0.2, 0.2]}

    @pytest.fixture(scope="class")
    @classmethod
    def series(cls):
        return cls.model.simulate(cls.truth, (30, 30), steps=20, sweeps=20, random_seed=0)

    def fit_reference(self, z, times):
        def shift_field(**shift):
            return z.shift(shift, fill_value=0)

        before = [shift_field(time=1, **{dim: by}) for dim in "xy" for by in (-1, 1)]
        columns = [
            z * 0 + 1,
            shift_field(x=1) + shift_field(x=-1),
            shift_field(y=1) + shift_field(y=-1),
            shift_field(time=1),
            *before,
        ]
        design = np.stack([column.values[times].ravel() for column in columns], axis=-1)
        return sm.Logit(z.values[times].ravel(), design).fit(disp=0).params

    def test_recovers_the_lagged_interactions(self, series):
        fit = self.model.fit(series)
        np.testing.assert_allclose(fit.vector, self.fit_reference(series, np.s_[1:]), atol=1e-6)
        truth = np.hstack(list(self.truth.values()))
        assert (abs(fit.vector - truth) < 4 * fit.summary().stderr).all()

    def test_a_missing_time_breaks_the_lag(self, series):
        days = pd.date_range("2020-01-01", periods=20)
        incomplete = series.assign_coords(time=days).drop_isel(time=[7, 8])
        times = [time for time in range(1, 20) if time not in (7, 8, 9)]
        np.testing.assert_allclose(
            self.model.fit(incomplete).vector, self.fit_reference(series, times), atol=1e-6
        )


def test_a_lattice_with_a_time_axis_treats_a_missing_time_as_unobserved():
    model = am.autologistic(offsets=[(0, 0, 1), (0, 1, 0), (1, 0, 0)])
    z = model.simulate({"a": -1, "c": 0.4}, (12, 14, 16), sweeps=20, random_seed=0)
    z = z.assign_coords(time=np.arange(12))
    np.testing.assert_allclose(
        model.fit(z.drop_isel(time=5)).vector, model.fit(z.where(z.time != 5)).vector
    )

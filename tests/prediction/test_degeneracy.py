import numpy as np
import pytest
from scipy import ndimage, special

import automodels as am
from automodels.exceptions import DegeneracyError


def make_patchy_motion(shape, seed=0):
    """Return smooth patches with noise, whose pseudo-likelihood estimate is supercritical."""
    rng = np.random.default_rng(seed)
    latent = ndimage.gaussian_filter(rng.normal(size=shape), 4, axes=(-2, -1))
    is_moving = latent / latent.std() + 0.2 * rng.normal(size=shape) > 0.4
    return abs(rng.normal(size=shape)) * is_moving


def test_degenerate_fit_raises_but_can_be_inspected():
    motion = make_patchy_motion((96, 96))
    fit = am.positive_gaussian().fit(motion)
    fraction = np.mean(motion == 0)
    with pytest.raises(
        DegeneracyError, match=rf"share of zeros.* {fraction:.3g} in the data.*fit_gen"
    ):
        fit.simulate((48, 48), random_seed=0)
    unchecked = fit.model.simulate(fit.params, motion.shape, random_seed=0)
    assert abs((unchecked == 0).mean() - fraction) > 0.2
    assert not fit.check(sweeps=200, random_seed=0).resembles


@pytest.mark.parametrize("fractions", [[0.01], [0.05, 0.95]], ids=["blank", "right on average"])
def test_another_phase_raises_even_if_the_replicates_match(fractions):
    rng = np.random.default_rng(0)
    fit = am.autologistic().fit(rng.random((96, 96)) < 0.5)
    values = 1.0 * (rng.random((1, len(fractions), 96, 96)) < np.reshape(fractions, (-1, 1, 1)))
    with pytest.raises(DegeneracyError, match="fit_generator"):
        fit.degeneracy_test.check_fields(values, fit.model_data)


def test_series_that_dies_out_raises_although_some_observed_fields_are_empty():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(24, 40, 40)), 4)
    series = noise > 0.3 * noise.std()
    series[-2:] = False
    # Without immigration, a series from an empty start stays empty.
    model = am.AutoModel(am.Bernoulli(), am.Lattice(), [-6], 0, previous=[["p"]])
    with pytest.raises(DegeneracyError, match="share of zeros is 0.9.*fit_generator"):
        model.fit(series).simulate(random_seed=0)


def test_only_the_degenerate_group_is_nan():
    noise = np.random.default_rng(0).normal(size=(96, 96)).clip(0)
    fit = am.positive_gaussian().fit(np.stack([noise, make_patchy_motion((96, 96))]), by="field")
    with pytest.warns(UserWarning, match="1 of 2 estimates are NaN; at field=1"):
        fields = fit.simulate(random_seed=0)
    assert fields.isnull().mean(["y", "x"]).values.tolist() == [0, 1]


def test_large_component_is_not_drawn_from_a_degenerate_distribution():
    motion = make_patchy_motion((96, 96))
    fit = am.positive_gaussian().fit(motion)
    incomplete = np.full(motion.shape, np.nan)
    incomplete[::48] = motion[::48]
    with pytest.raises(DegeneracyError, match=r"connected missing sites.*fit_generator.*fill\(\)"):
        fit.impute(incomplete, draws=2, random_seed=0)
    with pytest.warns(UserWarning, match="grossly unlike"):
        assert fit.predict(incomplete, draws=10, random_seed=0)["mean"][24].isnull().all()


def test_new_covariates_may_produce_fields_unlike_the_data():
    model, u = am.autologistic(formula="u"), np.random.default_rng(0).normal(size=(30, 30))
    data = model.simulate({"a": [-1, 1], "c": 0.4}, u.shape, covariates={"u": u}, random_seed=0)
    fit = model.fit(data, covariates={"u": u})
    assert fit.simulate(covariates={"u": u + 4}, random_seed=0).mean() > 0.9


@pytest.mark.parametrize("coupling", [0.5, 1.5])
def test_small_fields_from_the_model_pass(coupling):
    model = am.autologistic(isotropic=True, boundary="torus")
    truth = {"a": -2 * coupling, "c": coupling}
    for seed, field in enumerate(model.simulate(truth, (12, 12), draws=10, random_seed=0)):
        assert model.fit(field).simulate(random_seed=seed).notnull().all()


def test_observed_growth_is_forecast():
    model = am.AutoModel(am.Bernoulli(), am.Lattice(), ["a"], 0, previous=[["p"]])
    fit = model.fit(model.simulate({"a": -4, "p": 8}, (40, 40), steps=6, random_seed=0))
    forecast = fit.forecast(30, draws=10, random_seed=0)[:, -1]
    a, p = fit.vector
    expected = fit.model_data.load_values()[0, -1].mean()
    for _ in range(30):
        expected = expected * special.expit(a + p) + (1 - expected) * special.expit(a)
    assert abs(forecast.mean() - expected) < 4 * 0.5 / np.sqrt(forecast.size)


def test_divergent_forecast_raises_and_max_steps_passes(data_dir):
    storm = am.read_data(data_dir / "rain" / "test_stageiv_xyt.nc").data.load()
    fit = am.rainfall(time="past").fit(storm)
    with pytest.raises(DegeneracyError, match=r"at most steps=\d+") as error_info:
        fit.forecast(24, draws=2, random_seed=0)
    steps = error_info.value.fields["max_steps"]
    assert f"at most steps={steps};" in str(error_info.value)
    means = fit.forecast(steps, draws=2, random_seed=1).mean(["draw", "y", "x"])
    assert means.max() < 1.5 * storm.mean(["y", "x"]).max()


def test_fit_between_two_phases_raises(data_dir):
    video = am.read_video(data_dir / "video" / "tree.avi", time_range=(0, 2))
    fit = am.positive_gaussian().fit(am.motion.residual_flow(video)[:3].load())
    with pytest.raises(DegeneracyError, match="share of zeros is 0.9.* and 0.7"):
        fit.simulate((96, 96), random_seed=0)


def test_series_that_drifts_from_its_data_raises():
    series = np.repeat(make_patchy_motion((1, 64, 64)) > 0, 12, axis=0)
    series ^= np.random.default_rng(0).random(series.shape) < 0.02
    model = am.AutoModel(am.Bernoulli(), am.Lattice(), [-3], 0, previous=[["p"]])
    fit = model.fit(series)
    with pytest.raises(DegeneracyError, match="drifts away.*fit_generator"):
        fit.forecast(60, draws=2, random_seed=0)
    assert fit.forecast(1, draws=2, random_seed=0).notnull().all()

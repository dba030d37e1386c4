import numpy as np
import pytest
import xarray as xr
from scipy import ndimage, stats

import automodels as am

DRAWS = 48


def make_normal_fields(count, shape=(48, 64), seed=0):
    """Return standard normal fields that are correlated farther along rows than along columns."""
    noise = np.random.default_rng(seed).normal(size=(count, *shape))
    fields = ndimage.gaussian_filter(noise, (0, 1, 2.5), mode="wrap")
    return (fields / fields.std() + 0.4 * noise[:, ::-1]) / np.sqrt(1.16)


def make_rain(count, **options):
    return np.maximum(make_normal_fields(count, **options) - 0.3, 0) ** 2


def compute_correlation(fields, lag, axis):
    shifted = np.roll(fields, lag, axis)
    return np.corrcoef(fields[:, lag:, lag:].ravel(), shifted[:, lag:, lag:].ravel())[0, 1]


@pytest.fixture(scope="module")
def scene():
    """Maps whose left quarter is a still background."""
    maps = make_rain(12)
    maps[:, :, :16] = 0
    return maps, am.fit_generator(maps, quiet=True)


def test_draws_match_new_fields_from_the_source_of_the_data(capsys):
    fit = am.fit_generator(make_rain(16))
    assert fit.method in capsys.readouterr().out
    drawn, expected = fit.simulate(draws=DRAWS, random_seed=1).values, make_rain(200, seed=1)
    # The tolerances are those that the manual states for textures.
    assert (drawn == 0).mean() == pytest.approx(stats.norm.cdf(0.3), abs=0.05)
    quantiles = [np.quantile(fields[fields > 0], [0.5, 0.99]) for fields in (drawn, expected)]
    assert quantiles[0] == pytest.approx(quantiles[1], rel=0.15)
    correlations = np.array(
        [
            [compute_correlation(np.cbrt(f), lag, axis) for lag in (1, 2, 4, 8) for axis in (1, 2)]
            for f in (drawn, expected)
        ]
    )
    assert abs(correlations[0] - correlations[1]).mean() < 0.05


def test_a_still_background_stays_still_at_every_shape(scene):
    maps, fit = scene
    assert (fit.simulate(draws=DRAWS, random_seed=1)[..., :12] > 0).mean() < 0.02
    mirrored = fit.simulate((96, 128), draws=8, random_seed=1).values
    assert max((mirrored[..., :12] > 0).mean(), (mirrored[..., -12:] > 0).mean()) < 0.02
    for fields in (mirrored, fit.simulate((20, 40), draws=4 * DRAWS, random_seed=1)):
        assert (fields == 0).mean() == pytest.approx((maps == 0).mean(), abs=0.05)


def test_a_saved_generator_gives_the_same_draws_and_likelihood(scene, tmp_path):
    maps, fit = scene
    am.save(tmp_path / "generator.nc", fit.model, fit)
    loaded = am.load(tmp_path / "generator.nc").fit
    for shape in (None, (70, 30)):
        assert loaded.simulate(shape, random_seed=1).equals(fit.simulate(shape, random_seed=1))
    assert loaded.method == fit.method
    assert loaded.n_sites == maps.size
    energy = loaded.model.energy(maps, loaded.params, covariates=loaded.covariates)
    assert loaded.log_likelihood == pytest.approx(energy)


def test_the_choice_and_the_draws_do_not_depend_on_units(scene):
    maps, fit = scene
    scaled = am.fit_generator(maps * 2.0**-30, quiet=True).simulate(random_seed=1) * 2.0**30
    assert np.isclose(scaled, fit.simulate(random_seed=1), rtol=1e-3).mean() > 0.95


@pytest.mark.parametrize(
    ("transform", "is_in_support"),
    [
        (lambda z: z > 0.5, lambda x: np.isin(x, (0, 1))),
        (lambda z: np.floor(np.exp(z)), lambda x: (x >= 0) & (x == x.round())),
        (lambda z: np.exp(z), lambda x: x > 0),
        (lambda z: 1e6 * z, np.isfinite),
    ],
)
def test_the_family_follows_the_support(transform, is_in_support):
    maps = transform(make_normal_fields(8)).astype(float)
    drawn = am.fit_generator(maps, quiet=True).simulate(draws=DRAWS, random_seed=1).values
    assert is_in_support(drawn).all()
    assert stats.ks_2samp(drawn.ravel(), maps.ravel()).statistic < 0.05


def test_empty_dry_and_incomplete_maps_are_ordinary_input():
    maps = np.full((60, 48, 64), np.nan)
    maps[::6] = make_rain(10)
    maps[6] = 0
    maps[np.random.default_rng(0).random(maps.shape) < 0.2] = np.nan
    outside = np.broadcast_to(np.arange(64) > 57, (48, 64))
    coords = {"lat": np.linspace(50, 40, 48), "lon": np.arange(64.0)}
    data = xr.DataArray(maps, coords, ("time", "lat", "lon"))
    fit = am.fit_generator(data, outside=outside, quiet=True)
    arguments = {"covariates": fit.covariates, "outside": outside}
    log_likelihood = fit.model.log_pseudolikelihood(data, fit.params, **arguments)
    assert fit.log_likelihood == pytest.approx(log_likelihood)
    drawn = fit.simulate(draws=DRAWS, random_seed=1)
    assert np.array_equal(drawn.lat, data.lat)
    assert np.array_equal(drawn.isnull().any("draw"), outside)
    expected = (maps[..., :58] == 0).sum() / np.isfinite(maps[..., :58]).sum()
    assert (drawn[..., :58] == 0).mean() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(("count", "smoothing"), [(2, 0), (10, 3)])
def test_a_covariate_has_its_true_effect_on_the_draws(count, smoothing):
    height = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=(48, 64)), smoothing)
    height /= height.std()
    maps = make_normal_fields(count) - 3 * height
    fit = am.fit_generator(maps, formula="height", covariates={"height": height}, quiet=True)
    means = [
        fit.simulate(covariates={"height": height + shift}, draws=DRAWS, random_seed=1).mean()
        for shift in (0, 1)
    ]
    # The data has about 100 independent values per map, so the slope has a standard error of 0.07.
    assert means[1] - means[0] == pytest.approx(-3, abs=0.28)


def test_dry_maps_do_not_remove_the_rain_from_the_draws():
    maps = make_rain(20, shape=(24, 32))
    maps[4:] = 0
    drawn = am.fit_generator(maps, quiet=True).simulate(draws=400, random_seed=1).values
    standard_error = stats.sem(maps.mean(axis=(1, 2)))
    assert drawn.mean() == pytest.approx(maps.mean(), abs=standard_error)


@pytest.mark.parametrize(
    ("maps", "pattern"),
    [
        (np.zeros((3, 20, 20)), "20 of them non-zero"),
        (np.full((3, 20, 20), np.nan), "at least 50 observed values"),
        (make_normal_fields(1, (4, 4)), "at least 50 observed values"),
        (np.full((3, 20, 20), 2.5), "2 distinct values"),
        (255.0 * (make_normal_fields(1) > 0), "only the values 0 and 255"),
        (np.sign(make_normal_fields(1)), "only the values -1 and 1"),
    ],
)
def test_insufficient_data_is_rejected_with_the_requirement(maps, pattern):
    with pytest.raises(am.InputError, match=pattern):
        am.fit_generator(maps)


@pytest.mark.parametrize(("count", "arguments"), [(1, {}), (6, {}), (6, {"steps": 3})])
def test_another_shape_keeps_the_direction_of_a_descending_axis(count, arguments):
    noise = np.random.default_rng(0).normal(size=(count, 48, 64))
    maps = sum(np.roll(noise, (shift, shift), (1, 2)) for shift in range(4))
    maps += 2 * np.linspace(1, -1, 48)[:, None] * (count > 1)
    data = xr.DataArray(maps, {"y": np.linspace(50, 40, 48)}, ("time", "y", "x"))
    fit = am.fit_generator(data, temporal=bool(arguments), quiet=True)
    drawn = fit.simulate((60, 70), draws=4, random_seed=1, **arguments).values
    diagonal = np.var(drawn[..., 1:, 1:] - drawn[..., :-1, :-1])
    antidiagonal = np.var(drawn[..., 1:, :-1] - drawn[..., :-1, 1:])
    # The data has 2 and 8.
    assert 2 * diagonal < antidiagonal


def test_a_layout_extends_beside_a_mask_and_a_covariate_of_each_field():
    maps, outside = make_rain(6), np.broadcast_to(np.arange(48)[:, None] < 4, (48, 64))
    maps[:, :, :16] = 0
    wind = np.arange(6.0).reshape(6, 1, 1)
    arguments = {"formula": "wind", "covariates": {"wind": wind}, "outside": outside}
    fit = am.fit_generator(maps, quiet=True, **arguments)
    assert "no layout" not in fit.method
    for covariates in (None, {"wind": np.full((40, 64), 2.0)}):
        drawn = fit.simulate((40, 64), draws=8, covariates=covariates, random_seed=1).values
        assert np.isfinite(drawn).all()
        assert 5 * (drawn[..., :12] > 0).mean() < (drawn[..., 20:] > 0).mean()

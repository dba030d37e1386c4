import numpy as np
import pytest
import xarray as xr
from scipy import ndimage, stats

import automodels as am

MODEL = am.positive_gaussian()


def make_crops(shape, sigma, seed=0):
    noise = np.random.default_rng(seed).standard_normal(shape)
    return np.maximum(ndimage.gaussian_filter(noise, sigma, mode="wrap"), 0)


@pytest.fixture(scope="module")
def anisotropic():
    """Fields whose dependence differs between the axes and between the diagonals."""
    noise = np.random.default_rng(0).standard_normal((4, 48, 48))
    values = np.maximum(noise + np.roll(noise, (1, 1), (1, 2)) + np.roll(noise, 1, 2), 0)
    return xr.DataArray(values, {"y": range(48), "x": range(48)}, ("time", "y", "x"))


def test_equality_of_fields_of_different_sizes(draw_field, fit):
    result = am.equality_test(MODEL, fit, draw_field((90, 200), seed=2, b=3.6))
    assert result.pvalue < 1e-6
    assert result.effect.difference["b"] == pytest.approx(-0.6, abs=3 * result.effect.stderr["b"])
    with pytest.raises(ValueError, match="different models"):
        am.equality_test(am.positive_gaussian(isotropic=True), fit, draw_field())


def test_different_units_are_rejected(anisotropic):
    with pytest.raises(ValueError, match="units=mm and the second units=m,"):
        am.equality_test(
            MODEL,
            anisotropic.assign_attrs(units="mm"),
            (anisotropic / 1000).assign_attrs(units="m"),
        )


@pytest.mark.parametrize("priors", [None, {"b": am.Prior("Normal", mu=1, sigma=0.01)}])
def test_crop_equals_its_fit(priors):
    crops = make_crops((100, 16, 48), (0, 1.5, 1.5))
    result = am.equality_test(MODEL, MODEL.fit(crops, priors=priors), crops)
    assert result.statistic == pytest.approx(0, abs=1e-8)


def test_labeled_axes_may_have_any_order_and_direction(anisotropic):
    model, renamed = am.positive_gaussian(neighbors=8), anisotropic.rename(y="u", x="v")
    for first, second in [
        (anisotropic, anisotropic.transpose("x", "time", "y")),
        (anisotropic, anisotropic.sortby("y", ascending=False)),
        (renamed, renamed.transpose("time", "v", "u")),
        (renamed.transpose("time", "v", "u"), model.fit(renamed)),
    ]:
        assert am.equality_test(model, first, second).statistic == pytest.approx(0, abs=1e-6)
    assert am.equality_test(model, anisotropic.values, anisotropic.values[:, ::-1]).pvalue < 1e-6


def test_unmatched_axes_are_rejected(anisotropic):
    model, renamed = am.positive_gaussian(neighbors=8), anisotropic.rename(y="u", x="v")
    descending, transposed = (
        anisotropic.sortby("y", ascending=False),
        anisotropic.transpose(..., "x", "y"),
    )
    for first, second, message in [
        (descending, descending.values, "descends"),
        (transposed.values, transposed, "has no names"),
        (model.fit(renamed), model.fit(renamed.transpose("time", "v", "u")), "transpose"),
    ]:
        with pytest.raises(ValueError, match=message):
            am.equality_test(model, first, second)
    assert am.equality_test(MODEL, descending, descending.values).pvalue > 0.999


def test_different_methods_or_encodings_are_rejected(anisotropic):
    with pytest.raises(ValueError, match="one likelihood="):
        am.equality_test(MODEL, MODEL.fit(anisotropic[0], likelihood="coding"), anisotropic[0])
    model = am.positive_gaussian(formula="1 + center(x)")
    with pytest.raises(ValueError, match="own covariates"):
        am.equality_test(model, anisotropic[..., :30], anisotropic[..., 10:])
    model = am.positive_gaussian(formula="1 + x")
    assert am.equality_test(model, anisotropic[..., :40], anisotropic[..., 5:]).pvalue > 0.001


def test_arguments_without_effect_are_rejected(anisotropic):
    fit = MODEL.fit(anisotropic)
    with pytest.raises(TypeError, match="likelihood= has no effect"):
        am.equality_test(MODEL, fit, fit, likelihood="exact")
    with pytest.raises(ValueError, match="different models"):
        am.equality_test(am.mixed_gamma(), fit, fit)
    with pytest.raises(ValueError, match="outside="):
        am.compare({"first": fit, "second": fit}, outside=anisotropic[0] > 1)
    with pytest.raises(ValueError, match="covariates= has no effect"):
        am.compare({"first": MODEL, "second": MODEL}, anisotropic, covariates={"z": anisotropic})


def test_successive_and_overlapping_parts_of_a_stationary_series_have_nominal_size():
    series = make_crops((25, 24, 24, 24), (0, 1, 1, 1))
    for second in (np.s_[12:], np.s_[6:18]):
        pvalues = [am.equality_test(MODEL, clip[:12], clip[second]).pvalue for clip in series]
        assert np.less(pvalues, 0.05).sum() <= stats.binom.ppf(0.999, len(series), 0.05)


def test_errors_name_the_offset(gaussian_field):
    model, field, offset = am.autonormal(), gaussian_field, 1e8
    with pytest.raises(am.EstimateError, match="subtract an offset"):
        am.equality_test(model, field + offset, field.T + offset)
    with pytest.raises(ValueError, match="subtract an offset"):
        model.sample(field + offset)

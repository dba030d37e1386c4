import numpy as np
import pytest
import xarray as xr
from scipy import ndimage, stats

import automodels as am
from automodels import equality_test, isotropy_test, linear_test, stationarity_test

MODEL = am.positive_gaussian()


def draw_independent(shape, seed=0):
    return np.maximum(np.random.default_rng(seed).standard_normal(shape), 0)


def test_intervals_have_nominal_coverage(draw_field):
    table = MODEL.fit(draw_field((64, 64), 1000), by="draw").summary()
    truth = np.tile([0.6, 3, 0.5, 0.5], 1000)
    covered = ((table.lower < truth) & (truth < table.upper)).groupby("parameter").mean()
    assert covered.between(*np.divide(stats.binom.interval(0.9999, 1000, 0.95), 1000)).all()


def test_intervals_have_nominal_coverage_under_misspecification():
    noise = np.random.default_rng(0).standard_normal((300, 96, 96))
    smooth = ndimage.gaussian_filter(noise, 2, axes=(1, 2), mode="wrap")
    fields = xr.DataArray(np.maximum(smooth, 0), dims=("draw", "y", "x"))
    table, truth = MODEL.fit(fields, by="draw").summary(), np.tile(MODEL.fit(fields).vector, 300)
    covered = ((table.lower < truth) & (truth < table.upper)).groupby("parameter").sum()
    assert covered.min() >= stats.binom.ppf(0.001 / 4, 300, 0.95)


def test_copies_of_a_frame_add_no_information(draw_field, fit):
    copies = MODEL.fit(draw_field().expand_dims(time=20))
    np.testing.assert_allclose(copies.summary().stderr, fit.summary().stderr, rtol=0.3)


def test_standard_errors_are_equivariant_to_transposition_and_scale(draw_field, fit):
    other = MODEL.fit(1000 * draw_field().values.T).summary().stderr.values
    np.testing.assert_allclose(
        other[[0, 1, 3, 2]][1:] * [1e6, 1, 1], fit.summary().stderr[1:], 1e-5
    )


def test_pvalues_under_true_hypotheses_are_uniform(draw_field):
    fields = draw_field((96, 96), 120, seed=1)
    fits = [MODEL.fit(field) for field in fields.values]
    pvalues = [
        isotropy_test(MODEL, fields, by="draw").pvalue,
        linear_test(MODEL.fit(fields, by="draw"), "a = 0.6, b = 3, c = 0.5").pvalue,
        [stationarity_test(MODEL, field, blocks=48).pvalue for field in fields.values],
        [equality_test(MODEL, *pair).pvalue for pair in zip(fits[::2], fits[1::2], strict=True)],
    ]
    assert min(stats.kstest(values, "uniform").pvalue for values in pvalues) > 0.001


def test_boundary_sites_of_a_crop_do_not_cause_rejection():
    noise = np.random.default_rng(0).standard_normal((400, 24, 96))
    smooth = ndimage.gaussian_filter(noise, 1.5, axes=(1, 2), mode="wrap")
    crops = np.maximum(smooth, 0)
    with_boundary = linear_test(
        MODEL.fit(crops), "c[horizontal] = c[vertical]"
    ).effect.estimate.item()
    isotropy = isotropy_test(MODEL, crops)
    assert abs(with_boundary) > 4 * isotropy.effect.stderr.item()
    assert isotropy.pvalue > 0.01
    assert stationarity_test(MODEL, crops, blocks=24).pvalue > 0.01
    assert equality_test(MODEL, crops[:200], crops[200:, :12, :40]).pvalue > 0.01


def test_isotropy_is_rejected_with_the_difference_as_effect(draw_field):
    result = isotropy_test(MODEL, draw_field(c=[0.9, 0.2]))
    estimate, stderr = result.effect.loc["c[horizontal] - c[vertical]"]
    assert abs(estimate - 0.7) < 3 * stderr
    assert result.df == 1
    assert result.pvalue < 1e-6
    assert "Rejected at the 5% level" in str(result)


@pytest.mark.parametrize(
    ("options", "df"),
    [
        ({"neighbors": 8}, 2),
        ({"radius": 2}, 12 - 5),
        ({"full": True}, 1 + 3 + 1),
        ({"offsets": [(0, 1), (1, 0), (0, 2)]}, 1),
    ],
)
def test_isotropy_compares_only_directions_of_equal_length(options, df):
    assert isotropy_test(am.positive_gaussian(**options), draw_independent((100, 100))).df == df


def test_isotropy_never_compares_time_with_space():
    model = am.positive_gaussian(offsets=[(1, 0, 0), (0, 1, 0), (0, 0, 1)])
    (compared,) = isotropy_test(model, draw_independent((8, 30, 30))).effect.index
    assert "time" not in compared


def test_isotropy_is_invariant_to_rotation():
    model, field = am.positive_gaussian(full=True), draw_independent((60, 60))
    pvalues = [isotropy_test(model, np.rot90(field, turns)).pvalue for turns in range(3)]
    np.testing.assert_allclose(pvalues, pvalues[0], rtol=1e-3)


def test_isotropy_needs_a_lattice_with_directional_parameters():
    with pytest.raises(ValueError, match="isotropic=False"):
        isotropy_test(am.positive_gaussian(isotropic=True), draw_independent((30, 30)))
    graph = am.Graph.from_lattice(am.Lattice(), (30, 30))
    with pytest.raises(ValueError, match="needs a lattice"):
        isotropy_test(am.positive_gaussian(graph=graph), draw_independent(900))


def test_many_restrictions_with_few_windows_have_nominal_size():
    fields = draw_independent((260, 32, 32))
    fields[:60] = np.maximum(ndimage.uniform_filter1d(fields[:60] - 0.4, 4), 0)
    result = isotropy_test(am.positive_gaussian(radius=3), fields, by="field")
    # At the 1% level the power against smoothing along one axis is at least a half.
    assert (result.pvalue[:60] < 0.01).sum() >= stats.binom.ppf(0.001, 60, 0.5)
    assert (result.pvalue[60:] < 0.05).sum() <= stats.binom.ppf(0.999, 200, 0.05)
    assert "too few independent windows" in str(result)


def test_hypothesis_on_the_boundary_has_nominal_size():
    counts = np.random.default_rng(0).poisson(2.0, (200, 40, 40))
    fits = am.autopoisson().fit(counts, by="field")
    result = linear_test(fits, "c = 0")
    assert (fits.edge != "").mean() > 0.5
    assert stats.kstest(result.pvalue, "uniform").pvalue > 0.001
    assert "boundary of the admissible set" in str(result)


def test_interval_endpoint_has_a_pvalue_of_five_percent(fit):
    assert linear_test(fit, f"b = {fit.summary().upper['b']}").pvalue == pytest.approx(0.05)


def test_the_lake_is_not_isotropic_and_the_rapids_are_not_stationary(data_dir):
    def read_flow(name):
        video = am.read_video(data_dir / "video" / name)[:9]
        return am.motion.residual_flow(video, camera="static").load()

    lake = isotropy_test(MODEL, read_flow("boats_input.mp4")[:, 128:238, 20:300])
    assert lake.pvalue < 0.001
    assert lake.effect.estimate.item() > 0
    assert stationarity_test(MODEL, read_flow("brink_30_320x180.mp4")).pvalue < 0.001

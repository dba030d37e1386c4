import numpy as np
import pytest
import xarray as xr

import automodels as am
from automodels.presets.selection import PRESETS, infer_family


@pytest.mark.parametrize(
    ("family", "draw"),
    [
        ("bernoulli", lambda rng, n: rng.integers(2, size=n)),
        ("truncated-poisson", lambda rng, n: rng.poisson(2, n)),
        ("normal", lambda rng, n: rng.normal(5, 1, n)),
        ("normal", lambda rng, n: rng.integers(3, 256, n)),
        ("beta", lambda rng, n: rng.beta(2, 3, n)),
        ("mixed-beta", lambda rng, n: rng.normal(0.5, 0.4, n).clip(0, 1)),
        ("positive-gaussian", lambda rng, n: rng.normal(0, 1, n).clip(0)),
        ("mixed-gamma", lambda rng, n: rng.gamma(0.5, 3, n) * rng.integers(2, size=n)),
        ("mixed-gaussian", lambda rng, n: rng.normal(0, 1, n) * rng.integers(2, size=n)),
    ],
)
def test_family_is_inferred_from_the_values(family, draw):
    assert infer_family(draw(np.random.default_rng(0), 2000))[0] == family


def test_a_fraction_of_zeros_is_rounded_to_neither_none_nor_all():
    values = np.random.default_rng(0).gamma(2, 100, 1000)
    for zero_count, expected in [(5, "0.5% of"), (997, "99.7% of")]:
        assert expected in infer_family(np.where(np.arange(1000) < zero_count, 0, values))[1]


RAIN = np.random.default_rng(0).gamma(0.5, 3, (40, 40)) * (np.arange(40) % 2)
GRAPH = am.Graph.from_edges([(0, 1), (1, 2)])
NORMAL = np.random.default_rng(0).normal(5, 1, (10, 10))


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (None, {}, am.positive_gaussian()),
        (None, {"family": "binomial", "largest": 7, "radius": 2}, am.autobinomial(7, radius=2)),
        (RAIN > 0, {"neighbors": 8, "formula": "x"}, am.autologistic(neighbors=8, formula="x")),
        (RAIN, {"isotropic": True}, am.mixed_gamma(isotropic=True)),
        (RAIN, {"step": 0.1}, am.mixed_gamma(step=0.1)),
        (RAIN, {"for_prediction": True}, am.rainfall()),
        (RAIN, {"for_prediction": True, "previous": True}, am.rainfall(time="past")),
        (xr.DataArray(RAIN, attrs={"measure": "normal_flow"}), {}, am.mixed_gaussian()),
        (NORMAL, {}, am.autonormal(boundary="fixed")),
        (NORMAL, {"centered": False}, am.autonormal(centered=False)),
        (NORMAL[0, :3], {"graph": GRAPH}, am.autonormal(graph=GRAPH)),
    ],
)
def test_the_selected_model_equals_the_named_one(data, options, expected):
    assert am.select_model(data, **options).model == expected


@pytest.mark.parametrize(
    ("options", "code", "text"),
    [
        ({"family": "gauss"}, "unknown_family", "one of positive-gaussian"),
        ({"family": "binomial"}, "missing_argument", "needs largest=N"),
        ({"family": "normal", "largest": 3}, "unused_argument", "largest= does not apply"),
        ({"family": "beta", "step": 0.1}, "unused_argument", "step= does not apply"),
        ({"neighbors": 6}, "invalid_neighbors", "4 or 8"),
        ({"neighbors": 8, "radius": 2}, "unused_argument", "radius= does not apply"),
        ({"graph": GRAPH, "boundary": "torus"}, "unused_argument", "lie on a graph"),
    ],
)
def test_contradictory_options_are_rejected(options, code, text):
    with pytest.raises(am.InputError, match=text) as caught:
        am.select_model(RAIN, **options)
    assert caught.value.code == code


def test_inferred_settings_are_logged_with_python_keywords(caplog):
    with caplog.at_level("INFO", "automodels"):
        am.select_model(NORMAL)
    assert "The family is normal" in caplog.text
    assert "centered=False changes that" in caplog.text


@pytest.mark.parametrize("family", PRESETS)
def test_only_parameters_of_the_model_are_described(family):
    options = {"largest": 3} if family == "binomial" else {}
    selected = am.select_model(RAIN, family=family, previous="rainfall" not in family, **options)
    assert set(selected.describe_parameters()) <= set(selected.model.parameter_names)


@pytest.mark.parametrize("code", [9, 255])
def test_masked_and_excluded_values_do_not_select_the_family(code):
    labels = np.random.default_rng(0).integers(2, size=(12, 12))
    mask = np.arange(12) < 2 + np.zeros((12, 1))
    coded = np.where(mask, code, labels)
    assert am.select_model(coded).family != "bernoulli"
    assert am.select_model(np.ma.array(coded, mask=mask)).family == "bernoulli"
    assert am.select_model(coded, outside=mask).family == "bernoulli"


@pytest.mark.parametrize("family", ["binomial", "truncated-poisson"])
@pytest.mark.parametrize("largest", [0, 2.5, 10**6])
def test_invalid_maximum_count_names_the_keyword(family, largest):
    with pytest.raises(am.InputError) as inner_error:
        am.Binomial(largest)
    with pytest.raises(am.InputError, match=f"^largest={largest} ") as error:
        am.select_model(family=family, largest=largest)
    assert error.value.fields == inner_error.value.fields | {"name": "largest"}

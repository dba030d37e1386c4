import numpy as np
import pytest

import automodels as am

MODELS = {
    "isotropic": am.positive_gaussian(isotropic=True),
    "four": am.positive_gaussian(),
    "eight": am.positive_gaussian(neighbors=8),
}


@pytest.mark.parametrize("criterion", ["bic", "aic", "cv"])
def test_worst_model_ranks_last_significantly(fields, criterion):
    table = am.compare(MODELS, fields[:2], criterion=criterion)
    assert table.index[-1] == "isotropic"
    assert table.difference.iloc[-1] < -2 * table.difference_stderr.iloc[-1] < 0


def test_standard_error_matches_the_standard_deviation_over_fields(fields):
    pair = {name: MODELS[name] for name in ("isotropic", "four")}
    rows = [am.compare(pair, x).loc["isotropic"] for x in fields]
    std = np.std([row.difference for row in rows], ddof=1)
    reported = np.sqrt(np.mean([row.difference_stderr**2 for row in rows]))
    assert abs(np.log(reported / std)) < 3.5 / np.sqrt(2 * len(rows))


def test_models_are_scored_on_the_same_sites(fields):
    x = fields[0].copy()
    x[10, 10] = np.nan
    table = am.compare({name: model.fit(x) for name, model in MODELS.items()})
    assert (table.n_sites == 64 * 64 - 9).all()
    assert table.index[0] == "four"


def test_different_data_or_atoms_are_rejected(fields):
    fits = {str(n): am.positive_gaussian().fit(fields[n]) for n in range(2)}
    with pytest.raises(ValueError, match="same data"):
        am.compare(fits)
    with pytest.raises(ValueError, match="point masses"):
        am.compare({"mixed": am.positive_gaussian(), "plain": am.autonormal()}, fields[0])


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_comparison_is_invariant_to_the_order_of_the_models(criterion):
    points = np.random.default_rng(0).random((2, 1500, 2))
    near, unrelated = (am.autologistic(graph=am.Graph.nearest_neighbors(p, 4)) for p in points)
    z = np.sin(9 * points[0]).sum(axis=1) + np.random.default_rng(1).normal(size=1500) > 0
    models = {"near": near, "unrelated": unrelated}
    one, other = (
        am.compare(dict(order(models.items())), z, criterion=criterion)
        for order in (list, reversed)
    )
    assert one.equals(other)


def test_results_are_invariant_to_an_offset(gaussian_field):
    model, field, offset = am.autonormal(), gaussian_field, 1e8

    def compute_results(data):
        table = am.compare({"full": model, "isotropic": am.autonormal(isotropic=True)}, data)
        value = model.log_pseudolikelihood(data, model.fit(data).params)
        return [*table.values.ravel(), value, am.stationarity_test(model, data, blocks=16).pvalue]

    np.testing.assert_allclose(compute_results(field + offset), compute_results(field), rtol=1e-5)

"""Besag's coding estimates and test, against statsmodels and his published analysis."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats

import automodels as am

TRUTH = {"a": -1.2, "c": [0.7, 0.5]}


def test_each_coding_is_a_logistic_regression():
    model = am.autologistic(boundary="torus")
    z = model.simulate(TRUTH, (20, 20), random_seed=0).values
    sums = [np.roll(z, 1, axis) + np.roll(z, -1, axis) for axis in (1, 0)]
    table = am.coding_estimates(model, z)
    test = am.coding_test(model.replace(isotropic=True), model, z)
    for color in (0, 1):
        mask = np.indices(z.shape).sum(axis=0) % 2 == color
        full, tied = (
            sm.Logit(z[mask], sm.add_constant(np.stack(columns, axis=-1)[mask])).fit(disp=0)
            for columns in (sums, [sum(sums)])
        )
        np.testing.assert_allclose(table.loc[color].estimate, full.params, atol=1e-6)
        np.testing.assert_allclose(table.loc[color].stderr, full.bse, rtol=1e-4)
        assert test.pvalue[color] == pytest.approx(
            stats.chi2.sf(2 * (full.llf - tied.llf), 1), 1e-4
        )
    average = table.estimate.groupby("parameter", sort=False).mean()
    np.testing.assert_allclose(model.fit(z, likelihood="coding").vector, average)


def test_besags_f_ratios_for_the_wheat(data_dir):
    plots = pd.read_csv(data_dir / "lattice/mercer.wheat.uniformity.txt", sep="\t")
    grain = plots.pivot_table("grain", "row", "col").to_numpy()
    first, second = (
        am.autonormal(neighbors=count, boundary="fixed", centered=False) for count in (4, 8)
    )
    test = am.coding_test(first, second, grain)
    np.testing.assert_allclose(sorted(test.statistic), [0.059, 0.898, 1.068, 1.222], atol=5e-4)
    assert (test.df == 2).all()
    assert (test.denominator_df == test.n_sites - 5).all()


def test_models_that_are_not_nested_are_rejected():
    z = am.autologistic().simulate(TRUTH, (20, 20), random_seed=5)
    diagonal = am.autologistic(offsets=[(1, 1), (1, -1)])
    with pytest.raises(ValueError, match="not a special case"):
        am.coding_test(am.autologistic(isotropic=True), diagonal, z)
    with pytest.raises(ValueError, match="more parameters"):
        am.coding_test(am.autologistic(neighbors=8), am.autologistic(), z)

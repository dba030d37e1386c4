"""Each sentence of the report follows from the numbers beside it."""

import numpy as np
import pytest
import xarray as xr

import automodels as am
from automodels.report.diagnostics import run_diagnostics

from .helpers import find_numbers, make_report


def test_the_isotropy_sentence_agrees_with_the_table_and_with_its_pvalue():
    model, rng = am.autologistic(), np.random.default_rng(0)
    outcomes, opposite_sign_count = set(), 0
    for coupling in np.linspace(0, 0.5, 30):
        noise = rng.normal(size=(14, 15))
        data = xr.DataArray(noise[:, 1:] + coupling * noise[:, :-1] > 0, dims=("y", "x"))
        report = make_report(model, data, "bernoulli")
        result = run_diagnostics(report, ["Isotropy"])["Isotropy"]
        pattern = r"is # in the table.*without the border, it is # \(95% interval # to #\).*p . #"
        tabulated, refitted, lower, upper, pvalue = find_numbers(pattern, result.evidence)
        assert tabulated == pytest.approx(report.fit.vector @ [0, 1, -1], abs=0.005)
        assert lower < refitted < upper
        assert (lower < 0 < upper) == (pvalue >= 0.05) == (result.outcome == "holds")
        outcomes.add(result.outcome)
        opposite_sign_count += tabulated * refitted < 0
    assert outcomes == {"holds", "fails"}
    assert opposite_sign_count


def test_a_joint_pvalue_is_not_shown_beside_the_interval_of_one_difference(fields):
    data = xr.DataArray(fields, dims=("time", "y", "x"))
    report = make_report(am.positive_gaussian(neighbors=8), data)
    evidence = run_diagnostics(report, ["Isotropy"])["Isotropy"].evidence
    assert "interval" not in evidence
    assert "all 2 differences" in evidence


def test_only_a_misspecified_model_fails_the_diagnostics():
    model, rng = am.positive_gaussian(), np.random.default_rng(0)
    field = model.simulate({"a": 0, "b": 3, "c": 0.3}, (96, 96), sweeps=30, random_seed=2)
    results = run_diagnostics(make_report(model, field))
    assert {result.outcome for result in results.values()} == {"holds"}
    for topic, scale in (
        ("Stationarity", np.where(np.arange(96) < 48, 1, 2)),
        ("Fit", rng.lognormal(size=field.shape)),
    ):
        assert run_diagnostics(make_report(model, field * scale), [topic])[topic].outcome == "fails"

"""The immutable result of the estimators."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import automodels as am
from automodels.estimation.estimates import restore_failures


@pytest.fixture(scope="module")
def estimates(fields):
    return am.positive_gaussian().fit(fields[:3] * [[[1]], [[0]], [[1]]], by="draw").estimates


def test_no_array_can_be_modified(estimates):
    for array in vars(estimates).values():
        with pytest.raises(ValueError, match="read-only"):
            array[0] = array[1]


def test_a_new_failure_removes_the_numbers_of_its_group(estimates):
    failed = replace(estimates, failures=restore_failures(["first", "second", ""]))
    assert failed.reasons.tolist() == ["first", "second", ""]
    assert np.isnan(failed.vectors).all(axis=1).tolist() == [True, True, False]
    assert np.isnan(failed.covariance[0]).all()
    np.testing.assert_array_equal(failed.site_counts, 48 * 40)
    assert estimates.is_fitted.tolist() == [True, False, True]
    with pytest.raises(am.EstimateError, match="first"):
        failed.raise_if_failed()


def test_where_selects_whole_groups(estimates, fields):
    other = am.positive_gaussian().fit(fields[3:], by="draw").estimates
    merged = estimates.where(estimates.is_fitted, other)
    assert merged.is_fitted.all()
    for name in ("vectors", "covariance", "dof"):
        first, second = getattr(estimates, name), getattr(other, name)
        np.testing.assert_array_equal(getattr(merged, name), [first[0], second[1], first[2]])


def test_failures_can_be_pickled(estimates):
    restored = pickle.loads(pickle.dumps(estimates))
    assert restored.reasons.tolist() == estimates.reasons.tolist()
    assert restored.failures[1].code == "constant_statistic"

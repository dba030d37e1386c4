"""The factors of a formula are validated before its design matrix is built."""

import numpy as np
import pytest

from .samples import (
    FIELD,
    U,
    V,
    make_independent_model,
)


@pytest.mark.parametrize("formula", ["C(u // 40)", "C(u // 40):v", "C(1 * (u // 40))"])
def test_unseen_level_is_rejected(formula):
    fit = make_independent_model(formula).fit(FIELD, covariates={"u": U, "v": V})
    assert "2]" in fit.params.a_term.values[-1]
    with pytest.raises(
        ValueError, match=r"has the category 3, but the fitted categories are \[0, 1, 2\]"
    ):
        fit.predict(covariates={"u": U + 40, "v": V})


def test_value_outside_the_declared_levels_is_rejected():
    with pytest.raises(ValueError, match="takes the value 2, not in its levels"):
        make_independent_model("C(u, levels=[0, 1])").fit(FIELD, covariates={"u": U // 40})


@pytest.mark.parametrize("formula", ["C(id)", "name", "C(u):C(v)", "poly(u, 100000)"])
def test_too_many_columns_are_rejected_before_allocation(formula):
    identifiers = np.arange(90_000).reshape(300, 300)
    covariates = {"id": identifiers, "name": identifiers.astype(str)}
    covariates |= {"u": identifiers // 300, "v": identifiers % 300}
    with pytest.raises(ValueError, match="free parameters, above the limit"):
        make_independent_model(formula).fit(identifiers % 2, covariates=covariates)


def test_covariate_stays_numeric_or_categorical_as_in_the_fit():
    model, codes = make_independent_model("u"), U // 40
    with pytest.raises(ValueError, match="categorical in the fit, but is now numeric"):
        model.fit(FIELD, covariates={"u": codes.astype(str)}).predict(covariates={"u": codes})
    with pytest.raises(ValueError, match="numeric in the fit, but is now categorical"):
        model.fit(FIELD, covariates={"u": codes}).predict(covariates={"u": codes.astype(str)})


@pytest.mark.parametrize("formula", ["I((u > 0) + (v > 0))", "C(u + v)"])
def test_sum_of_booleans_is_rejected(formula):
    with pytest.raises(ValueError, match="adds two booleans"):
        make_independent_model(formula).fit(FIELD, covariates={"u": U > 60, "v": V > 60})


@pytest.mark.parametrize("formula", ["len(u):v + `len(u)`", "`len(u)` + len(u):v"])
def test_quoted_name_does_not_hide_a_disallowed_call_with_the_same_text(formula):
    with pytest.raises(ValueError, match=r"contains 'len\(u\)', but may only use"):
        make_independent_model(formula)

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import automodels as am
from automodels.report import formatting

from .helpers import find_numbers


@given(st.floats(0.049, 0.051))
def test_a_pvalue_is_not_rounded_across_the_level(pvalue):
    assert (find_numbers("#", formatting.format_pvalue(pvalue))[0] < 0.05) == (pvalue < 0.05)


@given(st.floats(-3, 3), st.floats(0, 2), st.floats(0, 2))
def test_a_printed_interval_contains_the_printed_estimate(estimate, below, above):
    row = {"estimate": estimate, "stderr": 1, "lower": estimate - below, "upper": estimate + above}
    text, _, interval = formatting.format_estimate(row)
    lower, upper = find_numbers("# to #", interval)
    assert lower <= float(text) <= upper


def test_notes_are_printed_and_only_a_missing_standard_error_is_called_missing(cli):
    counts = np.random.default_rng(0).poisson(np.repeat([1, 5], 200).reshape(20, 20))
    np.save("counts.npy", counts)
    printed = cli("fit", "counts.npy", "--family", "poisson", "--isotropic").out
    assert re.search(r"^c: on the edge of .*; no standard error\.$", printed, re.MULTILINE)
    row = am.autopoisson(isotropic=True).fit(counts).summary().loc["c"]
    interval = find_numbers(r"\n +c +\S+ +n/a +# to #", printed)
    assert interval == pytest.approx([row.lower, row.upper], abs=(row.upper - row.lower) / 40)
    assert formatting.format_note({"note": "competing", "stderr": 0.1}) == "competing"

"""The entries of an interaction matrix that can be non-zero."""

import numpy as np

from automodels.families import (
    Gamma,
    Normal,
)
from automodels.specification.sign_rules import find_admissible_entries


def test_admissible_entries():
    class WithoutInfimum(Normal):
        has_infimum = False

    assert find_admissible_entries(Gamma(), Normal()).all()
    assert find_admissible_entries(Gamma(), WithoutInfimum()).tolist() == [
        [False, True],
        [False, False],
    ]
    assert (
        find_admissible_entries(WithoutInfimum(), WithoutInfimum()).tolist() == np.eye(2).tolist()
    )

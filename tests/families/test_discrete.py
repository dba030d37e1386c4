import numpy as np

import automodels as am


def test_a_quantile_of_zero_is_not_negative():
    assert not np.signbit(am.Bernoulli().quantile(0.1, np.array([0.0]))).any()

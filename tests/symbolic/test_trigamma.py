"""The numba implementation of the trigamma function."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy import special


def test_the_trigamma_function_compiles():
    x, values = pt.dvector(), np.array([-2.3, -0.5, 1e-3, 1.0, 7.9, 300.0])
    compiled = pytensor.function([x], pt.tri_gamma(x), mode="NUMBA")
    np.testing.assert_allclose(compiled(values), special.polygamma(1, values), rtol=1e-10)

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

from automodels.compiler.elementwise import ElementwiseFunction

POSITIVE = np.r_[np.geomspace(1e-150, 1e300, 2000), np.linspace(0, 30, 2000), np.inf, np.nan]
REAL_LINE = np.r_[POSITIVE, -POSITIVE, np.linspace(-750, 750, 1000), 1e-310]


@pytest.mark.parametrize(
    ("names", "x", "atol"),
    [
        ("log log1p exp expm1 sigmoid softplus erfc erfcx", REAL_LINE, 1e-300),
        ("gammaln digamma tri_gamma", POSITIVE, 2e-14),
    ],
)
def test_kernels_match_numpy_and_scipy(names, x, atol):
    function = ElementwiseFunction(
        lambda inputs: [getattr(pt, name)(inputs[0]) for name in names.split()], 1
    )
    expected = np.hstack([function([part]) for part in np.array_split(x, 20)])
    assert_allclose(function([x], compiled=True), expected, rtol=2e-13, atol=atol)


def test_log_and_exp_are_accurate_to_machine_precision():
    x = np.r_[np.linspace(0.3, 3, 100_000), 1 + np.geomspace(1e-15, 0.1, 1000)]
    function = ElementwiseFunction(
        lambda x: [pt.log(x[0]), pt.exp(x[0]), pt.expm1((x[0] - 1) / 6)], 1
    )
    assert_allclose(function([x]), [np.log(x), np.exp(x), np.expm1((x - 1) / 6)], rtol=1e-15)

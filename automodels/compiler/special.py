"""Special functions for numba, without branches or library calls so that loops vectorize.

Call them from a kernel compiled with ``error_model="numpy"``; they are always inlined. They take
float64 and are accurate to about 1e-14.
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from automodels.compiler.intrinsics import from_bits, inlined, sum_series, to_bits, where


@inlined
def _multiply_add(a: float, b: float, c: float) -> float:
    return sum_series(a, (c, b))


# Logarithms and exponentials.

_LOG_2 = math.log(2)
# The high part ends in zero bits, so its product with an exponent is exact.
_LOG_2_HIGH, _LOG_2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_ONE_BITS = np.float64(1).view(np.uint64)
_SQRT_HALF_BITS = np.sqrt(0.5).view(np.uint64)
_TWO_52_BITS = np.float64(2**52).view(np.uint64)
_MANTISSA_MASK = np.uint64(2**52 - 1)
# Adding it rounds to an integer, and leaves that plus two exponent biases in the low bits.
_ROUNDING_BIAS = 1.5 * 2**52 + 2 * 1023


def _economize_series(series: list[float], domain: list[float], terms: int) -> tuple[float, ...]:
    """Shorten a power series on an interval, by dropping its highest Chebyshev terms."""
    chebyshev = Polynomial(series).convert(domain, Chebyshev)
    return tuple(chebyshev.truncate(terms).convert(kind=Polynomial).coef.tolist())


_ARTANH_SERIES = (2.0, *_economize_series([2 / (2 * n + 3) for n in range(12)], [0, 0.0295], 7))
_EXPM1_SERIES = (
    1.0,
    *_economize_series([1 / math.factorial(n + 2) for n in range(15)], [-0.347, 0.347], 11),
)


@inlined
def _log_of_normal(x: float) -> float:
    """Return log(x) for a finite x of at least 2**-1022."""
    shifted = to_bits(x) + (_ONE_BITS - _SQRT_HALF_BITS)
    exponent = from_bits((shifted >> np.uint64(52)) | _TWO_52_BITS) - (2.0**52 + 1023)
    mantissa = from_bits((shifted & _MANTISSA_MASK) + _SQRT_HALF_BITS)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return _multiply_add(ratio, sum_series(ratio * ratio, _ARTANH_SERIES), exponent * _LOG_2)


@inlined
def log(x: float) -> float:
    """Return the natural logarithm."""
    subnormal = x < 2.0**-1022
    value = _log_of_normal(where(subnormal, x * 2.0**54, x))
    correction = where(subnormal, where(x > 0, -54 * _LOG_2, where(x == 0, -np.inf, np.nan)), 0.0)
    return where(x < np.inf, value + correction, x)


@inlined
def log1p(x: float) -> float:
    """Return log(1 + x)."""
    rounded = 1.0 + x
    rounding_error = (x - (rounded - 1.0)) / rounded
    return log(rounded) + where(rounding_error == rounding_error, rounding_error, 0.0)


@inlined
def _reduce_exp(x: float) -> tuple[float, float]:
    """Return (n + _ROUNDING_BIAS, r) with exp(x) = 2**n (1 + r)."""
    x = where(x < -746.0, -746.0, x)
    x = where(x > 710.0, 710.0, x)
    rounded = _multiply_add(x, 1 / _LOG_2, _ROUNDING_BIAS)
    exponent = rounded - _ROUNDING_BIAS
    reduced = _multiply_add(exponent, -_LOG_2_LOW, _multiply_add(exponent, -_LOG_2_HIGH, x))
    return rounded, reduced * sum_series(reduced, _EXPM1_SERIES)


@inlined
def exp(x: float) -> float:
    """Return the exponential."""
    rounded, reduced = _reduce_exp(x)
    # Two factors, of half the exponent each, reach the subnormals and infinity.
    half = to_bits(rounded) >> np.uint64(1) << np.uint64(52)
    first, second = from_bits(half), from_bits((to_bits(rounded) << np.uint64(52)) - half)
    return _multiply_add(reduced, first, first) * second


@inlined
def expm1(x: float) -> float:
    """Return exp(x) - 1."""
    rounded, reduced = _reduce_exp(x)
    return where(rounded == _ROUNDING_BIAS, reduced, exp(x) - 1.0)


@inlined
def sigmoid(x: float) -> float:
    """Return 1 / (1 + exp(-x))."""
    return 1.0 / (1.0 + exp(-x))


@inlined
def softplus(x: float) -> float:
    """Return log(1 + exp(x))."""
    return where(x > 0, x, 0.0) + log1p(exp(-abs(x)))


# The gamma function and its derivatives: Stirling's series, after eight steps of the recurrence
# when x < 8. The steps pair up, since (x + i)(x + 7 - i) = x (x + 7) + i (7 - i).

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798)
_GAMMALN_SERIES = tuple(b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1))
_DIGAMMA_SERIES = tuple(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))
_HALF_LOG_2_PI = math.log(2 * math.pi) / 2


@inlined
def gammaln(x: float) -> float:
    """Return log(Gamma(x)) for x >= 0, and NaN below."""
    y, pair = where(x < 8, x + 8.0, x), x * (x + 7.0)
    steps = where(x < 8, pair * (pair + 6.0) * (pair + 10.0) * (pair + 12.0), 1.0)
    inverse = 1.0 / y
    series = inverse * sum_series(inverse * inverse, _GAMMALN_SERIES)
    value = (y - 0.5) * (_log_of_normal(y) - 1.0) + (_HALF_LOG_2_PI - 0.5) + series - log(steps)
    return where(x < 0, np.nan, value)


@inlined
def digamma(x: float) -> float:
    """Return the derivative of `gammaln` for x >= 0, and NaN below."""
    y, pair = where(x < 8, x + 8.0, x), x * (x + 7.0)
    outer, inner = pair * (pair + 6.0), (pair + 10.0) * (pair + 12.0)
    steps = (4.0 * x + 14.0) * ((pair + 3.0) * inner + (pair + 11.0) * outer) / (outer * inner)
    inverse = 1.0 / y
    series = inverse * (0.5 + inverse * sum_series(inverse * inverse, _DIGAMMA_SERIES))
    return where(x < 0, np.nan, log(y) - series - where(x < 8, steps, 0.0))


@inlined
def trigamma(x: float) -> float:
    """Return the derivative of `digamma` for x >= 0, and NaN below."""
    y, pair = where(x < 8, x + 8.0, x), x * (x + 7.0)
    square = (2.0 * x + 7.0) ** 2
    a, b, c, d = 1.0 / pair, 1.0 / (pair + 6.0), 1.0 / (pair + 10.0), 1.0 / (pair + 12.0)
    steps = a * (square * a - 2.0) + b * (square * b - 2.0) + c * (square * c - 2.0)
    steps += d * (square * d - 2.0)
    inverse = 1.0 / y
    series = 1.0 + inverse * (0.5 + inverse * sum_series(inverse * inverse, _BERNOULLI))
    return where(x < 0, np.nan, inverse * series + where(x < 8, steps, 0.0))


# The error function, by Weideman's rational series for the Faddeeva function.


def _compute_weideman_series(terms: int) -> tuple[float, tuple[float, ...]]:
    scale = math.sqrt(terms / math.sqrt(2))
    angles = np.arange(1 - 2 * terms, 2 * terms) * np.pi / (2 * terms)
    squares = (scale * np.tan(angles / 2)) ** 2
    values = np.exp(-np.minimum(squares, 700)) * (scale**2 + squares)
    orders = range(1, terms + 1)
    return scale, tuple(math.fsum(values * np.cos(n * angles)) / (2 * terms) for n in orders)


_ERFCX_SCALE, _ERFCX_SERIES = _compute_weideman_series(40)
_INVERSE_SQRT_PI = 1 / math.sqrt(math.pi)


@inlined
def _erfcx_of_positive(x: float) -> float:
    inverse = 1.0 / (_ERFCX_SCALE + x)
    series = sum_series(2.0 * _ERFCX_SCALE * inverse - 1.0, _ERFCX_SERIES)
    return inverse * (_INVERSE_SQRT_PI + inverse * series)


@inlined
def erfcx(x: float) -> float:
    """Return exp(x**2) erfc(x)."""
    value = _erfcx_of_positive(abs(x))
    return where(x < 0, 2.0 * exp(x * x) - value, value)


@inlined
def erfc(x: float) -> float:
    """Return 1 - erf(x)."""
    value = _erfcx_of_positive(abs(x)) * exp(-x * x)
    return where(x < 0, 2.0 - value, value)

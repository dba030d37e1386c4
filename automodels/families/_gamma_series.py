"""Sums of k^power exp(-decay k) over the positive integers k, which have no closed form.

The nodes of a sum are consecutive integers at first; then their spacing, which is their weight,
grows smoothly. Where the terms vary slowly both are trapezoid rules for the same integral, so they
agree to about twelve digits, and the cost is logarithmic in the width of the distribution.
"""

import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.gradient import grad_not_implemented
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.tensor.elemwise import Elemwise
from scipy import special

from automodels.utils.kernel_cache import jit_with_cache

_GROWTH, _ONSET, _ONSET_WIDTH = 0.125, 16.0, 2.0
_NEGLIGIBLE_LOG_TERM = -40.0
# Above this power the distribution is too narrow for sparse nodes, so the sums start at its mode.
_NARROW_PEAK_POWER = 30.0
_LINEAR_SEARCH_LENGTH = 64
_MAX_COUNT = 2.0**52


def _build_nodes() -> tuple[np.ndarray, np.ndarray]:
    index = np.arange(800.0)
    exponential, onset = np.exp(_GROWTH * (index - _ONSET)), (index - _ONSET) / _ONSET_WIDTH
    gate, gate_derivative = special.ndtr(onset), np.exp(-(onset**2) / 2) / math.sqrt(2 * math.pi)
    spacings = 1 + exponential * (_GROWTH * gate + gate_derivative / _ONSET_WIDTH)
    return index + exponential * gate, np.log(spacings)


_DISTANCES, _LOG_SPACINGS = _build_nodes()


@jit_with_cache(nogil=True)
def _find_mode(decay: float, power: float) -> float:
    below = max(np.floor(power / decay), 1.0)
    return below + 1 if power * math.log1p(1 / below) > decay else below


@jit_with_cache(nogil=True)
def _sum_from(decay: float, power: float, mode: float, start: float, direction: float) -> Any:
    """Sum from `start` onwards the terms times 1, u, v, uu, uv and vv, all relative to the mode."""
    total = u1 = v1 = uu = uv = vv = 0.0
    for node in range(len(_DISTANCES)):
        k = start + direction * _DISTANCES[node]
        if k < 0.5:
            break
        u = mode - k
        v = math.log(k / mode) if k < mode / 2 else math.log1p(-u / mode)
        log_term = power * v + decay * u + _LOG_SPACINGS[node]
        term = math.exp(log_term)
        total, u1, v1 = total + term, u1 + term * u, v1 + term * v
        uu, uv, vv = uu + term * u * u, uv + term * u * v, vv + term * v * v
        if direction * u < 0 and log_term + 2 * v < _NEGLIGIBLE_LOG_TERM:
            break
    return total, u1, v1, uu, uv, vv


@jit_with_cache(nogil=True)
def _sum_series(decay: float, power: float, mode: float) -> Any:
    if power < _NARROW_PEAK_POWER:
        return _sum_from(decay, power, mode, 1.0, 1.0)
    a, b = _sum_from(decay, power, mode, mode, 1.0), _sum_from(decay, power, mode, mode - 1, -1.0)
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5]


@jit_with_cache(nogil=True, error_model="numpy")
def _compute_cumulant(entry: float, decay: float, power: float) -> float:
    if not (entry < 6 and 0 < decay < np.inf and abs(power) < np.inf):
        return np.nan
    mode = _find_mode(decay, power)
    sums = _sum_series(decay, power, mode)
    total, u, v = sums[0], sums[1] / sums[0], sums[2] / sums[0]
    return (
        math.log(total) + power * math.log(mode) - decay * mode,
        u - mode,
        v + math.log(mode),
        sums[3] / total - u * u,
        sums[4] / total - u * v,
        sums[5] / total - v * v,
    )[int(entry)]


@jit_with_cache(nogil=True)
def _compute_cdf(k: float, decay: float, power: float, mode: float, total: float) -> float:
    if k < mode and power >= _NARROW_PEAK_POWER:
        return _sum_from(decay, power, mode, k, -1.0)[0] / total
    return 1 - _sum_from(decay, power, mode, k + 1, 1.0)[0] / total


@jit_with_cache(nogil=True)
def _find_quantile(q: float, decay: float, power: float, mode: float, total: float) -> float:
    remainder = q * total
    for k in range(1, _LINEAR_SEARCH_LENGTH + 1):
        remainder -= math.exp(power * math.log(k / mode) + decay * (mode - k))
        if remainder <= 0:
            return float(k)
    low, high = float(_LINEAR_SEARCH_LENGTH), 2 * max(mode, _LINEAR_SEARCH_LENGTH)
    while high < _MAX_COUNT and _compute_cdf(high, decay, power, mode, total) < q:
        low, high = high, 2 * high
    while high - low > max(1.0, high / _MAX_COUNT):
        middle = np.floor((low + high) / 2)
        if _compute_cdf(middle, decay, power, mode, total) < q:
            low = middle
        else:
            high = middle
    return high


@jit_with_cache(nogil=True)
def _map_cumulant(entry: float, decay: np.ndarray, power: np.ndarray) -> np.ndarray:
    results = np.empty(len(decay))
    for i in range(len(decay)):
        is_repeat = i > 0 and decay[i] == decay[i - 1] and power[i] == power[i - 1]
        results[i] = results[i - 1] if is_repeat else _compute_cumulant(entry, decay[i], power[i])
    return results


@jit_with_cache(nogil=True)
def _map_cdf(inverse: bool, x: np.ndarray, decay: np.ndarray, power: np.ndarray) -> np.ndarray:
    results, mode, total = np.empty(len(x)), 1.0, 1.0
    for i in range(len(x)):
        if i == 0 or decay[i] != decay[i - 1] or power[i] != power[i - 1]:
            mode = _find_mode(decay[i], power[i])
            total = _sum_series(decay[i], power[i], mode)[0]
        if inverse:
            results[i] = _find_quantile(x[i], decay[i], power[i], mode, total)
        else:
            results[i] = _compute_cdf(x[i], decay[i], power[i], mode, total) if x[i] >= 1 else 0.0
    return results


def _broadcast_kernel(kernel: Any, option: Any, *arrays: Any) -> np.ndarray:
    stacked = np.array(np.broadcast_arrays(*arrays), float)
    return kernel(option, *stacked.reshape(len(arrays), -1)).reshape(stacked.shape[1:])


def compute_cumulant(entry: Any, decay: Any, power: Any) -> np.ndarray:
    """Return one `entry` of: the log of the sum, its 2 first and its 3 second derivatives."""
    return _broadcast_kernel(_map_cumulant, float(np.ravel(entry)[0]), decay, power)


class _CumulantOp(scalar.ScalarOp):
    """`compute_cumulant` inside PyTensor graphs, differentiable twice."""

    nin = 3
    nfunc_spec = (f"{__name__}.compute_cumulant", 3, 1)

    def output_types(self, types: Any) -> list[Any]:
        return [scalar.float64]

    def impl(self, entry: float, decay: float, power: float) -> float:
        return float(compute_cumulant(entry, decay, power))

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        entry, decay, power = inputs
        # Entry 6 stands for any third derivative, and evaluates to NaN.
        by_decay = scalar.switch(entry < 1, entry + 1, scalar.switch(entry < 3, entry + 2, 6))
        gradients = [cotangents[0] * self(by_decay + offset, decay, power) for offset in (0, 1)]
        return [grad_not_implemented(self, 0, entry), *gradients]


@register_funcify_and_cache_key(_CumulantOp)
def _get_numba_cumulant(op: _CumulantOp, **_: Any) -> Any:
    return _compute_cumulant, hashlib.sha256(Path(__file__).read_bytes()).hexdigest()


symbolic_cumulant = Elemwise(_CumulantOp())


def compute_cdf(k: np.ndarray, decay: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Return the sum of the terms up to `k`, as a fraction of the total."""
    return _broadcast_kernel(_map_cdf, False, k, decay, power)


def compute_quantile(q: np.ndarray, decay: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Return the smallest k at which `compute_cdf` reaches `q`."""
    return _broadcast_kernel(_map_cdf, True, q, decay, power)

"""Detecting fill values that a file does not declare."""

import math
from collections.abc import Iterable

import numpy as np

from automodels.exceptions import Argument, InputError

_NINES = (999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999)
_SENTINELS = np.array(
    [*_NINES, *(-nines for nines in (99, 99.9, 99.99, *_NINES))]
    + [32767, -32766, -32767, -32768, 65535, 2**31 - 1, 1 - 2**31, -(2**31)]
    # Archives that distinguish several kinds of missing value also use these.
    + [-666, -777, -888, -997, -998, -6666, -7777, -8888, -9997, -9998, -77777, -88888]
)
# Valid in most data, but not as the only negative value in zero-inflated data such as rainfall.
_SMALL_SENTINELS = (-1, -9, -9.9, -9.99)
_MIN_ZERO_FRACTION = 0.2
_MAX_MAGNITUDE = 1e19
_MIN_SENTINEL_MAGNITUDE = 98


def find_fill_value(blocks: Iterable[np.ndarray]) -> float | None:
    """Return a conventional fill value that lies far from all other values, if there is one.

    Far means by more than twice their range, or below zero when none of them is. The small
    ones, such as -1, count only among non-negative values with many zeros.
    """
    candidates: set[float] = set()
    low, high = math.inf, -math.inf
    max_negative, zero_count, value_count = -math.inf, 0, 0
    has_fractions = False
    for block in blocks:
        values = block[np.isfinite(block)].astype(np.float64)
        large = np.unique(values[np.abs(values) > _MIN_SENTINEL_MAGNITUDE])
        is_sentinel = np.abs(large) > _MAX_MAGNITUDE
        for sentinel in _SENTINELS:
            # The tolerance allows for single precision.
            is_sentinel |= np.abs(large - sentinel) <= 1e-7 * abs(sentinel)
        if is_sentinel.any():
            candidates.update(large[is_sentinel].tolist())
            values = values[~np.isin(values, large[is_sentinel])]
        low, high = values.min(initial=low), values.max(initial=high)
        max_negative = values[values < 0].max(initial=max_negative)
        zero_count, value_count = zero_count + int((values == 0).sum()), value_count + len(values)
        has_fractions = has_fractions or bool((values != np.rint(values)).any())
    for candidate in sorted(candidates):
        if max(low - candidate, candidate - high) > 2 * (high - low) or candidate < 0 <= low:
            return candidate
    is_small_sentinel = low == max_negative and np.isclose(low, _SMALL_SENTINELS).any()
    is_zero_inflated = zero_count >= _MIN_ZERO_FRACTION * value_count
    # Small integers may be contrasts such as -1, 0, 1.
    is_measurement = has_fractions or high >= 10
    return float(low) if is_small_sentinel and is_zero_inflated and is_measurement else None


def make_fill_value_error(subject: str, value: float) -> InputError:
    """Return the error for an undeclared fill value in `subject`."""
    text = str(round(value, 2)).removesuffix(".0")
    missing, unchecked = Argument("missing", text), Argument("check_fill", False)
    message = f"{subject} contains {text}, which looks like an undeclared fill value"
    hint = t"pass {missing}, or {unchecked} if it is a real value"
    return InputError(message, "undeclared_fill_value", [hint], value=value)

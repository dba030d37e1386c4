"""Validation of numeric arguments, of sizes against their limits, and of memory requirements."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from automodels.exceptions import Argument, InputError, Message

# Below this many bytes, querying the operating system costs more than the allocation.
_NEGLIGIBLE_BYTES = 1 << 27


def is_integer(value: object) -> bool:
    """Return whether `value` is a Python or NumPy integer. Booleans and floats are not."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def validate_integer(
    name: str, value: Any, minimum: int, maximum: float = math.inf, allow_float: bool = False
) -> int:
    """Return the argument `name` as an int, if it is an integer from `minimum` to `maximum`.

    `allow_float` accepts an integral float too, such as the maximum of some data.
    """
    if allow_float and isinstance(value, Real) and float(value).is_integer():
        value = math.floor(value)
    if is_integer(value) and minimum <= value <= maximum:
        return int(value)
    bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    argument = Argument(name, repr(value))
    message = t"{argument} is invalid; it must be an integer {bounds}"
    raise InputError(
        message, "invalid_integer", name=name, value=value, minimum=minimum, maximum=maximum
    )


def validate_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise unless the argument `name` is one of `choices`."""
    if value not in list(choices):
        argument, options = Argument(name, repr(value)), ", ".join(map(repr, choices))
        message = t"{argument} is invalid; it must be one of {options}"
        raise InputError(message, "invalid_argument", name=name, value=value, choices=list(choices))


def validate_range(
    name: str, value: ArrayLike, lower: float = -math.inf, upper: float = math.inf
) -> np.ndarray:
    """Return the argument `name` as a float array, if it lies strictly between the bounds."""
    value = np.asarray(value, float)
    if (invalid := value[~((value > lower) & (value < upper))]).size:
        message = f"{name} is {invalid[0]:g}; it must lie in ({lower:g}, {upper:g})"
        raise InputError(message, "invalid_argument", name=name, value=invalid[0])
    return value


def validate_probabilities(name: str, value: ArrayLike, count: int) -> np.ndarray:
    """Return the argument `name` as an array, if its first axis has `count` probabilities."""
    value = validate_range(name, value, 0, 1)
    if value.shape[:1] != (count,) or not np.allclose(value.sum(axis=0), 1):
        message = f"{name} must have {count} rows that add up to 1"
        raise InputError(message, "invalid_argument", name=name, value=value)
    return value


def validate_size(subject: Message, size: int, limit: int, unit: str, *hints: Message) -> None:
    """Raise "`subject` `size` `unit`, above the limit of `limit`" if `size` exceeds `limit`."""
    if size > limit:
        message = t"{subject} {size:,} {unit}, above the limit of {limit:,}"
        raise InputError(message, "size_limit", hints, size=size, limit=limit, unit=unit)


def validate_memory(subject: Message, required_bytes: float, *hints: Message) -> None:
    """Raise "`subject` needs about ... GB of memory" if less than `required_bytes` is available."""
    if required_bytes < _NEGLIGIBLE_BYTES:
        return
    import psutil

    if required_bytes > (available_bytes := psutil.virtual_memory().available):
        raise InputError(
            t"{subject} needs about {required_bytes / 1e9:,.1f} GB of memory, "
            t"but {available_bytes / 1e9:,.1f} GB is available",
            "insufficient_memory",
            hints,
            required_bytes=required_bytes,
            available_bytes=available_bytes,
        )

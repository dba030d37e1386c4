import numpy as np
import pytest

from automodels import InputError
from automodels.utils.validation import (
    validate_integer,
    validate_memory,
    validate_range,
    validate_size,
)


@pytest.mark.parametrize("value", [0, 4, 2.0, True, "2", None, np.nan])
def test_an_invalid_integer_is_rejected_with_its_bounds(value):
    with pytest.raises(InputError, match=r"draws=.* from 1 to 3") as raised:
        validate_integer("draws", value, 1, 3)
    assert raised.value.code == "invalid_integer"
    assert raised.value.fields["maximum"] == 3


def test_an_integer_is_converted_to_int():
    values = validate_integer("n", np.uint8(3), 3), validate_integer("n", 3.0, 1, allow_float=True)
    assert [(type(value), value) for value in values] == [(int, 3)] * 2


@pytest.mark.parametrize("value", [2.5, np.inf, np.nan, "2"])
def test_allow_float_accepts_only_integral_numbers(value):
    with pytest.raises(InputError, match="at least 1"):
        validate_integer("n", value, 1, allow_float=True)


@pytest.mark.parametrize("value", [0, 1, np.nan])
def test_a_range_excludes_its_bounds_and_nan(value):
    with pytest.raises(ValueError, match=f"p is {value}"):
        validate_range("p", [0.5, value], 0, 1)


def test_a_size_may_equal_its_limit():
    validate_size("the table has", 1000, 1000, "rows")
    with pytest.raises(InputError, match="has 1,001 rows, above the limit of 1,000; use fewer"):
        validate_size("the table has", 1001, 1000, "rows", "use fewer")


def test_memory_is_compared_with_the_available_bytes():
    validate_memory("the array", 2**27)
    with pytest.raises(InputError, match="the array needs about 1,000,000.0 GB") as raised:
        validate_memory("the array", 1e15)
    assert raised.value.code == "insufficient_memory"

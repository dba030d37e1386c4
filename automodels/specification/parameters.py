"""Named parameters with labeled dimensions, and the flat parameter vector."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from automodels.exceptions import InputError
from automodels.utils.validation import validate_size

VECTOR_DIM = "parameter"
# A fit allocates several dense matrices of this order, and factorizes one in each Newton step.
# The limit does not apply to declaring, printing or loading a model.
MAX_PARAMETER_COUNT = 2_000


def validate_parameter_count(count: int, source: str) -> None:
    """Raise ValueError if `count` exceeds ``MAX_PARAMETER_COUNT``.

    Parameters
    ----------
    count
        The number of free parameters, or a lower bound on it.
    source
        What declares them, as the subject of the error message: ``"the formula 'C(id)'"``.
    """
    hint = "use fewer terms, levels or directions, or tie parameters"
    validate_size(f"{source} needs at least", count, MAX_PARAMETER_COUNT, "free parameters", hint)


@dataclass(frozen=True)
class Parameter:
    """A name with one value, or with one value for each label of a dimension."""

    name: str
    start: int
    dim: str | None = None
    labels: tuple[str, ...] = ()
    # A scalar is broadcast over directions, but not over the terms of a formula.
    accepts_scalar: bool = True

    @property
    def size(self) -> int:
        """The number of values."""
        return len(self.labels) if self.dim else 1

    @property
    def position(self) -> int | slice:
        """The index or slice of the values in the vector."""
        return slice(self.start, self.start + self.size) if self.dim else self.start

    def order_by_label(self, values: Any) -> list[Any]:
        """Return the values of a mapping or Series in the order of ``labels``."""
        if set(keys := list(values.keys())) != set(self.labels):
            message = f"{self.name!r} has the labels {keys}, but needs {list(self.labels)}"
            raise InputError(
                message, "label_mismatch", name=self.name, expected=list(self.labels), actual=keys
            )
        return [values[label] for label in self.labels]


@dataclass(frozen=True)
class Parameters:
    """All parameters of a model, in the order of the vector."""

    items: tuple[Parameter, ...]

    def __iter__(self) -> Iterator[Parameter]:
        return iter(self.items)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The parameters' names."""
        return tuple(parameter.name for parameter in self)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """One label for each entry of the vector, in ArviZ's format: ``c[horizontal]``."""
        return tuple(
            f"{parameter.name}[{label}]" if parameter.dim else parameter.name
            for parameter in self
            for label in parameter.labels or ("",)
        )

    @property
    def size(self) -> int:
        """The length of the vector."""
        return len(self.labels)

    @property
    def coords(self) -> dict[str, list[str]]:
        """The labels of each dimension."""
        return {parameter.dim: list(parameter.labels) for parameter in self if parameter.dim}

    def check_any_free(self) -> None:
        """Raise ValueError if there is no parameter to estimate."""
        if not self.size:
            message = "the model has no free parameter: every entry of its templates is fixed"
            raise InputError(message, "invalid_template")

    def check_names(self, params: Mapping[Any, Any], *, complete: bool = True) -> None:
        """Raise ValueError for unknown names and, if ``complete``, for missing ones."""
        known = ", ".join(self.names)
        if unknown := [name for name in params if name not in self.names]:
            message = f"unknown parameter {unknown[0]!r}; the model's parameters are {known}"
            raise InputError(message, "unknown_name", name=unknown[0], available=self.names)
        if complete and (missing := [name for name in self.names if name not in params]):
            message = f"no value for {missing[0]!r}; the model's parameters are {known}"
            raise InputError(message, "missing_argument", name=missing[0])

    def to_vector(self, params: Mapping[Any, Any]) -> np.ndarray:
        """Flatten one set of values, from a dict or a Dataset."""
        self.check_names(params)
        vector = np.empty(self.size)
        for parameter in self:
            vector[parameter.position] = _read_values(parameter, params[parameter.name])
        if not (is_finite := np.isfinite(vector)).all():
            first = int(is_finite.argmin())
            message = f"{self.labels[first]} is {vector[first]}; parameters must be finite"
            raise InputError(
                message, "invalid_values", name=self.labels[first], value=vector[first]
            )
        return vector

    def to_vectors(self, params: xr.Dataset) -> xr.DataArray:
        """Flatten a Dataset with batch dimensions, such as a posterior's, and keep those."""
        self.check_names({name: None for name in params if name in self.names})
        columns = []
        for parameter in self:
            name, dim, values = parameter.name, parameter.dim, params[parameter.name]
            if dim in values.dims:
                columns += [values.sel({dim: label}, drop=True) for label in parameter.labels]
            elif parameter.accepts_scalar or parameter.size == 1:
                columns += [values] * parameter.size
            else:
                message = f"{name!r} needs the dimension {dim!r}: {parameter.labels}"
                raise InputError(
                    message, "shape_mismatch", name=name, expected=(dim,), actual=values.dims
                )
        stacked = xr.concat(xr.broadcast(*columns), VECTOR_DIM).transpose(..., VECTOR_DIM)
        return stacked.assign_coords({VECTOR_DIM: list(self.labels)}).rename(None)

    def to_dataset(
        self,
        vectors: np.ndarray,
        dims: Sequence[str] = (),
        coords: Mapping[Any, Any] | None = None,
    ) -> xr.Dataset:
        """Label the entries of vectors whose leading axes are ``dims``."""
        values = {parameter.name: vectors[..., parameter.position].copy() for parameter in self}
        if not dims and not coords:
            return self._prototype.copy(data=values)
        return self._build_dataset(values, dims, coords or {})

    @cached_property
    def _prototype(self) -> xr.Dataset:
        """A Dataset to copy, since building its indexes is a large part of a small fit's time."""
        zeros = np.zeros(self.size)
        return self._build_dataset({item.name: zeros[item.position] for item in self}, (), {})

    def _build_dataset(
        self, values: Mapping[str, np.ndarray], dims: Sequence[str], coords: Mapping[Any, Any]
    ) -> xr.Dataset:
        variables = {
            item.name: ((*dims, item.dim) if item.dim else tuple(dims), values[item.name])
            for item in self
        }
        return xr.Dataset(variables, {**coords, **self.coords})


def _read_values(parameter: Parameter, value: Any) -> np.ndarray:
    name, labels = parameter.name, parameter.labels
    if isinstance(value, xr.DataArray) and value.ndim == 1 and value.dims[0] in value.coords:
        value = dict(zip(value[value.dims[0]].values.tolist(), value.values, strict=True))
    if hasattr(value, "keys") and parameter.dim:
        value = parameter.order_by_label(value)
    try:
        array = np.asarray(value, dtype=float)
    except TypeError, ValueError:
        message = f"{name!r} must be numeric, but is {value!r}"
        raise InputError(message, "invalid_type", name=name, value=value) from None
    is_scalar = array.ndim == 0 and (parameter.accepts_scalar or parameter.size == 1)
    if not is_scalar and array.shape != (parameter.size,):
        expected = f"one value for each of {', '.join(labels)}" if labels else "one number"
        message = f"{name!r} has shape {array.shape}, but takes {expected}"
        raise InputError(
            message, "shape_mismatch", name=name, expected=(parameter.size,), actual=array.shape
        )
    return array if parameter.dim else array.reshape(())

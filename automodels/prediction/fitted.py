"""The data and estimates of a fit as prediction uses them, and simulation from a fit."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.sparse.linalg import eigsh

from automodels.conditionals.numeric import compute_site_alpha
from automodels.data.groups import Groups
from automodels.data.layout import resize_layout
from automodels.data.model_data import ModelData, replace_data
from automodels.data.simulation_data import (
    check_simulated_seasons,
    find_default_times,
    prepare_replicate_data,
    prepare_scenario_data,
    prepare_series_data,
    prepare_simulation_data,
)
from automodels.estimation.estimates import Estimates
from automodels.exceptions import (
    Argument,
    AutoModelsWarning,
    ConvergenceError,
    DegeneracyError,
    InputError,
)
from automodels.families import Normal
from automodels.prediction.advection_limit import raise_limit
from automodels.prediction.degeneracy import (
    GENERATOR_HINT,
    MAX_CHECKED_SITES,
    DegeneracyTest,
    subsample_fields,
)
from automodels.prediction.simulate import Fields, Record, Simulation

# The start of `FittedModel.method` for a result of ``fit_generator``.
GENERATOR_METHOD = "penalized likelihood"
_EIGENVALUE_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class FittedModel:
    """The fields of `Fit`, for the packages that implement its methods."""

    model: Any
    model_data: ModelData
    groups: Groups
    estimates: Estimates
    method: str

    @property
    def vector(self) -> np.ndarray:
        """The estimates of a single fit as one array, in the order of ``summary``."""
        if self.groups.dims:
            raise InputError(
                f"this needs one set of parameters, but the fit has one for each "
                f"{' and '.join(self.groups.dims)}; fit that field or block alone",
                "grouped_fit",
                dims=self.groups.dims,
            )
        return self.estimates.vectors[0].copy()

    @property
    def is_generator(self) -> bool:
        """Whether ``fit_generator`` made this fit."""
        return self.method.startswith(GENERATOR_METHOD)

    @cached_property
    def degeneracy_test(self) -> DegeneracyTest:
        """The test of draws against the data of a single fit, which caches its replicates."""
        return DegeneracyTest(self.model_data, self.vector, self.estimates.covariance[0])


def replace_fit_data(fit: FittedModel, data: Any, covariates: Any) -> ModelData:
    """Return the data of `fit`, with the user's `data` or `covariates` unless None."""
    if (by_dims := fit.groups.by_dims) and data is not None:
        message = f"the fit has parameters for each {by_dims[0]} of its own data only"
        raise InputError(message, "grouped_fit", dims=by_dims)
    replaced = replace_data(fit.model_data, data, covariates)
    return replaced if data is None else raise_limit(replaced, replaced)


@contextmanager
def explain_failure(
    fit: FittedModel, sweeps: int | None, target: ModelData | None = None, group: int = 0
) -> Iterator[None]:
    """Name the active constraints in a `ConvergenceError`, raised at once if it is certain.

    Pass `target` if all sites of its fields are drawn at the estimate.
    """
    if not (is_active := fit.estimates.is_active[group]).any():
        yield
        return
    data, vector = fit.model_data, fit.estimates.vectors[group]
    active = np.array(data.admissible_set.inequalities)[is_active].tolist()
    edge = "; ".join(active)
    cause = f"the estimate lies on the boundary of the admissible set (its edge is {edge})"
    is_same_shape = target and target.dimensions.site_shape == data.dimensions.site_shape
    if sweeps is None and is_same_shape and _has_singular_precision(data, vector):
        hints = [
            t"refit with {Argument('likelihood', "'exact'")} for an estimate in the interior",
            t"pass {Argument('sweeps', 'N')} to get the state after N sweeps, which is not a "
            t"draw from the model",
        ]
        raise ConvergenceError(
            f"{cause}, where the precision matrix is singular and no joint distribution exists",
            "singular_precision",
            hints[1:] if data.structure.is_autoregressive else hints,
            active_constraints=active,
        )
    try:
        yield
    except ConvergenceError as error:
        message = t"{cause}, and {error.message}"
        raise ConvergenceError(
            message, error.code, error.hints, active_constraints=active, **error.fields
        ) from None


def _has_singular_precision(data: ModelData, vector: np.ndarray) -> bool:
    """Test a Gaussian field by its spectrum, since an active inequality need not be sharp."""
    structure, graph, shape = data.structure, data.structure.graph, data.dimensions.site_shape
    beta = structure.beta.resolve_entries(vector)
    is_gaussian = len(structure.layers) == 1 and isinstance(structure.families[0], Normal)
    if not is_gaussian or not np.count_nonzero(beta) == np.count_nonzero(beta[:, 0, 0]) > 0:
        return False
    first_field = (0,) * len(data.dimensions.batch_dims)
    precision = 2 * abs(compute_site_alpha(data, vector)[1, *first_field])
    scale = np.broadcast_to(np.nan_to_num(precision**-0.5), shape).flatten()
    for mask in (data.excluded_mask, data.conditioning_mask):
        if mask is not None:
            scale[mask.ravel()] = 0
    matrix = sum(weight * graph.to_sparse(i, shape) for i, weight in enumerate(beta[:, 0, 0]))
    matrix = sparse.diags_array(scale) @ matrix @ sparse.diags_array(scale)
    if not matrix.count_nonzero():
        return False
    largest = eigsh(matrix + matrix.T, 1, which="LA", tol=_EIGENVALUE_TOLERANCE, rng=0)[0]
    return bool(largest[0] > 1 - _EIGENVALUE_TOLERANCE)


def simulate_fit(
    fit: FittedModel,
    shape: Any,
    *,
    covariates: Any,
    steps: int | None,
    times: Any = None,
    **arguments: Any,
) -> Fields:
    """Implement ``Fit.simulate``; `arguments` are those of `Simulation`."""
    data, groups = fit.model_data, fit.groups
    splits_blocks = bool(groups.block_shape) and shape is None and covariates is None
    shape = groups.block_shape if shape is None and not splits_blocks else shape
    if shape is not None and tuple(np.atleast_1d(shape)) == data.dimensions.site_shape:
        shape = None
    data, shape, covariates = resize_layout(data, shape, covariates)
    if times is not None and steps is not None:
        message = t"pass only one of {Argument('times')} and {Argument('steps')}"
        raise InputError(message, "conflicting_arguments", names=("times", "steps"))
    if times is None and any(value is not None for value in (shape, steps, covariates)):
        times = find_default_times(data, steps, covariates)
    if times is not None:
        target = prepare_series_data(data, times, shape, covariates)
        if fit.is_generator and data.structure.is_autoregressive:
            check_simulated_seasons(data, target)
    elif shape is not None:
        target = prepare_simulation_data(
            data.declaration, shape, steps=steps, covariates=covariates, like=data.covariates
        )
    elif covariates is None and steps is None:
        target = prepare_replicate_data(data)
    else:
        target = prepare_scenario_data(data, steps, covariates)
    if groups.dims:
        block_dims = target.dimensions.site_dims[-2:] if splits_blocks else ()
        return _simulate_groups(fit, target, (*groups.by_dims, *block_dims), arguments)
    simulation = Simulation(target, **arguments)
    drawn = _draw_checked_values(fit, 0, simulation, target, fit.degeneracy_test)
    return simulation.label_values(*drawn)


def _draw_checked_values(
    fit: FittedModel,
    group: int,
    simulation: Simulation,
    target: ModelData,
    test: DegeneracyTest | None,
) -> tuple[np.ndarray, Record]:
    """Draw at an estimate, and raise if its joint distribution is improper or degenerate."""
    sweeps = simulation.options.sweeps
    if target.structure.graph.is_ordered:
        # The draws are exact, and an ordered model has no phase that they could collapse to.
        return simulation.draw_values(target, fit.estimates.vectors[group], burn_in=True)
    try:
        with explain_failure(fit, sweeps, target, group):
            values, record = simulation.draw_values(target, fit.estimates.vectors[group])
            if test and sweeps is None:
                test.check_fields(values, target)
    except ConvergenceError as error:
        hints = [*error.hints, GENERATOR_HINT]
        raise ConvergenceError(error.message, error.code, hints, **error.fields) from None
    return values, record


def _simulate_groups(
    fit: FittedModel, target: ModelData, split_dims: tuple[str, ...], arguments: dict
) -> Fields:
    """Draw for every group, with its part of `target` along `split_dims`."""
    data, groups, estimates = fit.model_data, fit.groups, fit.estimates
    _check_group_labels(data, target, groups.by_dims)

    def select_target(slices: dict[str, slice]) -> ModelData:
        part = target.select_slices({dim: slices[dim] for dim in split_dims})
        if not part.variables:
            return part
        # A fixed boundary takes the values of the group's first field.
        first = dict.fromkeys(set(data.dimensions.batch_dims) - set(part.dimensions.dims), 0)
        values = [variable.isel(first).values for variable in data.select_slices(slices).variables]
        mask: Any = part.conditioning_mask
        return part.with_values(np.where(mask, values, np.nan))

    # The blocks of one field share its sample, since reading lazy data may decode a video.
    @lru_cache(maxsize=1)
    def load_sample(by_slices: tuple[slice, ...]) -> ModelData:
        sample = subsample_fields(data.select_slices(by_slices), MAX_CHECKED_SITES)
        return replace(sample, variables=tuple(variable.compute() for variable in sample.variables))

    sets = xr.DataArray(np.zeros(groups.shape), groups.coords, groups.dims)
    template = select_target(_slice_group(groups, (0,) * sets.ndim))
    # The blocks share their site dimensions, but no coordinates along them.
    template = replace(template, dimensions=template.dimensions.drop_dims(split_dims))
    is_shared = not (target.covariates or target.variables) and target.excluded_mask is None
    simulation = Simulation(template, sets, **arguments)
    values, errors = simulation.allocate_values(), []
    record: Record = {}
    for group, index in enumerate(np.ndindex(sets.shape)):
        if not estimates.is_fitted[group]:
            continue
        slices, test = _slice_group(groups, index), None
        if simulation.options.sweeps is None:
            sample = load_sample(tuple(slices[dim] for dim in groups.by_dims))
            sample = sample.select_slices({dim: slices[dim] for dim in groups.block_slices})
            test = DegeneracyTest(sample, estimates.vectors[group], estimates.covariance[group])
        part = template if is_shared else select_target(slices)
        try:
            drawn, record = _draw_checked_values(fit, group, simulation, part, test)
        except DegeneracyError as error:
            errors.append((index, error))
        else:
            values[:, *index] = drawn.reshape(values[:, *index].shape)
    if errors:
        index, first = errors[0]
        labels = (f"{dim}={sets[dim].values[i]}" for dim, i in zip(groups.dims, index, strict=True))
        message = t"at {', '.join(labels)}, {first.message}"
        if not record:
            raise DegeneracyError(message, first.code, first.hints, **first.fields)
        message = t"the fields of {len(errors)} of {groups.size} estimates are NaN; {message}"
        warning = AutoModelsWarning(message, first.code, first.hints, count=len(errors))
        warnings.warn(warning, stacklevel=4)
    # A block has the direction of the input, like the grid of blocks.
    reversed_dims = filter(target.dimensions.input_order.is_reversed, split_dims)
    return simulation.label_values(values, record).isel(dict.fromkeys(reversed_dims, np.s_[::-1]))


def _check_group_labels(data: ModelData, target: ModelData, by_dims: tuple[str, ...]) -> None:
    """Raise if new covariates cannot be paired with the estimates by position."""
    old, new = data.dimensions, target.dimensions
    for dim in set(by_dims) & set(new.dims):
        are_labeled = dim in old.coords and dim in new.coords
        if old.sizes[dim] != new.sizes[dim] or (
            are_labeled and not np.array_equal(old.coords[dim], new.coords[dim])
        ):
            raise InputError(
                f"the fit has an estimate for each {dim!r}, so covariates that vary along it need "
                f"the same {old.sizes[dim]} labels in the same order",
                "label_mismatch",
                dim=dim,
            )


def _slice_group(groups: Groups, index: tuple[int, ...]) -> dict[str, slice]:
    """Return the slices of the data that belong to the group at `index`."""
    by = zip(groups.by_dims, index, strict=False)
    blocks = zip(groups.block_slices.items(), index[len(groups.by_dims) :], strict=True)
    return {dim: slice(position, position + 1) for dim, position in by} | {
        dim: slices[position] for (dim, slices), position in blocks
    }

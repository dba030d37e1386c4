"""The errors that explain why an estimate does not exist."""

from collections.abc import Iterable
from itertools import compress
from typing import Any

import numpy as np

from automodels.data.dimensions import Index, slice_broadcastable
from automodels.data.model_data import ModelData
from automodels.exceptions import Argument, EstimateError
from automodels.families import Family, Normal
from automodels.optimization.newton import OptimizeResult, Outcome
from automodels.pseudolikelihood.objective import PseudoLikelihood, make_no_sites_error
from automodels.specification.structure import FIXED

_PRIOR_HINT = t"with {Argument('priors')} the estimate is finite"
_CLASS_HINT = (
    "each class of an ordered graph needs enough sites: use more fields, fewer levels or regimes, "
    "tied=True, or am.fit_generator"
)
# Ratios of offset to range, at which values that could not be shifted may, or will, fail to fit.
_SUSPECT_OFFSET_RATIO, _FATAL_OFFSET_RATIO = 1e2, 1e5
# A fit needs up to the eighth power of the data's scale, and the square of a covariate's.
_MAX_DATA_SCALE, _MAX_COVARIATE_SCALE = 1e35, 1e140
_MAX_STATISTIC_SCALE = np.sqrt(np.finfo(float).max)

type _Ranges = dict[str, tuple[float, float]]


def find_data_failures(pseudolikelihood: PseudoLikelihood, *, has_prior: bool) -> np.ndarray:
    """Return for each group the error if its data rules out an estimate, or None.

    Without a prior, that includes a statistic with a free intercept that is always at a bound.
    """
    model_data, failures = pseudolikelihood.data, np.full(pseudolikelihood.groups.size, None)
    for part in pseudolikelihood.parts:
        layer, totals, counts = part.design.layer, part.statistic_totals, part.site_counts
        name = layer.name if model_data.declaration.has_named_layers else None
        alpha_index = part.design.structure.alpha.index
        # A class of an ordered model is not the field; its separation names the parameters.
        for row in (
            ()
            if has_prior or model_data.structure.graph.is_ordered
            else reversed(range(layer.family.size))
        ):
            intercept = alpha_index[layer.rows.start + row, 0]
            if intercept == FIXED or np.count_nonzero(alpha_index == intercept) > 1:
                continue
            for bound in _get_statistic_bounds(layer.family, row):
                if (is_constant := (totals[row] == bound * counts) & (counts > 0)).any():
                    failures[is_constant] = _make_constant_error(layer.family, name, row, bound)
        if (is_extreme := has_extreme_scale(totals / np.maximum(counts, 1))).any():
            message = "the variance of a statistic is beyond the range of float64"
            failures[is_extreme] = EstimateError(message, "extreme_scale", ["rescale the data"])
    if (is_empty := pseudolikelihood.site_counts == 0).any():
        failures[is_empty] = make_no_sites_error()
    return failures


def has_extreme_scale(means: np.ndarray) -> np.ndarray:
    """Return for which groups the square of any of ``means`` (k, G) overflows or underflows."""
    sizes = np.abs(np.where(means == 0, 1, means))
    return ~((sizes > 1 / _MAX_STATISTIC_SCALE) & (sizes < _MAX_STATISTIC_SCALE)).all(axis=0)


def _get_statistic_bounds(family: Family, row: int) -> tuple[int, ...]:
    """Return the finite minimum and maximum of a statistic that is a count."""
    if level := family.levels[row]:
        return 0, level
    polyhedron = family.polyhedron
    starts_at_zero = polyhedron.unbounded[row] == "up" and np.min(polyhedron.vertices, 0)[row] == 0
    return (0,) if family.is_discrete and starts_at_zero else ()


def _make_constant_error(family: Family, layer: str | None, row: int, value: int) -> EstimateError:
    of_layer, statistic = f" of {layer!r}" if layer else "", family.statistic_names[row]
    if row == 0 and len(family.atoms) == 1:
        atom = f"{family.atoms[0]:g}" if family.atoms[0] else "zero"
        cause = f"the field{of_layer} {'has no' if value else 'is all'} {atom}"
    elif family.size == 1:
        cause = f"the field{of_layer} is all {value or 'zero'}"
    else:
        cause = f"{statistic}{of_layer} is {value} at every site"
    fields = {"layer": layer, "statistic": statistic, "value": value}
    message = f"{cause}, so no finite estimate exists"
    return EstimateError(message, "constant_statistic", [_PRIOR_HINT], **fields)


def explain_outcomes(
    result: OptimizeResult, model_data: ModelData, known: np.ndarray | None, objective_name: str
) -> np.ndarray:
    """Return for each run its ``known`` failure, an error if it did not converge, or None."""
    failures = np.full(len(result.vectors), None) if known is None else known.copy()
    for run in np.flatnonzero(~result.is_converged & ~failures.astype(bool)).tolist():
        failures[run] = _explain_outcome(result, run, model_data, objective_name)
    return failures


def _explain_outcome(
    result: OptimizeResult, run: int, model_data: ModelData, objective_name: str
) -> EstimateError:
    structure, sizes = model_data.structure, np.nan_to_num(np.abs(result.direction[run]))
    indices = np.flatnonzero(sizes >= 0.05 * sizes.max())
    labels = [structure.parameters.labels[index] for index in indices]
    names = ", ".join(labels)
    # On a regular graph, such as a torus, a singular precision matrix annihilates the mean.
    is_centered_normal = structure.centered and all(type(f) is Normal for f in structure.families)
    if is_centered_normal and np.isin(indices, structure.alpha.index[::2]).all():
        inequalities = model_data.admissible_set.inequalities
        if active := list(compress(inequalities, result.is_active[run])):
            return EstimateError(
                f"the {objective_name} is highest on the boundary of {' and '.join(active)}, where "
                f"the centered mean cancels from the conditionals, so {names} cannot be determined",
                "unidentified_on_boundary",
                [t"declare the model with {Argument('centered', False)}"],
                parameters=labels,
                inequalities=active,
            )
    hints = [_CLASS_HINT] * structure.graph.is_ordered
    if result.outcomes[run] == Outcome.UNIDENTIFIED:
        message = f"the data cannot determine {names}: their terms are constant or collinear"
        return EstimateError(message, "unidentified", hints, parameters=labels)
    if result.outcomes[run] == Outcome.UNBOUNDED:
        message = (
            f"separation: some values are predicted perfectly, so the {objective_name} keeps "
            f"rising as {names} {'go' if len(labels) > 1 else 'goes'} to infinity"
        )
        return EstimateError(message, "separation", [_PRIOR_HINT, *hints], parameters=labels)
    message = f"the {objective_name} has no maximum that could be reached in {names}"
    return EstimateError(message, "no_maximum", parameters=labels)


def diagnose_failures(
    errors: Iterable[EstimateError],
    model_data: ModelData,
    shifted: ModelData | None = None,
    by_slices: Index = (),
) -> list[EstimateError]:
    """Replace or extend ``errors`` by the result of `find_precision_error`."""
    if (cause := find_precision_error(model_data, shifted, by_slices)) is None:
        return list(errors)
    if cause.code != "large_offset":
        return [cause for _ in errors]
    return [
        type(error)(error.message, error.code, [*error.hints, cause.message], **error.fields)
        for error in errors
    ]


def find_precision_error(
    model_data: ModelData, shifted: ModelData | None = None, by_slices: Index = ()
) -> EstimateError | None:
    """Return an error if the range or precision of float64 can make a fit of ``by_slices`` fail.

    ``shifted`` is the data that was fitted, if its origin was moved. The code ``large_offset``
    marks a cause that is only possible.
    """
    structure, shifted = model_data.structure, shifted or model_data
    if all(family.is_discrete for family in structure.families) and not structure.columns:
        return None
    if (chunk := next(shifted.iter_chunks(by_slices), None)) is None:
        return None
    data_ranges = {}
    for layer, values in zip(structure.layers, chunk.values, strict=True):
        name = repr(layer.name) if model_data.declaration.has_named_layers else "the data"
        data_ranges[name] = _find_range(values[~np.isin(values, layer.family.atoms)])
    original_ranges, term_ranges = (
        {
            f"the term {name}": _find_range(slice_broadcastable(column, by_slices))
            for name, column in zip(structure.columns, source.covariate_columns, strict=False)
        }
        for source in (model_data, shifted)
    )
    for ranges, max_scale in ((data_ranges, _MAX_DATA_SCALE), (term_ranges, _MAX_COVARIATE_SCALE)):
        for name, (low, high) in ranges.items():
            if low < high and not 1 / max_scale < (magnitude := max(-low, high)) < max_scale:
                message = (
                    f"{name} has a magnitude of {magnitude:.3g}, so the powers of it that the fit "
                    "needs are beyond the range of float64"
                )
                hints = ["rescale it"]
                return EstimateError(message, "extreme_scale", hints, name=name, scale=magnitude)
    if offset := _find_offset(data_ranges | term_ranges, _FATAL_OFFSET_RATIO):
        cause, fields = offset
        message = f"{cause}, which is too little for float64 to separate this model's parameters"
        return EstimateError(message, "extreme_offset", ["subtract an offset from it"], **fields)
    if offset := _find_offset(data_ranges | original_ranges, _SUSPECT_OFFSET_RATIO):
        cause, fields = offset
        return EstimateError(
            f"rounding error may be the cause, since {cause}", "large_offset", **fields
        )
    return None


def _find_range(values: np.ndarray) -> tuple[float, float]:
    low, high = (ufunc.reduce(values, None, float, initial=np.nan) for ufunc in (np.fmin, np.fmax))
    return float(low), float(high)


def _find_offset(ranges: _Ranges, min_ratio: float) -> tuple[str, dict[str, Any]] | None:
    """Describe the first of ``ranges`` that is ``min_ratio`` times its width away from 0."""
    for name, (low, high) in ranges.items():
        if 0 < (high - low) * min_ratio < abs(low):
            cause = f"{name} varies by only {high - low:.3g} around {(low + high) / 2:.6g}"
            return cause, {"name": name, "low": low, "high": high}
    return None

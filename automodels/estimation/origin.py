"""Moving the origin of Gaussian data and of covariates, so that a fit keeps its precision.

With an offset of r standard deviations, the information and the statistic x^2 lose a factor r^2 of
precision. The shifted data has the same model in other parameters, which an affine map transforms
back. Such a map is a matrix (p + 1, p + 1) that multiplies ``[*vector, 1]``.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from automodels.constraints import AdmissibleSet
from automodels.data.covariates import Covariates
from automodels.data.dimensions import Index
from automodels.data.model_data import ModelData
from automodels.estimation.estimates import Estimates
from automodels.estimation.multistart import sample_design_rows
from automodels.exceptions import EstimateError
from automodels.families import Normal
from automodels.optimization.constrained import make_admissible
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.specification.structure import FIXED, ModelStructure, ParameterizedArray

# Below this ratio of offset to standard deviation, the unshifted information keeps ten digits.
_MAX_OFFSET_RATIO = 1e3
# From this ratio on, a covariate's powers and products can be nearly collinear with other terms.
_MAX_OFFSET_RATIO_IN_PRODUCTS = 1e2
# A standard deviation of fewer ULPs is mostly rounding error.
_MIN_STD_ULPS = 10
_SAMPLE_ROWS = 1 << 13


class Shift(NamedTuple):
    """Shifted data, and the maps (G, p + 1, p + 1) from its parameters to the original ones.

    Attributes
    ----------
    offsets
        Shape (layers, G): the constants that were subtracted from the values.
    """

    model_data: ModelData
    maps: np.ndarray
    offsets: np.ndarray

    def invert_maps(self) -> np.ndarray:
        """Return the maps from the original parameters to those of the shifted data."""
        # A map is the identity plus a nilpotent matrix, so this finite series avoids pivoting.
        inverse = identity = np.eye(self.maps.shape[-1])
        for _ in identity:
            inverse = identity - (self.maps - identity) @ inverse
        return inverse

    def shift_vector(self, vector: np.ndarray) -> np.ndarray:
        """Transform original parameters to those of the first group of the shifted data."""
        return self.invert_maps()[0, :-1] @ np.append(vector, 1)

    def restore_estimates(
        self, estimates: Estimates, original: ModelData, shifted: PseudoLikelihood
    ) -> Estimates:
        """Transform the estimates of the ``shifted`` data to the parameters of the ``original``."""
        matrix, constant = self.maps[:, :-1, :-1], self.maps[:, :-1, -1]
        changes = {"failures": self._reject_unresolved(estimates.failures, original, shifted)}
        for name in ("vectors", "competing_vectors", "profile_vectors"):
            points = np.moveaxis(getattr(estimates, name), 0, -2)
            changes[name] = np.moveaxis(np.matvec(matrix, points) + constant, -2, 0)
        for factor, names in (
            (matrix, ("covariance", "local_covariance", "competing_covariance")),
            (self.invert_maps()[:, :-1, :-1].mT, ("information", "score_variance")),
        ):
            for name in names:
                forms = np.moveaxis(getattr(estimates, name), 0, -3)
                changes[name] = np.moveaxis(factor @ forms @ factor.mT, -3, 0)
        vectors = changes["vectors"]
        for group in np.flatnonzero(estimates.is_active.any(axis=1)):
            vectors[group] = make_admissible(original.admissible_set, vectors[group])
        return replace(
            estimates,
            inward_step=np.matvec(matrix, estimates.inward_step),
            # Only the diagonal is known, but with a large offset one term dominates each sum.
            monte_carlo_error=np.hypot.reduce(matrix * estimates.monte_carlo_error[:, None], -1),
            **changes,
        )

    def _reject_unresolved(
        self, failures: np.ndarray, original: ModelData, shifted: PseudoLikelihood
    ) -> np.ndarray:
        """Add a failure for each group whose variation is mostly rounding error."""
        failures = failures.copy()
        for part, variable, offsets in zip(
            shifted.parts, original.variables, self.offsets, strict=True
        ):
            if not offsets.any():
                continue
            mean, square = part.statistic_totals / np.maximum(part.site_counts, 1)
            stds = np.sqrt(np.maximum(np.abs(square) - mean**2, 0))
            dtype = variable.dtype if variable.dtype.kind == "f" else np.dtype(float)
            ulps = np.spacing(np.abs(offsets).astype(dtype))
            for group in np.flatnonzero((stds < _MIN_STD_ULPS * ulps) & (stds * offsets != 0)):
                offset, std, ulp = offsets[group], stds[group], ulps[group]
                failures[group] = EstimateError(
                    f"the data has a mean of {offset:.6g} and a standard deviation of {std:.3g}, "
                    f"but {dtype} resolves only steps of {ulp:.3g} there",
                    "unresolved_variation",
                    ["subtract the offset before the values are rounded"],
                    mean=offset,
                    std=std,
                    resolution=ulp,
                )
        return failures


@dataclass(frozen=True, eq=False)
class _ShiftedData(ModelData):
    """Data whose alpha has additional columns, which do not restrict the parameters."""

    unshifted: ModelData

    @property
    def admissible_set(self) -> AdmissibleSet:
        return self.unshifted.admissible_set


class _ShiftedArray(BackendArray):
    """Subtracts offsets on reading, so that lazy data stays lazy."""

    def __init__(self, variable: xr.Variable, offsets: np.ndarray) -> None:
        self.shape, self.dtype = variable.shape, np.dtype(float)
        self._variable, self._offsets = variable, np.broadcast_to(offsets, variable.shape)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_values)

    def _read_values(self, key: tuple[Any, ...]) -> np.ndarray:
        return self._variable[key].values - self._offsets[key]


def find_shift(pseudolikelihood: PseudoLikelihood, priors: Any) -> Shift | None:
    """Return better conditioned data, if the fit needs it and the template allows it."""
    model_data, groups = pseudolikelihood.data, pseudolikelihood.groups
    if model_data.structure.graph.is_ordered:
        return None
    structure, offsets = model_data.structure, _find_data_offsets(pseudolikelihood)
    if not (offsets.any() or structure.columns):
        return None
    # A parameter with a bound or a user's prior must keep its meaning.
    is_locked = np.isin(np.arange(structure.parameters.size + 1), structure.nonpositive_indices)
    for parameter in structure.parameters:
        if isinstance(priors, Mapping) and parameter.name in priors:
            is_locked[parameter.start : parameter.start + parameter.size] = True
    shifted, matrix = _shift_covariates(model_data, is_locked, is_centering_only=priors is not None)
    if offsets.any() and (shift := _shift_values(shifted, groups.by_slices, offsets, is_locked)):
        shifted, matrix = shift[0], matrix @ shift[1]
    elif shifted is model_data:
        return None
    else:
        offsets, matrix = np.zeros((len(offsets), 1)), matrix[None]
    block_count = groups.size // len(matrix)
    offsets = offsets.reshape(len(offsets), -1).repeat(block_count, axis=1)
    return Shift(shifted, matrix.repeat(block_count, axis=0), offsets)


def _find_data_offsets(pseudolikelihood: PseudoLikelihood) -> np.ndarray:
    """Return the means (layers, *by) of Gaussian layers that are far from 0, and otherwise 0."""
    groups = pseudolikelihood.groups
    by_shape = groups.shape[: len(groups.by_slices)]
    families = pseudolikelihood.data.structure.families
    offsets = np.zeros((len(families), *by_shape))
    for index, family in enumerate(families):
        if type(family) is Normal:
            part = pseudolikelihood.parts[index]
            totals = (
                np.vstack([part.site_counts, part.statistic_totals])
                .reshape(3, *by_shape, -1)
                .sum(axis=-1)
            )
            mean, square = totals[1:] / np.maximum(totals[0], 1)
            with np.errstate(all="ignore"):
                is_far = (np.abs(square) - mean**2) * _MAX_OFFSET_RATIO**2 < mean**2
            offsets[index] = np.where(is_far, mean, 0)
    return offsets


def _shift_covariates(
    model_data: ModelData, is_locked: np.ndarray, *, is_centering_only: bool
) -> tuple[ModelData, np.ndarray]:
    """Replace each column that earlier ones nearly span by its residual; return the map too."""
    structure, alpha, total = (
        model_data.structure,
        model_data.structure.alpha,
        np.eye(len(is_locked)),
    )
    if not model_data.covariates or not any(map(_has_offset, model_data.covariate_columns)):
        return model_data, total
    sample = sample_design_rows(model_data, _SAMPLE_ROWS)
    columns = [np.ones(1), *model_data.covariate_columns]
    norms = np.hypot.reduce(sample, axis=0, initial=0)
    # Only a parameter with a single use can absorb a multiple of another column.
    uses = np.append(alpha.index, [term.index for term in structure.terms])
    use_counts = (alpha.index[..., None] == uses).sum(axis=-1)
    can_absorb = (alpha.index != FIXED) & (use_counts == 1) & ~is_locked[alpha.index]
    is_changed = False
    for target in np.flatnonzero(norms > 0)[1:]:
        rows = alpha.nonzero_mask[:, target]
        usable = np.flatnonzero(can_absorb[rows, :target].all(axis=0) & (norms[:target] > 0))
        # The constant comes first, since it keeps the column's shape.
        for sources in (usable[usable == 0], usable[: 0 if is_centering_only else None]):
            scales = np.hypot.reduce(sample[:, sources], axis=0)
            weights = np.linalg.lstsq(sample[:, sources] / scales, sample[:, target])[0] / scales
            weighted_sources = list(zip(sources, weights, strict=True))
            residual = sample[:, target] - sample[:, sources] @ weights
            residual_norm = np.hypot.reduce(residual)
            rounding = np.finfo(float).eps * (norms[target] + norms[sources] @ np.abs(weights))
            if residual_norm <= _MIN_STD_ULPS * rounding:
                # The rounding error of collinear terms must not be fitted as a covariate.
                fitted = sum(weight * columns[source] for source, weight in weighted_sources)
                error = np.nanmax(np.abs(columns[target] - fitted))
                if len(sources) > 1 and error * len(sample) ** 0.5 <= _MIN_STD_ULPS**2 * rounding:
                    columns[target] = fitted + 0 * columns[target]
                break
            if residual_norm * _MAX_OFFSET_RATIO > np.hypot.reduce(sample[:, target]):
                continue
            sample[:, target], step, is_changed = residual, np.eye(len(total)), True
            forms = alpha[rows, target].to_linear_forms(len(total) - 1)
            for source, weight in weighted_sources:
                columns[target] = columns[target] - weight * columns[source]
                step[alpha.index[rows, source]] -= weight * forms
            total = total @ step
    if is_changed:
        model_data = _update_columns(
            model_data, dict(zip(structure.columns, columns[1:], strict=True))
        )
    return model_data, total


def _has_offset(column: np.ndarray) -> bool:
    low, high = np.fmin.reduce(column, axis=None), np.fmax.reduce(column, axis=None)
    return bool(0 < (high - low) * _MAX_OFFSET_RATIO_IN_PRODUCTS < max(abs(low), abs(high)) * 4)


def _update_columns(model_data: ModelData, columns: dict[str, np.ndarray]) -> ModelData:
    covariates = model_data.covariates or Covariates({}, {}, {}, xr.Dataset())
    return replace(model_data, covariates=replace(covariates, columns=covariates.columns | columns))


def _shift_values(
    model_data: ModelData, by_slices: Index, offsets: np.ndarray, is_locked: np.ndarray
) -> tuple[ModelData, np.ndarray] | None:
    """Subtract ``offsets`` from the layers; return None if the template has no such parameters.

    The new statistics are ``scaling @ old + translation``.
    """
    structure, shape = model_data.structure, model_data.dimensions.shape
    flat, size = offsets.reshape(len(offsets), -1), structure.n_statistics
    scaling = np.tile(np.eye(size), (flat.shape[1], 1, 1))
    translation = np.zeros(scaling.shape[:2])
    for layer, offset in zip(structure.layers, flat, strict=True):
        if isinstance(layer.family, Normal):
            row, sign = layer.rows.start, layer.family.square_sign
            scaling[:, row + 1, row] = -2 * sign * offset
            translation[:, row], translation[:, row + 1] = -offset, sign * offset**2

    def expand_dims(by_group: np.ndarray) -> np.ndarray:
        expanded = np.zeros(shape[: len(by_slices)])
        expanded[by_slices] = by_group.reshape(offsets.shape[1:])
        return expanded.reshape(expanded.shape + (1,) * (len(shape) - len(by_slices)))

    # Without centering, each neighbor adds its offset to theta. The intercept absorbs the sum at
    # the median degree, and an additional column of alpha carries the remainder.
    alpha, columns = structure.alpha, {}
    forms = np.repeat(alpha.to_linear_forms(structure.parameters.size)[None], len(scaling), axis=0)
    for key, degrees in _sum_degrees(model_data).items():
        row, index, fixed, statistic, lag = key
        if not (constant := translation[:, statistic]).any() or (structure.centered and not lag):
            continue
        if structure.centered:
            return None
        median = np.nanmedian(degrees)
        forms[:, row, 0, index] += constant * median * (fixed if index == FIXED else 1)
        if (excess := np.nan_to_num(degrees - median)).any():
            columns[f"offset {key}"] = -expand_dims(constant) * excess
            added = ParameterizedArray.zeros(size, 1)
            added.index[row], added.fixed[row] = index, fixed
            alpha = ParameterizedArray(
                np.hstack([alpha.index, added.index]), np.hstack([alpha.fixed, added.fixed])
            )
    if (maps := _solve_maps(structure, scaling, forms, is_locked)) is None:
        return None

    variables = tuple(
        xr.Variable(old.dims, indexing.LazilyIndexedArray(_ShiftedArray(old, expand_dims(offset))))
        for old, offset in zip(model_data.variables, flat, strict=True)
    )
    shifted = replace(model_data, variables=variables)
    if columns:
        extended = replace(structure, columns=(*structure.columns, *columns), alpha=alpha)
        shifted = replace(_update_columns(shifted, columns), structure=extended)
    attributes = {field.name: getattr(shifted, field.name) for field in fields(ModelData)}
    return _ShiftedData(unshifted=model_data, **attributes), maps


def _sum_degrees(model_data: ModelData) -> dict[tuple[int, int, float, int, int], np.ndarray]:
    """Sum the weights of each site's neighbors, by row, coefficient, source statistic and lag.

    The sums have the shape of one field, and are NaN at sites that are in no field's likelihood.
    """
    structure, dimensions = model_data.structure, model_data.dimensions
    exists = np.ones((len(structure.layers), 1, *dimensions.site_shape))
    if model_data.excluded_mask is not None:
        exists -= model_data.excluded_mask.reshape(exists.shape)
    is_used = exists[:, 0] > 0
    if model_data.likelihood_mask is not None:
        is_used &= model_data.likelihood_mask.any(axis=tuple(range(len(dimensions.batch_dims))))
    summands = defaultdict(list)
    for row, source, index, fixed in structure.terms:
        layer_source = source._replace(statistic=structure.layer_indices[source.statistic], lag=0)
        summands[row, index, fixed, source.statistic, source.lag].append((0, layer_source, 1))
    return {
        key: np.where(
            is_used[structure.layer_indices[key[0]]],
            structure.graph.sum_neighbors(exists, structure.build_sum_plan(1, terms))[0, 0],
            np.nan,
        )
        for key, terms in summands.items()
    }


def _solve_maps(
    structure: ModelStructure, scaling: np.ndarray, alpha_forms: np.ndarray, is_locked: np.ndarray
) -> np.ndarray | None:
    """Return the maps under which all entries are those of the original statistics, if any."""
    size = structure.parameters.size
    targets = [(structure.alpha, np.einsum("gki,gkcp->gicp", scaling, alpha_forms))]
    for name in ("beta", "coupling", "previous", "previous_neighbors"):
        entries = getattr(structure, name)
        forms = entries.to_linear_forms(size)
        targets.append((entries, np.einsum("gki,...klp,glj->g...ijp", scaling, forms, scaling)))
    maps = np.tile(identity := np.eye(size + 1), (len(scaling), 1, 1))
    for entries, forms in targets:
        is_free = entries.index != FIXED
        maps[:, entries.index[is_free]] = forms[:, is_free]
    is_consistent = all(
        np.allclose(
            np.einsum("...p,gpq->g...q", entries.to_linear_forms(size), maps), forms, 1e-14, 0
        )
        for entries, forms in targets
    )
    return maps if is_consistent and (maps == identity)[:, is_locked].all() else None

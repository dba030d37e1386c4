"""Detecting a degenerate fit: one whose joint distribution is grossly unlike its data.

A test has two stages. The first compares marginal moments of the requested draws with those of the
data, at almost no cost. Only if they differ grossly does the second simulate replicates of the
data, and it rejects if nearly all are far from the data. So new covariates, observed growth and
sampling noise in a small field cause no error. The replicates have a fixed seed, so their result
does not depend on the caller's seed. The replicates can stay in the phase of the data while the
requested chain leaves it, so a fraction that is too far off for sampling noise is rejected at once.
"""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from automodels.data.axis_names import TIME
from automodels.data.model_data import ModelData
from automodels.exceptions import Argument, DegeneracyError
from automodels.families import Family, scales
from automodels.prediction.missing_sampler import SamplingOptions
from automodels.prediction.missing_sites import MissingSites, group_indices
from automodels.prediction.simulate import draw_future, draw_replicates

MAX_CHECKED_SITES = 1 << 21
ZERO_FRACTION = "share of zeros"
# Gross differences, as log ratios of a mean or of a fraction's odds: from the moment of the data,
# and beyond the range of the moments of all observed fields.
_GROSS_DIFFERENCE = math.log(2)
_GROSS_EXCESS = math.log(1.5)
_MIN_Z_SCORE = 5.0
# Fractions are from two phases if they differ grossly or by the first number, and significantly
# even if the second number of sites were only as informative as one.
_PHASE_DIFFERENCE, _CORRELATION_AREA = 0.1, 40
_PERIOD_COUNT, _MIN_PERIOD_STEPS = 4, 5
# Added to both terms of a ratio, relative to the moment's range or to its value in the data.
# The larger is for missing components, whose few adjacent sites may all be zero or all non-zero.
_RATIO_OFFSET, _COMPONENT_RATIO_OFFSET = 0.01, 0.1
_MAX_SCREENED_VALUES = 1 << 16
_MAX_REPLICATED_SITES = 1 << 15
# Replicates are drawn at this many parameter vectors, with this multiple of the standard errors.
_MAX_VECTOR_COUNT, _STDERR_FACTOR = 20, 1.5
# A chain between two phases can match the data by chance, so one match is not enough.
_MAX_MATCH_FRACTION = 0.1
_HINDCAST_DRAWS = 20
_MIN_COMPONENT_SIZE = 100
# Replicates have a fixed burn-in, since estimating it could take minutes or fail.
_SWEEPS, _CLUSTER_STEPS = 256, 64
GENERATOR_HINT = "am.fit_generator fits a model whose draws resemble the data"
_MODEL_HINT = (
    t"fit.model.simulate({Argument('params', 'fit.params')}, ...) draws from the fitted "
    t"distribution without this test"
)


class Moment(NamedTuple):
    """The mean of `function`, which maps values to the range from `lower` to `upper`, or to NaN."""

    name: str
    function: Callable[[np.ndarray], np.ndarray]
    lower: float = 0.0
    upper: float = 1.0
    has_units: bool = False


def list_moments(family: Family, center: float = 0.0) -> list[Moment]:
    """Return the fraction of each atom or label, and the moments of the other values."""
    lower, upper = family.support.lower, family.support.upper
    is_nominal, points = family.measurement_scale == "nominal", family.atoms
    if is_nominal:
        points = tuple(family.support.grid())
    elif family.is_discrete and family.measurement_scale == "linear" and lower == 0:
        points = points or (0,)

    def make_fraction(point: float) -> Moment:
        name = f"share of {point:g}" if point or is_nominal else ZERO_FRACTION
        return Moment(name, lambda x: np.where(np.isnan(x), np.nan, x == point))

    def to_vectors(x: np.ndarray) -> np.ndarray:
        return scales.to_unit_vectors(family, x) * ~np.isin(x, family.atoms)

    moments = list(map(make_fraction, points))
    if is_nominal:
        return moments
    if family.measurement_scale == "circular":
        cosine = Moment("mean cosine", lambda x: to_vectors(x).real, -1)
        return [*moments, cosine, Moment("mean sine", lambda x: to_vectors(x).imag, -1)]
    if np.isfinite(lower):
        return [*moments, Moment("mean", lambda x: x, lower, upper, has_units=True)]
    name = f"mean distance from {center:.3g}"
    return [*moments, Moment(name, lambda x: abs(x - center), 0, np.inf, has_units=True)]


class DegeneracyTest:
    """Tests of draws against the data of one estimate, which raise `DegeneracyError`."""

    def __init__(self, data: ModelData, vector: np.ndarray, covariance: np.ndarray) -> None:
        self._data, self._vector, self._covariance = data, vector, covariance

    def check_fields(self, values: np.ndarray, target: ModelData) -> None:
        """Test whole simulated fields (layers, draws, *target)."""
        is_series = self._data.structure.is_autoregressive
        if is_series:
            self.check_series(values)
        drawn, is_gross = self._data_moments, np.zeros(len(self._moments), bool)
        old, new = self._data.covariates, target.covariates
        if not (old and new) or new.source is old.source:
            drawn, is_gross = (self._compare_periods if is_series else self._compare_phases)(values)
        if not (is_series or is_gross.any()):
            drawn = self._estimate_moments(values)
            is_gross = self._differs_grossly(drawn, self._data_moments)
            is_gross &= is_gross.any() and self._is_degenerate
        if len(indices := np.flatnonzero(is_gross)):
            details = "; ".join(self._format_moment(drawn, index) for index in indices[:3])
            raise DegeneracyError(
                f"the fit's joint distribution is grossly unlike its data: {details}. Its "
                "conditionals, which predict() and fill() use, may still be accurate",
                "degenerate_fields",
                [GENERATOR_HINT, _MODEL_HINT],
                **self._describe_moment(drawn, indices[0]),
            )

    def check_components(
        self, missing: MissingSites, members: np.ndarray, values: np.ndarray
    ) -> None:
        """Test draws (layers, members, draws) of missing sites, also against adjacent sites."""
        for component in group_indices(missing.components[members]):
            if len(component) < _MIN_COMPONENT_SIZE:
                continue
            drawn = self._estimate_moments(values[:, component])
            if not (is_gross := self._differs_grossly(drawn, self._data_moments)).any():
                continue
            sites = np.unique(missing.sum_adjacencies()[:, members[component]].nonzero()[0])
            adjacent = self._compute_moments(missing.values[:, sites])
            is_unlike_adjacent = self._differs_grossly(drawn, adjacent, _COMPONENT_RATIO_OFFSET)
            is_gross &= is_unlike_adjacent | np.isnan(adjacent)
            if is_gross.any() and self._is_degenerate:
                details = self._format_moment(drawn, index := int(is_gross.argmax()))
                if np.isfinite(adjacent[index]):
                    details += f" ({adjacent[index]:.3g} at the adjacent sites)"
                raise DegeneracyError(
                    f"{len(component):,} connected missing sites follow the fit's joint "
                    f"distribution, which is grossly unlike its data: {details}",
                    "degenerate_component",
                    [GENERATOR_HINT, "fill() interpolates from the observed sites instead"],
                    site_count=len(component),
                    **self._describe_moment(drawn, index),
                )

    def check_series(self, values: np.ndarray, start: np.ndarray | None = None) -> None:
        """Test series (layers, draws, ..., time, *sites), which may continue the fields `start`.

        A moment that leaves the range of the observed fields is an error if a hindcast of the data
        from a similar field errs in the same direction.
        """
        by_time = np.moveaxis(values, -1 - len(self._data.dimensions.site_dims), 0)
        drawn = np.array([self._estimate_moments(fields) for fields in by_time])
        observed = self._field_moments.reshape(-1, len(self._moments))
        if start is not None:
            observed = np.vstack([observed, self._estimate_moments(start)])
        limits = {1: np.fmax.reduce(observed), -1: np.fmin.reduce(observed)}
        failures = []
        for (sign, limit), index in product(limits.items(), range(len(self._moments))):
            excess = sign * (self._to_log_odds(drawn) - self._to_log_odds(limit))[:, index]
            steps = 1 + np.flatnonzero(excess > _GROSS_EXCESS)
            for step in np.unique([steps[0], steps[-1]] if len(steps) else []):
                if evidence := self._compare_with_hindcast(drawn[0], step, index, sign):
                    # With a margin of half the tolerance, a shorter series passes for any seed.
                    max_steps = int(np.argmax(excess > _GROSS_EXCESS / 2))
                    failures.append((max_steps, int(step), index, evidence))
                    break
        if failures:
            max_steps, step, index, evidence = min(failures)
            hints = [t"request at most {Argument('steps', max_steps)}"] if max_steps else []
            raise DegeneracyError(
                f"the fit drifts away from its data: the {self._names[index]} is "
                f"{drawn[step - 1, index]:.3g} at step {step}, and {limits[-1][index]:.3g} to "
                f"{limits[1][index]:.3g} in the observed fields; {evidence}",
                "degenerate_series",
                [*hints, GENERATOR_HINT, _MODEL_HINT],
                step=step,
                max_steps=max_steps,
                **self._describe_moment(drawn[step - 1], index),
            )

    def _compare_phases(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return moments of fields, and which are fractions from another phase than the data's.

        Draws in two phases can be right on average, so they are also tested singly.
        """
        site_shape, samples = values.shape[-len(self._data.dimensions.site_dims) :], [values]
        if not self._data.covariates:
            fields = values.reshape(len(values), -1, *site_shape).swapaxes(0, 1)
            samples += list(fields[: math.ceil(MAX_CHECKED_SITES / math.prod(site_shape))])
        is_fraction = np.array([m.lower == 0 and not m.has_units for _, m in self._moments])
        expected, data_count = self._data_moments, np.count_nonzero(~np.isnan(self._sample[0]))
        for sample in samples:
            count = int(np.count_nonzero(~np.isnan(sample[0]))) or 1
            drawn = self._estimate_moments(sample)
            mean, error = (drawn + expected) / 2, abs(drawn - expected)
            variance = _CORRELATION_AREA * mean * (1 - mean) * (1 / count + 1 / data_count)
            is_distant = (error > _PHASE_DIFFERENCE) | self._differs_grossly(drawn, expected)
            is_distant &= is_fraction & (error**2 > _MIN_Z_SCORE**2 * variance)
            if is_distant.any():
                break
        return drawn, is_distant

    def _compare_periods(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the moments of series, and which are grossly too high or low in every period.

        A series that dies out stays within the range of the observed fields if one is empty.
        """
        dimensions, drawn = self._data.dimensions, self._estimate_moments(values)
        axis, time_count = -1 - len(dimensions.site_dims), dimensions.sizes[TIME]
        step_count = min(values.shape[axis], time_count)
        if step_count < _PERIOD_COUNT * _MIN_PERIOD_STEPS:
            return drawn, np.zeros(len(drawn), bool)
        periods = np.array_split(np.moveaxis(values, axis, 1)[:, :step_count], _PERIOD_COUNT, 1)
        # Data that grow are like a shorter series only at their start.
        start = self._sample.swapaxes(1, axis)
        start = start[:, : math.ceil(start.shape[1] * step_count / time_count)]
        expected = self._to_log_odds(np.array([self._data_moments, self._estimate_moments(start)]))
        moments = self._to_log_odds(np.array(list(map(self._estimate_moments, periods))))
        errors = (moments[:, None] - expected).reshape(-1, len(drawn))
        return drawn, np.maximum(errors.min(axis=0), -errors.max(axis=0)) > _GROSS_DIFFERENCE

    @cached_property
    def _is_degenerate(self) -> bool:
        """Whether no replicate at the estimate, and few at plausible parameters, match the data."""
        sample, rng = _subsample_sites(self._data, _MAX_REPLICATED_SITES), np.random.default_rng(0)
        # Real fields and covariates vary, so a match with the sample or with all data suffices.
        targets = np.array([self._compute_moments(sample.load_values()), self._data_moments])
        size, match_count = sample.dimensions.size, 0
        vector_count = int(np.clip(MAX_CHECKED_SITES // size, 4, _MAX_VECTOR_COUNT))
        draws = int(np.clip(_MAX_REPLICATED_SITES // 2 // size, 1, 32))
        for index, vector in enumerate(self._draw_vectors(vector_count, rng)):
            fields = draw_replicates(sample, vector, draws, _SWEEPS, rng, _CLUSTER_STEPS)
            moments = self._compute_moments(fields.swapaxes(0, 1), 1)
            match_count += not self._differs_grossly(moments[:, None], targets).any(axis=2).all()
            if match_count and (index == 0 or match_count > _MAX_MATCH_FRACTION * vector_count):
                return False
        return True

    def _draw_vectors(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the estimate and other plausible vectors; it replaces any inadmissible one."""
        covariance = _STDERR_FACTOR**2 * np.nan_to_num(self._covariance, posinf=0, neginf=0)
        vectors = rng.multivariate_normal(self._vector, covariance, count, check_valid="ignore")
        is_admissible = self._data.admissible_set.is_interior(vectors)
        is_admissible[0] = False
        return np.where(is_admissible[:, None], vectors, self._vector)

    def _compare_with_hindcast(self, state: np.ndarray, step: int, index: int, sign: int) -> str:
        """Describe the error of a hindcast from a field with moments like `state`, or return ""."""
        data, dimensions = self._data, self._data.dimensions
        times = np.arange(dimensions.sizes[TIME])
        starts = np.flatnonzero(~dimensions.consecutive_mask)
        remaining = np.append(starts, len(times))[np.searchsorted(starts, times, "right")]
        remaining -= times + 1
        # The origin is the most similar of the sampled fields that allow the longest lead time.
        sampled_times = times[_slice_fields(data, MAX_CHECKED_SITES, is_consecutive=False)[TIME]]
        moments = self._field_moments.reshape(-1, len(sampled_times), len(self._moments))
        distances = abs(self._to_log_odds(moments) - self._to_log_odds(state)).sum(axis=2)
        distances = np.nan_to_num(np.fmin.reduce(distances), nan=np.inf)
        leads = np.minimum(remaining[sampled_times], step)
        best = np.lexsort((distances, -leads))[0]
        first, lead = int(sampled_times[best]) + 1, int(leads[best])
        history = data.select_slices({TIME: slice(first)})
        future = data.select_slices({TIME: slice(first, first + lead)})
        # No forecast can be drawn at a site without covariates.
        if not lead or any(np.isnan(column).any() for column in future.covariate_columns):
            return ""
        options = SamplingOptions(_HINDCAST_DRAWS, None, np.random.default_rng(0), is_averaged=True)
        fields, _ = draw_future(history, future, self._vector[None], options)
        axis, targets = -1 - len(dimensions.site_dims), future.load_values()
        np.copyto(fields, np.nan, where=np.isnan(targets)[:, None])
        replicates = self._compute_moments(np.moveaxis(fields, axis, 2), 2)
        observed = self._compute_moments(np.moveaxis(targets, axis, 1), 1)
        errors = np.nan_to_num(self._compute_significant_errors(replicates, observed))
        if lead == step:
            worst, is_rejected = (lead - 1, index), sign * errors[-1, index] > _GROSS_EXCESS
        else:
            # The data are too short to verify this step, so any significant error counts.
            worst, is_rejected = divmod(int(abs(errors).argmax()), errors.shape[1]), errors.any()
        if not is_rejected:
            return ""
        return (
            f"at step {worst[0] + 1} of a forecast of the fitted data, the {self._names[worst[1]]} "
            f"is {replicates[:, *worst].mean():.3g} where {observed[worst]:.3g} was observed"
        )

    def _describe_moment(self, drawn: np.ndarray, index: int) -> dict:
        observed, simulated = float(self._data_moments[index]), float(drawn[index])
        return {"moment": self._names[index], "simulated": simulated, "observed": observed}

    def _format_moment(self, drawn: np.ndarray, index: int) -> str:
        text = "the {moment} is {simulated:.3g} in the draws and {observed:.3g} in the data"
        return text.format_map(self._describe_moment(drawn, index))

    def _compute_significant_errors(
        self, replicates: np.ndarray, observed: np.ndarray
    ) -> np.ndarray:
        """Return the mean log ratio of `replicates` to `observed`, or 0 if it is insignificant."""
        errors = self._to_log_odds(replicates) - self._to_log_odds(observed)
        is_one_sided = (errors > 0).all(axis=0) | (errors < 0).all(axis=0)
        mean = errors.mean(axis=0)
        return mean * (is_one_sided & (abs(mean) > _MIN_Z_SCORE * errors.std(axis=0, ddof=1)))

    def _differs_grossly(
        self, first: np.ndarray, second: np.ndarray, offset: float = _RATIO_OFFSET
    ) -> np.ndarray:
        log_ratio = self._to_log_odds(first, offset) - self._to_log_odds(second, offset)
        return abs(log_ratio) > _GROSS_DIFFERENCE

    def _to_log_odds(
        self, moments: np.ndarray, relative_offset: float = _RATIO_OFFSET
    ) -> np.ndarray:
        """Map `moments` (..., m) to log odds within their ranges, or to logs if unbounded."""
        bounds = [(moment.lower, moment.upper, moment.has_units) for _, moment in self._moments]
        lower, upper, has_units = np.transpose(bounds)
        scale = np.where(has_units, self._data_moments, upper) - lower
        offset = relative_offset * scale + np.finfo(float).tiny
        complement = np.maximum(np.where(np.isfinite(upper), upper - moments + offset, 1.0), offset)
        return np.log(np.maximum(moments - lower, 0) + offset) - np.log(complement)

    def _estimate_moments(self, values: np.ndarray) -> np.ndarray:
        """Return the moments of a random subsample of `values` (layers, ...)."""
        if (size := values[0].size) > _MAX_SCREENED_VALUES:
            flat_indices = np.random.default_rng(0).integers(size, size=_MAX_SCREENED_VALUES)
            values = np.array([layer.flat[flat_indices] for layer in values])
        return self._compute_moments(values)

    def _compute_moments(self, values: np.ndarray, batch_ndim: int = 0) -> np.ndarray:
        """Return the moments (*batch, m) of `values` (layers, *batch, ...); NaN without values."""
        axes, moments = tuple(range(batch_ndim, values.ndim - 1)), []
        for layer_index, moment in self._moments:
            is_known = ~np.isnan(terms := moment.function(values[layer_index]))
            with np.errstate(invalid="ignore"):
                moments.append(terms.sum(axes, where=is_known) / is_known.sum(axes))
        return np.stack(moments, axis=-1)

    @cached_property
    def _centers(self) -> list[float]:
        observed = (values[~np.isnan(values)] for values in self._sample)
        return [float(values.mean()) if len(values) else 0.0 for values in observed]

    @property
    def _moments(self) -> list[tuple[int, Moment]]:
        """The moments with their layer indices; cached closures would make a fit unpicklable."""
        return [
            (layer_index, moment)
            for layer_index, family in enumerate(self._data.structure.families)
            for moment in list_moments(family, self._centers[layer_index])
        ]

    @cached_property
    def _names(self) -> list[str]:
        layers, is_named = self._data.structure.layers, self._data.declaration.has_named_layers
        return [moment.name + f" of {layers[i].name!r}" * is_named for i, moment in self._moments]

    @cached_property
    def _sample(self) -> np.ndarray:
        return _subsample_sites(self._data, MAX_CHECKED_SITES, is_consecutive=False).load_values()

    @cached_property
    def _data_moments(self) -> np.ndarray:
        return self._estimate_moments(self._sample)

    @cached_property
    def _field_moments(self) -> np.ndarray:
        return self._compute_moments(self._sample, len(self._data.dimensions.batch_dims))


def subsample_fields(data: ModelData, site_count: int) -> ModelData:
    """Select about `site_count` sites: evenly spaced fields, or the middle of a lagged series."""
    return data.select_slices(_slice_fields(data, site_count, is_consecutive=True))


def _subsample_sites(data: ModelData, site_count: int, is_consecutive: bool = True) -> ModelData:
    """Select some fields, and the middle times of a lattice with a time axis."""
    sample = data.select_slices(_slice_fields(data, site_count, is_consecutive))
    dimensions = sample.dimensions
    if len(sample.leading_shape) == len(dimensions.batch_dims):
        return sample
    size = dimensions.sizes[TIME]
    count = max(site_count * size // dimensions.size, 4 * sample.time_halo_width, 1)
    return sample.select_slices({TIME: _slice_middle(size, count)})


def _slice_fields(data: ModelData, site_count: int, is_consecutive: bool) -> dict[str, slice]:
    """Return the slices of `subsample_fields`; unless `is_consecutive`, times are spaced too."""
    dimensions, index = data.dimensions, {}
    field_count = max(site_count // math.prod(dimensions.site_shape), 1)
    for dim in reversed(dimensions.batch_dims):
        size = dimensions.sizes[dim]
        if dim == TIME and data.structure.is_autoregressive and is_consecutive:
            index[dim] = _slice_middle(size, count := min(max(field_count, 2), size))
        else:
            stride = math.ceil(size / (count := min(field_count, size)))
            index[dim] = slice((stride - 1) // 2, None, stride)
        field_count = max(field_count // count, 1)
    return index


def _slice_middle(size: int, count: int) -> slice:
    return slice(max(size - count, 0) // 2, min(size + count, 2 * size) // 2)

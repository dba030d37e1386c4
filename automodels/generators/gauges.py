"""The candidate generators of values at scattered sites."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from automodels.data.model_data import ModelData
from automodels.data.seasons import find_seasonal_sites, list_season_terms
from automodels.families import Family, Hurdle
from automodels.generators.calibration import calibrate_family, get_warp, replace_scores
from automodels.generators.families import (
    declare_model,
    has_indicator,
    list_families,
    list_location_rows,
)
from automodels.generators.positions import build_base_graph, read_site_covariates
from automodels.generators.selection import Candidate, Request, Search
from automodels.graphs import OrderedGraph
from automodels.graphs.distance import embed_points
from automodels.graphs.kriging import (
    MAX_MATRIX_SITES,
    MIN_SITE_FIELDS,
    estimate_correlation,
    find_pivot_order,
    fit_distance_correlation,
)
from automodels.graphs.ordered_graph import find_maximin_order
from automodels.interpolation.effects import estimate_site_means
from automodels.interpolation.inputs import EFFECT_PREFIX, build_network, has_consecutive_times
from automodels.interpolation.interpolator import Interpolator

_SITE_COUNTS = (150_000, 500_000)
# Correlations and site effects are estimated from at most this many values.
_MAX_SUMMARY_VALUES = 1 << 23
_PARENT_COUNT = 12
_INTERPOLATION_SITES = 4
# Sites with more missing values come later, so that the first ones have the same parents in the
# data and in a simulation. These are the fractions of missing values at which a tier ends.
_MISSING_FRACTIONS = (0.05, 0.25, 0.5, 0.999)
_COVERAGE_EXPONENT = 4
_MIN_COVERAGE = 0.1
# Missing parents are imputed if they shift a field's mean by this many standard deviations,
# which is about 6% of the mean of daily rain.
_MAX_MISSING_SHIFT = 0.03
# The thresholds of the kriged amount, relative to the mean non-zero amount.
_THRESHOLD_RATIOS = (0.15, 0.5, 1.0, 1.5)
# Given its parents, a large amount has a normal score that is skewed to the left.
_CURVATURE = 0.0625
# The slots are nearly collinear, and without a ridge small classes amplify their differences.
_RIDGES = {"ridge 0.3": 0.3, "ridge 0.001": 0.001}


class _Classes(NamedTuple):
    stage_starts: tuple[int, ...]
    has_bins: bool


_CLASS_OPTIONS = (
    _Classes((2, 3, 5, 9, 33, 129), True),
    _Classes((9,), True),
    _Classes((9, 33, 129), False),
    _Classes((), False),
)


def build_site_search(request: Request) -> Search:
    """Return the candidates for scattered sites."""
    base = build_base_graph(request)
    data = _attach_site_covariates(request, request.read_data(base))
    values = data.load_values()
    completed = complete_zero_fields(values)
    season_terms = list_season_terms(data.dimensions, values) if request.temporal else []
    # Sites that lack a season come last and share a class with one that has it, since a class of
    # their own would extrapolate its seasonal coefficients.
    is_seasonal = np.ones(values.shape[-1], bool)
    if season_terms:
        is_seasonal = find_seasonal_sites(data.dimensions, values)
    values = values.reshape(-1, values.shape[-1])
    families = {name: _curve_warp(family) for name, family in list_families(values).items()}
    fields = np.random.default_rng(0).permutation(len(values))
    values = values[fields[: _MAX_SUMMARY_VALUES // values.shape[1]]]
    values = values[~np.isnan(values).all(axis=1)]
    terms = [*season_terms, *request.terms]
    templates = ("beta", "previous", "previous_neighbors") if request.temporal else ("beta",)
    default_family = next(iter(families.values()))
    if not has_indicator(default_family):
        completed = data.load_values()
    is_modeled = ~np.isnan(completed[0])
    if data.dimensions.size <= _MAX_SUMMARY_VALUES and _has_biasing_gaps(values):
        model = declare_model(default_family, base, (), templates)
        completed = _impute_values(request.bind_model(data, model).with_values(completed))

    # The effects are in the order of the graph, whatever that of the input.
    labels = {} if base.labels is None else {"site": base.labels.to_numpy()}

    @cache
    def get_effects(family: Family) -> dict[str, xr.DataArray]:
        is_estimable = len(values) >= MIN_SITE_FIELDS and values.shape[1] > 1
        return {
            EFFECT_PREFIX + name: xr.DataArray(estimate_site_effects(part, base), labels, "site")
            for name, part in (_evaluate_locations(family, values) if is_estimable else {}).items()
        }

    options: dict[str, Any] = {"ridge": _RIDGES}
    if request.graph is None or not request.graph.is_ordered:
        options["classes"] = _list_classes(int(is_seasonal.sum()), default_family)
        site_terms = request.list_site_terms(data, default_family)
        base = _estimate_graph(base, default_family, values, is_seasonal)
        base = base.replace_arguments(parent_covariates=[*get_effects(default_family), *site_terms])

    def bind_candidate(family: Family, graph: Any, effects: Mapping, ridge: float) -> Candidate:
        model = declare_model(family, graph, [*effects, *terms], templates)
        bound = request.bind_model(data, model, **effects)
        training = bound.with_values(completed).with_likelihood_mask(is_modeled)
        return Candidate(model, bound, training, ridge)

    def build_candidate(ridge: float, family: Family, classes: _Classes | None = None) -> Candidate:
        graph = base
        if classes is not None:
            regimes = _list_regimes(family, values, classes.has_bins)
            graph = base.replace_arguments(stage_starts=classes.stage_starts, regimes=regimes)
        return bind_candidate(family, graph, get_effects(family), ridge)

    def calibrate_candidate(candidate: Candidate, vector: np.ndarray) -> Candidate | None:
        if (family := calibrate_family(candidate.data, vector)) is None:
            return None
        effects = get_effects(candidate.data.structure.families[0])
        return bind_candidate(family, candidate.model.graph, effects, candidate.ridge)

    options["family"] = families
    return Search(options, build_candidate, _SITE_COUNTS, calibrate_candidate)


def _attach_site_covariates(request: Request, data: ModelData) -> ModelData:
    """Keep the numeric covariates of the sites as coordinates, for prediction at new sites."""
    dimensions = data.dimensions
    site_dims, added = ("site", dimensions.input_order.names.get("site")), {}
    for name, array in read_site_covariates(request).items():
        is_aligned = array.indexes or array.size == dimensions.sizes["site"]
        is_new = name not in (*dimensions.coords, *site_dims)
        if array.dims[0] in site_dims and array.dtype.kind in "iuf" and is_aligned and is_new:
            aligned = dimensions.align_input(array, f"the covariate {name!r}")
            added[name] = "site", aligned.flatten(), array.attrs
    coords = xr.Dataset(coords=dimensions.coords).assign_coords(added).coords
    return replace(data, dimensions=replace(dimensions, coords=coords))


def complete_zero_fields(values: np.ndarray) -> np.ndarray:
    """Set the missing values to 0 in the fields that are 0 at every observed site, if most are.

    "Dry everywhere" is thus a state of the region, with the frequency that it has in the record.
    Otherwise its frequency would fall with every site that was rarely observed.
    """
    is_observed = ~np.isnan(values)
    counts, zero_counts = (mask.sum(axis=-1, keepdims=True) for mask in (is_observed, values == 0))
    return np.where((zero_counts == counts) & (2 * counts > counts.max()), 0, values)


def _has_biasing_gaps(values: np.ndarray) -> bool:
    """Return whether the mean of a field of `values` depends much on which sites are observed.

    Coefficients that are fitted to such means do not hold in a simulation, which has all sites.
    """
    if len(values) < MIN_SITE_FIELDS or values.shape[1] > MAX_MATRIX_SITES:
        return False
    means = estimate_site_means(values)
    shifts = np.nanmean(np.where(np.isnan(values), np.nan, means), axis=1) - np.nanmean(means)
    return bool(np.mean(shifts**2) > _MAX_MISSING_SHIFT**2 * np.nanvar(values - means))


def _impute_values(data: ModelData) -> np.ndarray:
    """Return the values with a draw for each missing one, unless its field or site is empty."""
    network = build_network(data, data, (), has_consecutive_times(data))
    is_observed = network.is_observed
    mask = ~is_observed & is_observed.any(axis=0) & is_observed.any(axis=1, keepdims=True)
    values = Interpolator(network).draw_values(network, mask, 1, np.random.default_rng(0))
    return values.reshape(1, *data.dimensions.shape)


def _curve_warp(family: Family) -> Family:
    """Stretch the upper scores of positive amounts with an atom at 0."""
    if (warp := get_warp(family)) is None or warp is family or not warp.positive:
        return family
    return replace_scores(family, warp.scores + _CURVATURE * np.maximum(warp.scores, 0) ** 2)


def _list_classes(site_count: int, family: Family) -> dict[str, _Classes]:
    options = {}
    for stage_starts, allows_bins in _CLASS_OPTIONS:
        has_bins = allows_bins and isinstance(family, Hurdle)
        starts = tuple(start for start in stage_starts if start < site_count)
        name = f"{len(starts) + 1} groups of sites" if starts else "1 group of sites"
        options[name + ", binned by amount" * has_bins] = _Classes(starts, has_bins)
    return options


def _evaluate_locations(family: Family, values: np.ndarray) -> dict[str, np.ndarray]:
    """Return by name the statistics that act on children, with NaN at missing values."""
    statistics = np.where(np.isnan(values), np.nan, family.evaluate_statistics(values))
    return {name: statistics[row] for name, row in list_location_rows(family).items()}


def _estimate_graph(
    base: OrderedGraph, family: Family, values: np.ndarray, is_seasonal: np.ndarray
) -> OrderedGraph:
    """Return the graph with the order and the weights that all candidates share."""
    *_, statistic = _evaluate_locations(family, values).values()
    coverage = (~np.isnan(values)).mean(axis=0)
    coverage /= coverage.max()
    tiers = np.searchsorted(_MISSING_FRACTIONS, 1 - coverage)
    tiers += ~is_seasonal * (len(_MISSING_FRACTIONS) + 1)
    has_many_fields, positions = len(values) >= MIN_SITE_FIELDS, (base.coordinates, base.lonlat)
    correlation: Any
    if has_many_fields and base.n_sites <= MAX_MATRIX_SITES:
        correlation = estimate_correlation(statistic, *positions)
        order = find_pivot_order(correlation, tiers)
    else:
        correlation = fit_distance_correlation(statistic, *positions)
        order = find_maximin_order(*positions, tiers)
    weights = np.maximum(coverage, _MIN_COVERAGE) ** _COVERAGE_EXPONENT
    return base.replace_arguments(
        parent_count=_PARENT_COUNT,
        order=order,
        correlation=correlation,
        # Within a single field, a regional mean cannot be told from the intercept.
        regional_weights=weights if len(values) > 1 else None,
        has_nested_regimes=True,
        root_class=True,
        skip_missing=False,
    )


def _list_regimes(family: Family, values: np.ndarray, has_bins: bool) -> list[tuple[str, int, Any]]:
    """Separate the sites whose earlier sites are all 0, and bin the others by kriged amount."""
    rows, regimes = list_location_rows(family), []
    if has_indicator(family) and len(values) > 1:
        regimes.append(("region", rows["nonzero"], np.zeros(1)))
    if has_bins:
        mean = np.nanmean(_evaluate_locations(family, values)["amount"][values != 0])
        regimes.append(("parents", rows["amount"], mean * np.array(_THRESHOLD_RATIOS)))
    return regimes


def estimate_site_effects(values: np.ndarray, graph: Any) -> np.ndarray:
    """Return the centered `estimate_site_means`, shrunk towards nearby sites if values are few."""
    from scipy.spatial import KDTree

    counts, means = (~np.isnan(values)).sum(axis=0), estimate_site_means(values)
    effects = np.nan_to_num(means - np.nansum(counts * means) / counts.sum())
    if graph.coordinates is None:
        return effects
    points = embed_points(graph.coordinates, graph.lonlat)
    is_known = counts >= min(MIN_SITE_FIELDS, counts.max())
    ranks = np.arange(1, 1 + min(_INTERPOLATION_SITES, int(is_known.sum())))
    nearby = effects[is_known][KDTree(points[is_known]).query(points, ranks)[1]].mean(axis=1)
    return np.where(is_known, effects, nearby + counts / MIN_SITE_FIELDS * (effects - nearby))

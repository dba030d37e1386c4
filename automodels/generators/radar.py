"""The candidate generators of a series of maps, such as radar images."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from automodels.data.ordered_state import stack_history
from automodels.data.seasons import list_season_terms
from automodels.exceptions import InputError
from automodels.families import Family, Hurdle, WarpedNormal
from automodels.generators.climate import calibrate_intercepts
from automodels.generators.families import (
    MIN_VALUES,
    declare_model,
    has_indicator,
    list_families,
    list_location_rows,
)
from automodels.generators.layout import Layout
from automodels.generators.maps import INDICATOR_REGIMES, count_levels
from automodels.generators.selection import Candidate, Request, Search
from automodels.generators.series import (
    join_windows,
    list_windows,
    load_windows,
    select_sites_with_history,
)
from automodels.graphs import AdvectedLattice
from automodels.graphs.advection import CHANGE
from automodels.specification.parameters import MAX_PARAMETER_COUNT

# The earlier fields carry the larger scales.
MAX_LEVELS = 3
_NONZERO_SITE_COUNT, _MAX_SITE_COUNT = 75_000, 600_000
# About this many sites whose nearest parents are all 0 are in the final fit.
_ZERO_CLASS_SITE_COUNT = 100_000
# The planes are nearly collinear; this ridge is worth about one site.
_RIDGE = 0.5
_ROOTS = (6, 3, 12)
_POWER_KNOT_COUNT = 12
_MIN_LAYOUT_CORRELATION = 0.5
# The velocity and the changes are summarized at times with about this many sites in total.
_PROBE_SITES, _PROBE_RANGE = 1 << 17, (12, 48)
# Each bin of the local change has its own variance, and at least this many non-zero values.
_MAX_CHANGE_BINS = 4
_MIN_BIN_VALUES = 2_000


def build_series_search(request: Request) -> Search:
    """Return the candidates for maps that depend on the ones before."""
    is_fixed = request.graph is not None and request.graph.is_ordered
    data = request.read_data(AdvectedLattice(1))
    windows = list_windows(data)
    values, series = load_windows(data, windows), join_windows(data, windows)
    families = _list_series_families(values)
    mask = select_sites_with_history(values, series.likelihood_mask)  # type: ignore[arg-type]
    if (count := np.count_nonzero(mask)) < MIN_VALUES:
        message = (
            f"a generator needs at least {MIN_VALUES} values at a time that directly follows "
            f"another, but the data has {count}"
        )
        raise InputError(message, "insufficient_data", count=count)
    # Zeros are mostly predictable, and say little about the parameters.
    nonzero_count = max(int(np.count_nonzero(mask & (values != 0))), 1)
    nonzero_fraction = nonzero_count / np.count_nonzero(~np.isnan(values))
    site_count = min(round(_NONZERO_SITE_COUNT / nonzero_fraction), _MAX_SITE_COUNT)
    zero_class_fraction = min(
        _ZERO_CLASS_SITE_COUNT / max(min(site_count, int(count) - nonzero_count), 1), 1.0
    )
    get_layout = cache(lambda family: Layout(data, values, family))
    other_terms = [*list_season_terms(data.dimensions), *request.terms]
    options: dict[str, Any] = {"family": families, "bandwidths": {"no layout": ()}}
    if not is_fixed:
        options["is_moving"] = {"advection": True, "no advection": False}
    has_whole_fields = values.shape[1:] == data.dimensions.site_shape
    if has_whole_fields and _has_persistent_layout(values):
        options["bandwidths"]["layout"] = (1,)

    def build_candidate(
        family: Family, bandwidths: tuple[float, ...], is_moving: bool = True
    ) -> Candidate:
        layout = get_layout(family) if bandwidths else None
        terms = layout.list_terms(bandwidths) if layout else []
        covariates = layout.compute_covariates(bandwidths) if layout else {}
        graphs: Any = [request.graph]
        if not is_fixed:
            levels = min(count_levels(data), MAX_LEVELS)
            graphs = _list_graphs(family, values, mask, levels, is_moving, terms)
        for graph in graphs:
            templates = "beta", "previous", "previous_neighbors"
            model = declare_model(family, graph, [*terms, *other_terms], templates)
            bound = request.bind_model(data, model, **covariates)
            if bound.structure.parameters.size <= MAX_PARAMETER_COUNT:
                break
        training = replace(join_windows(bound, windows), likelihood_mask=mask)
        training = training.with_values(values[None])
        training = layout.cross_validate(training, bandwidths) if layout else training
        is_zero_class = np.char.endswith(graph.class_labels, "nearest 0") & (not is_fixed)
        class_fractions = np.where(is_zero_class, zero_class_fraction, 1.0)
        return Candidate(model, bound, training, _RIDGE, class_fractions)

    def calibrate_candidate(candidate: Candidate, vector: np.ndarray) -> Candidate:
        if not has_whole_fields:
            return candidate
        joined = join_windows(candidate.data, windows).with_values(values[None])
        return candidate._replace(vector_offset=calibrate_intercepts(joined, vector))

    return Search(options, build_candidate, (site_count // 16, site_count), calibrate_candidate)


def _has_persistent_layout(values: np.ndarray) -> bool:
    """Return whether both halves of the series have a similar mean field.

    Otherwise the mean is the track of a few storms, which held-out times nearby would confirm.
    """
    if len(values) < 3:
        return False
    first, second = (
        np.ma.masked_invalid(np.cbrt(half)).mean(axis=0).ravel()
        for half in np.array_split(values, 2)
    )
    return bool(np.ma.filled(np.ma.corrcoef(first, second)[0, 1], 0) > _MIN_LAYOUT_CORRELATION)


def _list_series_families(values: np.ndarray) -> dict[str, Family]:
    """Return Box-Cox transforms for amounts with zeros, or else the most flexible family.

    Normal scores would often have a higher likelihood, by fitting the rounding of small amounts,
    but they make the changes between two times less normal, and the forecasts worse.
    """
    description, family = next(iter(list_families(values).items()))
    base = family.base if isinstance(family, Hurdle) else None
    if not (isinstance(base, WarpedNormal) and base.positive):
        return {description: family}
    amounts, families = values[values > 0], {}
    knots = np.geomspace(base.values[0], base.values[-1], _POWER_KNOT_COUNT)
    for root in _ROOTS:
        scores = (knots ** (1 / root) - knots[0] ** (1 / root)) / (amounts ** (1 / root)).std()
        warped = WarpedNormal(knots, scores, tail_power=1 / root)
        families[f"zero or normal in the power 1/{root}"] = Hurdle(warped)
    return families  # type: ignore[return-value]


def _list_graphs(
    family: Family,
    values: np.ndarray,
    mask: np.ndarray,
    levels: int,
    is_moving: bool,
    parent_covariates: list[str],
) -> list[AdvectedLattice]:
    """Return the graphs for the series `values` with the likelihood `mask`, the largest first."""
    rows = list(list_location_rows(family).values())
    extremes = (
        np.nanmin(values),
        np.nanmax(values),
        np.min(values, where=values > 0, initial=np.nanmax(values)),
    )
    arguments: dict[str, Any] = {
        "fixed_velocity": not is_moving,
        "indicator": has_indicator(family),
        "limit": abs(family.evaluate_statistics(np.array(extremes))[rows]).max(),
    }
    is_nonzero = mask & (values != 0)
    measured, changes = _probe_motion(AdvectedLattice(**arguments), family, values, is_nonzero)
    arguments |= measured | {"root_class": True, "skip_missing": False}
    indicator_regimes = INDICATOR_REGIMES * has_indicator(family)
    bin_count = min(int(is_nonzero.sum()) // _MIN_BIN_VALUES, _MAX_CHANGE_BINS)
    all_regimes = [
        (*indicator_regimes, (CHANGE, rows[-1], np.quantile(changes, np.arange(1, count) / count)))
        for count in range(bin_count, 1, -1)
    ]
    return [
        AdvectedLattice(levels, regimes=regimes, parent_covariates=parent_covariates, **arguments)
        for regimes in (*all_regimes, indicator_regimes, ())
    ]


def _probe_motion(
    graph: AdvectedLattice, family: Family, values: np.ndarray, is_nonzero: np.ndarray
) -> tuple[dict[str, Any], np.ndarray]:
    """Return the graph's `velocity` and `velocity_error`, and the changes at non-zero sites.

    The times are sampled in proportion to their non-zero sites. The error compares the velocity
    before a time with that after it, which is what a forecast needs.
    """
    length, counts = graph.history_length, is_nonzero.sum(axis=(1, 2)).cumsum()
    if not counts[-1]:
        return {}, np.empty(0)
    rows = list(list_location_rows(family).values())

    def load_history(stop: int) -> np.ndarray:
        return stack_history(family.evaluate_statistics(values[max(stop - length, 0) : stop])[rows])

    probe_count = int(np.clip(_PROBE_SITES // values[0].size, *_PROBE_RANGE))
    probe_count = min(probe_count, max(len(counts) // length, 1))
    times = counts.searchsorted((np.arange(probe_count) + 0.5) / probe_count * counts[-1])
    velocities, squared_errors, changes = [], [], []
    for time in times:
        sites = is_nonzero[time]
        history = load_history(time)
        velocity = graph.estimate_velocity(history)
        velocities.append(velocity[:, sites].mean(axis=1))
        change = graph.derive_planes(history, velocity)[graph.plane_names.index(CHANGE), sites, -1]
        changes.append(np.quantile(change, np.linspace(0.01, 0.99, 50)))
        if time + length <= len(counts) and is_nonzero[time : time + length].any((1, 2)).all():
            later = graph.estimate_velocity(load_history(time + length))
            squared_errors.append(np.mean((later - velocity)[:, sites] ** 2))
    return {
        "velocity": np.median(velocities, axis=0),
        "velocity_error": np.sqrt(np.median(squared_errors or [0])),
    }, np.concatenate(changes)

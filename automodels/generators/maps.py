"""The candidate generators of maps on a lattice."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from automodels.data.dimensions import Dimensions
from automodels.data.model_data import ModelData
from automodels.families import Family
from automodels.generators.calibration import calibrate_family
from automodels.generators.families import declare_model, has_indicator, list_families
from automodels.generators.layout import Layout
from automodels.generators.selection import Candidate, Request, Search
from automodels.generators.sites import VALIDATION_PERIOD
from automodels.graphs import MultiscaleLattice

MAX_TRAINING_SITES = 1 << 22
MAX_LEVELS = 6
_MIN_TRAINING_FIELDS = 4
_MIN_UNTIED_VALUES = 2_000
_SITE_COUNTS = (8_000, 20_000)
# None, some or all of the nearest parents are non-zero.
INDICATOR_REGIMES = (("nearest", 0, (0.01, 0.99)),)
# Parents at the distance sqrt(5) have negative coefficients, without which fields are too smooth.
_RADII = {"parents within 2.3": 2.3, "parents within 1.5": 1.5}
# The standard deviations of the Gaussian filters of the layout, in sites.
_LAYOUTS = {"fine layout": (1, 5), "coarse layout": (5,), "no layout": ()}


def build_map_search(request: Request) -> Search:
    """Return the candidates for independent maps."""
    data = request.read_data(MultiscaleLattice(1))
    fields = _choose_fields(data)
    values = _select_fields(data, fields).load_values()
    get_layout = cache(lambda family: Layout(data, values[0], family))
    families, value_count = list_families(values), int(np.count_nonzero(~np.isnan(values)))
    site_terms = request.list_site_terms(data, next(iter(families.values())))
    levels, options = count_levels(data), dict[str, Any]()
    if not (request.graph and request.graph.is_ordered):
        name = f"{levels} level{'s' * (levels > 1)}"
        options["size"] = {name: "levels"}
        if value_count < _MIN_UNTIED_VALUES:
            options["size"][f"{name} with tied parameters"] = "tied"
        elif all(map(has_indicator, families.values())):
            options["size"] = {f"{name} with regimes": "regimes"} | options["size"]
        options["radius"] = _RADII
    # A layout would absorb the effect of a covariate that depends on position.
    options["bandwidths"] = _LAYOUTS if len(fields) > 2 and not site_terms else {"no layout": ()}
    options["family"] = families

    def build_candidate(
        family: Family, bandwidths: tuple[float, ...], size: str = "", radius: float = 0
    ) -> Candidate:
        layout = get_layout(family) if bandwidths else None
        terms = layout.list_terms(bandwidths) if layout else []
        graph: Any = request.graph
        if radius:
            graph = MultiscaleLattice(
                levels,
                radius=radius,
                tied=size == "tied",
                regimes=INDICATOR_REGIMES if size == "regimes" else (),
                parent_covariates=[
                    *(layout.list_terms(bandwidths[:1]) if layout else ()),
                    *site_terms,
                ],
                root_class=True,
                skip_missing=False,
            )
        model = declare_model(family, graph, [*terms, *request.terms])
        covariates = layout.compute_covariates(bandwidths) if layout else {}
        bound = request.bind_model(data, model, **covariates)
        training = _select_fields(bound, fields, values)
        training = layout.cross_validate(training, bandwidths) if layout else training
        return Candidate(model, bound, training)

    def calibrate_candidate(candidate: Candidate, vector: np.ndarray) -> Candidate | None:
        family = calibrate_family(_select_fields(candidate.data, fields, values), vector)
        if family is None:
            return None
        # The covariates stay as they were fitted.
        model = candidate.model.replace(family=family)
        bound = candidate.data.with_declaration(model.declaration)
        return candidate._replace(model=model, data=bound)

    compared_count, final_count = (min(count, value_count) for count in _SITE_COUNTS)
    ratio = (1 - 1 / VALIDATION_PERIOD) * compared_count / final_count
    return Search(options, build_candidate, _SITE_COUNTS, calibrate_candidate, ratio)


def count_levels(data: ModelData) -> int:
    """Return the number of levels whose top level has about four sites along the longer side."""
    return min(max(round(math.log2(max(data.dimensions.site_shape) / 4)), 0) + 1, MAX_LEVELS)


def _choose_fields(data: ModelData) -> np.ndarray:
    """Return the flat indices of evenly spaced fields, among those that have an observed value."""
    site_count = math.prod(data.dimensions.site_shape)
    existing_count = site_count - (0 if data.excluded_mask is None else data.excluded_mask.sum())
    fields = np.flatnonzero(data.count_missing() < existing_count)
    count = min(max(MAX_TRAINING_SITES // site_count, _MIN_TRAINING_FIELDS), len(fields))
    return fields[np.arange(count) * len(fields) // max(count, 1)]


def _select_fields(
    data: ModelData, fields: np.ndarray, values: np.ndarray | None = None
) -> ModelData:
    """Return the `fields` along one unlabeled dimension; `values` saves reading them again."""
    old = data.dimensions
    indices = np.unravel_index(fields, old.shape[: len(old.batch_dims)]) if old.batch_dims else ()
    sizes = {"field": len(fields), **dict(zip(old.site_dims, old.site_shape, strict=True))}
    dimensions = Dimensions(("field",), old.site_dims, sizes, {})

    def select_column(column: np.ndarray) -> np.ndarray:
        pairs = zip(indices, column.shape, strict=False)
        return column[*(index if size > 1 else 0 for index, size in pairs)].reshape(
            -1, *column.shape[-2:]
        )

    if values is None:
        maps = [data.variables[0][index].values for index in zip(*indices, strict=True)]
        values = np.reshape(
            maps if indices else [data.variables[0].values][: len(fields)], (1, *dimensions.shape)
        )
    selected = replace(
        data,
        dimensions=dimensions,
        covariates=data.covariates and data.covariates.map_columns(select_column),
        excluded_mask=dimensions.reshape_site_mask(data.excluded_mask),
    )
    return selected.with_values(values)

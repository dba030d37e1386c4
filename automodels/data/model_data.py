"""The one data container: a declaration on given sites, with covariates and optional values."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import xarray as xr

from automodels.constraints import AdmissibleSet
from automodels.data import chunks
from automodels.data.covariates import Covariates, evaluate_formulas, read_covariates
from automodels.data.dimensions import Dimensions, Index, InputOrder, slice_broadcastable
from automodels.data.masks import build_likelihood_mask, read_excluded_mask, transfer_excluded_mask
from automodels.data.observations import arrange_observations
from automodels.exceptions import InputError
from automodels.specification.binding import bind_declaration
from automodels.specification.declaration import Declaration
from automodels.specification.structure import ModelStructure
from automodels.utils.lazy import is_loaded


@dataclass(frozen=True, eq=False)
class ModelData:
    """The input of every fit, prediction and simulation.

    Attributes
    ----------
    structure
        The declaration, bound to the terms of the covariates.
    variables
        One possibly lazy variable per layer, or none if no site is observed. NaN is a missing
        value; a simulation draws those sites and conditions on the others.
    excluded_mask
        Shape (layers, ...), of length 1 along the batch dimensions: the sites that do not exist.
    likelihood_mask
        Broadcasts against the dimensions: the sites whose conditionals enter the likelihood, or
        None for all sites. The other sites still act as neighbors.
    name
        The name of the user's array.
    """

    declaration: Declaration
    dimensions: Dimensions
    structure: ModelStructure
    _: KW_ONLY
    covariates: Covariates | None = None
    variables: tuple[xr.Variable, ...] = ()
    excluded_mask: np.ndarray | None = None
    likelihood_mask: np.ndarray | None = None
    name: Hashable = None

    @cached_property
    def admissible_set(self) -> AdmissibleSet:
        """The parameters that are admissible at every site."""
        key = (self.structure, self.dimensions.site_shape)
        if not (self.covariates and self.structure.columns):
            return get_admissible_set(*key)
        cache = self.covariates.admissible_sets
        if key not in cache:
            # Most sets do not depend on the rows, which may be as many as the values.
            cache[key] = AdmissibleSet(*key, partial(_stack_rows, self.covariate_columns))
        return cache[key]

    @property
    def covariate_rows(self) -> np.ndarray | None:
        """The complete rows of the covariates, of shape (rows, columns), if alpha has any."""
        return _stack_rows(columns) if (columns := self.covariate_columns) else None

    @property
    def covariate_columns(self) -> list[np.ndarray]:
        """The covariate columns of alpha, which broadcast against the dimensions."""
        columns = self.covariates.columns if self.covariates else {}
        return [columns[name] for name in self.structure.columns]

    @property
    def conditioning_mask(self) -> np.ndarray | None:
        """The sites of one field that the graph only conditions on, such as a fixed boundary."""
        return self.structure.graph.get_conditioning_mask(self.dimensions.site_shape)

    @property
    def time_halo_width(self) -> int:
        """The maximum number of time steps between two interacting sites."""
        if self.dimensions.has_time_axis:
            return self.structure.graph.halo_width or 0
        return self.structure.max_lag

    @property
    def leading_shape(self) -> tuple[int, ...]:
        """The sizes of the batch dimensions and of a lattice's time axis, unless it is periodic."""
        dimensions, graph = self.dimensions, self.declaration.graph
        is_open = dimensions.has_time_axis and getattr(graph, "boundary", "") != "torus"
        return dimensions.shape[: len(dimensions.batch_dims) + is_open]

    iter_chunks = chunks.iter_chunks
    iter_time_chunks = chunks.iter_time_chunks

    def load_values(self) -> np.ndarray:
        """Return a new float array (layers, *shape), with NaN at missing and excluded sites."""
        if not self.variables:
            return np.full((len(self.declaration.layers), *self.dimensions.shape), np.nan)
        values = np.stack([variable.values for variable in self.variables], dtype=float)
        if self.excluded_mask is not None:
            np.copyto(values, np.nan, where=self.excluded_mask)
        return values

    def check_support(self) -> None:
        """Raise if a value is outside the support of its family."""
        for _ in self.iter_chunks():
            pass  # Every chunk is validated when it is read.

    def count_missing(self) -> np.ndarray:
        """Return the number of missing values at each index of ``leading_shape``."""
        counts = np.zeros(self.leading_shape, int)
        for index, part, _ in self.iter_time_chunks():
            counts[index] = part._count_existing(np.isnan(part.load_values()))
        return counts

    def count_inserted(self) -> np.ndarray:
        """Return the part of ``count_missing`` that lies in rows and columns the input omits."""
        dimensions = self.dimensions
        is_inserted = dimensions.drop_dims(dimensions.batch_dims).find_flat_input_indices() < 0
        layer_masks = np.stack([is_inserted] * len(self.declaration.layers))
        mask: Any = dimensions.reshape_site_mask(layer_masks)
        return self._count_existing(mask)

    def _count_existing(self, mask: np.ndarray) -> np.ndarray:
        """Sum a mask (layers, ...) over the existing sites at each index of ``leading_shape``."""
        mask = mask if self.excluded_mask is None else mask & ~self.excluded_mask
        return mask.sum((0, *range(1 + len(self.leading_shape), mask.ndim)))

    def with_values(self, values: np.ndarray | None) -> ModelData:
        """Replace the values by an array that broadcasts to (layers, *shape), or remove them."""
        dims, shape = self.dimensions.dims, self.dimensions.shape
        layers = () if values is None else values
        variables = tuple(xr.Variable(dims, np.broadcast_to(layer, shape)) for layer in layers)
        return replace(self, variables=variables)

    def with_declaration(self, declaration: Declaration) -> ModelData:
        """Replace the declaration by one whose formulas are those of the covariates, if any."""
        terms = tuple(self.covariates.terms.items()) if self.covariates else ()
        return replace(self, declaration=declaration, structure=get_structure(declaration, terms))

    def with_likelihood_mask(self, mask: Any) -> ModelData:
        """Restrict the likelihood to the conditionals of the sites in ``mask``."""
        mask = self.dimensions.align(mask, "the mask")
        if self.likelihood_mask is not None:
            mask = mask & self.likelihood_mask
        return replace(self, likelihood_mask=mask)

    def with_covariates(
        self, covariates: Any, like: Covariates | None = None, *, validate: bool = True
    ) -> ModelData:
        """Evaluate the formulas in ``covariates``, with the encodings of ``like`` if given."""
        declaration, dimensions = self.declaration, self.dimensions
        if not declaration.formulas:
            if covariates is not None:
                message = "covariates were given, but no entry of alpha is a formula"
                raise InputError(message, "unused_argument", name="covariates")
            return self
        by_name = read_covariates(covariates, declaration.graph, dimensions.site_dims)
        evaluated = evaluate_formulas(
            declaration.formulas, by_name, dimensions, like, self.excluded_mask, validate=validate
        )
        structure = get_structure(declaration, tuple(evaluated.terms.items()))
        return replace(self, structure=structure, covariates=evaluated)

    def complete_covariates(
        self, covariates: Any, dimensions: Dimensions, stale_names: Collection[Any]
    ) -> Any:
        """Add these covariates, except ``stale_names``, to new ones for ``dimensions``."""
        if not self.covariates:
            return covariates
        explicit = read_covariates(covariates, self.declaration.graph, dimensions.site_dims)
        source = self.covariates.source
        reused = [name for name in source if name not in explicit and name not in stale_names]
        coordinates = covariates.coords if isinstance(covariates, xr.Dataset) else ()
        known = {*source.variables, *dimensions.coords, *dimensions.dims, *coordinates}
        unknown = [name for name in explicit if name not in known]
        # Unused columns are harmless, unless one of them may be a misspelling of a reused name.
        if unknown and (reused or explicit.keys().isdisjoint(source.variables)):
            raise InputError(
                f"the covariates {unknown} are not among the model's, {list(source.variables)}; "
                "correct their names or omit them",
                "unknown_name",
                name=unknown[0],
                available=list(source.variables),
            )
        return {**{name: source[name] for name in reused}, **explicit}

    def select_slices(self, index: Mapping[str, slice] | Index) -> ModelData:
        """Slice the values, covariates and masks, by dimension name or along the first axes."""
        if not index:
            return self
        dims = self.dimensions.dims
        by_dim = index if isinstance(index, Mapping) else dict(zip(dims, index, strict=False))
        slices = tuple(by_dim.get(dim, slice(None)) for dim in dims)

        def select_array(array: Any) -> Any:
            return None if array is None else slice_broadcastable(array, slices)

        excluded_mask = self.excluded_mask
        if excluded_mask is not None:
            excluded_mask = slice_broadcastable(excluded_mask, (slice(None), *slices))
        return replace(
            self,
            dimensions=self.dimensions.select_slices(by_dim),
            covariates=self.covariates and self.covariates.map_columns(select_array),
            variables=tuple(variable[slices] for variable in self.variables),
            excluded_mask=excluded_mask,
            likelihood_mask=select_array(self.likelihood_mask),
        )

    def copy(self) -> ModelData:
        """Return a copy that shares no writeable memory with the user's arrays."""
        variables = tuple(v.copy(deep=not _is_read_only(v)) for v in self.variables)
        coords = self.dimensions.coords
        if isinstance(coords, xr.Coordinates):
            # Indexes are immutable, so only other coordinates need a deep copy.
            coords = coords.copy(deep=len(coords) > len(coords.xindexes))
        dimensions = replace(self.dimensions, coords=coords)
        return replace(self, dimensions=dimensions, variables=variables)


def read_observations(
    declaration: Declaration,
    data: Any,
    *,
    is_autoregressive: bool | None = None,
    by: Sequence[str] = (),
    outside: Any = None,
    covariates: Any = None,
    fitted: Dimensions | None = None,
) -> ModelData:
    """Validate the user's values and mask, without evaluating the covariates.

    ``is_autoregressive=False`` reads single fields for a model that otherwise needs a series.
    """
    structure = get_structure(declaration)
    if is_autoregressive is None:
        is_autoregressive = structure.is_autoregressive
    masks = outside.values() if isinstance(outside, Mapping) else [outside]
    auxiliary = [*(covariates.values() if isinstance(covariates, Mapping) else ()), *masks]
    dimensions, variables, name = arrange_observations(
        declaration, data, is_autoregressive, by, auxiliary, fitted
    )
    return ModelData(
        declaration,
        dimensions,
        structure,
        variables=variables,
        excluded_mask=read_excluded_mask(declaration, dimensions, outside),
        likelihood_mask=build_likelihood_mask(declaration.graph, dimensions, is_autoregressive),
        name=name,
    )


def prepare_data(
    declaration: Declaration,
    data: Any,
    *,
    covariates: Any = None,
    outside: Any = None,
    by: Sequence[str] = (),
) -> ModelData:
    """Validate data and covariates against a declaration; the dimensions ``by`` come first."""
    result = read_observations(declaration, data, by=by, outside=outside, covariates=covariates)
    return result.with_covariates(covariates)


def replace_data(fitted: ModelData, data: Any = None, covariates: Any = None) -> ModelData:
    """Replace the values or the covariates of a fit, keeping its encodings and excluded sites."""
    if data is None and covariates is None:
        return fitted
    result, declaration = fitted, fitted.declaration
    if data is not None:
        result = read_observations(
            declaration, data, covariates=covariates, fitted=fitted.dimensions
        )
        result = replace(result, excluded_mask=transfer_excluded_mask(fitted, result.dimensions))
    # A covariate that is a coordinate of the new data takes its values from there.
    stale_names = () if data is None else result.dimensions.coords.keys()
    covariates = fitted.complete_covariates(covariates, result.dimensions, stale_names)
    return result.with_covariates(covariates, fitted.covariates)


def restore_data(
    declaration: Declaration,
    variables: Sequence[xr.Variable],
    coords: Mapping[Any, Any],
    *,
    covariates: xr.Dataset | None,
    outside: np.ndarray | None,
    name: Hashable,
    input_order: InputOrder,
    time_step: Any,
    skips_outside: bool,
) -> ModelData:
    """Rebuild a ModelData from its stored attributes, without validating or reordering them.

    ``covariates`` is ``Covariates.source``, and ``outside`` has shape (layers, *site_shape).
    """
    graph, sizes = declaration.graph, {str(dim): size for dim, size in variables[0].sizes.items()}
    batch_dims, site_dims = tuple(sizes)[: -len(graph.dims)], tuple(sizes)[-len(graph.dims) :]
    dimensions = Dimensions(batch_dims, site_dims, sizes, coords, input_order, time_step)
    outside = dimensions.reshape_site_mask(outside)
    # The stored covariates are already in canonical order.
    data = ModelData(declaration, dimensions.drop_input_order(), get_structure(declaration))
    data = replace(data, excluded_mask=outside if skips_outside else None)
    return replace(
        data.with_covariates(covariates, validate=False),
        dimensions=dimensions,
        variables=tuple(variables),
        excluded_mask=outside,
        likelihood_mask=build_likelihood_mask(graph, dimensions, data.structure.is_autoregressive),
        name=name,
    )


def _stack_rows(columns: list[np.ndarray]) -> np.ndarray:
    rows = np.stack(np.broadcast_arrays(*columns), axis=-1).reshape(-1, len(columns))
    return rows[~np.isnan(rows).any(axis=1)]


def _is_read_only(variable: xr.Variable) -> bool:
    """Return whether the values are a read-only array, and so is every base of that array."""
    array = variable.data if is_loaded(variable) else None
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        if not isinstance(array := array.base, np.ndarray):
            return True
    return False


@lru_cache(maxsize=32)
def get_structure(
    declaration: Declaration, terms: tuple[tuple[str, tuple[str, ...]], ...] = ()
) -> ModelStructure:
    """Bind a declaration once, so that what is derived from its structure can be cached."""
    return bind_declaration(declaration, dict(terms))


@lru_cache(maxsize=32)
def get_admissible_set(structure: ModelStructure, shape: tuple[int, ...] | None) -> AdmissibleSet:
    """Return the admissible set of a structure without covariates."""
    return AdmissibleSet(structure, shape)

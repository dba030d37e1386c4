"""Evaluating the formulas of alpha in the user's covariates."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from automodels.data.axis_names import TIME
from automodels.data.containers import check_table_indexes
from automodels.data.dimensions import Dimensions
from automodels.data.formulas import MATH_FUNCTIONS, ParsedFormula, parse_formula, validate_design
from automodels.data.labels import as_index
from automodels.data.seasons import SEASON_NAME, derive_season_angle
from automodels.exceptions import InputError
from automodels.graphs import Neighborhood
from automodels.specification.structure import INTERCEPT

_CATEGORIES_ATTR = "automodels_categories"
# A formula with more rows is evaluated in parts, so that time and site terms are not crossed.
_MAX_JOINT_ROWS = 1 << 18


@dataclass(frozen=True, eq=False)
class Covariates:
    """The terms of all formulas, evaluated at every site.

    Attributes
    ----------
    terms
        The labels of the terms of every formula, by parameter name.
    columns
        The values of every term except the intercept, which broadcast against the dimensions.
        NaN is missing.
    encodings
        The state of every formula's transforms (categories, means), to apply to new covariates.
    source
        The variables that the formulas use.
    skips_excluded
        Whether the formulas were not evaluated at the excluded sites.
    """

    terms: dict[str, tuple[str, ...]]
    columns: dict[str, np.ndarray]
    encodings: dict[str, Any]
    source: xr.Dataset
    skips_excluded: bool = False
    # Shared by all ModelData with these columns, since deriving a set costs as much as a small fit.
    admissible_sets: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def map_columns(self, function: Callable[[np.ndarray], np.ndarray]) -> Covariates:
        """Return the covariates with ``function`` applied to every column."""
        return replace(self, columns={name: function(c) for name, c in self.columns.items()})


def read_covariates(
    covariates: Any, graph: Neighborhood, site_dims: tuple[str, ...]
) -> Mapping[Any, Any]:
    """Return covariates by name, with the index of a DataFrame converted to dimensions."""
    if covariates is None:
        return {}
    if not isinstance(covariates, pd.DataFrame) or "site" not in covariates:
        check_table_indexes(graph, covariates)
    if isinstance(covariates, pd.DataFrame):
        if set(site_dims) <= set(covariates.columns):
            keys = [dim for dim in dict.fromkeys((TIME, *site_dims)) if dim in covariates]
            covariates = covariates.set_index(keys)
        if (index := covariates.index).has_duplicates:
            label = index[index.duplicated()][0]
            message = f"the covariates have two rows for {label!r}"
            raise InputError(message, "duplicate_label", label=label)
        if index.nlevels == 1 and index.name != TIME:
            if len(site_dims) > 1:
                message = f"a DataFrame of covariates needs the columns {site_dims}"
                raise InputError(message, "missing_dimension", dims=site_dims)
            covariates = covariates.rename_axis(site_dims[0])
        covariates = _convert_table(covariates)
    if isinstance(covariates, xr.Dataset):
        return {name: covariates[name] for name in covariates.variables}
    if not isinstance(covariates, Mapping):
        message = "covariates must be a Dataset, a DataFrame or a dict of arrays"
        raise InputError(message, "invalid_type", name="covariates")
    return covariates


def _convert_table(table: pd.DataFrame) -> xr.Dataset:
    """Convert a table, with its categories in attributes, since unstacking drops their dtype."""
    dataset = table.to_xarray()
    for name, column in table.select_dtypes("category").items():
        array, categories = _encode_categories(dataset[name].values, _get_categories(column))
        dataset[name] = dataset[name].dims, array, {_CATEGORIES_ATTR: json.dumps(categories)}
    return dataset


def _encode_categories(array: np.ndarray, categories: list[Any]) -> tuple[np.ndarray, list[Any]]:
    """Convert to text the categories that JSON cannot represent, such as those of ``pd.cut``."""
    if all(isinstance(category, str | int | float) for category in categories):
        return array, categories
    texts = pd.Categorical(array.ravel(), categories).rename_categories(str)
    return np.asarray(texts, object).reshape(array.shape), texts.categories.tolist()


def evaluate_formulas(
    formulas: Mapping[str, str],
    covariates: Mapping[Any, Any],
    dimensions: Dimensions,
    like: Covariates | None,
    excluded_mask: np.ndarray | None,
    *,
    validate: bool,
) -> Covariates:
    """Evaluate the formulas, with the encodings of ``like``, at the sites that exist in a layer."""
    available = {**dimensions.coords, **covariates}
    terms, encodings = {}, {}
    columns: dict[str, np.ndarray] = {}
    variables: dict[str, xr.Variable] = {}
    derived_names = set()
    for parameter, text in formulas.items():
        formula = parse_formula(text)
        if SEASON_NAME in set(formula.list_variables()) - available.keys():
            available[SEASON_NAME] = derive_season_angle(dimensions)
            derived_names.add(SEASON_NAME)
        for name in formula.list_variables():
            if name not in available:
                hint = "a covariate that varies in time needs values at the new times"
                is_dynamic = (
                    like is not None and name in like.source and TIME in like.source[name].dims
                )
                raise InputError(
                    f"the formula of {parameter!r} uses {name!r}, which is not among the "
                    f"covariates {list(available)}",
                    "missing_covariate",
                    [hint] if is_dynamic else [],
                    name=name,
                )
            if name not in variables:
                variables[name] = _read_variable(available[name], name, dimensions, like)
        encoding = like.encodings[parameter] if like else None
        encoding, parts = _split_formula(formula, encoding, variables)
        for part, part_encoding in parts:
            table, shape = _build_table(part, variables, len(dimensions.dims))
            row_mask = table.notna().all(axis=1).to_numpy().reshape(shape)
            if excluded_mask is not None:
                constant_axes = tuple(axis for axis, size in enumerate(shape) if size == 1)
                row_mask = row_mask & ~excluded_mask.all(axis=0).all(constant_axes, keepdims=True)
            table = table[row_mask.ravel()]
            if validate:
                validate_design(part, part_encoding, table, row_mask.size)
            matrix = _build_matrix(part_encoding or part.terms, table)
            for term in matrix.columns.drop(INTERCEPT, errors="ignore"):
                columns[term] = _scatter_column(matrix[term], row_mask, dimensions)
        encodings[parameter] = encoding or matrix.model_spec
        terms[parameter] = tuple(encodings[parameter].column_names)
    source = {name: variable.squeeze() for name, variable in variables.items()}
    # Labels prevent the source from being matched to other sites or times by position.
    source_dims = {dim for variable in source.values() for dim in variable.dims}
    labels = {
        dim: as_index(dimensions.coords[dim]).to_flat_index().rename(dim)
        for dim in (source_dims & dimensions.coords.keys()) - source.keys()
    }
    # A derived variable is derived again from the dates of any other data.
    dataset = xr.Dataset(source, labels).drop_vars(derived_names)
    return Covariates(terms, columns, encodings, dataset, excluded_mask is not None)


def _split_formula(
    formula: ParsedFormula, encoding: Any, variables: Mapping[str, xr.Variable]
) -> tuple[Any, list[tuple[ParsedFormula, Any]]]:
    """Return the encoding, and the terms grouped by their shape, each group with its encoding."""

    def get_shape(part: ParsedFormula) -> tuple[int, ...]:
        return np.broadcast_shapes(*(variables[name].shape for name in part.list_variables()))

    if math.prod(get_shape(formula)) <= _MAX_JOINT_ROWS:
        return encoding, [(formula, encoding)]
    if encoding is None:
        used = {name: variables[name] for name in formula.list_variables()}
        is_numeric = all(v.dtype.kind in "iuf" and not _get_categories(v) for v in used.values())
        if not (is_numeric and all(factor.is_elementwise for factor in formula.factors)):
            return None, [(formula, None)]
        # Such an encoding does not depend on the values.
        table = pd.DataFrame({name: [1.0] for name in used})
        encoding = _build_matrix(formula.terms, table).model_spec
    groups: dict[tuple[int, ...], list[Any]] = {}
    for term in formula.terms:
        groups.setdefault(get_shape(formula.select_terms([term])), []).append(term)
    return encoding, [(formula.select_terms(t), encoding.subset(t)) for t in groups.values()]


def _read_variable(
    values: Any, name: str, dimensions: Dimensions, like: Covariates | None
) -> xr.Variable:
    """Return a copy of a covariate on all dimensions, with its categories in an attribute."""
    categories = _get_categories(values)
    if isinstance(values, pd.Index):
        values = values.to_numpy()
        values = xr.DataArray(values, dims=name) if name in dimensions.dims else values
    array = dimensions.align_input(values, f"the covariate {name!r}").copy()
    array, categories = _encode_categories(array, categories)
    if like and (fitted := like.source.variables.get(name)) is not None:
        # Formulaic treats booleans and the numbers 0 and 1 as different categories.
        kinds = {array.dtype.kind, fitted.dtype.kind}
        if "b" in kinds and kinds <= set("biuf") and np.isin(array, (0, 1)).all():
            array = array.astype(fitted.dtype)
        # A numeric column is categorical if and only if it was so in the fit.
        if categories := _get_categories(fitted):
            observed = pd.Series(array.ravel()).dropna().unique().tolist()
            categories = list(dict.fromkeys(categories + observed))
    attrs = {_CATEGORIES_ATTR: json.dumps(categories)} if categories else {}
    return xr.Variable(dimensions.dims, array, attrs)


def _get_categories(values: Any) -> list[Any]:
    """Return the categories that a pandas dtype declares or ``_read_variable`` recorded."""
    dtype: Any = getattr(values, "dtype", None)
    if hasattr(dtype, "categories"):
        return dtype.categories.tolist()
    return json.loads(getattr(values, "attrs", {}).get(_CATEGORIES_ATTR, "[]"))


def _build_table(
    formula: ParsedFormula, variables: Mapping[str, xr.Variable], ndim: int
) -> tuple[pd.DataFrame, tuple[int, ...]]:
    """Return one row per element of the formula's broadcast covariates, and their shape."""
    names, integer_names = formula.list_variables(), formula.list_variables(integer_only=True)
    shape = np.broadcast_shapes((1,) * ndim, *(variables[name].shape for name in names))
    columns: dict[str, Any] = {}
    for name in names:
        values, categories = variables[name].values, _get_categories(variables[name])
        values = _widen_dtype(values, name, bool(categories) or name in integer_names)
        columns[name] = np.broadcast_to(values, shape).ravel()
        if categories:
            columns[name] = pd.Categorical(columns[name], categories).remove_unused_categories()
    return pd.DataFrame(columns, pd.RangeIndex(np.prod(shape))), shape


def _widen_dtype(array: np.ndarray, name: str, keep_integers: bool) -> np.ndarray:
    """Cast to a dtype in which the arithmetic of a formula neither overflows nor rounds."""
    if keep_integers:
        return array.astype(np.int64) if array.dtype.kind in "iu" and array.itemsize < 8 else array
    if array.dtype.kind in "mMc":
        message = (
            f"the covariate {name!r} has the dtype {array.dtype}, but a formula needs real numbers "
            f"or categories; convert it to a number, such as days, or write C({name})"
        )
        raise InputError(message, "invalid_type", name=name, dtype=array.dtype)
    return array.astype(np.float64, copy=False) if array.dtype.kind in "biuf" else array


def _build_matrix(specification: Any, table: pd.DataFrame) -> Any:
    import formulaic

    try:
        with np.errstate(all="ignore"):
            return formulaic.model_matrix(
                specification, table, context=MATH_FUNCTIONS, na_action="ignore"
            )
    except formulaic.errors.FormulaicError as error:
        message = f"cannot evaluate the formula: {str(error).splitlines()[0]}"
        raise InputError(message, "invalid_formula") from None


def _scatter_column(values: pd.Series, row_mask: np.ndarray, dimensions: Dimensions) -> np.ndarray:
    """Return the values of a term at the positions in ``row_mask``, and NaN elsewhere."""
    column = np.full(row_mask.shape, np.nan)
    column[row_mask] = values
    if (is_invalid := row_mask & ~np.isfinite(column)).any():
        position = dimensions.format_position(np.argwhere(is_invalid)[0].tolist())
        value = column[is_invalid][0]
        message = f"the term {values.name} is {value} at {position}"
        raise InputError(
            message, "invalid_values", name=values.name, value=value, position=position
        )
    return column

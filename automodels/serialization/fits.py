"""A fit as Datasets: its estimates, and the data and covariates that they came from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from automodels.constraints import AdmissibleSet
from automodels.data.dimensions import InputOrder
from automodels.data.groups import make_groups
from automodels.data.model_data import ModelData, restore_data
from automodels.estimation.estimates import Estimates, restore_failures
from automodels.exceptions import InputError
from automodels.model import AutoModel
from automodels.results import Fit

MAX_SAVED_VALUES = 1 << 28
_VECTOR, _MATRIX = ("parameter",), ("parameter", "other_parameter")
# By attribute of Estimates: its name in the file, and its dimensions after "group".
# The names in the file are part of the format, and stay when a field is renamed.
ESTIMATE_VARIABLES = {
    "vectors": ("estimate", _VECTOR),
    "covariance": ("covariance", _MATRIX),
    "information": ("information", _MATRIX),
    "score_variance": ("score_variance", _MATRIX),
    "dof": ("degrees_of_freedom", ()),
    "site_counts": ("site_count", ()),
    "is_active": ("is_active", ("inequality",)),
    "reasons": ("failure_reason", ()),
    "log_likelihood": ("log_likelihood", ()),
    "monte_carlo_error": ("monte_carlo_error", _VECTOR),
    "local_covariance": ("local_covariance", _MATRIX),
    "inward_step": ("inward_step", _VECTOR),
    "boundary_distance": ("boundary_distance", ()),
    "prior_bounds": ("prior_bounds", ("side", *_VECTOR)),
    "is_at_prior_bound": ("is_at_prior_bound", _VECTOR),
    "competing_vectors": ("competing_estimate", ("maximum", *_VECTOR)),
    "competing_covariance": ("competing_covariance", ("maximum", *_MATRIX)),
    "competing_z_scores": ("competing_z_score", ("maximum",)),
    "profile_vectors": ("profile_estimate", ("profile", "step", *_VECTOR)),
    "profile_statistics": ("profile_statistic", ("profile", "step")),
}


def encode_fit(fit: Fit) -> dict[str, xr.Dataset]:
    """Return the Datasets of a fit by group name."""
    model_data = fit.model_data
    dimensions, order = model_data.dimensions, model_data.dimensions.input_order
    if dimensions.size > MAX_SAVED_VALUES:
        raise InputError(
            f"a fit is saved with its data, of at most {MAX_SAVED_VALUES:,} sites, but this has "
            f"{dimensions.size:,}; save the model alone, and fit.params with to_netcdf",
            "size_limit",
            size=dimensions.size,
            limit=MAX_SAVED_VALUES,
            unit="sites",
        )
    estimates = xr.Dataset(
        {
            name: (("group", *dims), getattr(fit.estimates, field))
            for field, (name, dims) in ESTIMATE_VARIABLES.items()
        },
        {
            "parameter": list(model_data.structure.parameters.labels),
            "inequality": np.array(model_data.admissible_set.inequalities, str),
        },
        {
            "method": fit.method,
            "by_count": len(fit.groups.by_slices),
            "blocks": fit.groups.block_shape,
        },
    )
    if np.array_equal(fit.estimates.local_covariance, fit.estimates.covariance):
        # That is its default, and for a generator it is a quarter of the file.
        estimates = estimates.drop_vars("local_covariance")
    layers = {f"layer_{index}": variable for index, variable in enumerate(model_data.variables)}
    if model_data.excluded_mask is not None:
        masks = model_data.excluded_mask.reshape(-1, *dimensions.site_shape)
        layers["outside"] = xr.Variable(("outside_layer", *dimensions.site_dims), masks)
    if dimensions.time_step is not None:
        layers["time_step"] = xr.Variable((), dimensions.time_step)
    skips_outside = bool(model_data.covariates and model_data.covariates.skips_excluded)
    attrs = {"name": model_data.name, "covariates_skip_outside": skips_outside}
    order_attrs = {"dims": order.dims, "names": order.names, "is_unlabelled": order.is_unlabeled}
    datasets = {
        "fit": estimates,
        "data": xr.Dataset(layers, attrs=attrs),
        "coordinates": xr.Dataset(coords=dimensions.coords),
        "input_order": xr.Dataset(
            {dim: (dim, indices) for dim, indices in order.indices.items()}, attrs=order_attrs
        ),
    }
    return datasets | (
        {"covariates": model_data.covariates.source} if model_data.covariates else {}
    )


def decode_fit(model: AutoModel, datasets: Mapping[str, xr.Dataset]) -> Fit:
    """Invert `encode_fit`."""
    model_data, stored = decode_model_data(model, datasets), datasets["fit"]
    labels = model_data.structure.parameters.labels
    names = model_data.structure.parameters.names
    # Format 1 has no labels, only their number.
    stored_labels = tuple(stored.indexes.get("parameter", labels))
    if stored_labels != labels or stored.sizes["parameter"] != len(labels):
        message = f"the saved estimates are not those of the model's parameters, {names}"
        raise InputError(message, "label_mismatch", expected=labels, actual=stored_labels)
    arrays = {
        field: stored[name].values
        for field, (name, _) in ESTIMATE_VARIABLES.items()
        if name in stored
    }
    arrays["is_active"] = _match_active_inequalities(
        model_data.admissible_set,
        stored.indexes.get("inequality"),
        arrays["is_active"],
        arrays["vectors"],
    )
    arrays["failures"] = restore_failures(arrays.pop("reasons"))
    groups = make_groups(model_data, stored.attrs["by_count"], stored.attrs["blocks"])
    return Fit(model, model_data, groups, Estimates(**arrays), stored.attrs["method"])


def decode_model_data(model: AutoModel, datasets: Mapping[str, xr.Dataset]) -> ModelData:
    """Return the data and covariates of a fit under its model."""
    data, order = datasets["data"], datasets["input_order"]
    variables = [data.variables[f"layer_{index}"] for index in range(len(model.declaration.layers))]
    indices: dict[Any, Any] = {dim: order[dim].values for dim in order.variables}
    return restore_data(
        model.declaration,
        variables,
        xr.DataArray(variables[0], datasets["coordinates"].coords).coords,
        covariates=datasets.get("covariates"),
        outside=data["outside"].values if "outside" in data else None,
        name=data.attrs["name"],
        input_order=InputOrder(
            order.attrs["dims"], order.attrs["names"], indices, order.attrs["is_unlabelled"]
        ),
        time_step=data["time_step"].values[()] if "time_step" in data else None,
        skips_outside=data.attrs["covariates_skip_outside"],
    )


def _match_active_inequalities(
    admissible_set: AdmissibleSet,
    texts: Sequence[str] | None,
    is_active: np.ndarray,
    vectors: np.ndarray,
) -> np.ndarray:
    """Return `is_active` with a column for each inequality of `admissible_set`.

    Columns are matched by their `texts`, or without those by index. An estimate that lay on an
    inequality that the set no longer has stays on the boundary, at the nearest inequality.
    """
    current = admissible_set.inequalities
    if is_active.shape[1] == len(current) and (texts is None or tuple(texts) == current):
        return is_active
    texts = [""] * is_active.shape[1] if texts is None else list(texts)
    matches = np.array(texts, str)[:, None] == np.array(current, str)
    matched = is_active @ matches
    unmatched_counts = is_active[:, ~matches.any(axis=1)].sum(axis=1)
    for group in np.flatnonzero(unmatched_counts):
        normals, _ = admissible_set.compute_cuts(vectors[group])
        distances = admissible_set.compute_slacks(vectors[group]) / np.linalg.norm(normals, axis=1)
        distances[matches.any(axis=0)] = np.inf
        matched[group, np.argsort(distances)[: unmatched_counts[group]]] = True
    return matched

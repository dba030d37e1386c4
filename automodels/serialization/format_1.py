"""The migration of a fit in format 1 to the Datasets of the current format."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from automodels.data.axis_names import TIME
from automodels.data.labels import compute_offsets
from automodels.model import AutoModel
from automodels.serialization.fits import ESTIMATE_VARIABLES, decode_model_data

# By name in format 2: the name in format 1.
_OLD_NAMES = {
    "estimate": "vectors",
    "degrees_of_freedom": "dof",
    "site_count": "counts",
    "is_active": "binding",
    "failure_reason": "reasons",
}


def migrate_fit(model: AutoModel, stored: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """Return what `decode_fit` takes, given the groups of a format 1 file."""
    options = json.loads(stored["fit"].attrs["settings"])
    estimates = xr.Dataset(
        {
            name: (("group", *dims), stored["fit"][old_name].values)
            for name, dims in ESTIMATE_VARIABLES.values()
            if (old_name := _OLD_NAMES.get(name, name)) in stored["fit"]
        },
        attrs={"method": options["method"], "by_count": options["n_by"]},
    ).assign_attrs(blocks=options["blocks"])
    estimates["failure_reason"] = estimates["failure_reason"].astype(object)
    data = stored["data"].drop_encoding()
    if (labels := getattr(model.graph, "labels", None)) is not None:
        data = data.assign_coords({options["dims"][-1]: labels.to_numpy()})
    order = {"dims": tuple(options["dims"]), "names": {}, "is_unlabelled": False}
    datasets = {
        "fit": estimates,
        "data": data.assign_attrs(name=None, covariates_skip_outside=False),
        "coordinates": xr.Dataset(coords=data.coords),
        "input_order": xr.Dataset(attrs=order),
    }
    if "covariates" in stored:
        datasets["covariates"] = stored["covariates"].drop_encoding()
    model_data = decode_model_data(model, datasets)
    # Format 1 wrote a missing text cell as "". If that was a category, it has its own parameter.
    if (
        model_data.covariates
        and model_data.structure.parameters.size != estimates.sizes["parameter"]
    ):
        datasets["covariates"] = datasets["covariates"].map(_mask_empty_text, keep_attrs=True)
    joins_times = model_data.structure.is_autoregressive or TIME in model_data.dimensions.site_dims
    offsets = compute_offsets(data[TIME]) if joins_times and TIME in data.coords else None
    if offsets is not None and len(offsets) > 1:
        # Its step was the median interval. It found missing times only in numbers and datetime64.
        step = np.sort(np.diff(offsets))[(len(offsets) - 2) // 2]
        dimensions = replace(model_data.dimensions, time_step=step)
        if data[TIME].dtype.kind in "iufmM" or dimensions.consecutive_mask[1:].all():
            datasets["data"]["time_step"] = step
    return datasets


def _mask_empty_text(values: xr.DataArray) -> xr.DataArray:
    if values.dtype.kind not in "OUT":
        return values
    return values.copy(data=np.where(values.values == "", np.nan, values.values.astype(object)))

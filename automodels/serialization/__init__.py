"""Saving a model, with its fit or posterior, as one NetCDF file."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, NamedTuple

import xarray as xr

from automodels.exceptions import InputError
from automodels.model import AutoModel
from automodels.results import Fit
from automodels.serialization.checksum import append_checksum, verify_checksum
from automodels.serialization.datasets import decode_dataset, encode_dataset
from automodels.serialization.fits import decode_fit, encode_fit
from automodels.serialization.format_1 import migrate_fit
from automodels.serialization.models import decode_model, encode_model
from automodels.serialization.values import decode_value, encode_value
from automodels.utils.netcdf import ENGINE, write_tree

FORMAT_VERSION = 2
_GROUP = "/automodels"


class Saved(NamedTuple):
    """What ``load`` returns; ``fit`` and ``posterior`` are None if they were not saved."""

    model: AutoModel
    fit: Fit | None
    posterior: xr.DataTree | None


def save(
    path: str | os.PathLike[str],
    model: AutoModel,
    fit: Fit | None = None,
    posterior: xr.DataTree | None = None,
) -> None:
    """Write a model, and its fit or posterior or both, to one NetCDF file.

    The file is written atomically. A fit is saved with its data and covariates, so that
    it predicts and checks as before. The posterior's groups have the paths that ArviZ expects.

    Parameters
    ----------
    path
        The file to write; one that exists is replaced.
    model
        The model.
    fit
        A result of ``model.fit``.
    posterior
        A result of ``model.sample``.

    Raises
    ------
    OSError
        If the file cannot be written; one that exists is then unchanged.
    """
    if isinstance(fit, xr.DataTree) and posterior is None:
        fit, posterior = None, fit
    if not isinstance(model, AutoModel):
        message = f"save takes a path and then the model, not {type(model).__name__}"
        raise InputError(message, "invalid_type", name="model")
    if fit is not None and fit.model != model:
        message = "the fit comes from another model than the one given"
        raise InputError(message, "conflicting_arguments", names=["model", "fit"])
    if not (target := Path(path)).parent.is_dir():
        message = f"cannot write {target}: its directory does not exist"
        raise InputError(message, "file_not_found", path=target.parent)
    declaration, graph = encode_model(model)
    datasets = {} if posterior is None else _select_posterior_groups(posterior.to_dict())
    model_datasets = {"graph": graph} | ({} if fit is None else encode_fit(fit))
    datasets |= {f"{_GROUP}/{name}": dataset for name, dataset in model_datasets.items()}
    groups, manifests = {}, {}
    for name, dataset in datasets.items():
        groups[name], manifests[name] = encode_dataset(dataset)
    header = {"format_version": FORMAT_VERSION, "declaration": declaration}
    groups[_GROUP] = xr.Dataset(attrs=header | {"manifests": json.dumps(encode_value(manifests))})
    try:
        _write_atomically(xr.DataTree.from_dict(groups), target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(target)) from None


def load(path: str | os.PathLike[str]) -> Saved:
    """Read a file written by ``save``; no code is run from it.

    A family of your own is found by its class name, so define or import it first.

    Returns
    -------
    Saved
        A named tuple ``(model, fit, posterior)``.

    Raises
    ------
    ValueError
        If the file is corrupt, truncated, or was changed after it was saved.
    """
    with open(path, "rb") as file:
        has_checksum = verify_checksum(file)
        groups = _read_groups(file, decode_cf=not has_checksum)
    if _GROUP not in groups:
        message = f"{path} contains no model: it was not written by automodels.save"
        raise InputError(message, "unsupported_format", path=path)
    header = groups[_GROUP].attrs
    if (version := header.get("format_version")) not in (1, FORMAT_VERSION):
        message = f"{path} has format version {version}, which needs a newer automodels"
        raise InputError(message, "unsupported_format", path=path, version=version)
    if version > 1:
        if not has_checksum:
            raise InputError(
                f"{path} does not end in its checksum: "
                "it is corrupt, or another program rewrote it",
                "invalid_file",
                path=path,
            )
        manifests = decode_value(json.loads(header["manifests"]))
        groups = {name: decode_dataset(groups[name], manifests[name]) for name in manifests}
    datasets = {name.removeprefix(f"{_GROUP}/"): dataset for name, dataset in groups.items()}
    model, fit = decode_model(header["declaration"], datasets["graph"]), None
    if "fit" in datasets:
        fit = decode_fit(model, migrate_fit(model, datasets) if version == 1 else datasets)
    posterior = xr.DataTree.from_dict(_select_posterior_groups(groups))
    return Saved(model, fit, posterior if posterior.children or posterior.data_vars else None)


def _select_posterior_groups(groups: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    return {
        name: group for name, group in groups.items() if not f"{name}/".startswith(f"{_GROUP}/")
    }


def _write_atomically(tree: xr.DataTree, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        write_tree(tree, temporary_path := Path(directory, "partial.nc"))
        with temporary_path.open("r+b") as file:
            append_checksum(file)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)


def _read_groups(file: BinaryIO, *, decode_cf: bool) -> dict[str, xr.Dataset]:
    file.seek(0)
    try:
        return xr.load_datatree(file, engine=ENGINE, decode_cf=decode_cf).to_dict()
    # These are the types to which h5py maps the errors of HDF5.
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{file.name} is not a complete NetCDF-4 file: {error}", "invalid_file", path=file.name
        ) from None

"""Output files: replaced atomically, and written in chunks so that they may exceed the memory."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import h5netcdf
import numpy as np
import xarray as xr

import automodels as am
from automodels.exceptions import Argument, InputError
from automodels.files.sources import Source, iter_chunk_slices
from automodels.utils.netcdf import ENGINE, OutputFile, make_valid_name, make_valid_names

# Incremented when a key of summary.json or a NetCDF variable is removed or changes its meaning.
FORMAT_VERSION = 1

_NETCDF_SIGNATURES = (b"CDF", b"\x89HD")
_MAX_COPIED_SIZE = 10_000_000
# These describe packed values, or variables that are not copied.
_STALE_ATTRS = {"valid_range", "valid_min", "valid_max", "actual_range", "bounds", "_ChunkSizes"}
_DIM_BY_OPTION = {"row": "y", "column": "x", "id": "site", "time": "time"}


def make_output_error(reason: str) -> InputError:
    """Return the error for an ``out`` that cannot be used."""
    return InputError(t"{Argument('out')} is invalid: {reason}", "invalid_output")


@contextmanager
def stage_files(
    directory: Path, names: Collection[str], input_paths: Iterable[Path] = ()
) -> Iterator[Path]:
    """Yield an empty staging directory, and on success move its files ``names`` to ``directory``.

    The destinations are validated first. No other file in ``directory`` is modified.
    """
    directory = Path(os.path.realpath(directory))
    ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not ancestor.is_dir():
        raise make_output_error(f"{ancestor} is a file, expected a directory")
    input_paths = list(filter(Path.exists, input_paths))
    if directory.exists() and any(map(directory.samefile, input_paths)):
        raise make_output_error(f"{directory} is the input directory of frames")
    for path in filter(Path.exists, (directory / name for name in names)):
        if any(map(path.samefile, input_paths)):
            raise make_output_error(f"{path} is an input")
        if not path.is_file():
            raise make_output_error(f"{path} exists and is not a file")
    try:
        temporary_directory = tempfile.TemporaryDirectory(prefix=".automodels-", dir=ancestor)
    except OSError as error:
        raise make_output_error(f"cannot write in {ancestor}: {error.strerror}") from error
    with temporary_directory as root:
        # A temporary directory has mode 700, whereas one made inside it follows the umask.
        staging_path = Path(root, "staging", directory.relative_to(ancestor))
        staging_path.mkdir(parents=True)
        try:
            yield staging_path
        except OSError as error:
            # Report the destination, since the staging path is unknown to the user.
            if isinstance(name := error.filename, str) and Path(name).is_relative_to(staging_path):
                error.filename = str(directory / Path(name).relative_to(staging_path))
            raise
        if directory.is_dir():
            for name in names:
                (staging_path / name).replace(directory / name)
        else:
            directory.parent.mkdir(parents=True, exist_ok=True)
            staging_path.rename(directory)


def list_array_outputs(out: Path, stem: str) -> list[Path]:
    """Return ``out`` if it names a file, or else ``stem``.nc and ``stem``.png in that directory."""
    if out.is_dir() or not out.suffix[1:].isalnum() or not out.suffix[1].isalpha():
        return [out / f"{stem}.nc", out / f"{stem}.png"]
    if out.suffix.lower() not in (".nc", ".npy", ".png"):
        raise make_output_error(f"it ends in {out.suffix}, expected a directory, .nc, .npy or .png")
    return [out]


def write_array(
    path: Path,
    array: xr.DataArray,
    extra_variables: xr.Dataset | None = None,
    chunks: Iterable[tuple[Mapping[Any, slice], Any]] | None = None,
) -> None:
    """Write a .npy or NetCDF file in chunks; only NetCDF stores the small ``extra_variables``.

    ``chunks`` yields indices and values, in C order, that replace the values of ``array``.
    """
    if chunks is None:
        parts = iter_chunk_slices(array)
        chunks = (({array.dims[0]: part}, array.variable[part]) for part in parts)
    if path.suffix.lower() == ".npy":
        header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
        with path.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for _, chunk in chunks:
                file.write(chunk.to_numpy().tobytes())
        return
    metadata = xr.Dataset() if extra_variables is None else extra_variables
    metadata = metadata.assign_coords(array.coords)
    dims = {dim: dim for dim in array.dims}
    with OutputFile(path) as output, _open_netcdf(output, metadata) as netcdf_file:
        writer = NetCDFWriter(output, netcdf_file, array.sizes, dims, array.dims[-2:], {})
        for index, chunk in chunks:
            writer.write_chunk(array.name, xr.Variable(chunk.dims, chunk.data, array.attrs), index)


class NetCDFWriter:
    """Writes the variables of an open NetCDF file in chunks.

    Parameters
    ----------
    sizes
        The sizes of a complete variable, by the dimensions of the chunks.
    dims
        Maps each dimension of the file, in order, to that of the chunks. None marks a dimension of
        size 1 that the chunks lack.
    site_dims
        The dimensions of the chunks along which values are compressed together.
    attrs
        Attributes to add to every variable.
    """

    def __init__(
        self,
        output: OutputFile,
        file: h5netcdf.File,
        sizes: Mapping[Any, int],
        dims: dict[Any, Any],
        site_dims: Collection[Any],
        attrs: dict[str, str],
    ) -> None:
        self._output, self._file, self._attrs = output, file, attrs
        self._sizes, self._dims, self._site_dims = sizes, dims, site_dims
        self.variable_names: set[str] = set()

    def write_chunk(self, name: Any, chunk: xr.Variable, index: Mapping[Any, Any]) -> None:
        """Write ``chunk`` at ``index``; a variable has the dtype and attrs of its first chunk."""
        dims = {dim: dim for dim in chunk.dims if dim not in self._dims.values()} | self._dims
        if make_valid_name(name) not in self.variable_names:
            self._create_variable(name, chunk, dims)
        key = tuple(index.get(dim, slice(None)) if dim else 0 for dim in dims.values())
        values = chunk.transpose(*filter(None, dims.values())).to_numpy()
        self._file[make_valid_name(name)][key] = values
        self._output.raise_write_error()

    def _create_variable(self, name: Any, chunk: xr.Variable, dims: dict[Any, Any]) -> None:
        block_shape = []
        for file_dim, dim in dims.items():
            size = {**chunk.sizes, **self._sizes}.get(dim, 1)
            block_shape.append(min(size, 1024) if dim in self._site_dims else 1)
            if file_dim not in self._file.dimensions:
                self._file.dimensions[file_dim] = size
        attrs = _drop_stale_attrs(chunk.attrs) | self._attrs
        if (valid_name := make_valid_name(name)) != name:
            attrs["original_name"] = name
        storage = {"chunks": tuple(block_shape), "compression": "gzip", "compression_opts": 1}
        variable = self._file.create_variable(valid_name, tuple(dims), chunk.dtype, **storage)
        for key, value in attrs.items():
            is_text = isinstance(value, str)
            variable.attrs[key] = value.encode(errors="replace").decode() if is_text else value
        self.variable_names.add(valid_name)


@contextmanager
def open_netcdf_like(
    path: Path, source: Source, template: xr.DataArray, quantiles: Sequence[float] | None = None
) -> Iterator[NetCDFWriter]:
    """Open a NetCDF output with the dimensions, attributes and small variables of the input file.

    The results have the shape and coordinates of ``template``, and may have a dimension
    ``quantile`` with the labels ``quantiles``. The source's choices are appended to ``history``.
    """
    metadata = source.covariates
    if "time" in template.dims and not template["time"].equals(source.data["time"]):
        # Time-dependent covariates are unknown at the times of a forecast.
        metadata = metadata.drop_dims("time", errors="ignore")
    large_names = [name for name in metadata if metadata[name].size > _MAX_COPIED_SIZE]
    metadata = metadata.drop_vars(large_names).drop_encoding().assign_coords(template.coords)
    dims: dict[Any, Any] = {dim: dim for dim in source.data.dims}
    attrs: dict[str, str] = {}
    if source.path is not None and is_netcdf(source.path):
        with xr.open_dataset(source.path, decode_cf=False) as stored:
            metadata, dims, attrs = _restore_stored_layout(metadata, stored, source)
    if quantiles is not None:
        metadata = _rename_conflicts(metadata, {"quantile"}).assign_coords(quantile=list(quantiles))
    for variable in metadata.variables.values():
        variable.attrs = _drop_stale_attrs(variable.attrs)
    history = f"automodels {am.__version__}: {' '.join(source.choices)}"
    metadata.attrs["history"] = f"{metadata.attrs.get('history', '')}\n{history}".strip()
    indexes = {dim: metadata.variables[dim] for dim in metadata.indexes}
    with OutputFile(path) as output:
        with _open_netcdf(output, xr.Dataset(coords=indexes, attrs=metadata.attrs)) as file:
            writer = NetCDFWriter(output, file, template.sizes, dims, template.dims[-2:], attrs)
            yield writer
        # The input's variables are written last, when the names of the results are known.
        metadata = _rename_conflicts(metadata.drop_vars(indexes), writer.variable_names)
        _write_dataset(output, metadata.drop_attrs(deep=False), "a")


def is_netcdf(path: Path) -> bool:
    """Return whether a file starts with the signature of NetCDF."""
    with path.open("rb") as file:
        return file.read(3) in _NETCDF_SIGNATURES


def _open_netcdf(output: OutputFile, metadata: xr.Dataset) -> h5netcdf.File:
    """Write the small variables of ``metadata``, and return the file, open for large ones."""
    _write_dataset(output, metadata.assign_attrs(format_version=FORMAT_VERSION), "w")
    return h5netcdf.File(output, "r+")


def _write_dataset(output: OutputFile, dataset: xr.Dataset, mode: Literal["w", "a"]) -> None:
    """Write or append ``dataset``; a name that NetCDF rejects is stored in ``original_name``."""
    output.raise_write_error()
    for name, valid_name in make_valid_names(dataset.variables).items():
        if valid_name != name:
            dataset = dataset.rename({name: valid_name})
            dataset.variables[valid_name].attrs["original_name"] = str(name)
    dataset.to_netcdf(output, mode=mode, engine=ENGINE)  # type: ignore[call-overload]
    output.raise_write_error()


def _rename_conflicts(dataset: xr.Dataset, result_names: set[str]) -> xr.Dataset:
    """Add the suffix ``_input`` to each variable that has the name of a result."""
    for name, valid_name in make_valid_names(dataset.variables).items():
        if valid_name in result_names:
            new_name = f"{name}_input"
            while new_name in dataset.variables or new_name in result_names:
                new_name += "_input"
            dataset = dataset.rename({name: new_name})
            dataset.variables[new_name].attrs["name_in_input"] = name
    return dataset


def _restore_stored_layout(
    metadata: xr.Dataset, stored: xr.Dataset, source: Source
) -> tuple[xr.Dataset, dict[Any, Any], dict[str, str]]:
    """Undo the reader's renaming; also return ``dims`` and ``attrs`` for a `NetCDFWriter`."""
    name = str(source.data.name)
    variable = stored[name if name in stored else name.removesuffix("_value")]
    explicit_dims = {
        str(source.settings[option]).lower(): dim
        for option, dim in _DIM_BY_OPTION.items()
        if option in source.settings
    }
    dims: dict[Any, Any] = {}
    for dim in variable.dims:
        # The reader stores the labels of a renamed dimension as a covariate.
        if dim in source.covariates.data_vars:
            dims[dim] = source.covariates[dim].dims[0]
        else:
            default = dim if dim in source.data.dims else None
            dims[dim] = explicit_dims.get(str(dim).lower(), default)
    renames = {new: old for old, new in dims.items() if new and new != old}
    metadata = metadata.drop_vars([old for old in renames.values() if old in metadata.data_vars])
    metadata = metadata.rename({new: old for new, old in renames.items() if new in metadata.dims})
    # The reader may reorder sites, so their labels are kept even if the input had none.
    unlabeled = [old for old, new in dims.items() if old not in stored.variables and new != "site"]
    squeezed_dims = {old for old, new in dims.items() if new is None}
    scalars = {
        key: scalar.load()
        for key, scalar in stored.variables.items()
        if set(scalar.dims) <= squeezed_dims
    }
    metadata = metadata.drop_vars(unlabeled, errors="ignore").assign(scalars)
    metadata = metadata.assign_attrs(stored.attrs)
    coordinates = f"{variable.attrs.get('coordinates', '')} {metadata.attrs.pop('coordinates', '')}"
    attrs = {
        "coordinates": " ".join(key for key in coordinates.split() if key in metadata.variables),
        "grid_mapping": variable.attrs.get("grid_mapping", ""),
    }
    return metadata, dims, {key: value for key, value in attrs.items() if value}


def _drop_stale_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in attrs.items() if key not in _STALE_ATTRS}

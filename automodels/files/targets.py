"""The new sites of a prediction: those of a file, or a grid that spans the observed sites."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from automodels.data.axis_names import find_name
from automodels.exceptions import InputError
from automodels.files.base import ID_NAMES, ReadRequest, find_position_names, format_names
from automodels.files.delimited import TextTable
from automodels.files.sources import Source
from automodels.files.writers import is_netcdf
from automodels.graphs.coordinates import unwrap_longitudes
from automodels.utils.validation import validate_integer, validate_size

MAX_TARGETS = 1 << 22


def read_targets(path: Path, source: Source) -> xr.Dataset:
    """Return the positions and covariates in a table or NetCDF file, on ``site`` or on a grid."""
    if not is_netcdf(path):
        unused: Any = dict.fromkeys(
            ("variable", "coordinates", "neighbors", "row", "column", "id", "time")
        )
        decimal = source.settings.get("decimal")
        request = ReadRequest(path, missing=(), decimal=decimal, check_fill=True, **unused)
        table = TextTable(path, request)
        names, id_name = _find_positions(table.columns, path), find_name(table.columns, ID_NAMES)
        columns = table.read_covariates([name for name in table.columns if name != id_name])
        # A column that the prediction uses must not be omitted for an invalid cell.
        used = [name for name, x in source.covariates.items() if x.dtype.kind in "iuf"]
        columns |= {
            name: table.read_values(name)
            for name in table.columns
            if name in used and name != id_name
        }
        columns |= {name: table.read_values(name, required=True) for name in names}
        labels = np.arange(len(table)) if id_name is None else table.read_labels(id_name)
        return xr.Dataset({name: ("site", x) for name, x in columns.items()}, {"site": labels})
    with xr.open_dataset(path) as dataset:
        east, north = (dataset[name] for name in _find_positions(dataset.variables, path))
        dims = list(dict.fromkeys(north.dims + east.dims))
        dataset = dataset.drop_dims(set(dataset.dims) - set(dims)).drop_encoding()
        validate_size(f"{path.name} has", np.prod([*dataset.sizes.values()]), MAX_TARGETS, "sites")
        # The positions come first, since the order of the dimensions is that of their first use.
        variables = {north.name: north.variable, **dataset.variables}
        dataset = xr.Dataset(variables).set_coords(list(dataset.coords))
        return dataset.rename({dims[0]: "site"} if len(dims) == 1 else {}).load()


def make_grid_targets(source: Source, shape: Any) -> xr.Dataset:
    """Return a grid of `shape` over the bounding box of the source's sites."""
    graph: Any = source.graph
    east, north = _find_positions(source.covariates.variables, Path(source.name))
    rows, columns = (validate_integer("grid", size, 1) for size in shape)
    validate_size("the grid has", rows * columns, MAX_TARGETS, "sites")
    points = unwrap_longitudes(graph.coordinates) if graph.lonlat else graph.coordinates
    lower, upper = points.min(axis=0), points.max(axis=0)
    coords = {north: np.linspace(lower[1], upper[1], rows)}
    return xr.Dataset(coords=coords | {east: np.linspace(lower[0], upper[0], columns)})


def _find_positions(names: Any, path: Path) -> list[str]:
    if not (positions := find_position_names(names)[0]):
        message = f"{path.name} needs lon and lat, or x and y, but has {format_names(names)}"
        raise InputError(message, "missing_positions", path=path)
    return positions

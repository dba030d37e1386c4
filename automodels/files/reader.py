"""The entry point for every file format."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from automodels.exceptions import Argument, InputError
from automodels.files.arrays import read_netcdf, read_npy
from automodels.files.base import ReadRequest, SpatialData
from automodels.files.images import read_image
from automodels.files.reshape import read_table
from automodels.graphs import Graph

_IMAGE_SUFFIXES = ".png .jpg .jpeg .tif .tiff .bmp .gif .pbm .pgm .ppm .webp"
_READERS = {
    ".npy": read_npy,
    **dict.fromkeys((".nc", ".nc3", ".nc4", ".cdf", ".netcdf"), read_netcdf),
    **dict.fromkeys(_IMAGE_SUFFIXES.split(), read_image),
}


def read_data(
    path: str | PathLike,
    variable: str | None = None,
    *,
    coordinates: str | PathLike | None = None,
    neighbors: int | str | PathLike | Graph | None = None,
    row: str | None = None,
    column: str | None = None,
    id: str | None = None,
    time: str | None = None,
    missing: float | str | Iterable[float | str] = (),
    decimal: str | None = None,
    check_fill: bool = True,
) -> SpatialData:
    """Read a NetCDF file, a ``.npy`` array, an image or a text table.

    Everything that is inferred is listed in the result's `choices`. An ambiguous file raises a
    ValueError that lists the alternatives. An option that does not apply to the format also raises
    a ValueError. Names match in any letter case.

    Parameters
    ----------
    path
        The file. Its suffix determines the format; any unknown suffix is a text table.
    variable
        The column or variable to fit.
    coordinates
        A table of site ids with ``lon`` and ``lat``, or ``x`` and ``y``.
    neighbors
        A GAL file or a `Graph`; or, for sites with coordinates, how many of the nearest to join
        (4 by default).
    row, column
        The columns or dimensions that are the lattice's y and x.
    id
        The column or dimension that names the sites. ``"row-order"`` says that a table's rows are
        in the order of the GAL file's ids.
    time
        The column or dimension that gives the time.
    missing
        Values that mean missing, beyond those the file declares. For packed data, as stored.
    decimal
        ``"."`` or ``","``, for a table in which numbers such as 1,234 are ambiguous.
    check_fill
        Whether to reject an outlying value such as -9999.

    Examples
    --------
    >>> endive = read_data(am.datasets.path("besag.endive.txt"))
    >>> am.autologistic().fit(endive.data)
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    if path.suffix.lower() == ".gal":
        message = t"{path.name} is only a graph: pass it as {Argument('neighbors')}, with a table"
        raise InputError(message, "graph_without_data")
    if decimal not in (None, ".", ","):
        message = t"{Argument('decimal', repr(decimal))} must be '.' or ','"
        raise InputError(message, "invalid_decimal_mark", value=decimal)
    missing = _list_missing_values(missing)
    request = ReadRequest(
        path, variable, coordinates, neighbors, row, column, id, time, missing, decimal, check_fill
    )
    reader = _READERS.get(path.suffix.lower(), read_table)
    _check_applicable(request, reader)
    result = reader(request)
    if result.graph is None and neighbors is not None:
        request.log_info(t"On a lattice, {Argument('neighbors', neighbors)} applies to the model.")
    return replace(result, messages=tuple(request.messages.values()))


def _list_missing_values(missing: Any) -> tuple[float | str, ...]:
    """List the values as given and, for text such as "-9999", as numbers too."""
    is_single = isinstance(missing, str) or not isinstance(missing, Iterable)
    values = [missing] if is_single else list(missing)
    return (*values, *(float(v) for v in values if isinstance(v, str) and _is_number(v)))


def _is_number(value: str) -> bool:
    try:
        float(value)
    except ValueError:
        return False
    return True


def _check_applicable(request: ReadRequest, reader: Callable[..., SpatialData]) -> None:
    """Reject an option that the reader would ignore."""
    if reader is read_image:
        options = ["coordinates", "id", *["neighbors"] * request.has_graph]
        request.reject_options(options, "an image, which is a lattice")
    if reader is not read_table and request.coordinates is None:
        texts = [value for value in request.missing if isinstance(value, str)]
        options = ["decimal", *["missing"] * (not all(map(_is_number, texts)))]
        request.reject_options(options, f"{request.path.name}, which stores numbers and not text")
    if request.requires_sites:
        request.reject_options(["row", "column"], "sites on a graph")

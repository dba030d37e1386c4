"""The arguments and the result that all readers share, and the lookup of names in a file."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

import xarray as xr

from automodels.data.axis_names import X_NAMES, Y_NAMES, find_name
from automodels.exceptions import Argument, InputError, Message, format_message
from automodels.graphs import Graph
from automodels.graphs.coordinates import find_lonlat

ID_NAMES = ("id", "site", "station", "station_id", "gauge", "gauge_id", "site_id", "name")
VALUE_NAMES = ("value", "response", "count", "y")
GRAPH_HINT = t"pass {Argument('coordinates')} (a table) or {Argument('neighbors')} (a GAL file)"


@dataclass(frozen=True, eq=False)
class SpatialData:
    """One variable of a file, with everything that is needed to fit it.

    Attributes
    ----------
    data
        The values, with dimensions (..., y, x) or (..., site) and time first. NaN is missing.
    covariates
        The file's other columns or variables, on the same coordinates.
    graph
        The neighbors of the sites, in the order of `data`. None for a lattice.
    outside
        The (y, x) mask of the cells that lie outside the study area, or None without any: those
        that a long table does not list, or an image's transparent pixels.
    messages
        `choices` before formatting, for a command line that prints keywords as options.
    """

    data: xr.DataArray
    covariates: xr.Dataset
    graph: Graph | None = None
    outside: xr.DataArray | None = None
    messages: tuple[Message, ...] = ()

    @property
    def choices(self) -> tuple[str, ...]:
        """Sentences that state what the reader inferred or omitted."""
        return tuple(map(format_message, self.messages))


@dataclass(frozen=True)
class ReadRequest:
    """The arguments of `read_data`, and the log of what the readers infer."""

    path: Path
    variable: str | None
    coordinates: str | PathLike | None
    neighbors: int | str | PathLike | Graph | None
    row: str | None
    column: str | None
    id: str | None
    time: str | None
    missing: tuple[float | str, ...]
    decimal: str | None
    check_fill: bool
    messages: dict[str, Message] = field(default_factory=dict)

    @property
    def has_graph(self) -> bool:
        """Whether `neighbors` is a graph or a GAL file, rather than a count."""
        return isinstance(self.neighbors, str | PathLike | Graph)

    @property
    def requires_sites(self) -> bool:
        """Whether an argument was given that does not apply to a lattice."""
        return self.has_graph or self.coordinates is not None or self.id is not None

    def reject_options(self, options: Iterable[str], subject: str) -> None:
        """Raise if one of `options` was given, since they do not apply to `subject`."""
        for option in options:
            if getattr(self, option) is not None:
                message = t"{Argument(option)} does not apply to {subject}"
                raise InputError(message, "inapplicable_option", option=option)

    def log_info(self, message: Message) -> None:
        """Record a message, unless it has been recorded already."""
        self.messages.setdefault(format_message(message), message)

    def log_omitted_covariate(self, name: object, error: InputError) -> None:
        """Record that a covariate is omitted because of `error`."""
        hints = sum((t"; {hint}" for hint in error.hints), t"")
        self.log_info(t"{name!r} is omitted from the covariates: {error.message}{hints}.")

    def avoid_dim_name(self, name: str, dims: Collection[object]) -> str:
        """Return the name of a variable, with a suffix if one of `dims` has that name."""
        if name not in dims:
            return name
        self.log_info(f"{name!r} is renamed to '{name}_value', since {name} names an axis.")
        return f"{name}_value"


def format_names(names: Iterable) -> str:
    """Quote names for a one-line message."""
    quoted = [repr(str(name)[:60]) for name in names]
    rest = f" and {len(quoted) - 20:,} more" if len(quoted) > 20 else ""
    return ", ".join(quoted[:20]) + rest or "nothing"


def resolve_name(
    names: Collection, request: ReadRequest, option: str, defaults: Iterable[str] = ()
) -> str | None:
    """Return the name that `option` selects, which must exist, or else one of `defaults`."""
    if (value := getattr(request, option)) is None:
        return find_name(names, defaults)
    if (name := value if value in names else find_name(names, [str(value).lower()])) is None:
        message = t"{Argument(option, repr(value))} is not in the file"
        hint = f"choose from {format_names(names)}"
        raise InputError(message, "unknown_name", [hint], option=option, name=value)
    return name


def find_position_names(names: Collection) -> tuple[list[str], bool]:
    """Return the names of an (east, north) pair, if any, and whether they are in degrees."""
    if pair := find_lonlat(names):
        return pair, True
    x, y = find_name(names, X_NAMES), find_name(names, Y_NAMES)
    return ([] if x is None or y is None else [x, y]), False


def select_variable(names: Collection, candidates: list[str], request: ReadRequest) -> str:
    """Return the variable to fit: the requested one, or else the only plausible candidate."""
    if (requested := resolve_name(names, request, "variable")) is not None:
        return str(requested)
    if not candidates:
        message = f"{request.path.name} has no values to fit among {format_names(names)}"
        raise InputError(message, "invalid_file", path=request.path, available=names)
    name = candidates[0] if len(candidates) == 1 else find_name(candidates, VALUE_NAMES)
    if name is None:
        message = f"{request.path.name} has several variables"
        hint = t"set {Argument('variable')} to one of {format_names(candidates)}"
        raise InputError(message, "ambiguous_variable", [hint], candidates=candidates)
    others = [candidate for candidate in candidates if candidate != name]
    request.log_info(
        f"The variable is {name!r}" + (f", not {format_names(others)}." if others else ".")
    )
    return name

"""Maps of one field, on a lattice or on a graph."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Colormap, ListedColormap, Normalize, to_rgba
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from automodels.checks.check import Check
from automodels.data.arrangement import find_site_dims
from automodels.exceptions import InputError
from automodels.families import Family
from automodels.graphs import Lattice
from automodels.graphs.coordinates import unwrap_longitudes
from automodels.plots.style import (
    ATOM_COLOR,
    MISSING_COLOR,
    add_colorbar,
    escape_math,
    get_or_create_axes,
)
from automodels.results import Fit
from automodels.utils.geographic_names import LATITUDE_NAMES

# Omits the lightest colors, so that the smallest value differs from the white atom.
MAGNITUDE_COLORMAP = ListedColormap(colormaps["YlGnBu"](np.linspace(0.3, 1, 256)))
_MAX_DRAWN_EDGES = 20_000
# Any grid is drawn as one plane.
_PLANE = Lattice()


def field(
    data: Any,
    graph: Any = None,
    *,
    family: Family | None = None,
    atom: float | None = 0,
    cmap: str | Colormap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    label: str | None = None,
    colorbar: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw one field, with its atom in white and missing sites in beige.

    Parameters
    ----------
    data
        One field, as an array or a DataArray. Row 0 is at the top, unless the rows are labelled
        with increasing latitudes.
    graph
        For data on a graph, the ``Graph``, which must have coordinates.
    family
        Gives labels distinct colours, and angles a cyclic scale. Only its atom is then white.
    atom
        The value to draw in white, or None.
    cmap, vmin, vmax
        The colours of the other values. By default they span all but the outer 0.5% at each end.
    label
        The colour bar's label; by default the data's name and units.
    colorbar
        Whether to draw the colour bar.
    ax
        The axes to draw on.
    """
    graph = _PLANE if graph is None or graph.is_grid else graph
    data = _validate_field(data, graph)
    values = data.to_numpy().astype(float)
    if family is not None and family.measurement_scale != "linear":
        atom = next(iter(family.atoms), None)
        cmap, vmin, vmax = _select_colors(family, cmap, vmin, vmax)
    is_atom = values == atom
    non_atoms = values[np.isfinite(values) & ~is_atom]
    low, high = np.quantile(non_atoms, [0.005, 0.995]) if non_atoms.size else (0.0, 1.0)
    is_signed = low < 0 < high and is_atom.any()
    if is_signed:
        low, high = -max(-low, high), max(-low, high)
    elif is_atom.any() and atom is not None:
        low, high = min(low, atom), max(high, atom)
    norm = Normalize(low if vmin is None else vmin, high if vmax is None else vmax)
    colors = ScalarMappable(norm, cmap or ("coolwarm" if is_signed else MAGNITUDE_COLORMAP))
    pixels = colors.to_rgba(values.ravel()).reshape(*values.shape, 4)
    pixels[is_atom], pixels[np.isnan(values)] = to_rgba(ATOM_COLOR), to_rgba(MISSING_COLOR)

    ax = get_or_create_axes(ax)
    if graph.is_grid:
        _draw_cells(ax, pixels, data)
    else:
        _draw_sites(ax, pixels, graph)
    if colorbar:
        units = f" ({data.attrs['units']})" if "units" in data.attrs else ""
        name = "value" if data.name is None else data.name
        is_integer = (non_atoms % 1 == 0).all() and np.ptp(colors.get_clim()) >= 1
        ticks = MaxNLocator(5, integer=bool(is_integer), steps=[1, 2, 5, 10])
        add_colorbar(ax, colors, f"{name}{units}" if label is None else label, ticks=ticks)
    return ax


def _select_colors(
    family: Family, cmap: str | Colormap | None, vmin: float | None, vmax: float | None
) -> tuple[str | Colormap, float, float]:
    """Return the colormap and limits for labels or angles; arguments that are not None remain."""
    margin = family.is_discrete / 2
    lower, upper = family.support.lower - margin, family.support.upper + margin
    if cmap is None and family.measurement_scale == "nominal":
        palette = np.vstack([colormaps[name].colors for name in ("tab10", "Set3", "tab20b")])  # type: ignore[attr-defined]
        cmap = ListedColormap(np.resize(palette, (int(upper - lower), 3)))
    return cmap or "twilight", lower if vmin is None else vmin, upper if vmax is None else vmax


def residuals(uniform: Any, graph: Any = None, *, ax: Axes | None = None) -> Axes:
    """Map residuals as normal scores; under the model they look like noise.

    Parameters
    ----------
    uniform
        The result of ``fit.check()``, or residuals between 0 and 1. Of several fields, the one
        with the most residuals is drawn.
    graph
        For an array of residuals on a graph, the ``Graph``. It must have coordinates.
    ax
        The axes to draw on.
    """
    if isinstance(uniform, Fit):
        message = "residuals takes the result of fit.check(), not the fit itself"
        raise InputError(message, "invalid_type", name="uniform")
    if isinstance(uniform, Check):
        uniform, graph = uniform.residuals, uniform.graph if graph is None else graph
    graph = _PLANE if graph is None or graph.is_grid else graph
    values = _to_dataarray(uniform, graph)
    if ((values < 0) | (values > 1)).any():
        raise InputError(
            "residuals must lie between 0 and 1, as those of fit.check() do", "invalid_values"
        )
    site_dims = _get_site_dims(values, graph)
    if values.ndim > len(site_dims):
        values = values.isel(values.count(site_dims).argmax(...))
    scores = values.copy(data=ndtri(values.to_numpy().clip(1e-9, 1 - 1e-9)))
    label = "residual (normal score)"
    return field(scores, graph, atom=None, cmap="RdBu_r", vmin=-3, vmax=3, label=label, ax=ax)


def _to_dataarray(data: Any, graph: Any) -> xr.DataArray:
    if isinstance(data, xr.Dataset):
        message = f"the data is a Dataset; select one variable of {list(data.data_vars)}"
        raise InputError(message, "invalid_type", name="data")
    if isinstance(data, xr.DataArray):
        return data
    data = xr.DataArray(data)
    return data.rename(dict(zip(reversed(data.dims), reversed(graph.dims), strict=False)))


def _get_site_dims(data: xr.DataArray, graph: Any) -> tuple[str, ...]:
    if graph.is_grid and "site" in data.dims:
        message = "the data has a dimension 'site'; pass its graph=, with coordinates"
        raise InputError(message, "missing_argument", name="graph")
    return find_site_dims(list(map(str, data.dims)), graph, data.coords)


def _validate_field(data: Any, graph: Any) -> xr.DataArray:
    data = _to_dataarray(data, graph)
    dims = _get_site_dims(data, graph)
    for dim, size in data.sizes.items():
        if dim not in dims and size > 1:
            message = f"the data has {size} fields along {dim!r}; select one to draw"
            raise InputError(message, "shape_mismatch", dim=dim, expected=(1,), actual=(size,))
    data = data.squeeze([dim for dim in data.dims if dim not in dims]).transpose(*dims)
    if graph.is_grid:
        return data
    if graph.coordinates is None:
        raise InputError(
            "the graph has no coordinates, so its sites cannot be drawn on a map", "invalid_graph"
        )
    if dims[0] in data.indexes:
        return data.isel({dims[0]: graph.align(data.indexes[dims[0]])})
    graph.check_shape(data.shape)
    return data


def _draw_cells(ax: Axes, pixels: np.ndarray, data: xr.DataArray) -> None:
    origin = "lower" if is_latitude_ascending(data, data.dims[0]) else "upper"
    ax.imshow(pixels, origin=origin, interpolation="auto", interpolation_stage="rgba")  # type: ignore[arg-type]
    ax.set(xlabel=escape_math(data.dims[1]), ylabel=escape_math(data.dims[0]))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))


def is_latitude_ascending(data: xr.DataArray, row_dim: Any) -> bool:
    """Return whether ``data`` has a latitude that increases along ``row_dim``."""
    for name, coord in data.coords.items():
        if str(name).lower() in LATITUDE_NAMES and row_dim in coord.dims:
            return bool(coord.isel({row_dim: -1}).mean() > coord.isel({row_dim: 0}).mean())
    return False


def _draw_sites(ax: Axes, pixels: np.ndarray, graph: Any) -> None:
    points = unwrap_longitudes(graph.coordinates) if graph.lonlat else graph.coordinates
    points = np.column_stack([points, np.zeros(len(points))])[:, :2]
    edges_by_direction = graph.list_edges((len(points),))
    if sum(len(source) for source, *_ in edges_by_direction) <= _MAX_DRAWN_EDGES:
        for source, target, _ in edges_by_direction:
            segments = list(np.stack([points[source], points[target]], axis=1))
            ax.add_collection(LineCollection(segments, colors="0.8", linewidths=0.5, zorder=1))
    size = np.clip(9000 / len(points), 2, 80)
    x, y = points.T
    ax.scatter(x, y, s=size, c=pixels, edgecolors="0.35", linewidths=0.3, zorder=2)
    # A degree of longitude shrinks with the cosine of the latitude.
    ax.set_aspect(1 / max(np.cos(np.radians(y.mean())), 0.1) if graph.lonlat else 1)

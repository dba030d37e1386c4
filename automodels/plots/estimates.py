"""Plots of estimates by block, over time, and by neighbour offset."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.image import AxesImage

from automodels.exceptions import InputError
from automodels.graphs import Lattice
from automodels.plots.style import (
    LINE_COLOR,
    MISSING_COLOR,
    add_colorbar,
    escape_math,
    get_or_create_axes,
)
from automodels.results import Fit

_MAX_ANNOTATED_SIDE = 7


def blocks(fit: Fit, parameter: str, *, ax: Axes | None = None) -> Axes:
    """Map one parameter over the blocks of a fit; blocks without an estimate are beige.

    Parameters
    ----------
    fit
        The result of ``model.fit(data, blocks=...)``.
    parameter
        A row label of ``fit.summary()``, such as ``"c[horizontal]"``.
    ax
        The axes to draw on.
    """
    if fit.groups.dims != ("block_y", "block_x"):
        message = "a map of blocks needs a fit with blocks= and without by="
        raise InputError(message, "invalid_grouping", dims=fit.groups.dims)
    values = _get_parameter_table(fit, parameter)["estimate"].to_numpy()
    height, width = fit.groups.field_shape[-2:]
    y_min, x_min = (fit.groups.coords[dim].min() - 0.5 for dim in fit.groups.dims)
    extent = (x_min, x_min + width * values.shape[1], y_min + height * values.shape[0], y_min)
    ax = get_or_create_axes(ax)
    colors = colormaps["viridis"].with_extremes(bad=MISSING_COLOR)
    image = ax.imshow(values, colors, extent=extent, interpolation="nearest")
    _annotate_cells(ax, image, values)
    ax.set(xlabel="x", ylabel="y")
    ax.locator_params(nbins=4, steps=[1, 2, 5, 10])
    add_colorbar(ax, image, parameter)
    return ax


def over_time(fit: Fit, parameter: str, *, ax: Axes | None = None) -> Axes:
    """Draw one parameter of each field of a series, with its 95% interval.

    Parameters
    ----------
    fit
        The result of ``model.fit(data, by="time")``, or by another single dimension.
    parameter
        A row label of ``fit.summary()``.
    ax
        The axes to draw on.
    """
    if len(fit.groups.dims) != 1:
        message = "a series of estimates needs a fit with one dimension in by="
        raise InputError(message, "invalid_grouping", dims=fit.groups.dims)
    (dim,), table = fit.groups.dims, _get_parameter_table(fit, parameter)
    times = table[dim].to_numpy()
    if times.dtype.kind not in "iufM":
        times = np.arange(len(times))
    ax = get_or_create_axes(ax)
    ax.vlines(times, table["lower"], table["upper"], color=LINE_COLOR, alpha=0.3, linewidth=1.2)
    ax.plot(times, table["estimate"], ".", color=LINE_COLOR, markersize=4)
    if times.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    units = getattr(fit.groups.coords.get(dim), "attrs", {}).get("units")
    ax.set(xlabel=escape_math(f"{dim} ({units})" if units else dim), ylabel=escape_math(parameter))
    return ax


def interaction(fit: Fit, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw an interaction at each neighbour's offset from a central site.

    Parameters
    ----------
    fit
        A single fit of a model on a lattice. Offsets in time are left out.
    parameter
        A name in beta; by default the first. The entry is that of the central site's conditional,
        so the opposite offset shows the transposed entry.
    ax
        The axes to draw on.
    """
    structure = fit.model_data.structure
    lattice, beta = structure.graph, structure.beta
    if not isinstance(lattice, Lattice):
        message = "neighbour offsets need a model on a lattice, but this one lies on a graph"
        raise InputError(message, "unsupported_model")
    entries = {
        item.name: tuple(np.argwhere(mask)[0, 1:])
        for item in structure.parameters
        if (mask := (beta.index >= item.start) & (beta.index < item.start + item.size)).any()
    }
    name = next(iter(entries), None) if parameter is None else parameter
    if name not in entries:
        message = f"parameter={name!r} is not among the interactions, {list(entries)}"
        raise InputError(message, "unknown_name", name=name, available=list(entries))
    (row, column), (y_radius, x_radius) = entries[name], lattice.reach[-2:]
    window = np.full((2 * y_radius + 1, 2 * x_radius + 1), np.nan)
    matrices = beta.resolve_entries(fit.vector)
    for (*dt, dy, dx), matrix in zip(lattice.offsets, matrices, strict=True):
        if not any(dt):
            window[y_radius + dy, x_radius + dx] = matrix[row, column]
            window[y_radius - dy, x_radius - dx] = matrix[column, row]
    # Orient the axes like the user's array, as in the plots of its fields.
    dimensions = fit.model_data.dimensions
    is_reversed = [dimensions.input_order.is_reversed(dim) for dim in dimensions.site_dims[-2:]]
    window = np.flip(window, tuple(np.flatnonzero(is_reversed).tolist()))
    limit = np.nanmax(abs(window), initial=0) or 1.0
    extent = (-x_radius - 0.5, x_radius + 0.5, y_radius + 0.5, -y_radius - 0.5)
    ax = get_or_create_axes(ax)
    image = ax.imshow(window, "RdBu_r", vmin=-limit, vmax=limit, extent=extent)
    _annotate_cells(ax, image, window)
    ax.plot(0, 0, "o", color="0.3")
    ax.set(xticks=range(-x_radius, x_radius + 1), yticks=range(-y_radius, y_radius + 1))
    ax.set(xlabel="columns to the right", ylabel="rows down")
    add_colorbar(ax, image, name)
    return ax


def _get_parameter_table(fit: Fit, parameter: str) -> xr.Dataset:
    labels = fit.model_data.structure.parameters.labels
    if parameter not in labels:
        message = f"parameter={parameter!r} is not one of {', '.join(labels)}"
        raise InputError(message, "unknown_name", name=parameter, available=list(labels))
    rows = fit.summary().iloc[labels.index(parameter) :: len(labels)]
    columns = {
        name: (fit.groups.dims, rows[name].to_numpy().reshape(fit.groups.shape))
        for name in ("estimate", "lower", "upper")
    }
    return xr.Dataset(columns, fit.groups.coords)


def _annotate_cells(ax: Axes, image: AxesImage, values: np.ndarray) -> None:
    """Write each value in its cell, if the grid is small enough for readable text."""
    if max(values.shape) > _MAX_ANNOTATED_SIDE:
        return
    x_start, x_stop, y_stop, y_start = image.get_extent()
    for row, column in np.argwhere(np.isfinite(values)):
        x = x_start + (column + 0.5) * (x_stop - x_start) / values.shape[1]
        y = y_start + (row + 0.5) * (y_stop - y_start) / values.shape[0]
        value = values[row, column]
        is_dark = np.dot(image.cmap(image.norm(value))[:3], (0.3, 0.59, 0.11)) < 0.5
        text = f"{value:.2f}" if 0.1 <= abs(value) < 10 else f"{value:.3g}"
        color = "white" if is_dark else "black"
        ax.text(x, y, text, ha="center", va="center", fontsize="small", color=color)

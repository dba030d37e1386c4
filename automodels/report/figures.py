"""Figures as PNG bytes, rendered without pyplot and its global state."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from automodels import plots
from automodels.model import AutoModel
from automodels.plots.style import DATA_COLOR, LINE_COLOR, MODEL_COLOR, add_colorbar, escape_math

# Maps with a smaller ratio of height to width get one row each.
MIN_GRID_ASPECT = 0.3
# In inches.
_WIDTH, _BOTTOM_MARGIN, _TOP_MARGIN, _MAP_MARGIN, _COLORBAR_WIDTH = 10.0, 0.55, 0.32, 0.6, 1.05
_DOTS_PER_INCH = 130

# Draws on the axes of its keyword ``ax``.
type Panel = Callable[..., Any]


def get_atom(model: AutoModel) -> float | None:
    """Return the value to draw in white."""
    family: Any = model.family
    return family.atoms[0] if family.atoms else 0 if family.is_discrete else None


def compute_aspect(data: xr.DataArray, graph: Any = None) -> float:
    """Return the ratio of height to width of a map of ``data``."""
    if graph is None or graph.is_grid:
        return data.shape[-2] / data.shape[-1]
    spans = np.zeros(2) if graph.coordinates is None else np.ptp(graph.coordinates, axis=0)
    return float(np.clip(spans[1] / spans[0], 0.34, 3)) if len(spans) > 1 and spans[0] else 1.0


def render_grid(
    panels: Sequence[Panel], column_count: int, row_height: float, left_margin: float = 0.8
) -> bytes:
    """Render panels in a grid; ``row_height`` and ``left_margin`` are in inches."""
    # Fixed margins cost one drawing pass, where a layout engine takes three.
    row_count, width = math.ceil(len(panels) / column_count), _WIDTH / column_count
    figure = Figure((_WIDTH, row_height * row_count), _DOTS_PER_INCH)
    for index, draw_panel in enumerate(panels):
        row, column = divmod(index, column_count)
        draw_panel(ax=(ax := figure.add_axes((0, 0, 1, 1))))
        is_map = ax.get_aspect() != "auto"
        box = Bbox.from_bounds(
            column * width + left_margin,
            (row_count - 1 - row) * row_height + _BOTTOM_MARGIN,
            width - left_margin - (_COLORBAR_WIDTH if is_map else 0.2),
            row_height - _BOTTOM_MARGIN - _TOP_MARGIN,
        )
        ax.set_position(box.transformed(figure.dpi_scale_trans - figure.transFigure))
        ax.spines[["top", "right"]].set_visible(is_map)
    buffer = io.BytesIO()
    FigureCanvasAgg(figure).print_png(buffer, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def render_maps(panels: Sequence[Panel], aspect: float, frame: xr.DataArray | None = None) -> bytes:
    """Render maps whose height is ``aspect`` times their width, after a video frame if given."""
    panels = panels if frame is None else [partial(_draw_frame, frame), *panels]
    max_column_count = 3 if aspect > 1.15 and len(panels) != 4 else 2
    column_count = 1 if aspect < MIN_GRID_ASPECT else min(len(panels), max_column_count)
    height = (_WIDTH / column_count - _MAP_MARGIN - _COLORBAR_WIDTH) * aspect
    height = np.clip(height, 1, 3.8 if len(panels) <= column_count else 2.6)
    return render_grid(panels, column_count, height + _BOTTOM_MARGIN + _TOP_MARGIN, _MAP_MARGIN)


def render_fields(
    fields: Mapping[str, xr.DataArray],
    atom: float | None,
    frame: xr.DataArray | None = None,
    **options: Any,
) -> bytes:
    """Render fields by title, with the ``options`` of ``plots.field``."""
    panels = [partial(_draw_field, *item, atom=atom, **options) for item in fields.items()]
    aspect = compute_aspect(next(iter(fields.values())), options.get("graph"))
    return render_maps(panels, aspect, frame)


def render_regions(motion: xr.DataArray, frame: xr.DataArray | None, segments: xr.Dataset) -> bytes:
    """Render a motion map, its segmentation and the probability of each label."""
    count = segments.sizes["region"]

    def draw_labels(ax: Axes) -> None:
        colors = ListedColormap(colormaps["Set2"](np.arange(count)))
        image = ax.imshow(
            segments["labels"], colors, vmin=-0.5, vmax=count - 0.5, interpolation="nearest"
        )
        add_colorbar(ax, image, "region", ticks=range(count))
        ax.set(title="Regions", xlabel="x", ylabel="y")

    title, probability = "Certainty of the label", segments["probability"].max("region")
    panels: list[Panel] = [
        partial(_draw_field, "Motion", motion),
        draw_labels,
        partial(_draw_field, title, probability, atom=None, vmin=1 / count, vmax=1),
    ]
    return render_maps(panels, compute_aspect(motion), frame)


def render_posterior(draws: xr.DataArray, estimates: pd.Series) -> bytes:
    """Render the histogram of each parameter's draws, with their 95% interval and the estimate."""

    def draw_parameter(label: str, ax: Axes) -> None:
        values = draws.sel(parameter=label).to_numpy().ravel()
        ax.stairs(*np.histogram(values, 25), fill=True, color=DATA_COLOR)
        lower, upper = np.quantile(values, [0.025, 0.975])
        ax.hlines(0, lower, upper, colors=LINE_COLOR, lw=5, clip_on=False)
        ax.axvline(estimates[label], color=MODEL_COLOR)
        ax.set_title(escape_math(label), fontsize="medium")
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
        ax.xaxis.set_major_locator(MaxNLocator(3))
        ax.ticklabel_format(axis="x", useOffset=False)

    panels = [partial(draw_parameter, label) for label in estimates.index]
    column_count = len(panels) if 3 <= len(panels) <= 5 else 3 if len(panels) < 7 else 4
    return render_grid(panels, column_count, 2.0, 0.2)


def draw_residual_histogram(residuals: xr.DataArray, ax: Axes) -> None:
    """Draw the histogram of residuals with the uniform density."""
    values = residuals.to_numpy()
    values = values[~np.isnan(values)]
    bin_count = int(np.clip(len(values) ** (1 / 3), 5, 40))
    ax.stairs(*np.histogram(values, bin_count, (0, 1), density=True), fill=True, color=DATA_COLOR)
    ax.axhline(1, color=MODEL_COLOR)
    ax.set(xlabel="rank within the fitted distribution", ylabel="density", xlim=(0, 1))


def _draw_frame(frame: xr.DataArray, ax: Axes) -> None:
    ax.imshow(frame, "gray")
    ax.locator_params(nbins=4, steps=[1, 2, 5, 10])
    ax.set(title="Frame", xlabel="x", ylabel="y")


def _draw_field(title: str, data: xr.DataArray, **options: Any) -> None:
    label = data.attrs.get("units") if "measure" in data.attrs else None
    plots.field(data, **{"label": label, **options}).set_title(escape_math(title))

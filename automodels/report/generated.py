"""The figure of real fields or series beside generated ones."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from automodels import plots
from automodels.data.model_data import ModelData
from automodels.plots.fields import MAGNITUDE_COLORMAP, is_latitude_ascending
from automodels.plots.style import LINE_COLOR, MODEL_COLOR, escape_math
from automodels.prediction.simulate import label_layers
from automodels.report import figures

# The fields that are shown have these ranks by their mean, among the real or the generated ones.
_RANKS = {"median": 0.5, "strong": 0.9}
_SERIES_LENGTH = 180


def label_fields(data: ModelData) -> Any:
    """Return the values of `data` with the labels of the user's input."""
    fields: Any = label_layers(data, data.dimensions, data.load_values(), {})
    return fields.rename(data.name)


def render_generated(real: xr.DataArray, generated: xr.DataArray, graph: Any) -> tuple[bytes, str]:
    """Return the image and its caption. Both arrays have the sites along their last axes."""
    sides = {"Real": real.to_numpy(), "Generated": generated.to_numpy()}
    values = sides["Real"][~np.isnan(sides["Real"])]
    has_atom = all((side == 0).any() for side in sides.values())
    vmin, vmax = np.quantile(values[values != 0] if has_atom else values, [0.005, 0.995])
    cmap = "coolwarm" if has_atom and vmin < 0 else MAGNITUDE_COLORMAP
    if has_atom:
        vmin, vmax = (0, vmax) if vmin > 0 else np.multiply((-1, 1), max(-vmin, vmax))
    label = real.attrs.get("units", "value" if real.name is None else real.name)
    options = {
        "atom": 0 if has_atom else None,
        "vmin": vmin,
        "vmax": vmax,
        "cmap": cmap,
        "label": label,
    }
    if graph.is_grid:
        options["colorbar"] = not np.isin(values, (0, 1)).all()
        step = -1 if is_latitude_ascending(real, real.dims[-2]) else 1
        sides = {name: side[..., ::step, :] for name, side in sides.items()}
    elif min(side.size // side.shape[-1] for side in sides.values()) > 2:
        return _render_series(sides, real[real.dims[-1]].to_numpy(), options)
    elif not getattr(graph, "has_positions", graph.coordinates is not None):
        panels = [partial(_draw_values, name, side, label) for name, side in sides.items()]
        return figures.render_grid(panels, 2, 2.8), "The values in the order of the sites."
    else:
        # The arrays are in the input's order, which their labels relate to the graph's.
        options["graph"] = graph
    site_ndim = 2 if graph.is_grid else 1
    ranked = {name: _rank_fields(side, site_ndim) for name, side in sides.items()}
    ranks = _RANKS if min(map(len, ranked.values())) > 2 else {"": 0.5}
    coords = {} if graph.is_grid else {"site": real[real.dims[-1]].to_numpy()}
    fields = {
        f"{name}, {kind}".removesuffix(", "): xr.DataArray(
            side[int(rank * len(side))], coords, graph.dims[-site_ndim:]
        )
        for kind, rank in ranks.items()
        for name, side in ranked.items()
    }
    caption = "The generated fields are new draws, on the colour scale of the real ones."
    if len(ranks) > 1:
        caption += " Each side shows its fields with the median and the 90% quantile of the mean."
    return figures.render_fields(fields, **options), caption


def _rank_fields(values: np.ndarray, site_ndim: int) -> list[np.ndarray]:
    fields = values.reshape(-1, *values.shape[-site_ndim:])
    return sorted((field for field in fields if not np.isnan(field).all()), key=np.nanmean)


def _render_series(
    sides: dict[str, np.ndarray], labels: np.ndarray, options: dict[str, Any]
) -> tuple[bytes, str]:
    """Render the best observed period at all sites, and at the site with the most values in it."""
    sides = {name: side.reshape(-1, len(labels)) for name, side in sides.items()}
    is_observed = ~np.isnan(sides["Real"])
    length = min(_SERIES_LENGTH, *map(len, sides.values()))
    start = np.convolve(is_observed.sum(axis=1), np.ones(length), "valid").argmax()
    site = is_observed[start : start + length].sum(axis=0).argmax()
    # A replicate has the times of the data, and so its season.
    is_replicate = len(sides["Generated"]) == len(is_observed)
    starts = {"Real": start, "Generated": start * is_replicate}
    windows = {name: side[starts[name] :][:length] for name, side in sides.items()}
    limits = [
        function([*windows.values()], (0, 1))[site] for function in (np.fmin.reduce, np.fmax.reduce)
    ]

    def draw_sites(name: str, ax: Axes) -> None:
        plots.field(windows[name].T, colorbar=False, ax=ax, **options)
        ax.set(title=f"{name}: all sites", xlabel="time step", ylabel="site", aspect="auto")

    def draw_site(name: str, ax: Axes) -> None:
        _draw_values(f"{name}: site {labels[site]}", windows[name][:, site], options["label"], ax)
        ax.set(xlabel="time step", xlim=(-0.5, length - 0.5))
        ax.update_datalim([(0, limit) for limit in limits if np.isfinite(limit)])
        ax.autoscale_view()

    panels = [partial(draw, name) for draw in (draw_sites, draw_site) for name in windows]
    caption = (
        f"{length} time steps, on one colour scale. The generated series is a new draw, so its "
        "events fall at other times."
    )
    return figures.render_grid(panels, 2, 2.8), caption


def _draw_values(title: str, values: np.ndarray, label: Any, ax: Axes) -> None:
    color = LINE_COLOR if title.startswith("Real") else MODEL_COLOR
    ax.plot(values.reshape(-1, values.shape[-1])[0], color=color, lw=1, drawstyle="steps-mid")
    ax.set(title=escape_math(title), xlabel="site", ylabel=escape_math(label))

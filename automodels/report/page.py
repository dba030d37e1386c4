"""The report as one self-contained HTML file."""

import base64
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jinja2
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

import automodels as am
from automodels import plots
from automodels.exceptions import InputError
from automodels.plots.fields import is_latitude_ascending
from automodels.plots.style import MODEL_COLOR
from automodels.presets.selection import SelectedModel
from automodels.report import figures
from automodels.report.data import ReportData
from automodels.report.diagnostics import DiagnosticResult, format_failure
from automodels.report.formatting import (
    format_estimate,
    format_interval,
    format_note,
    format_number,
)
from automodels.report.generated import label_fields, render_generated
from automodels.utils.geographic_names import LATITUDE_NAMES

_MAX_POSTERIOR_PANELS = 32
_MAX_PANELS = 6
_GENERATED_TITLE = "Real and generated"
_MIN_COUNT_TO_CLIP_OUTLIERS = 30


class Section(NamedTuple):
    """A PNG image in base 64 and its caption, or no image and the reason."""

    image: str | None
    caption: str


def render_page(report: ReportData, diagnostics: dict[str, DiagnosticResult]) -> str:
    """Return the HTML. A figure that cannot be rendered is replaced by the reason."""
    data = report.source.data
    renderers = {
        "The data": _render_data,
        _GENERATED_TITLE: _render_generated,
        "The fitted distribution": _render_distribution,
        "The posterior": _render_posterior,
    }
    if data.sizes.get("time", 0) > 1:
        renderers["Parameters over time"] = _render_time_series
    if report.is_on_lattice:
        renderers["Parameters by block"] = _render_blocks
    renderers["Residuals"] = _render_residuals
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("automodels.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        report=report,
        sizes=" × ".join(f"{size:,}" for size in data.shape),
        site_count=f"{int(report.fit.n_sites):,}",
        rows=_format_rows(report),
        diagnostics=diagnostics,
        tables={_GENERATED_TITLE: _format_errors(report)},
        sections={title: _make_section(render, report) for title, render in renderers.items()},
        settings={key: _format_value(value) for key, value in report.settings.items()},
        version=am.__version__,
    )


def _make_section(render: Callable[[ReportData], tuple[bytes, str]], report: ReportData) -> Section:
    try:
        image, caption = render(report)
    except Exception as error:
        return Section(None, f"Not drawn. {format_failure(error)}")
    return Section(base64.b64encode(image).decode(), caption)


def _format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)


def _format_rows(report: ReportData) -> list[dict[str, Any]]:
    descriptions = SelectedModel(report.family, report.fit.model).describe_parameters()
    rows = []
    for label, row in report.estimates.iterrows():
        posterior = report.posterior_summary.loc[label]
        numbers = (
            *format_estimate(row),
            format_number(posterior["mean"], posterior["sd"]),
            format_interval(posterior["lower"], posterior["upper"], posterior["sd"]),
        )
        # Only the first row of a parameter has its description.
        description = descriptions.pop(str(label).partition("[")[0], "")
        note = "; ".join(filter(None, [description, format_note(row)]))
        rows.append({"label": label, "numbers": numbers, "note": note})
    return rows


def _format_errors(report: ReportData) -> list[dict[str, Any]]:
    try:
        comparison = report.comparison
    except Exception:
        return []  # The section gives the reason.
    return [
        {
            "label": name,
            "numbers": [f"{x:.3g}" for x in (data, simulated)]
            + [f"{simulated - data:+.2g}", f"{tolerance:.2g}"],
            "note": "beyond the tolerance" * bool(comparison.misfits[name] > 1),
        }
        for name, data, simulated, tolerance in comparison.table.itertuples()
    ]


def _attach_latitude(report: ReportData, data: xr.DataArray) -> xr.DataArray:
    """Add the source's latitude as a coordinate, so that a map has north at the top."""
    for name, covariate in report.source.covariates.items():
        if str(name).lower() in LATITUDE_NAMES and set(covariate.dims) <= {"y", "x"}:
            return data.assign_coords(lat=covariate.variable)
    return data


def _describe_omitted(count: int, max_count: int) -> str:
    return f" Only the first {max_count} of the {count} parameters are drawn." * (count > max_count)


def _render_data(report: ReportData) -> tuple[bytes, str]:
    source, model, index = report.source, report.fit.model, report.displayed_index
    data, atom = _attach_latitude(report, source.data.isel(index)), figures.get_atom(model)
    frame = None if source.video is None else source.video.isel(index)
    fields = {str(data.name) if frame is None else "Motion": data}
    is_binary = model.family == am.Bernoulli()
    image = figures.render_fields(fields, atom, frame, graph=model.graph, colorbar=not is_binary)
    sentences = [f"At {dim} {_format_label(source.data[dim][index[dim]])}." for dim in index]
    if atom is not None:
        sentences.append(f"White is exactly {atom:g}{'' if frame is None else ': no motion'}.")
    if is_binary:
        sentences.append("Blue is 1.")
    if data.isnull().any():
        sentences.append("Beige is missing.")
    if report.is_on_lattice:
        sentences.append("The axes count rows and columns from 0.")
    return image, " ".join(sentences)


def _render_generated(report: ReportData) -> tuple[bytes, str]:
    _, real, generated = report.comparison
    fields = _attach_latitude(report, label_fields(real)).assign_attrs(report.source.data.attrs)
    graph = report.fit.model.graph
    image, caption = render_generated(fields, label_fields(generated), graph)
    return image, (
        f"{caption} The model is the generator of am.fit_generator, not the one in the table of "
        "estimates, which describes each site given its neighbours. Correlations are of being "
        "non-zero, root correlations of the cube roots, and magnitudes are of the non-zero values."
    )


def _format_label(coordinate: xr.DataArray) -> str:
    value = coordinate.to_numpy()
    if value.dtype.kind == "M":
        return str(value.astype("M8[m]")).replace("T", " ")
    return f"{_format_value(value[()])} {coordinate.attrs.get('units', '')}".strip()


def _render_distribution(report: ReportData) -> tuple[bytes, str]:
    panels = [partial(plots.histogram, report.sample_fit)]
    caption = (
        "The observed values beside the fitted distribution, which is the average of the sites' "
        "conditional distributions. The vertical scale is a square root."
    )
    if report.is_on_lattice:
        panels.append(partial(plots.interaction, report.fit))
        caption += " On the right, the interaction of a site with each of its neighbours."
    return figures.render_grid(panels, len(panels), 3.9), caption


def _render_posterior(report: ReportData) -> tuple[bytes, str]:
    estimates = report.estimates["estimate"]
    image = figures.render_posterior(report.draws, estimates[:_MAX_POSTERIOR_PANELS])
    caption = "The bar is the 95% interval and the red line the estimate."
    if report.likelihood != "exact":
        caption += " The pseudo-likelihood is calibrated, so that such intervals cover."
    if "maximum" in report.posterior.children.get("sample_stats", ()):
        caption += " The draws are divided equally among competing maxima."
    return image, caption + _describe_omitted(len(estimates), _MAX_POSTERIOR_PANELS)


def _render_time_series(report: ReportData) -> tuple[bytes, str]:
    fit = report.fit_by_time()
    labels, time_count = fit.model_data.structure.parameters.labels, fit.groups.size
    failures = fit.reason[fit.reason != ""].to_numpy()
    if len(failures) == time_count:
        message = f"no single time step has an estimate; at the first, {failures[0]}"
        raise InputError(message, "no_estimate")
    is_comparable = fit.model == report.fit.model
    clips_outliers = time_count - len(failures) >= _MIN_COUNT_TO_CLIP_OUTLIERS

    def draw_parameter(label: str, ax: Axes) -> None:
        plots.over_time(fit, label, ax=ax)
        if is_comparable:
            ax.axhline(report.estimates.loc[label, "estimate"], color=MODEL_COLOR, linewidth=1)
        # The estimates of a few nearly constant fields must not determine the scale.
        low, high = np.nanquantile(np.asarray(ax.lines[0].get_ydata()), [0.1, 0.9])
        if clips_outliers and high > low:
            y_min, y_max = ax.get_ylim()
            ax.set_ylim(max(y_min, 2 * low - high), min(y_max, 2 * high - low))

    caption = (
        f"{time_count:,} of the {report.source.data.sizes['time']:,} time steps, each fitted "
        "separately and with its 95% interval"
    )
    caption += "; red is the pooled estimate." if is_comparable else ", without lagged terms."
    caption += " Outliers may lie off the scale." * clips_outliers
    if len(failures):
        caption += f" {len(failures):,} have no estimate, as when a field is constant or missing."
    panels = [partial(draw_parameter, label) for label in labels[:_MAX_PANELS]]
    caption += _describe_omitted(len(labels), _MAX_PANELS)
    return figures.render_grid(panels, 2, 2.3), caption


def _render_blocks(report: ReportData) -> tuple[bytes, str]:
    fit, data = report.stationarity.fit, report.source.data
    labels, has_failed = fit.model_data.structure.parameters.labels, fit.reason != ""
    if has_failed.all():
        message = f"no block has an estimate; in the first, {fit.reason.values.flat[0]}"
        raise InputError(message, "no_estimate")
    is_ascending = is_latitude_ascending(_attach_latitude(report, data), "y")

    def draw_parameter(label: str, ax: Axes) -> None:
        plots.blocks(fit, label, ax=ax).yaxis.set_inverted(not is_ascending)

    panels = [partial(draw_parameter, label) for label in labels[:_MAX_PANELS]]
    caption = "Each block of {} × {} sites fitted separately.".format(*report.block_shape)
    caption += " Beige blocks have no estimate." * bool(has_failed.any())
    caption += _describe_omitted(len(labels), _MAX_PANELS)
    return figures.render_maps(panels, figures.compute_aspect(data)), caption


def _render_residuals(report: ReportData) -> tuple[bytes, str]:
    graph = report.fit.model.graph
    residuals = _attach_latitude(report, cast(xr.DataArray, report.check.residuals))
    panels: list[figures.Panel] = [partial(figures.draw_residual_histogram, residuals)]
    caption = (
        "Each value's rank within its fitted conditional distribution, with ties at an atom or a "
        "count broken at random. If the model is right the ranks are uniform"
    )
    if report.is_on_lattice or graph.coordinates is not None:
        panels.append(partial(plots.residuals, _select_displayed_field(report, residuals), graph))
        caption += ", and their map shows no large pattern"
    is_wide = figures.compute_aspect(residuals, graph) < figures.MIN_GRID_ASPECT
    layout = (1, 2.2) if is_wide else (len(panels), 3.7)
    return figures.render_grid(panels, *layout), f"{caption}."


def _select_displayed_field(report: ReportData, residuals: xr.DataArray) -> xr.DataArray:
    """Return the field nearest in time to the displayed one if it has residuals, or else all."""
    labels = {
        dim: report.source.data[dim][index]
        for dim, index in report.displayed_index.items()
        if dim in residuals.indexes
    }
    is_sorted = all(residuals.indexes[dim].is_monotonic_increasing for dim in labels)
    if not is_sorted or "time" not in residuals.dims:
        return residuals
    nearest = residuals.sel(labels, method="nearest")
    return nearest if nearest.count() else residuals

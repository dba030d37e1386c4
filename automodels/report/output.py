"""The files of a report: summary.json, posterior.nc and report.html."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import automodels as am
from automodels.files.writers import FORMAT_VERSION
from automodels.report.data import ReportData
from automodels.report.diagnostics import DiagnosticResult
from automodels.report.page import render_page
from automodels.utils.netcdf import write_tree

_VERSIONS = {"format_version": FORMAT_VERSION, "automodels_version": am.__version__}


def write_report(
    directory: Path, report: ReportData, diagnostics: dict[str, DiagnosticResult]
) -> None:
    """Write the three files into ``directory``."""
    summary, posterior = build_summary(report, diagnostics), report.posterior
    text = json.dumps(summary, indent=2, allow_nan=False)
    (directory / "summary.json").write_text(text + "\n", "utf-8")
    posterior.attrs |= _VERSIONS | {"settings": json.dumps(summary["settings"])}
    if "observed_data" in posterior.children:
        posterior["observed_data/observed"].encoding["zlib"] = True
    write_tree(posterior, directory / "posterior.nc")
    html = render_page(report, diagnostics)
    (directory / "report.html").write_text(html, "utf-8", errors="replace")


def build_summary(report: ReportData, diagnostics: dict[str, DiagnosticResult]) -> dict[str, Any]:
    """Return the contents of summary.json as strict JSON values, with None for NaN."""
    source, fit, model = report.source, report.fit, report.fit.model
    posterior_rows = report.posterior_summary.to_dict("index")
    summary = {
        "input": {
            "name": source.name,
            "synthetic": bool(source.settings.get("synthetic")),
            "sizes": source.data.sizes,
        },
        "model": {
            "family": report.family,
            "law": repr(model.family),
            "neighborhood": model.graph.description,
            "formulas": model.declaration.formulas,
            "isotropic": model.declaration.isotropic,
            "centered": model.declaration.centered,
            "previous": fit.model_data.structure.is_autoregressive,
        },
        "settings": report.settings,
        "choices": source.choices,
        "method": fit.method,
        "n_sites": int(fit.n_sites),
        "parameters": {
            label: {**row, "posterior": posterior_rows[label]}
            for label, row in report.estimates.to_dict("index").items()
        },
        "sampled_fields": report.sample_indices,
        "verdicts": {
            topic.lower(): {
                key: getattr(result, key) for key in ("outcome", "text", "pvalue", "effect")
            }
            for topic, result in diagnostics.items()
        },
    }
    return _to_json_value(_VERSIONS | summary)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    # Paths, and the slices and graphs that a Python caller may pass as options.
    return value if isinstance(value, str | int | float | None) else str(value)

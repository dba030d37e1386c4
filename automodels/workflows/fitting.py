"""Fitting a file, and writing the posterior and the report."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import xarray as xr

import automodels as am
from automodels.exceptions import Argument
from automodels.files.sources import Source, open_source
from automodels.files.writers import stage_files
from automodels.presets.selection import ModelOptions
from automodels.report.data import ReportData
from automodels.report.diagnostics import DiagnosticResult, run_diagnostics
from automodels.results import Fit
from automodels.utils.arguments import reject_arguments
from automodels.utils.reporter import get_reporter, log_info, track_progress
from automodels.workflows.options import (
    apply_step_option,
    list_input_paths,
    pop_model_options,
    select_source_model,
)

_REPORT_FILES = ("report.html", "posterior.nc", "summary.json")
_SMALL_SITE_COUNT = 1000


class Analysis(NamedTuple):
    """The result of `fit_file`.

    Attributes
    ----------
    fit
        The estimates.
    posterior
        The result of ``AutoModel.sample``, or None without ``out``.
    diagnostics
        By topic, the ``outcome``, ``headline``, ``evidence``, ``pvalue`` and ``effect`` of a test.
    """

    fit: Fit
    posterior: xr.DataTree | None
    diagnostics: dict[str, DiagnosticResult]


def fit_file(
    file: str | Path | xr.DataArray,
    out: str | Path | None = None,
    *,
    likelihood: Literal["pseudo", "exact"] = "pseudo",
    blocks: tuple[int, int] | None = None,
    draws: int | None = None,
    chains: int | None = None,
    random_seed: int = 0,
    **options: Any,
) -> Analysis:
    """Fit a model to a video or a data file; with ``out``, also sample, check and report it.

    Parameters
    ----------
    file
        A video or a data file, as for ``open_source``.
    out
        The directory for ``report.html``, ``posterior.nc`` and ``summary.json``. Without it there
        is no posterior, and only isotropy is tested.
    likelihood, random_seed
        As for ``AutoModel.fit``.
    blocks
        The rows and columns of a block in the stationarity test.
    draws, chains
        The size of the posterior: by default 2 chains of 500 draws, or 1,500 below 1,000 sites.
    **options
        Those of ``select_model`` and of ``open_source``.
    """
    if out is None:
        reason = t"without {Argument('out')} there is no posterior and no test of stationarity"
        reject_arguments(reason, draws=draws, chains=chains, blocks=blocks)
    model_options, input_paths = pop_model_options(options), list_input_paths(file, options)
    staging = nullcontext() if out is None else stage_files(Path(out), _REPORT_FILES, input_paths)
    with staging as staging_path, apply_step_option(model_options):
        source = open_source(file, **options)
        if source.graph is not None:
            reject_arguments("the sites lie on a graph", blocks=blocks)
        report = _fit_source(source, model_options, likelihood, random_seed)
        if staging_path is None:
            diagnostics = run_diagnostics(report, ["Isotropy"] if report.is_on_lattice else [])
        else:
            posterior = _sample_posterior(report, draws, chains or 2)
            report = replace(report, posterior=posterior, blocks=blocks)
            with track_progress("Checking the model"):
                diagnostics = run_diagnostics(report)
            if report.sample_indices:
                log_info(f"The tests use {report.describe_sample()}.")
        for topic, result in diagnostics.items():
            log_info(f"{topic}: {result.text}")
        if staging_path is not None:
            from automodels.report.output import write_report  # Imports Matplotlib.

            with track_progress("Writing the report"):
                write_report(staging_path, report, diagnostics)
    if out is None:
        log_info(t"Add {Argument('out', 'DIR')} for the posterior, the checks and a report.")
    else:
        page, *other_files = _REPORT_FILES
        log_info(f"Wrote {Path(out, page)}, with {' and '.join(other_files)} beside it.")
    return Analysis(report.fit, report.posterior, diagnostics)


def run_demo(out: str | Path | None = None, **options: Any) -> Analysis:
    """Call `fit_file` on the frames of ``motion.synthetic_scene()``."""
    log_info("This scene is synthetic: ripples over a pebbled bed, rendered just now.")
    frames = am.motion.synthetic_scene().rename("Synthetic scene")
    return fit_file(frames, out, video=True, **options)


def _fit_source(
    source: Source, options: ModelOptions, likelihood: str, random_seed: int
) -> ReportData:
    (family, model), indices = select_source_model(source, options)
    arguments: dict[str, Any] = {
        "covariates": source.get_covariates(options.formula),
        "likelihood": likelihood,
        "random_seed": random_seed,
    }
    with source.track_decoding("Fitting") as (data, _):
        fit = model.fit(data, outside=source.outside, **arguments)
    if source.video is not None:
        counts = f"{source.count_dropped_maps():,} of {len(source.data):,}"
        source.log_choice(f"Frame pairs dropped as scene cuts or repeated frames: {counts}.")
    title = f"{source.name}: {fit.method} on {int(fit.n_sites):,} sites"
    get_reporter().write_estimates(title, fit.summary())
    return ReportData(
        source, family, fit, sample_indices=indices, formula=options.formula, **arguments
    )


def _sample_posterior(report: ReportData, draws: int | None, chains: int) -> xr.DataTree:
    # With few sites the posterior is further from normal, and the chains mix more slowly.
    draws = draws or (1500 if report.fit.n_sites < _SMALL_SITE_COUNT else 500)
    draw_counts: Counter[int] = Counter()

    def count_draw(trace: Any, draw: Any) -> None:
        draw_counts[draw.chain] += not draw.tuning
        set_progress(draw_counts.total())

    source, is_exact = report.source, report.likelihood == "exact"
    keywords: dict[str, Any] = {"likelihood": "exact"} if is_exact else {"callback": count_draw}
    with source.track_decoding("Sampling the posterior", draws * chains) as (data, set_progress):
        return report.fit.model.sample(
            data,
            covariates=report.covariates,
            outside=source.outside,
            draws=draws,
            chains=chains,
            random_seed=report.random_seed,
            quiet=True,
            compute_convergence_checks=False,
            **keywords,
        )

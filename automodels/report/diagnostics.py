"""The outcome of each test as text, with its effect size beside its p-value."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from automodels.estimation.estimates import DEFAULT_QUANTILE
from automodels.exceptions import Argument, AutoModelsError, InputError, format_message
from automodels.hypotheses.restrictions import derive_isotropy_restrictions
from automodels.hypotheses.result import SIGNIFICANCE_LEVEL
from automodels.hypotheses.wald import isotropy_test, list_normal_distributions
from automodels.report.data import ReportData
from automodels.report.formatting import format_interval, format_number, format_pvalue
from automodels.results import Fit
from automodels.utils.number_formatting import format_against, format_percentage
from automodels.utils.reporter import get_reporter

# With millions of sites any effect is significant. It is "slight" below these sizes: a fraction of
# the parameter, and an error of a probability.
_SLIGHT_EFFECT, _SLIGHT_MISFIT = 0.1, 0.02
_MAX_R_HAT, _MIN_EFFECTIVE_SIZE, _MAX_DIVERGENT_FRACTION = 1.02, 200, 0.002

type Outcome = Literal["holds", "slight", "fails", "unknown"]


@dataclass(frozen=True)
class DiagnosticResult:
    """The result of one test. If its outcome is unknown, ``evidence`` gives the reason."""

    outcome: Outcome
    headline: str
    evidence: str
    pvalue: float | None = None
    effect: dict[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The headline and the evidence."""
        return f"{self.headline} {self.evidence}"


def run_diagnostics(
    report: ReportData, topics: Iterable[str] | None = None
) -> dict[str, DiagnosticResult]:
    """Run the tests ``topics``, by default all; an error in one does not stop the others."""
    results = {}
    for topic in _DIAGNOSTICS if topics is None else topics:
        try:
            results[topic] = _DIAGNOSTICS[topic](report)
        except Exception as error:
            results[topic] = DiagnosticResult("unknown", "Not tested.", format_failure(error))
    return results


def format_failure(error: Exception) -> str:
    """Return the sentence that replaces a part of the report that raised ``error``."""
    if isinstance(error, AutoModelsError):
        return f"Reason: {error.format_message(get_reporter().format_argument)}."
    prefix = "" if isinstance(error, ValueError) else f"unexpected {type(error).__name__}: "
    return f"Reason: {prefix}{error}."


def _classify_outcome(pvalue: float, effect_size: float, threshold: float) -> Outcome:
    if pvalue >= SIGNIFICANCE_LEVEL:
        return "holds"
    return "slight" if effect_size < threshold else "fails"


def _diagnose_isotropy(report: ReportData) -> DiagnosticResult:
    if not report.is_on_lattice:
        raise InputError("the sites lie on a graph, which has no directions", "unsupported_model")
    model = report.fit.model
    test = isotropy_test(
        model.replace(isotropic=False), report.sample, **report.get_fit_arguments()
    )
    contrast = (test.effect["estimate"] / test.effect["stderr"]).abs().idxmax()
    difference, stderr = test.effect.loc[contrast, ["estimate", "stderr"]]
    restrictions = derive_isotropy_restrictions(test.fit.model_data.structure)
    weights = restrictions.matrix[restrictions.labels.index(contrast)]
    mean_size = np.abs(test.fit.vector[weights != 0]).mean()
    fraction = abs(difference) / mean_size if mean_size > 0 else np.nan
    outcome = _classify_outcome(test.pvalue, fraction, _SLIGHT_EFFECT)
    headline = {
        "holds": "No sign that direction matters.",
        "slight": "Direction matters, but only slightly.",
        "fails": "Direction matters.",
    }[outcome]
    effect = {"contrast": contrast, "difference": difference, "stderr": stderr, "share": fraction}
    evidence, subject = "", contrast
    if not model.declaration.isotropic:
        effect["table_difference"] = weights @ report.fit.vector
        tabulated = format_number(effect["table_difference"], stderr / 10)
        evidence, subject = f"{contrast} is {tabulated} in the table. ", "it"
    refit = _describe_refit(report, test.fit)
    evidence += f"In {refit}, {subject} is {format_number(difference, stderr / 10)} "
    # The interval is equivalent to the p-value only for one difference at a unique maximum.
    if test.df == 1 and len(list_normal_distributions(test.fit)) == 1:
        margin = DEFAULT_QUANTILE * stderr
        interval = format_interval(difference - margin, difference + margin, stderr)
        evidence += f"(95% interval {interval})"
    else:
        evidence += f"(standard error {format_number(stderr, stderr)})"
    if outcome != "holds" and np.isfinite(fraction):
        percentage = format_percentage(fraction, _SLIGHT_EFFECT)
        evidence += f", or {percentage} of their mean size there, {mean_size:.3g}"
    evidence += f"; {format_pvalue(test.pvalue)}"
    evidence += f" for all {test.df} differences together." if test.df > 1 else "."
    return DiagnosticResult(outcome, headline, evidence, test.pvalue, effect)


def _describe_refit(report: ReportData, fit: Fit) -> str:
    """Describe how the fit of a test differs from the fit in the table of estimates."""
    differences = {
        f"by {fit.method}": fit.method != report.fit.method,
        f"to {report.describe_sample()}": bool(report.sample_indices),
        "without the border": fit.n_sites < report.sample_fit.n_sites,
        "without the constraints": fit.estimates.is_active.any(),
        "with a value for each direction": report.fit.model.declaration.isotropic,
    }
    phrases = ", ".join(phrase for phrase, applies in differences.items() if applies)
    return f"a second fit {phrases}" if phrases else "the test"


def _diagnose_stationarity(report: ReportData) -> DiagnosticResult:
    if not report.is_on_lattice:
        message = "the sites lie on a graph, which cannot be divided into blocks"
        raise InputError(message, "unsupported_model")
    test, estimates = report.stationarity, report.estimates["estimate"]
    table, has_data = test.effect, test.fit.n_sites > 0
    block_count, failed_count = int(has_data.sum()), int((has_data & (test.fit.reason != "")).sum())
    # The origin of an intercept is arbitrary, so on the scale of log odds its size is at least 1.
    sizes, family = estimates.abs(), report.fit.model.family
    if family.levels[0] or family.is_discrete:
        sizes = sizes.mask(sizes.index.isin(["a", "a[Intercept]"]), np.maximum(sizes, 1))
    fractions = (table["spread"] / sizes).fillna(0)
    label, fraction = fractions.idxmax(), fractions.max()
    # Failed blocks, or errors that exceed the variation, are no evidence that it is small.
    effect_size = np.inf if failed_count else fraction or np.inf
    outcome = _classify_outcome(test.pvalue, effect_size, _SLIGHT_EFFECT)
    headline = {
        "holds": "No sign that the parameters vary in space.",
        "slight": "The parameters vary in space, but only slightly.",
        "fails": "The parameters vary in space, so the estimates are an average.",
    }[outcome]
    row, (height, width) = table.loc[label], report.block_shape
    evidence = f"Over {block_count} blocks of {height} × {width}, "
    if failed_count < block_count - 1:
        evidence += (
            f"{label} ranges from {row['lowest']:.3g} to {row['highest']:.3g} "
            f"({estimates[label]:.3g} in the table)"
        )
        if outcome != "holds" and 0 < fraction < np.inf:
            evidence += (
                f", with a standard deviation of {row['spread']:.2g} beyond sampling error, or "
                f"{format_percentage(fraction, _SLIGHT_EFFECT)} of {sizes[label]:.3g}"
            )
        evidence += "; "
    if failed_count:
        evidence += f"no estimate exists in {failed_count} of them; "
    evidence += f"{format_pvalue(test.pvalue)}."
    effect = {"block_shape": [height, width], "parameters": table.to_dict("index")}
    return DiagnosticResult(outcome, headline, evidence, test.pvalue, effect)


def _diagnose_conditionals(report: ReportData) -> DiagnosticResult:
    pvalue, distance = report.check.pvalue, report.check.statistic
    if np.isnan(pvalue):
        raise InputError("there are too few sites", "insufficient_data")
    outcome = _classify_outcome(pvalue, distance, _SLIGHT_MISFIT)
    headline = {
        "holds": "No sign that the conditional distribution of a site is wrong.",
        "slight": "The conditional distribution of a site is close, though not exact.",
        "fails": "The conditional distribution of a site does not match the data.",
    }[outcome]
    points = format_percentage(distance, _SLIGHT_MISFIT, " percentage points")
    evidence = f"The observed and the fitted probabilities differ by up to {points}; "
    evidence += f"{format_pvalue(pvalue)}."
    return DiagnosticResult(outcome, headline, evidence, pvalue, {"distance": distance})


def _diagnose_simulation(report: ReportData) -> DiagnosticResult:
    comparison = report.comparison
    is_close, table = comparison.is_close, comparison.table
    return DiagnosticResult(
        "holds" if is_close else "fails",
        f"By their summaries, generated fields {'' if is_close else 'do not '}look like the data.",
        comparison.describe_errors(),
        effect=table.assign(close=comparison.misfits <= 1).to_dict("index"),
    )


def _diagnose_sampler(report: ReportData) -> DiagnosticResult:
    from arviz_stats.base import array_stats

    draws = report.draws.transpose(..., "chain", "draw").to_numpy()
    r_hat, size = np.max(array_stats.rhat(draws)), np.min(array_stats.ess(draws))
    statistics = report.posterior.children.get("sample_stats", {})
    divergence_count = int(np.sum(statistics.get("diverging", 0)))
    evidence = (
        f"{draws.shape[1]} chains of {draws.shape[2]:,} draws: largest R-hat "
        f"{format_against(r_hat, _MAX_R_HAT, 4)}, smallest effective size {np.floor(size):,.0f}, "
        f"{divergence_count} divergence{'s' * (divergence_count != 1)}."
    )
    effect = {"r_hat": r_hat, "ess_bulk": size, "divergences": divergence_count}
    if divergence_count > _MAX_DIVERGENT_FRACTION * draws[0].size:
        evidence += " With so many divergences, use the standard errors instead."
    elif r_hat < _MAX_R_HAT and size >= _MIN_EFFECTIVE_SIZE:
        return DiagnosticResult("holds", "The chains agree.", evidence, effect=effect)
    else:
        evidence += format_message(
            t" R-hat must be below {_MAX_R_HAT} and the size at least {_MIN_EFFECTIVE_SIZE}: "
            t"increase {Argument('draws')}, or use the standard errors instead.",
            get_reporter().format_argument,
        )
    return DiagnosticResult("fails", "The chains are not reliable yet.", evidence, effect=effect)


_DIAGNOSTICS = {
    "Isotropy": _diagnose_isotropy,
    "Stationarity": _diagnose_stationarity,
    "Fit": _diagnose_conditionals,
    "Simulation": _diagnose_simulation,
    "Sampler": _diagnose_sampler,
}

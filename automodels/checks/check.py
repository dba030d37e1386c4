"""Checking the conditionals of a fit, and comparing its joint distribution with the data."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from automodels.checks.generated import compare_generated
from automodels.checks.residuals import assess_uniformity, compute_residuals
from automodels.checks.summary_statistics import compare_statistics, compute_summary_statistics
from automodels.data.groups import make_groups
from automodels.data.model_data import ModelData
from automodels.estimation.origin import find_shift
from automodels.exceptions import Argument, ConvergenceError, InputError
from automodels.graphs import Neighborhood
from automodels.prediction.degeneracy import MAX_CHECKED_SITES, subsample_fields
from automodels.prediction.fitted import FittedModel, explain_failure
from automodels.prediction.simulate import Fields, draw_replicates, label_layers
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.utils.reporter import get_reporter

_MAX_COMPARED_SITES = 1 << 17
_SIMULATED_SITES = 1 << 20


@dataclass(frozen=True, repr=False)
class Check:
    """How well a fit describes its data; the result of ``Fit.check``.

    Attributes
    ----------
    residuals
        The conditional CDF at every value, randomized at atoms and counts: uniform under the model.
    statistic
        The effect size: the Kolmogorov distance of the residuals from the uniform distribution.
    pvalue
        Of the hypothesis that the conditionals are correct; NaN if the field is too small to test.
    simulation
        Summary statistics of the data and of fields simulated from the fit, or None.
    resembles
        Whether all those statistics are close; None if no field was simulated.
    note
        The reason why no field was simulated, or "".
    graph
        The graph of the model, on which the residuals lie.
    """

    residuals: Fields
    statistic: float
    pvalue: float
    simulation: pd.DataFrame | None
    resembles: bool | None
    note: str
    graph: Neighborhood

    def __repr__(self) -> str:
        decision = f"{'rejected' if self.pvalue < 0.05 else 'not rejected'} (p = {self.pvalue:.2g})"
        if math.isnan(self.pvalue):
            decision = "too few sites to test"
        text = (
            f"Conditionals: {decision}; their probabilities are off by up to {self.statistic:.3f}."
        )
        if self.simulation is None:
            return f"{text}\nNo fields were simulated: {self.note}"
        heading = f"Simulated fields {'' if self.resembles else 'do not '}resemble the data:"
        return "\n".join([text, heading, self.simulation.to_string(float_format="{:.3g}".format)])


def check_fit(fit: FittedModel, *, simulate: bool, sweeps: int | None, random_seed: Any) -> Check:
    """Implement ``Fit.check``, on a sample of the fields if they exceed `MAX_CHECKED_SITES`."""
    if not simulate and sweeps is not None:
        message = t"{Argument('sweeps', repr(sweeps))} has no effect with simulate=False"
        raise InputError(message, "unused_argument", name="sweeps")
    # The data may have been simulated from `random_seed`, and the residuals must not reuse it.
    rng = np.random.default_rng(np.random.default_rng(random_seed).integers(1 << 63))
    vector, sample = fit.vector, subsample_fields(fit.model_data, MAX_CHECKED_SITES)
    if np.isnan(residuals := compute_residuals(sample, vector, rng)).all():
        text = "no site of the fields sampled for the check has all neighbors observed"
        raise InputError(text, "insufficient_data")
    data, shifted, information = sample, vector, fit.estimates.information[0]
    # At the shifted origin, the scores of the parameters are not collinear.
    groups, is_ordered = make_groups(sample), sample.structure.graph.is_ordered
    if not is_ordered and (shift := find_shift(PseudoLikelihood(sample, groups), None)):
        data, shifted = shift.model_data, shift.shift_vector(vector)
        information = PseudoLikelihood(data, groups)(shifted[None], np.arange(1)).information[0]
    distance, pvalue = assess_uniformity(data, shifted, information, residuals, rng)
    table, note = None, "simulate=False"
    if simulate and is_ordered and sample.structure.families[0].measurement_scale == "linear":
        comparison = compare_generated(fit, rng)
        table, note = comparison.table.assign(close=comparison.misfits <= 1), ""
    elif simulate:
        try:
            with explain_failure(fit, sweeps, fit.model_data):
                table, note = _compare_with_replicates(fit.model_data, vector, sweeps, rng), ""
        except ConvergenceError as error:
            note = error.format_message(get_reporter().format_argument)
    resembles = None if table is None else bool(table["close"].all())
    labeled = label_layers(sample, sample.dimensions, residuals, {})
    return Check(labeled, distance, pvalue, table, resembles, note, sample.structure.graph)


def _compare_with_replicates(
    data: ModelData, vector: np.ndarray, sweeps: int | None, rng: np.random.Generator
) -> pd.DataFrame:
    structure, sample = data.structure, subsample_fields(data, _MAX_COMPARED_SITES)
    draws = int(np.clip(_SIMULATED_SITES // sample.dimensions.size, 3, 30))

    def summarize_layers(fields: np.ndarray) -> dict[str, float]:
        return {
            f"{layer.name}: {name}" if data.declaration.has_named_layers else name: value
            for layer, values in zip(structure.layers, fields, strict=True)
            for name, value in compute_summary_statistics(
                values, layer.family, structure.graph
            ).items()
        }

    replicates = map(summarize_layers, draw_replicates(sample, vector, draws, sweeps, rng))
    return compare_statistics(summarize_layers(sample.load_values()), list(replicates))

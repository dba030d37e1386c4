"""Comparing a generator with its data by simulation: a test of stability, and calibrated knots.

The likelihood only scores a site given real parents. A simulation feeds its own values back, so
coefficients that predict well may amplify an extreme, or give another marginal distribution.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from automodels.data.model_data import ModelData
from automodels.exceptions import InputError
from automodels.families import Family, Hurdle, WarpedNormal
from automodels.generators.families import list_location_rows
from automodels.prediction.degeneracy import subsample_fields
from automodels.prediction.ordered_simulation import draw_ordered_values
from automodels.prediction.ordered_windows import ScoreSpace

_SIMULATED_SITES = 1 << 20
_MAX_DRAWS = 200
# Each series has a burn-in, which is longer than a short record.
_MAX_SERIES = 24
_STRESS_SITES = 1 << 10
_STRESS_DRAWS = 32
_BATCH_COUNT = 8
# The limit for the error of a statistic's mean, in standard deviations plus standard errors.
_MAX_DEVIATIONS = 0.15
_MAX_STANDARD_ERRORS = 3


def get_warp(family: Family) -> WarpedNormal | None:
    """Return the family, or the base of a hurdle, if it is a `WarpedNormal`."""
    base = family.base if isinstance(family, Hurdle) else family
    return base if isinstance(base, WarpedNormal) else None


def replace_scores(family: Family, scores: np.ndarray) -> Family:
    """Return a family of `get_warp` with other scores at its knots."""
    warp: Any = get_warp(family)
    warped = WarpedNormal(warp.values, scores, warp.positive, warp.tail_power)
    return warped if warp is family else Hurdle(warped)


def calibrate_family(data: ModelData, vector: np.ndarray) -> Family | None:
    """Return the family under which draws have the quantiles of `data`, or None if they diverge.

    Only the scores of the knots change, so the ranks of the draws stay the same.
    """
    family, part = data.structure.families[0], subsample_fields(data, _SIMULATED_SITES)
    values = data.load_values()[0]
    is_observed = ~np.isnan(part.load_values()[0])
    observed = family.evaluate_statistics(values[~np.isnan(values)])
    rows = list(list_location_rows(family).values())
    try:
        simulated, stressed = _draw_statistics(part, vector, is_observed, np.nanmax(values))
    except InputError as error:
        # Any other error is a missing covariate, which leaves nothing to compare.
        return None if error.code == "numerical_failure" else family
    if simulated.shape[1] < _BATCH_COUNT:
        return family
    if not _is_stable(observed[rows], simulated[rows], stressed[rows]):
        return None
    if (warp := get_warp(family)) is None:
        return family
    if warp is not family:
        observed, simulated = (part[:, part[0] == 1] for part in (observed, simulated))
    if simulated.shape[1] < _BATCH_COUNT:
        return None
    return replace_scores(family, _match_scores(warp.scores, observed[-2], simulated[-2]))


def _draw_statistics(
    data: ModelData, vector: np.ndarray, is_observed: np.ndarray, maximum: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return statistics (K, n) at the observed sites, and after a field of `maximum`."""
    family, rng = data.structure.families[0], np.random.default_rng(0)
    if (warp := get_warp(family)) is not None:
        # The sampler of the scores does not depend on the knots, so it is compiled only once.
        maximum = float(warp.to_scores(np.array(maximum)))
        family = ScoreSpace.from_family(family).family
        layers = (replace(data.declaration.layers[0], family=family),)
        data = data.with_declaration(replace(data.declaration, layers=layers))
    data = data.with_values(None)
    max_draws = _MAX_SERIES if data.structure.is_autoregressive else _MAX_DRAWS
    draws = min(math.ceil(_SIMULATED_SITES / is_observed.size), max_draws)
    simulated = draw_ordered_values(data, vector, draws, rng, burn_in=True)[:, is_observed]
    stressed = simulated[:1]
    if data.structure.is_autoregressive:
        short = subsample_fields(data, _STRESS_SITES)
        history = np.broadcast_to(maximum, (_STRESS_DRAWS, *short.dimensions.shape))
        stressed = draw_ordered_values(short, vector, _STRESS_DRAWS, rng, history)
    return family.evaluate_statistics(simulated.ravel()), family.evaluate_statistics(
        stressed[~np.isnan(stressed)]
    )


def _is_stable(observed: np.ndarray, simulated: np.ndarray, stressed: np.ndarray) -> bool:
    """Compare the means, and require every draw to lie within one range of the observed range."""
    variances = [
        np.var([batch.mean(axis=1) for batch in np.array_split(part, _BATCH_COUNT, axis=1)], axis=0)
        for part in (observed, simulated)
    ]
    standard_errors = np.sqrt(sum(variances) / _BATCH_COUNT)
    tolerances = _MAX_DEVIATIONS * observed.std(axis=1) + _MAX_STANDARD_ERRORS * standard_errors
    errors = np.abs(simulated.mean(axis=1) - observed.mean(axis=1))
    lower, upper = observed.min(axis=1, keepdims=True), observed.max(axis=1, keepdims=True)
    drawn = np.hstack([simulated, stressed])
    is_bounded = (drawn >= 2 * lower - upper) & (drawn <= 2 * upper - lower)
    return bool(is_bounded.all() and (errors <= tolerances).all())


def _match_scores(scores: np.ndarray, observed: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    """Move `scores` to the quantiles of `simulated` that they are among the `observed` scores."""
    distinct, counts = np.unique(observed, return_counts=True)
    levels = np.interp(scores, distinct, (counts.cumsum() - counts / 2) / counts.sum())
    shifts = np.quantile(simulated, levels) - scores
    if not (np.diff(scores + shifts) > 0).all():
        return scores
    # Shrinkage by the Monte Carlo error, which is large if the simulation has few storms.
    quantiles = [np.quantile(batch, levels) for batch in np.array_split(simulated, _BATCH_COUNT)]
    noise = np.var(quantiles, axis=0).sum() / _BATCH_COUNT
    return scores + shifts * (1 - noise / max(shifts @ shifts, noise))

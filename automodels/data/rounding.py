"""Rejecting positive values that were rounded too coarsely for a continuous family."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import numpy as np
import xarray as xr
from scipy import optimize

from automodels.data.model_data import ModelData
from automodels.exceptions import InputError
from automodels.families import Binned, Family, RootNormal
from automodels.families.steps import infer_step
from automodels.utils.lazy import is_loaded

_SAMPLE_SIZE = 4096
_SAMPLED_FIELDS = 32
# A bias of one standard error lowers the coverage of a 95% interval to 83%.
_MAX_Z_SCORE = 1.0
# A smaller bias moves a scale by under 2%, which is tolerated at any sample size.
_MIN_BIAS = 0.02
_IS_ALLOWED = ContextVar("are_rounded_values_allowed", default=False)


@contextmanager
def allow_rounded_amounts() -> Iterator[None]:
    """Within this block, fit continuous families to rounded amounts despite the bias."""
    with _IS_ALLOWED.set(True):
        yield


def check_rounding(data: ModelData) -> None:
    """Reject rounded values that would bias a continuous family on x > 0, and suggest another."""
    for layer, variable in zip(data.structure.layers, data.variables, strict=True):
        family = layer.family
        if _IS_ALLOWED.get() or not _is_continuous_positive(family):
            continue
        # Reading a lazy field may mean decoding a video, whose motion is not rounded.
        if not (is_loaded(variable) or "dtype" in variable.encoding):
            continue
        sample = _sample_values(variable, len(data.dimensions.batch_dims))
        if not (step := infer_step(sample)):
            continue
        positives = sample[sample > 0].astype(float)
        bias = estimate_rounding_bias(getattr(family, "base", family), positives, step)
        z_score = bias * math.sqrt(variable.size * len(positives) / sample.size)
        if bias > _MIN_BIAS and z_score > _MAX_Z_SCORE:
            is_binned, alternative = _suggest_family(family, step, positives)
            raise InputError(
                f"the values are recorded in steps of {step:g}, which would bias the fit of the "
                f"continuous {family!r} by about {z_score:.1f} standard errors or more",
                "rounded_values",
                [f"use {alternative}"],
                step=step,
                family=family,
                is_binned=is_binned,
            )


def estimate_rounding_bias(family: Family, values: np.ndarray, step: float) -> float:
    """Return the bias that rounding causes, in standard errors of a fit to one value.

    The family is fitted to ``values`` as if they were independent, and its quantiles are rounded.
    The fitted distribution has too few small values, so this underestimates a large bias.
    """
    means = family.evaluate_statistics(values).mean(axis=1)
    theta = optimize.minimize(
        lambda theta: float(family.cumulants(theta, 0)[0] - theta @ means),
        family.guess(means),
        method="Nelder-Mead",
    ).x
    exact = family.quantile((np.arange(_SAMPLE_SIZE) + 0.5) / _SAMPLE_SIZE, theta)
    rounded = step * np.rint(exact / step)
    before, after = (family.evaluate_statistics(x[x > 0]).mean(axis=1) for x in (exact, rounded))
    shift = after - before
    return math.sqrt(shift @ np.linalg.solve(family.cumulants(theta)[2], shift))


def _suggest_family(family: Family, step: float, positives: np.ndarray) -> tuple[bool, str]:
    """Return whether a binned family is suggested, and the code that constructs the suggestion."""
    is_binned, base, model = False, f"RoundedGamma({step:g})", f"mixed_gamma(step={step:g})"
    if isinstance(getattr(family, "base", family), RootNormal):
        with suppress(ValueError):  # Too few values cannot be binned.
            Binned.for_amounts(positives)
            is_binned, base, model = True, "Binned.for_amounts(data)", "binned_rainfall(data)"
    return is_binned, f"MixedState({base}), as in {model}" if family.atoms else base


def _is_continuous_positive(family: Family) -> bool:
    support = family.support
    is_continuous = not (family.is_discrete or family.step or family.pieces)
    return is_continuous and (support.lower, support.upper) == (0, math.inf)


def _sample_values(variable: xr.Variable, batch_ndim: int) -> np.ndarray:
    """Return evenly spaced values of the data, or of a few fields of lazy data."""
    if batch_ndim and not is_loaded(variable):
        stride = max(variable.shape[batch_ndim - 1] // _SAMPLED_FIELDS, 1)
        variable = variable[*(0,) * (batch_ndim - 1), ::stride]
    values = variable.values
    return values.flat[:: (values.size // _SAMPLE_SIZE) | 1]

"""The gamma family for values recorded as multiples of a step."""

# ruff: noqa: D102 - the methods are documented in Family

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt

from automodels.families.continuous import _GammaBase
from automodels.families.steps import Steps, validate_step
from automodels.families.support import POSITIVE, REAL_LINE, Polyhedron


# The methods import `_gamma_series` on first use, since it loads PyTensor's numba backend.
class RoundedGamma(_GammaBase):
    """The gamma density, renormalized on the values ``step``, ``2 step``, and so on.

    The statistics are (-x, log x) and the natural parameters (rate, shape - 1). With no values
    near 0, the shape may be any number: below 0 the masses decay faster than 1 / x.

    Parameters
    ----------
    step
        The resolution of the record. A value within a hundredth of a step of a multiple counts as
        that multiple, which allows for packed and single-precision files.

    Examples
    --------
    >>> theta = RoundedGamma(0.1).natural(shape=1, rate=10 * math.log(2))
    >>> RoundedGamma(0.1).mass([0.1, 0.2, 0.25], theta).round(6).tolist()
    [0.5, 0.25, 0.0]
    """

    statistic_names = ("-x", "log(x)")
    support: Steps

    def __init__(self, step: float) -> None:
        self.step = validate_step(step)
        self.support = Steps(0, step=self.step)
        self.polyhedron = Polyhedron(
            [[-self.step, math.log(self.step)]],
            ["down", "up"],
            [POSITIVE, REAL_LINE],
            dominated={1: 0},
            recession=(-1, 0),
        )

    def statistics(self, x: Any) -> list[Any]:
        value = self.support.round_to_count(x) * np.float64(self.step)
        return [-value, pt.log(value)]

    def log_partition(self, theta: Sequence[Any]) -> Any:
        from automodels.families._gamma_series import symbolic_cumulant

        step = np.float64(self.step)
        decay, power = theta[0] * step, pt.cast(theta[1], "float64")
        return symbolic_cumulant(np.float64(0), decay, power) + power * np.log(step)

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        from automodels.families._gamma_series import compute_cdf

        return compute_cdf(self.support.floor_to_count(x), theta[0] * self.step, theta[1])

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        from automodels.families._gamma_series import compute_quantile

        return self.step * compute_quantile(q, theta[0] * self.step, theta[1])

    def _compute_mean(self, theta: np.ndarray) -> np.ndarray:
        return -self.cumulants(theta, 1)[1][0]

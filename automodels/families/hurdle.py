"""The hurdle family: the log-odds of a non-zero value, and the parameters of that value."""

# ruff: noqa: D102 - the methods are documented in Family

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import special

from automodels.compiler.noise import Noise
from automodels.exceptions import UnsupportedError
from automodels.families.base import Family
from automodels.families.discrete import Bernoulli
from automodels.families.mixed import MixedState


class Hurdle(MixedState):
    """A value that is 0, or else a draw from a base family; for ordered graphs.

    It has the distributions and statistics of ``MixedState(base)``, but ``theta[0]`` is the
    log-odds of a non-zero value, whatever the base's natural parameters ``theta[1:]`` are. So it is
    a product of two exponential families, its `factors`, and has no log-partition. The familiar
    parameters are ``atom_probability`` and the base's.

    Parameters
    ----------
    base
        The distribution of a non-zero value. Counts are renormalized without 0.

    Examples
    --------
    >>> from automodels.families import Gamma
    >>> Hurdle(Gamma()).mass(0, [0.0, 2.0, 1.0]).item()
    0.5
    """

    def __init__(self, base: Family) -> None:
        super().__init__(base)

    @property
    def factors(self) -> tuple[tuple[Family, slice], ...]:
        return (Bernoulli(), slice(0, 1)), (self.off_atom_family, slice(1, self.size))

    @property
    def is_enumerated(self) -> bool:
        return False

    def log_partition(self, theta: Sequence[Any]) -> NoReturn:
        message = f"{self!r} has no log-partition or cumulants; each of its factors has them"
        raise UnsupportedError(message, "unsupported_model", family=self)

    def cumulants(self, theta: ArrayLike, order: int = 2) -> NoReturn:
        self.log_partition(())

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        x, _, accepted = self._draw_with_statistics(theta, noise)
        return x, accepted

    def _draw_with_statistics(self, theta: Sequence[Any], noise: Noise) -> tuple[Any, list, Any]:
        # Redrawing the indicator after a rejection would bias the draws towards 0.
        is_nonzero = noise.coin(theta[0], redrawn=False)
        with noise.only_if(is_nonzero):
            x, statistics, accepted = self.off_atom_family._draw_with_statistics(theta[1:], noise)
        accepted = ~is_nonzero | (accepted & pt.neq(x, 0))
        x, *statistics = (pt.switch(is_nonzero, row, 0.0) for row in (x, 1.0, *statistics))
        return x, statistics, accepted

    def _compute_off_atom_psi(self, base_theta: np.ndarray) -> np.ndarray:
        return np.zeros(base_theta.shape[1:])

    def evaluate_statistics(self, x: ArrayLike) -> np.ndarray:
        # Composed from the base's, which needs no kernel of its own for the hurdle.
        x = np.asarray(x)
        statistics = self.base.evaluate_statistics(x)
        indicator = np.where(np.isnan(statistics[:1]), np.nan, 1.0)
        return np.where(x == 0, 0.0, np.concatenate([indicator, statistics]))

    def evaluate_base_measure(self, x: ArrayLike) -> np.ndarray:
        return np.where(np.asarray(x) == 0, 0.0, self.base.evaluate_base_measure(x))

    def logp(self, x: ArrayLike, theta: ArrayLike) -> np.ndarray:
        theta = self.check_theta(theta)
        off_zero = special.log_expit(theta[0]) + self.off_atom_family.logp(x, theta[1:])
        return np.where(np.asarray(x) == 0, special.log_expit(-theta[0]), off_zero)

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self._compute_mixture_cdf(x, theta)

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return self._compute_mixture_quantile(q, theta)

"""Metropolis chains whose proposal kernel preserves a fitted Student distribution.

A step is a preconditioned Crank-Nicolson move. With step size 1 it is an independent draw from that
distribution, which suits a nearly normal posterior; with a small step size it is a random walk.
"""

import math
from collections.abc import Callable, Iterable

import numpy as np

from automodels.utils.linalg import standardize_matrix

_DEGREES_OF_FREEDOM = 7
_TARGET_ACCEPTANCE = 0.25
_REFIT_COUNT = 4
# The weight of the initial approximation in a refit, in accepted steps per parameter.
_INITIAL_WEIGHT = 30
# The mean squared jump between two draws, in variances; it is 2 for independent draws.
_TARGET_SQUARED_JUMP = 1.5
_MAX_STEPS_PER_DRAW = 100
_MAX_INITIALIZATION_ATTEMPTS = 100


class MetropolisChains:
    """Chains that step together and share their tuning.

    Parameters
    ----------
    log_density
        Maps vectors (n, p) to their log densities.
    log_ratio
        An additional, possibly random, log acceptance ratio of the current and the proposed vector.

    Attributes
    ----------
    vectors
        The current state, of shape (chain_count, p).
    steps_per_draw
        The thinning interval.
    """

    def __init__(
        self,
        log_density: Callable[[np.ndarray], np.ndarray],
        log_ratio: Callable[[np.ndarray, np.ndarray], float] | None,
        center: np.ndarray,
        covariance: np.ndarray,
        chain_count: int,
        rng: np.random.Generator,
    ) -> None:
        self._log_density, self._log_ratio, self._rng = log_density, log_ratio, rng
        self._set_proposal(center, covariance)
        self._step_size = min(1.0, math.sqrt(5 / len(center))) if log_ratio else 1.0
        self.steps_per_draw = len(center)
        self.vectors = np.tile(center, (chain_count, 1))
        self._values = log_density(self.vectors)
        pending = np.arange(chain_count)
        for _ in range(_MAX_INITIALIZATION_ATTEMPTS):
            starts = center + rng.standard_normal((len(pending), len(center))) @ self._factor.T
            values = log_density(starts)
            is_valid = np.isfinite(values)
            self.vectors[pending[is_valid]] = starts[is_valid]
            self._values[pending[is_valid]] = values[is_valid]
            if not len(pending := pending[~is_valid]):
                break

    def tune_proposal(self, draws: Iterable[int], draw_count: int) -> np.ndarray:
        """Adapt during ``draws``, and return the states (steps, chain_count, p)."""
        size = self.vectors.shape[1]
        initial_center, initial_covariance = self._center, self._factor @ self._factor.T
        states, accepted_count = [self.vectors.copy()], 0
        refits = {draw_count * (index + 1) // (_REFIT_COUNT + 1) for index in range(_REFIT_COUNT)}
        for draw in draws:
            for _ in range(size):
                is_accepted = self._take_step()
                accepted_count += is_accepted.sum()
                states.append(self.vectors.copy())
                change = (is_accepted.mean() - _TARGET_ACCEPTANCE) / math.sqrt(10 + len(states))
                self._step_size = min(self._step_size * math.exp(change), 1.0)
            if draw in refits:
                samples = np.concatenate(states[len(states) // 5 :])
                weight = accepted_count / (accepted_count + _INITIAL_WEIGHT * size)
                covariance = np.cov(samples, rowvar=False, bias=True)
                self._set_proposal(
                    weight * samples.mean(axis=0) + (1 - weight) * initial_center,
                    weight * covariance + (1 - weight) * initial_covariance,
                )
        if draw_count:
            jumps = np.diff(states[(len(states) - 1) // 2 :], axis=0) @ self._inverse_factor.T
            squared_jump = max(np.mean(jumps**2), _TARGET_SQUARED_JUMP / _MAX_STEPS_PER_DRAW)
            self.steps_per_draw = math.ceil(_TARGET_SQUARED_JUMP / squared_jump)
        return np.array(states)

    def advance_draw(self) -> np.ndarray:
        """Take ``steps_per_draw`` steps, and return the acceptance rate of each chain."""
        return np.mean([self._take_step() for _ in range(self.steps_per_draw)], axis=0)

    def _set_proposal(self, center: np.ndarray, covariance: np.ndarray) -> None:
        scale, correlation = standardize_matrix(covariance)
        factor = np.linalg.cholesky(correlation)
        self._center, self._factor = center, scale[:, None] * factor
        self._inverse_factor = np.linalg.inv(factor) / scale

    def _take_step(self) -> np.ndarray:
        rng, (chain_count, size) = self._rng, self.vectors.shape
        white = (self.vectors - self._center) @ self._inverse_factor.T
        # The Student distribution is a scale mixture of normals: draw the scale, then the move.
        current_norms = _DEGREES_OF_FREEDOM + np.vecdot(white, white)
        scales = np.sqrt(current_norms / rng.chisquare(_DEGREES_OF_FREEDOM + size, chain_count))
        noise = scales[:, None] * rng.standard_normal((chain_count, size))
        white = math.sqrt(1 - self._step_size**2) * white + self._step_size * noise
        proposals = self._center + white @ self._factor.T
        values = self._log_density(proposals)
        norm_ratios = (_DEGREES_OF_FREEDOM + np.vecdot(white, white)) / current_norms
        log_ratios = values - self._values + (_DEGREES_OF_FREEDOM + size) / 2 * np.log(norm_ratios)
        if self._log_ratio:
            for chain in np.flatnonzero(np.isfinite(log_ratios)):
                log_ratios[chain] += self._log_ratio(self.vectors[chain], proposals[chain])
        is_accepted = log_ratios > -rng.standard_exponential(chain_count)
        self.vectors[is_accepted] = proposals[is_accepted]
        self._values[is_accepted] = values[is_accepted]
        return is_accepted

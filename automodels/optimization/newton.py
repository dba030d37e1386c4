"""Damped Newton maximization of a batch of concave objectives, with detection of divergence."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from automodels.optimization.objective import Derivatives, Objective
from automodels.utils.kernel_cache import jit_with_cache
from automodels.utils.linalg import (
    are_definite,
    compute_whitening,
    solve_batched,
    standardize_matrix,
)

# Takes the vectors, gradients and information matrices; returns the steps.
type StepRule = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

MAX_EVALUATIONS = 300
# An eigenvalue of a standardized information matrix that counts as 0.
MIN_EIGENVALUE = 1e-11
# The squared Newton decrement is twice a log-likelihood ratio, so these limits have no units.
_DECREMENT_TOLERANCE, _QUADRATIC_DECREMENT = 1e-8, 1e-3
_STEP_NORM_TOLERANCE, _MIN_STEP_SIZE = 1e-6, 1e-12
# A smaller constant would accept an overshoot to where the information underflows.
_ARMIJO_CONSTANT = 0.1


class Outcome(IntEnum):
    """The termination status of a maximization."""

    CONVERGED = 0
    UNIDENTIFIED = 1
    UNBOUNDED = 2
    STALLED = 3


@dataclass(frozen=True)
class OptimizeResult:
    """The final points of n maximizations, along the first axis of every array.

    Attributes
    ----------
    direction
        After a failure, the standardized direction in which the objective is flat or unbounded.
    is_active
        Shape (n, m): the active inequalities of a constrained maximization.
    """

    vectors: np.ndarray
    derivatives: Derivatives
    outcomes: np.ndarray
    direction: np.ndarray
    is_active: np.ndarray

    @property
    def is_converged(self) -> np.ndarray:
        """Which maximizations converged."""
        return self.outcomes == Outcome.CONVERGED.value

    def assign_row(self, index: int, other: OptimizeResult) -> None:
        """Overwrite row ``index`` with the single row of ``other``."""
        for target, source in zip(self._list_arrays(), other._list_arrays(), strict=True):
            target[index] = source[0]

    def _list_arrays(self) -> list[np.ndarray]:
        return [self.vectors, *self.derivatives, self.outcomes, self.direction, self.is_active]


def are_well_conditioned(
    information: np.ndarray, min_eigenvalue: float = MIN_EIGENVALUE
) -> np.ndarray:
    """Return whether all eigenvalues of each matrix's correlation form exceed `min_eigenvalue`."""
    diagonal = np.abs(information) * np.eye(information.shape[-1])
    return are_definite(information - min_eigenvalue * diagonal)


def compute_newton_step(
    vectors: np.ndarray, gradient: np.ndarray, information: np.ndarray
) -> np.ndarray:
    """Return the steps to the maxima of the quadratic approximations."""
    return solve_batched(np.ascontiguousarray(information), np.ascontiguousarray(gradient))


def maximize_newton(
    objective: Objective,
    start: np.ndarray,
    groups: np.ndarray | None = None,
    step_rule: StepRule = compute_newton_step,
) -> OptimizeResult:
    """Maximize from each row of ``start``, which by default belongs to the group of that index.

    Under separation the Newton decrement tends to 0 as it does at a maximum, but the step does
    not. Convergence therefore also requires a small step in the metric of the initial information.
    """
    vectors = np.array(start, float, order="C")
    run_count, size = vectors.shape
    groups = np.arange(run_count) if groups is None else groups
    current = _make_contiguous(objective(vectors, groups))
    is_finite = np.isfinite(current.value)
    outcomes, direction = np.full(run_count, Outcome.STALLED.value), np.ones(vectors.shape)
    current.information[~is_finite] = identity = np.eye(size)
    initial_information = current.information.copy()
    scale, metric = standardize_matrix(initial_information)
    is_flat = ~are_definite(metric - MIN_EIGENVALUE * identity)
    if is_flat.any():
        outcomes[is_flat] = Outcome.UNIDENTIFIED
        direction[is_flat] = np.linalg.eigh(metric[is_flat])[1][..., 0]

    # The rounding error of an objective grows with its magnitude.
    tolerance = np.maximum(_DECREMENT_TOLERANCE, 1e-13 * np.abs(current.value))
    step_sizes, decrements, step_norms = np.ones(run_count), *np.zeros((2, run_count))
    divergence_counts = np.zeros(run_count, int)
    state = (vectors, step_sizes, decrements, divergence_counts, step_norms, outcomes, direction)
    (running,) = (is_finite & ~is_flat).nonzero()
    for _ in range(MAX_EVALUATIONS if len(running) else 0):
        rows = slice(None) if len(running) == run_count else running
        steps = step_rule(vectors[rows], current.gradient[rows], current.information[rows])
        running, trials = _propose_trials(
            running, np.ascontiguousarray(steps), current.gradient, tolerance, scale, metric, *state
        )
        if not len(running):
            break
        proposed = _make_contiguous(objective(trials, groups[running]))
        _accept_trials(running, trials, *proposed, vectors, *current, step_sizes, decrements)

    # Rounding can stop a divergent run, but only where the information has nearly vanished.
    diverged = ~are_definite(current.information - MIN_EIGENVALUE * initial_information)
    diverged &= outcomes == Outcome.CONVERGED.value
    if diverged.any():
        whiten = compute_whitening(initial_information[diverged]).whiten
        flattest = np.linalg.eigh(whiten @ current.information[diverged] @ whiten.mT)[1][..., 0]
        outcomes[diverged] = Outcome.UNBOUNDED
        direction[diverged] = np.vecmat(flattest, whiten) * scale[diverged]
    return OptimizeResult(vectors, current, outcomes, direction, np.zeros((run_count, 0), bool))


def _make_contiguous(derivatives: Derivatives) -> Derivatives:
    return Derivatives(*map(np.ascontiguousarray, derivatives))


@jit_with_cache(nogil=True)
def _accept_trials(
    running: np.ndarray,
    trials: np.ndarray,
    trial_value: np.ndarray,
    trial_gradient: np.ndarray,
    trial_information: np.ndarray,
    vectors: np.ndarray,
    value: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
    step_sizes: np.ndarray,
    decrements: np.ndarray,
) -> None:
    """Accept the trials with a sufficient increase, and halve the step sizes of the others."""
    for index, run in enumerate(running):
        min_increase = _ARMIJO_CONSTANT * step_sizes[run] * decrements[run]
        if decrements[run] < _QUADRATIC_DECREMENT:
            min_increase = -_QUADRATIC_DECREMENT
        if not trial_value[index] - value[run] >= min_increase:
            step_sizes[run] /= 2
            continue
        step_sizes[run], value[run] = min(4 * step_sizes[run], 1.0), trial_value[index]
        for row in range(trials.shape[1]):
            vectors[run, row], gradient[run, row] = trials[index, row], trial_gradient[index, row]
            for column in range(trials.shape[1]):
                information[run, row, column] = trial_information[index, row, column]


@jit_with_cache(nogil=True)
def _propose_trials(
    running: np.ndarray,
    steps: np.ndarray,
    gradient: np.ndarray,
    tolerance: np.ndarray,
    scale: np.ndarray,
    metric: np.ndarray,
    vectors: np.ndarray,
    step_sizes: np.ndarray,
    decrements: np.ndarray,
    divergence_counts: np.ndarray,
    step_norms: np.ndarray,
    outcomes: np.ndarray,
    direction: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Terminate the runs that converged, diverged or stalled; return the others, and trials."""
    remaining, trials, count, size = np.empty_like(running), np.empty_like(steps), 0, steps.shape[1]
    for index, run in enumerate(running):
        norm = decrements[run] = 0.0  # Both are squared.
        for row in range(size):
            decrements[run] += gradient[run, row] * steps[index, row]
            direction[run, row] = steps[index, row] * scale[run, row]
            for column in range(row + 1):
                product = direction[run, row] * metric[run, row, column] * direction[run, column]
                norm += product if row == column else 2 * product
        is_stationary = decrements[run] < tolerance[run]
        # Decreasing steps indicate slow convergence, as under a heavy-tailed prior. A rejected
        # trial repeats its step, which is no evidence of divergence either.
        is_diverging = norm > 0.98 * step_norms[run] and step_sizes[run] == 1
        divergence_counts[run] = divergence_counts[run] + is_diverging if is_stationary else 0
        step_norms[run] = norm
        if is_stationary and norm < _STEP_NORM_TOLERANCE:
            outcomes[run] = Outcome.CONVERGED.value
            for row in range(size):
                vectors[run, row] += steps[index, row]
        elif divergence_counts[run] > 3 or not norm < 1e60:
            outcomes[run] = Outcome.UNBOUNDED.value
        elif step_sizes[run] >= _MIN_STEP_SIZE:
            for row in range(size):
                trials[count, row] = vectors[run, row] + step_sizes[run] * steps[index, row]
            remaining[count] = run
            count += 1
    return remaining[:count], trials[:count]

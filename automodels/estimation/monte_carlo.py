"""Monte Carlo maximum likelihood (Geyer and Thompson, 1992)."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from automodels.estimation.problem import EstimationProblem
from automodels.exceptions import ConvergenceError
from automodels.likelihood.base import DEFAULT_LIKELIHOOD_HINT
from automodels.likelihood.objective import LikelihoodObjective, Moments
from automodels.likelihood.simulated import SimulatedLikelihood
from automodels.optimization.constrained import ConstrainedStep, make_admissible
from automodels.optimization.newton import OptimizeResult, Outcome, are_well_conditioned
from automodels.optimization.objective import Derivatives
from automodels.simulation import SamplerMethod
from automodels.utils.linalg import invert_matrix

MAX_ITERATIONS = 40
# The unit of cost is one update of a continuous site.
MAX_COST = 1 << 33
_INDICATOR_COST, _CLUSTER_COST = 1 / 32, 8.0
# The final sample is enlarged up to this cost, and this multiple of the data's size.
_NEGLIGIBLE_COST, _MAX_SAMPLE_FACTOR = 1 << 25, 5000
_CHUNK_SITES, _TRIAL_SITES = 1 << 21, 1 << 15
# Importance sampling is trusted above this relative effective sample size (ESS), and within this
# many standard errors, since a centered energy is only locally linear.
_MIN_RELATIVE_ESS, _MAX_DISTANCE = 0.5, 1.0
# Below this relative ESS the weighted variance vanishes, so the objective is left undefined.
_DEGENERATE_RELATIVE_ESS = 0.1
# The largest ratio of the Monte Carlo variance to the sampling variance.
_MAX_VARIANCE_RATIO = 0.02
_MAX_HALVINGS = 3


class _Sample(NamedTuple):
    """Energy gradients (m, p) of fields, each representing ``replicates`` independent ones."""

    gradients: np.ndarray
    replicates: int

    def compute_weights(self, step: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the log ratio of normalizing constants, and the importance weights."""
        log_weights = self.gradients @ step
        weights = np.exp(log_weights - log_weights.max())
        return log_weights.max() + np.log(weights.mean()), weights / weights.sum()

    def compute_moments(self, step: np.ndarray) -> Moments:
        """Return the moments at ``step`` from the parameters of the sample."""
        (log_ratio, weights), count = self.compute_weights(step), self.replicates
        residuals = self.gradients - (mean := weights @ self.gradients)
        return Moments(count * log_ratio, count * mean, count * (residuals.T * weights) @ residuals)

    def compute_errors(self, step: np.ndarray) -> np.ndarray:
        """Return each draw's contribution (m, p) to the Monte Carlo error of the mean."""
        _, weights = self.compute_weights(step)
        return self.replicates * weights[:, None] * (self.gradients - weights @ self.gradients)

    def compute_relative_ess(self, step: np.ndarray) -> float:
        """Return the effective sample size as a fraction of the draws."""
        return 1 / (self.compute_weights(step)[1] ** 2).sum() / len(self.gradients)


@dataclass(frozen=True, eq=False)
class _Surrogate:
    """The likelihood near ``reference``, by importance sampling of fields drawn there."""

    likelihood: SimulatedLikelihood
    reference: np.ndarray
    data: _Sample
    model: _Sample
    cost: float

    def __call__(self, vector: np.ndarray) -> tuple[Moments, Moments]:
        value, gradient, information = self.likelihood.compute_magnitude_term(vector)
        step = vector - self.reference
        if self.model.compute_relative_ess(step) < _DEGENERATE_RELATIVE_ESS:
            value = np.nan
        model = self.model.compute_moments(step).add_independent(
            Moments(-value, -gradient, information)
        )
        return self.data.compute_moments(step), model

    def estimate_error(self, result: OptimizeResult) -> np.ndarray | None:
        """Return the Monte Carlo covariance of a maximum, or None if it cannot be trusted."""
        step, samples = result.vectors[0] - self.reference, (self.data, self.model)
        if not (
            result.is_converged[0]
            and _compute_norm(step, result.derivatives) < _MAX_DISTANCE
            and all(sample.compute_relative_ess(step) > _MIN_RELATIVE_ESS for sample in samples)
        ):
            return None
        errors = np.vstack([sample.compute_errors(step) for sample in samples])
        errors = errors @ invert_matrix(result.derivatives.information[0])
        return errors.T @ errors


def _draw_surrogate(
    likelihood: SimulatedLikelihood,
    reference: np.ndarray,
    sample_factor: int,
    budget: float,
    rng: np.random.Generator,
) -> _Surrogate:
    """Draw at least ``sample_factor`` times as many fields as the data has."""
    energy, conditioning_values, cost = likelihood.energy, likelihood.conditioning_values, 0.0
    alpha_jacobian = energy.compute_alpha_jacobian(reference)

    def draw_gradients(fixed: np.ndarray, count: int) -> np.ndarray:
        nonlocal cost
        # One small field may coalesce by chance, and hide the cost of many.
        plan = likelihood.find_plan(reference, fixed, max(_TRIAL_SITES // 2 // fixed.size, 1), rng)
        unit_cost = _INDICATOR_COST if likelihood.is_indicator_only else 1
        unit_cost = _CLUSTER_COST if plan.method == SamplerMethod.VERIFIED_CLUSTERS else unit_cost
        trial_sites = _TRIAL_SITES * plan.method.is_verified
        cost += (count * fixed.size + trial_sites) * (1 + unit_cost * plan.sweeps)
        if cost > budget:
            cause = f"its draws ({plan.method}, {plan.sweeps} steps) cost too much"
            raise _make_error(cause, "monte_carlo_cost", method=plan.method, sweeps=plan.sweeps)
        chunk_size = max(_CHUNK_SITES // fixed.size, 1)
        chunks = (
            likelihood.draw_statistics(reference, fixed, min(chunk_size, count - start), plan, rng)
            for start in range(0, count, chunk_size)
        )
        return np.concatenate([energy.compute_gradient(chunk, alpha_jacobian) for chunk in chunks])

    if likelihood.is_complete:
        data = energy.compute_gradient(likelihood.statistics, alpha_jacobian)
    else:
        data = draw_gradients(likelihood.values, 4 * sample_factor)
    replicates = 1
    if alpha_jacobian.shape[2] == 1 and np.isnan(conditioning_values).all():
        # The fields are identically distributed.
        replicates, conditioning_values = conditioning_values.shape[1], conditioning_values[:, :1]
    model = draw_gradients(conditioning_values, sample_factor * max(replicates, 4))
    # Differences from the data keep their precision, and are exactly 0 for a constant statistic.
    samples = _Sample(data - data[0], 1), _Sample(model - data[0] / replicates, replicates)
    return _Surrogate(likelihood, reference, *samples, cost)


def maximize_by_simulation(
    likelihood: SimulatedLikelihood,
    problem: EstimationProblem,
    group: int,
    start: np.ndarray,
    rng: np.random.Generator,
    *,
    is_approximate: bool = False,
) -> tuple[OptimizeResult, np.ndarray]:
    """Return the maximum and its Monte Carlo covariance; an approximate one uses a pilot sample.

    Fields are drawn at reference parameters. If reweighting them reaches the maximum, that is the
    next reference, or with a large sample the result. Otherwise the reference takes a damped Newton
    step. The first step leads from independent sites to ``start``, so that backtracking is possible
    if the model's fields are very unlike the data there.
    """
    admissible_set, groups = problem.admissible_set, np.array([group])
    admit = partial(make_admissible, admissible_set)
    is_slow = partial(likelihood.is_slow, fixed=likelihood.conditioning_values, rng=rng)
    reference = admissible_set.move_to_interior(problem.independent[group])
    sample_factor = pilot_factor = max(25, 4 * len(start))
    budget, trust_radius = float(MAX_COST), 2.0
    previous: tuple[np.ndarray, Derivatives] | None = None
    for _ in range(MAX_ITERATIONS):
        surrogate = _draw_surrogate(likelihood, reference, sample_factor, budget, rng)
        budget -= surrogate.cost
        objective = LikelihoodObjective(surrogate, problem.prior)
        current = objective(reference[None], groups)
        result = objective.find_maximum(admissible_set, reference, group)
        if (error := surrogate.estimate_error(result)) is not None:
            variances = np.diag(invert_matrix(result.derivatives.information[0]))
            is_precise = (np.diag(error) < _MAX_VARIANCE_RATIO * variances).all()
            if is_approximate or (sample_factor > pilot_factor and is_precise):
                return result, error
            affordable = int(sample_factor * _NEGLIGIBLE_COST / surrogate.cost)
            sample_factor = max(4 * sample_factor, min(affordable, _MAX_SAMPLE_FACTOR))
            previous, reference = (reference, current), result.vectors[0]
            continue

        is_usable = np.isfinite(current.value[0]) and are_well_conditioned(current.information)[0]
        if previous is None:
            if not is_usable:
                result.outcomes[0] = Outcome.UNIDENTIFIED
                return result, np.zeros_like(current.information[0])
            step = start - reference
        elif not is_usable or _has_overshot(reference - previous[0], previous[1], current):
            reference = admit((reference + previous[0]) / 2)
            trust_radius = min(trust_radius, _compute_norm(reference - previous[0], previous[1]))
            continue
        else:
            trust_radius *= 2
        if previous is not None or not step.any():
            step_rule = ConstrainedStep(admissible_set, reference)
            step = step_rule(reference[None], current.gradient, current.information)[0]
            step *= trust_radius / max(_compute_norm(step, current), trust_radius)
        # Most steps beyond the critical coupling overshoot, which is expensive to find out.
        for _ in range(0 if is_slow(reference) else _MAX_HALVINGS):
            if not is_slow(admit(reference + step)):
                break
            step = step / 2
        previous, reference = (reference, current), admit(reference + step)
    cause = f"after {MAX_ITERATIONS} iterations the model's fields still do not match the data"
    raise _make_error(cause, "monte_carlo_iterations", iterations=MAX_ITERATIONS)


def _compute_norm(step: np.ndarray, derivatives: Derivatives) -> float:
    return np.sqrt(step @ derivatives.information[0] @ step)


def _has_overshot(step: np.ndarray, before: Derivatives, after: Derivatives) -> bool:
    """Return whether ``step`` passed the maximum without reducing the gradient or the distance."""
    initial_rate, reversed_rate = step @ before.gradient[0], -step @ after.gradient[0]
    decrement_before, decrement_after = (
        gradient[0] @ invert_matrix(information[0]) @ gradient[0]
        for _, gradient, information in (before, after)
    )
    is_no_better = reversed_rate > 0.8 * initial_rate or decrement_after > decrement_before
    return bool(reversed_rate > _compute_norm(step, after) / 2 and is_no_better)


def _make_error(cause: str, code: str, **fields: object) -> ConvergenceError:
    message = (
        f"Monte Carlo maximum likelihood did not converge: {cause}. The joint distribution may be "
        "unable to produce such data, as beyond the critical coupling"
    )
    return ConvergenceError(message, code, [DEFAULT_LIKELIHOOD_HINT], **fields)

"""A likelihood that is known only through fields drawn from the model."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from automodels.conditionals.joint_energy import IndicatorJointEnergy, sum_broadcast_axes
from automodels.data.model_data import ModelData
from automodels.families import Bernoulli, MixedState
from automodels.likelihood.base import ExactLikelihood, check_site_count
from automodels.likelihood.objective import Moments
from automodels.simulation import SamplerMethod, coalescence_sweeps, draw_fields

MAX_INDICATOR_SITES = 1 << 20
MAX_GENERAL_SITES = 1 << 17
_MAX_FAST_SWEEPS = 512
_MAX_FALLBACKS = 3


class SamplingPlan(NamedTuple):
    """A method of `draw_fields`, its number of sweeps, and the initial state of later chains."""

    method: SamplerMethod
    sweeps: int
    initial_state: np.ndarray


class SimulatedLikelihood(ExactLikelihood):
    """The data and the sampler of a model with no closed form.

    If the sites of a mixed state interact only through its indicator, then ``energy`` and the
    values are those of the indicator, and the magnitudes add an exact term.

    A sample is one draw of each field of the argument ``fixed``, conditional on its values that
    are not NaN.

    Attributes
    ----------
    statistics
        Those of ``values``, with shape (K, 1, fields, sites).
    fallback_plans
        The draws that were planned to be perfect, but needed a verified burn-in instead.
    """

    def __init__(self, model_data: ModelData) -> None:
        super().__init__(model_data)
        family, interacts = self.structure.families[0], self.structure.beta.nonzero_mask
        self.is_indicator_only = (
            len(self.structure.layers) == 1
            and isinstance(family, MixedState | Bernoulli)
            and family.is_two_state
            and interacts.sum() == interacts[:, 0, 0].sum()
        )
        limit = MAX_INDICATOR_SITES if self.is_indicator_only else MAX_GENERAL_SITES
        check_site_count(self.values[0].size, limit, "Monte Carlo for this model")
        self.fallback_plans: list[SamplingPlan] = []
        self.statistics = self.energy.evaluate_statistics(self.values[:, None])
        self._full_energy, self._magnitude_family = self.energy, None
        if self.is_indicator_only and isinstance(family, MixedState):
            self._magnitude_family = family.off_atom_family
            self._totals = np.where(self.likelihood_mask, self.statistics[:, 0], 0.0)
            if not self.structure.centered:
                self._totals = sum_broadcast_axes(self._totals, self.energy.columns)
            self.energy, self.statistics = IndicatorJointEnergy(model_data), self.statistics[:1]
            self.values = family.evaluate_statistics(self.values)[0]
            self.conditioning_values = family.evaluate_statistics(self.conditioning_values)[0]

    def compute_magnitude_term(self, vector: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log density of the magnitudes, its gradient and its information."""
        if self._magnitude_family is None:
            return Moments.zeros(len(vector))
        theta = self._full_energy.compute_alpha(vector)[1:]
        jacobian = self._full_energy.compute_alpha_jacobian(vector)[:, 1:]
        psi, mean, covariance = self._magnitude_family.cumulants(theta)
        counts, totals = self._totals[0], self._totals[1:]
        if theta[0].shape != counts.shape:
            counts, totals = sum_broadcast_axes(counts, theta), sum_broadcast_axes(totals, theta)
        return (
            np.vdot(theta, totals) - np.vdot(counts, psi),
            np.einsum("pkfn,kfn->p", jacobian, totals - counts * mean),
            np.einsum("pkfn,klfn,qlfn->pq", jacobian, counts * covariance, jacobian),
        )

    def is_slow(self, vector: np.ndarray, fixed: np.ndarray, rng: np.random.Generator) -> bool:
        """Test cheaply whether indicators are too strongly coupled for fast perfect draws."""
        if not self.is_indicator_only or self._meets_dobrushin_condition(vector):
            return False
        sweeps = self._run_sampler(coalescence_sweeps, vector, fixed, 1, rng=rng)
        return sweeps is None or sweeps > _MAX_FAST_SWEEPS

    def find_plan(
        self, vector: np.ndarray, fixed: np.ndarray, count: int, rng: np.random.Generator
    ) -> SamplingPlan:
        """Select the method and the number of sweeps, by a trial run of ``count`` samples."""
        values, record = self._run_sampler(draw_fields, vector, fixed, count, rng=rng)
        method = SamplerMethod(record["method"])
        return SamplingPlan(method, int(record["sweeps"]), values[:, : fixed.shape[1]])

    def draw_statistics(
        self,
        vector: np.ndarray,
        fixed: np.ndarray,
        count: int,
        plan: SamplingPlan,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the statistics of ``count`` samples, without verifying the burn-in again."""
        options: dict[str, Any] = {}
        if plan.method.is_verified:
            init = _repeat_fields(plan.initial_state, count)
            options = {"method": plan.method.unverified, "sweeps": plan.sweeps, "init": init}
        elif self.is_indicator_only and count == 1 and self._meets_dobrushin_condition(vector):
            options = {"method": "perfect", "sweeps": 2 * plan.sweeps, "init": "empty"}
        values, record = self._run_sampler(draw_fields, vector, fixed, count, rng=rng, **options)
        if (method := SamplerMethod(record["method"])).is_verified:
            self.fallback_plans.append(SamplingPlan(method, int(record["sweeps"]), values))
        values = values.reshape(len(fixed), count, fixed.shape[1], -1)
        if self.is_indicator_only and self.energy.data.excluded_mask is None:
            return values
        return self.energy.evaluate_statistics(values)

    def _meets_dobrushin_condition(self, vector: np.ndarray) -> bool:
        """Under this condition coupling from the past needs no trial run."""
        strengths = np.abs(self.structure.beta.resolve_entries(vector)[:, 0, 0])
        return strengths @ self.structure.graph.max_degrees.sum(axis=1) / 4 < 0.9

    def _run_sampler(
        self, sampler: Any, vector: np.ndarray, fixed: np.ndarray, count: int, **options: Any
    ) -> Any:
        """Call ``sampler``, which takes the arguments of `draw_fields`, for ``count`` samples."""
        distribution = self.energy.build_distribution(vector)
        if distribution.alpha.shape[1] > 1:
            distribution = replace(distribution, alpha=_repeat_fields(distribution.alpha, count))
        if not np.isnan(fixed).all():
            options["fixed"] = _repeat_fields(
                fixed.reshape(*fixed.shape[:2], *self.site_shape), count
            )
        if self.excluded_mask.any():
            options["outside"] = self.excluded_mask.reshape(-1, *self.site_shape)
        return sampler(distribution, count * fixed.shape[1], **options)


def _repeat_fields(array: np.ndarray, count: int) -> np.ndarray:
    is_shared = count == 1 or array.shape[1] == 1
    return array if is_shared else np.concatenate([array] * count, axis=1)


class ExchangeLikelihood:
    """Likelihood ratios in which a field drawn at the proposal cancels the normalizing constants.

    This is the exchange algorithm of Murray, Ghahramani and MacKay (2006). Missing sites are
    drawn again before each step.
    """

    def __init__(self, likelihood: SimulatedLikelihood, rng: np.random.Generator) -> None:
        self._likelihood, self._rng = likelihood, rng
        likelihood.fallback_plans.clear()
        self._fixed = {"auxiliary": likelihood.conditioning_values}
        if not likelihood.is_complete:
            self._fixed["data"] = likelihood.values
        self._plans: dict[str, SamplingPlan] = {}

    @property
    def method(self) -> str:
        """A description of the samplers that were used."""
        plans = [*self._plans.values(), *self._likelihood.fallback_plans]
        return f"exchange, {' and '.join(sorted({plan.method for plan in plans}))} draws"

    def verify_accuracy(self, vectors: np.ndarray) -> None:
        """Select samplers and burn-in lengths that suffice at ``vectors`` and all earlier ones."""
        for name, fixed in self._fixed.items():
            plans = [self._likelihood.find_plan(vector, fixed, 1, self._rng) for vector in vectors]
            plans += [self._plans[name]] if name in self._plans else []
            self._plans[name] = max(plans, key=lambda plan: (plan.method.is_verified, plan.sweeps))

    def compute_log_likelihood(self, vector: np.ndarray) -> float:
        """Return the term of the log-likelihood that is known exactly."""
        return self._likelihood.compute_magnitude_term(vector)[0]

    def compute_log_ratio(self, current: np.ndarray, proposed: np.ndarray) -> float:
        """Return the randomized substitute for the change of the remaining term."""
        likelihood = self._likelihood
        data = (
            likelihood.statistics if likelihood.is_complete else self._draw_sample("data", current)
        )
        statistics = np.concatenate([data, self._draw_sample("auxiliary", proposed)], axis=1)
        return np.subtract(*likelihood.energy.compute_difference(statistics, current, proposed))

    def _draw_sample(self, name: str, vector: np.ndarray) -> np.ndarray:
        likelihood, fixed, plan = self._likelihood, self._fixed[name], self._plans[name]
        # Verifying the burn-in at every proposal where perfect sampling fails would take hours.
        reuses_fallback = (
            not plan.method.is_verified and len(likelihood.fallback_plans) >= _MAX_FALLBACKS
        )
        if reuses_fallback and likelihood.is_slow(vector, fixed, self._rng):
            longest = max(likelihood.fallback_plans, key=lambda fallback: fallback.sweeps)
            plan = longest._replace(initial_state=plan.initial_state)
        return likelihood.draw_statistics(vector, fixed, 1, plan, self._rng)

"""Draws from a prior that is restricted to the admissible set."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, override

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from automodels.compiler.numpy_op import NumPyOp
from automodels.constraints import AdmissibleSet
from automodels.priors.defaults import DEGREES_OF_FREEDOM
from automodels.priors.resolution import JointPrior

_CANDIDATE_COUNT = 512
_POPULATION_SIZE = 2048
_STEPS_PER_PARAMETER = 100


class PriorDraw(NumPyOp):
    """Maps a seed to an admissible vector: by rejection or, if that fails, from `population`."""

    def __init__(self, prior: JointPrior, admissible_set: AdmissibleSet) -> None:
        self.prior, self.admissible_set = prior, admissible_set

    @override
    def get_output_types(self, *inputs: Any) -> Sequence[Callable[[], Any]]:
        return [pt.TensorType("float64", (self.admissible_set.size,))]

    @override
    def compute_outputs(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        rng = np.random.default_rng(int(inputs[0]))
        candidates = self.draw_candidates(rng)
        accepted = candidates[self.admissible_set.is_interior(candidates)]
        return [rng.choice(accepted if len(accepted) else self.population).copy()]

    def draw_candidates(self, rng: np.random.Generator) -> np.ndarray:
        """Draw a batch of vectors from the unrestricted prior."""
        mixing, location, scale = (array[0] for array in self.prior.defaults)
        noise = rng.standard_t(DEGREES_OF_FREEDOM, (_CANDIDATE_COUNT, len(scale)))
        values = location + scale * noise
        for user_prior, sampler in zip(self.prior.user_priors, self._samplers, strict=True):
            values[:, user_prior.entries] = sampler(rng)
        return np.linalg.solve(mixing, values.T).T

    @cached_property
    def _samplers(self) -> list[Callable[[np.random.Generator], np.ndarray]]:
        return [_compile_sampler(user_prior.variable) for user_prior in self.prior.user_priors]

    @cached_property
    def population(self) -> np.ndarray:
        """The final states of differential evolution Metropolis chains, in two ensembles."""
        rng, count = np.random.default_rng(0), _POPULATION_SIZE // 2
        is_interior, log_density = self.admissible_set.is_interior, self.prior.log_density
        candidates = self.draw_candidates(rng)
        start = self.admissible_set.move_to_interior(np.median(candidates, axis=0))
        offsets = rng.choice(candidates, (2, count)) - start
        while (is_outside := ~is_interior(start + offsets)).any():
            offsets[is_outside] /= 2
        ensembles = start + offsets
        log_densities = np.array([log_density(ensemble) for ensemble in ensembles])
        for index in [0, 1] * (_STEPS_PER_PARAMETER * len(start)):
            states, values = ensembles[index], log_densities[index]
            steps = np.subtract(*rng.choice(ensembles[1 - index], (2, count)))
            # Most proposals change only a few entries, because a long step is rarely admissible.
            steps *= rng.random(steps.shape) < len(start) ** -rng.random((count, 1))
            proposals = states + steps * 10 ** rng.uniform(-1, 0.3, (count, 1))
            new_values = np.where(is_interior(proposals), log_density(proposals), -np.inf)
            mask = new_values > values - rng.exponential(size=count)
            states[mask], values[mask] = proposals[mask], new_values[mask]
        return ensembles.reshape(_POPULATION_SIZE, -1)


def _compile_sampler(variable: Any) -> Callable[[np.random.Generator], np.ndarray]:
    batch = pm.distributions.shape_utils.change_dist_size(variable, _CANDIDATE_COUNT, expand=True)
    function = pm.compile([], batch, mode="FAST_COMPILE")
    generators = pm.pytensorf.find_rng_nodes([batch])

    def draw_batch(rng: np.random.Generator) -> np.ndarray:
        pm.pytensorf.reseed_rngs(generators, int(rng.integers(1 << 62)))
        return function()

    return draw_batch

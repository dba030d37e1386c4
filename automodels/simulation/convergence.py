"""Estimate the burn-in: the number of steps after which a chain is independent of its start."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from automodels.exceptions import Argument, ConvergenceError
from automodels.simulation.batch import FieldBatch, Init, draw_key
from automodels.simulation.chain import Chain

_MIN_PILOT_SITES = 1 << 14
_CHECKPOINT_COUNT = 16
_SAFETY_FACTOR = 2
_UPDATE_BUDGET = 1 << 28
_STEP_LIMITS = (256, 8192)
# In standard deviations of a summary: 3.5 standard errors of a difference between two means of
# 16 and of 8 independent checkpoints.
_BETWEEN_CHAIN_TOLERANCE = 1.25
_TREND_TOLERANCE = 1.75


def estimate_burn_in(
    advance_and_test: Callable[[int], str | None], completed_steps: int, max_steps: int
) -> int:
    """Double the length of a run until it passes a convergence test, and return that length.

    Parameters
    ----------
    advance_and_test
        Advances the chains by the given number of steps, and returns None if they have converged,
        or else a description of the evidence against convergence.
    completed_steps
        The number of steps that the chains have run already.
    max_steps
        The limit on the length.

    Raises
    ------
    ConvergenceError
        With the code ``burn_in_limit`` and the fields ``steps`` and ``evidence``.
    """
    steps = completed_steps
    while evidence := advance_and_test(steps):
        steps *= 2
        if 2 * steps > max_steps:
            message = f"the sampler has not converged after {steps} steps: {evidence}"
            raise ConvergenceError(
                f"{message}. The interaction is probably too strong for it",
                "burn_in_limit",
                [
                    t"pass {Argument('sweeps', 'N')} to get the state after N sweeps from the "
                    t"start, which is not a draw from the model"
                ],
                steps=steps,
                evidence=evidence,
            )
    return 2 * steps


def run_pilot_chains(
    batch: FieldBatch,
    chain_type: Callable[[FieldBatch, np.uint64], Chain],
    rng: np.random.Generator,
) -> tuple[int, np.ndarray]:
    """Return a burn-in length for `batch`, and the fields (layers, fields, sites) to start from.

    Three chains with common random numbers run from an empty, a full and a third start until they
    agree and are stationary. A small field is replicated, to give the test power. Draws are further
    runs of a predetermined length with new random numbers, so the stopping rule cannot bias them.

    The fields are the state on which the pilot chains agreed. One escape time from a metastable
    phase is a poor estimate of the next, so the draws start after that escape.
    """
    required_count = batch.field_count if batch.per_field_arrays else 0
    field_count = max(-(-_MIN_PILOT_SITES // batch.law.n_sites), required_count)
    pilot = batch.select_fields(np.arange(field_count) % batch.field_count)
    inits: dict[str, Init] = {"empty": "empty", "full": "full"}
    inits |= {"random": "random"} if isinstance(pilot.init, str) else {"given": pilot.init}
    seed = draw_key(rng)
    chains = {name: chain_type(replace(pilot, init=init), seed) for name, init in inits.items()}

    layout = pilot.layout
    link_count = max(layout.dense.shifts.shape[1] * pilot.site_count, len(layout.sparse.neighbors))
    max_steps = np.clip(_UPDATE_BUDGET // max(pilot.site_count, link_count // 4), *_STEP_LIMITS)
    steps = estimate_burn_in(_MultiStartTest(chains), _CHECKPOINT_COUNT, max_steps)
    values = list(chains.values())[-1].read_values()
    return _SAFETY_FACTOR * steps, values.reshape(len(values), field_count, -1)


class _MultiStartTest:
    """Compares chains from different starts. Construction runs `_CHECKPOINT_COUNT` steps."""

    def __init__(self, chains: dict[str, Chain]) -> None:
        self._init_names, self._chains = list(chains), list(chains.values())
        for chain in self._chains:
            chain.advance(_CHECKPOINT_COUNT // 2)
        self._differences = self._compute_differences()
        for chain in self._chains:
            chain.advance(_CHECKPOINT_COUNT // 2)

    def __call__(self, steps: int) -> str | None:
        # The second half of the run is compared with the differences at its first quarter.
        differences, self._differences = self._differences, self._compute_differences()
        traces = np.array([_trace_summaries(chain, differences, steps) for chain in self._chains])
        families = self._chains[0].batch.law.families
        names = [name for family in families for name in family.statistic_names]
        return _find_disagreement(traces, names[: differences.shape[1]], self._init_names)

    def _compute_differences(self) -> np.ndarray:
        """Return the statistics of the later chains less the first's, (chains - 1, k, sites)."""
        first, *others = (chain.compute_statistics() for chain in self._chains)
        return np.reshape([other - first for other in others], (len(others), len(first), -1))


def _trace_summaries(chain: Chain, differences: np.ndarray, steps: int) -> list[np.ndarray]:
    """Advance a chain, and return its summaries at evenly spaced checkpoints.

    These are the mean of each statistic, the interaction energy and the overlaps with earlier
    `differences` between the chains. The overlaps distinguish states that only a symmetry relates,
    such as the two checkerboards of a repulsive field, and detect the slowest modes.
    """
    trace, batch = [], chain.batch
    for _ in range(_CHECKPOINT_COUNT):
        chain.advance(steps // _CHECKPOINT_COUNT)
        statistics = chain.compute_statistics()
        flat = statistics.reshape(len(statistics), -1)
        energy = np.einsum("kcs,kcs->", statistics, batch.law.compute_neighbor_term(statistics)) / 2
        overlaps = np.einsum("cks,ks->ck", differences, flat).ravel()
        trace.append(np.concatenate([flat.sum(axis=1), [energy], overlaps]) / batch.site_count)
    return trace


def _find_disagreement(
    traces: np.ndarray, statistic_names: Sequence[str], init_names: Sequence[str]
) -> str | None:
    """Describe the first dependence on the start in `traces` (chains, checkpoints, summaries)."""
    names = [f"the mean of {name}" for name in statistic_names]
    names.append("the interaction energy per site")
    names += 2 * [f"the overlap of {name} with its earlier pattern" for name in statistic_names]
    halves = traces.reshape(len(traces), 2, _CHECKPOINT_COUNT // 2, -1)
    stds = np.sqrt(halves.var(axis=2, ddof=1).mean(axis=(0, 1)))
    stds += 1e-12 * np.abs(traces).max(axis=(0, 1))
    for name, means, std in zip(names, traces.mean(axis=1).T, stds, strict=True):
        if not np.ptp(means) <= _BETWEEN_CHAIN_TOLERANCE * std:
            low, high = means.argmin(), means.argmax()
            return (
                f"{name} is {means[low]:.4g} from the {init_names[low]} start "
                f"and {means[high]:.4g} from the {init_names[high]} start"
            )
    for name, (early, late), std in zip(names, halves.mean(axis=(0, 2)).T, stds, strict=True):
        if not abs(late - early) <= _TREND_TOLERANCE * std:
            return f"{name} is still drifting, from {early:.4g} to {late:.4g}"
    return None

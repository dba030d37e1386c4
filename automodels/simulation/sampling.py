"""Select a sampler from the properties of a distribution, and run it."""

from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from automodels.exceptions import InputError
from automodels.simulation.batch import FieldBatch, Init, create_batch, draw_key
from automodels.simulation.binary import BinaryChain, BinarySampler
from automodels.simulation.chain import Chain
from automodels.simulation.convergence import run_pilot_chains
from automodels.simulation.distribution import FieldLaw
from automodels.simulation.gibbs import GibbsChain
from automodels.simulation.memory_layout import count_fitting_fields, estimate_storage
from automodels.simulation.swendsen_wang import ClusterChain
from automodels.utils.threads import run_threaded
from automodels.utils.validation import (
    validate_choice,
    validate_integer,
    validate_memory,
    validate_size,
)

# Fields are batched up to this many cells, which amortizes a call and still fits in the cache.
_BATCH_CELLS = 1 << 17
# Cell indices have 32 bits.
_MAX_CELLS = 1 << 31


class SamplerMethod(StrEnum):
    """The sampling methods, from the strongest guarantee to the weakest."""

    INDEPENDENT = "independent"
    PERFECT = "perfect"
    VERIFIED_CLUSTERS = "verified clusters"
    VERIFIED_GIBBS = "verified gibbs"
    CLUSTERS = "clusters"
    GIBBS = "gibbs"

    @property
    def is_verified(self) -> bool:
        """Whether pilot chains determined the number of steps."""
        return self != self.unverified

    @property
    def unverified(self) -> SamplerMethod:
        """The method that runs the same chain for a given number of steps."""
        return SamplerMethod(self.removeprefix("verified "))


class _SamplerPlan(NamedTuple):
    method: SamplerMethod
    sweeps: int
    init: np.ndarray | None = None


def create_chain(
    law: FieldLaw,
    draws: int,
    *,
    method: str = SamplerMethod.GIBBS,
    init: Init = "random",
    fixed: np.ndarray | None = None,
    outside: np.ndarray | None = None,
    rng: np.random.Generator,
) -> Chain:
    """Return a resumable chain on `draws` independent fields, in its initial state.

    The arguments are those of `draw_fields`, and `method` is "gibbs" or "clusters".
    """
    _validate_request(law, draws, method, ("gibbs", "clusters"), method != SamplerMethod.GIBBS)
    batch = create_batch(law, int(draws), init, fixed, outside, rng)
    return _get_chain_type(law, SamplerMethod(method))(batch, draw_key(rng))


def draw_fields(
    law: FieldLaw,
    draws: int,
    *,
    sweeps: int | None = None,
    method: str = SamplerMethod.GIBBS,
    init: Init = "random",
    fixed: np.ndarray | None = None,
    outside: np.ndarray | None = None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, dict[str, str | int]]:
    """Draw independent fields from a distribution.

    The memory layout of recent graphs and shapes is cached, so repeated calls at changing
    parameters, as in the exchange algorithm, cost little more than their sweeps.

    Parameters
    ----------
    law
        The distribution, which must be admissible.
    draws
        The number of fields.
    sweeps
        Run this many steps of `method` and check nothing. With None, draw exactly where that is
        possible, and otherwise run for a length that chains from opposite starts have verified.
    method
        With `sweeps`, this repeats the choice of an earlier call, without its pilot run. "clusters"
        and "perfect" need a two-state distribution. "perfect" starts `sweeps` in the past, and
        doubles that until its chains coalesce.
    init
        "random", "empty" (at the atom, or low), "full" (nowhere at the atom, or high), or values of
        shape (layers, 1 or draws, *shape).
    fixed
        Values to condition on, of shape (layers, 1 or draws, *shape) and NaN at free sites. The
        sites of a fixed boundary keep these values, or their initial values where these are NaN.
    outside
        True at sites that do not exist, shape (layers, *shape). They are NaN in the result.
    rng
        The source of randomness. The result does not depend on the number of threads.

    Returns
    -------
    values
        Shape (layers, draws, *shape).
    record
        "method" is "independent" or "perfect" (exact), "verified clusters", "verified gibbs", or
        "clusters" or "gibbs" (unchecked), the weakest that any draw used. "sweeps" is its largest
        number of steps.

    Raises
    ------
    ConvergenceError
        If `sweeps` is None and no length within the limit could be verified.
    ValueError
        If an argument is invalid or the simulation would not fit in memory.
    """
    is_gibbs = method == SamplerMethod.GIBBS
    if sweeps is not None:
        sweeps = validate_integer("sweeps", sweeps, 0 if is_gibbs else 1)
    elif method in (SamplerMethod.CLUSTERS, SamplerMethod.PERFECT):
        message = f"method is {str(method)!r}; it needs a number of sweeps"
        raise InputError(message, "missing_argument", name="sweeps")
    allowed = ("gibbs", "clusters", "perfect")
    _validate_request(law, draws, method, allowed, sweeps is None or not is_gibbs)
    draws, entropy = int(draws), rng.integers(1 << 63, size=2).tolist()
    main_rng = np.random.default_rng(entropy)
    all_fields = create_batch(law, draws, init, fixed, outside, main_rng)
    values = np.empty((len(law.families), draws, law.n_sites))
    batch_size = max(1, count_fitting_fields(_BATCH_CELLS, law.graph, law.shape))

    plan = None
    if law.is_independent and sweeps != 0:
        plan = _SamplerPlan(SamplerMethod.INDEPENDENT, 1)
    elif sweeps is not None:
        plan = _SamplerPlan(SamplerMethod(method), sweeps)
    elif draws > batch_size and not all_fields.per_field_arrays:
        plan = _select_plan(all_fields.select_fields(np.arange(batch_size)), main_rng)

    def draw_batch(first: int) -> _SamplerPlan:
        stop = min(first + batch_size, draws)
        batch_rng = np.random.default_rng([*entropy, first + 1])
        batch = all_fields.select_fields(np.arange(first, stop))
        return _run_plan(batch, plan, batch_rng, values[:, first:stop])

    if draws <= batch_size:
        weakest = _run_plan(all_fields, plan, main_rng, values)
    else:
        plans = run_threaded(draw_batch, [(first,) for first in range(0, draws, batch_size)])
        weakest = max(plans, key=lambda plan: (list(SamplerMethod).index(plan.method), plan.sweeps))
    record: dict[str, str | int] = {"method": weakest.method.value, "sweeps": weakest.sweeps}
    return values.reshape(-1, draws, *law.shape), record


def coalescence_sweeps(
    law: FieldLaw,
    draws: int,
    *,
    fixed: np.ndarray | None = None,
    outside: np.ndarray | None = None,
    rng: np.random.Generator,
) -> int | None:
    """Estimate the start time of perfect draws of a two-state distribution; None if too large.

    The arguments are those of `draw_fields`. Nothing is drawn, so this is fast where that is not.
    """
    _validate_request(law, draws, SamplerMethod.PERFECT, ("perfect",), False)
    batch = create_batch(law, draws, "empty", fixed, outside, rng)
    return BinarySampler(batch).estimate_coalescence_time(rng)


def _validate_request(
    law: FieldLaw, draws: int, method: str, allowed_methods: tuple[str, ...], has_pilot: bool
) -> None:
    """Check the method and the sizes before anything large is allocated."""
    draws = validate_integer("draws", draws, 1)
    validate_choice("method", str(method), allowed_methods)
    if method != SamplerMethod.GIBBS and not law.is_indicator_only:
        message = f"method is {str(method)!r}; it needs sites that interact by an indicator alone"
        raise InputError(message, "unsupported_model", method=str(method))
    law.graph.check_shape(law.shape)
    cell_count, link_count = estimate_storage(law.graph, law.shape)
    # Peak bytes per cell, measured and rounded up.
    if law.is_indicator_only:
        cell_bytes = 160 if has_pilot else 40
    else:
        cell_bytes = 40 + 24 * len(law.families) + (120 if has_pilot else 24) * len(law.alpha)
    validate_memory(
        f"simulating {draws} field(s) of shape {law.shape}",
        8 * len(law.families) * draws * law.n_sites + cell_bytes * cell_count + 56 * link_count,
        "ask for fewer or smaller fields",
    )
    validate_size("a field with its padding has", cell_count, _MAX_CELLS, "sites")


def _get_chain_type(law: FieldLaw, method: SamplerMethod) -> type[Chain]:
    if not law.is_indicator_only:
        return GibbsChain
    uses_clusters = method in (SamplerMethod.CLUSTERS, SamplerMethod.VERIFIED_CLUSTERS)
    return ClusterChain if uses_clusters else BinaryChain


def _select_plan(
    batch: FieldBatch, rng: np.random.Generator, sampler: BinarySampler | None = None
) -> _SamplerPlan:
    method = SamplerMethod.VERIFIED_GIBBS
    if batch.law.is_indicator_only:
        if sweeps := (sampler or BinarySampler(batch)).estimate_coalescence_time(rng):
            return _SamplerPlan(SamplerMethod.PERFECT, sweeps)
        method = SamplerMethod.VERIFIED_CLUSTERS
    return _SamplerPlan(method, *run_pilot_chains(batch, _get_chain_type(batch.law, method), rng))


def _run_plan(
    batch: FieldBatch, plan: _SamplerPlan | None, rng: np.random.Generator, values: np.ndarray
) -> _SamplerPlan:
    """Write the fields of `batch` into `values`, and return the method and length used."""
    sampler = None
    if plan is None:
        sampler = BinarySampler(batch) if batch.law.is_indicator_only else None
        plan = _select_plan(batch, rng, sampler)
    method, sweeps, init = plan
    if method == SamplerMethod.PERFECT:
        sweeps = (sampler or BinarySampler(batch)).draw_perfectly(sweeps, rng, values)
        return _SamplerPlan(method, sweeps)
    if init is not None:
        batch = replace(batch, init=init[:, np.arange(batch.field_count) % init.shape[1]])
    # Only the general chain keeps the initial magnitudes, which a run of 0 sweeps returns.
    chain = (_get_chain_type(batch.law, method) if sweeps else GibbsChain)(batch, draw_key(rng))
    chain.advance(sweeps)
    chain.read_values(values)
    return _SamplerPlan(method, sweeps)

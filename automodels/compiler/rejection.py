"""Rejection samplers, written as the PyTensor graph of one attempt and run in batches.

A caller fills the parameter rows of a work array and calls `draw_block`. The fast block function
attempts every draw. Rejected draws are queued until they fill a block for the complete function,
which starts from the same noise and retries until all are accepted.
"""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from numba import njit

from automodels.compiler.codegen import (
    BLOCK_SIZE,
    ROW_STRIDE,
    call_block,
    load_columns,
    pad_to_vectors,
)
from automodels.compiler.elementwise import ElementwiseFunction
from automodels.compiler.intrinsics import list_nans
from automodels.compiler.noise import BranchScope, Noise, NoiseKind
from automodels.compiler.precision import use_float64
from automodels.compiler.rng import (
    fill_coarse,
    fill_normals,
    random_bits,
    random_coarse,
    random_stream,
    random_uniform,
    skip_ahead,
)
from automodels.exceptions import InputError
from automodels.utils.kernel_cache import jit_with_cache

MAX_ATTEMPTS = 20_000
_PROBE_COLUMN_COUNT = 61
# Above this fraction, deferring draws costs more than computing their branch at every site.
_MAX_DEFERRED_FRACTION = 0.2

type _AttemptBuilder = Callable[[list[Any], Any, Noise], tuple[list[Any], Any]]


class _Attempt(ElementwiseFunction):
    """One attempt at a draw, which also rejects a draw that needs a branch outside `scope`."""

    @use_float64()
    def __init__(
        self,
        function: RandomFunction,
        scope: BranchScope,
        shared_inputs: tuple[int, ...] = (),
        unused_outputs: tuple[int, ...] = (),
    ) -> None:
        parameters = [pt.dscalar(f"x{index}") for index in range(function.parameter_count)]
        flag, noise = pt.dscalar("flag"), Noise(scope)
        outputs, accepted = function.build_attempt(parameters, pt.neq(flag, 0), noise)
        for index in unused_outputs:
            outputs[index] = np.float64(0)
        # A sum is finite only if all its terms are. The loop-invariant terms are added first.
        order = sorted(range(len(parameters)), key=lambda row: row not in shared_inputs)
        accepted &= abs(sum([*(parameters[row] for row in order), *outputs])) < np.inf
        for condition in noise.deferral_conditions:
            accepted = ~condition & accepted
        outputs.append(pt.switch(accepted, np.float64(0), np.float64(np.nan)))
        self._translate_graph([*parameters, flag, *noise.variables], outputs, shared_inputs)
        self.is_complete = not noise.deferral_conditions
        kinds = np.where(noise.get_usage_mask(outputs), noise.kinds, NoiseKind.UNUSED)
        self.noise_kinds = [kinds, noise.is_redrawn]


class RandomFunction:
    """A rejection sampler, defined by the graph of one attempt.

    Parameters
    ----------
    build_attempt
        Takes the list of symbolic parameters, a symbolic boolean flag that callers may set for each
        draw, and a `Noise`. Returns the list of outputs, and whether the attempt is accepted. An
        attempt with a non-finite parameter or output is always rejected.
    parameter_count
        The number of parameters.
    """

    def __init__(self, build_attempt: _AttemptBuilder, parameter_count: int) -> None:
        self.build_attempt, self.parameter_count = build_attempt, parameter_count
        self._get_sampler = cache(self._build_sampler)
        self._attempts: list[_Attempt] = []  # They keep the code at the samplers' addresses alive.

    def compile_sampler(
        self,
        parameters: np.ndarray,
        shared_inputs: tuple[int, ...] = (),
        unused_outputs: tuple[int, ...] = (),
    ) -> RejectionSampler:
        """Return a compiled sampler. The arguments affect its speed, and never its draws.

        Parameters
        ----------
        parameters
            Typical columns of parameters.
        shared_inputs
            The indices of the parameters that are equal in all columns.
        unused_outputs
            The indices of the outputs that may be left at 0.
        """
        scope = "none"
        if self._needs_rare_branch is not None and parameters.size:
            probes = parameters[:, :: 1 + parameters.shape[1] // _PROBE_COLUMN_COUNT]
            if self._needs_rare_branch(probes).mean() > _MAX_DEFERRED_FRACTION:
                scope = "parameter_only"
        return self._get_sampler(scope, shared_inputs, unused_outputs)

    def _build_sampler(self, scope: BranchScope, *indices: tuple[int, ...]) -> RejectionSampler:
        fast = _Attempt(self, scope, *indices)
        complete = fast if fast.is_complete else self._complete_attempt
        self._attempts += [fast, complete]
        addresses = fast.get_address(), complete.get_address()
        kinds = np.array([fast.noise_kinds, complete.noise_kinds], np.uint8)
        return RejectionSampler(*addresses, self.parameter_count, fast.output_count - 1, kinds)

    @cached_property
    def _complete_attempt(self) -> _Attempt:
        return _Attempt(self, "all")

    @cached_property
    def _needs_rare_branch(self) -> ElementwiseFunction | None:
        """Maps parameters to whether they alone defer a draw; None if they never do."""
        noise = Noise()

        def build_outputs(parameters: list[Any]) -> list[Any]:
            self.build_attempt(parameters, pt.as_tensor(np.array(True)), noise)
            return [pt.gt(sum(noise.parameter_only_conditions), 0)]

        function = ElementwiseFunction(build_outputs, self.parameter_count)
        return function if noise.parameter_only_conditions else None

    def draw(
        self, parameters: np.ndarray, key: int, first: int = 0, flags: np.ndarray | None = None
    ) -> tuple[np.ndarray, int]:
        """Compile a sampler for `parameters`, and return the result of its `draw`."""
        is_shared = flags is not None and parameters.shape[1] == 1
        shared_inputs = tuple(range(len(parameters))) if is_shared else ()
        return self.compile_sampler(parameters, shared_inputs).draw(parameters, key, first, flags)


# Reference counting of the arrays would take a large fraction of the time of a block.
_jit_without_refcounts = njit(
    nogil=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True
)


class RejectionSampler(NamedTuple):
    """A compiled sampler. Its work rows are parameters, flag, noise, outputs and status.

    The status is NaN where an attempt is rejected.

    Attributes
    ----------
    fast_address, complete_address
        The addresses of the block functions; equal if no branch is rare.
    noise_kinds
        Shape (2 functions, 2, noise count): the `NoiseKind`, and whether the noise is redrawn.
    """

    fast_address: int
    complete_address: int
    parameter_count: int
    output_count: int
    noise_kinds: np.ndarray

    def draw(
        self, parameters: np.ndarray, key: Any, first: int = 0, flags: np.ndarray | None = None
    ) -> tuple[np.ndarray, int]:
        """Draw once per column of `parameters`, or per flag if the flags share a single column.

        Returns the outputs (output_count, n), and the index of a draw that failed, or -1.
        Draw i depends only on the 64-bit `key`, ``first + i``, its parameters and its flag.
        """
        size = parameters.shape[1] if flags is None else len(flags)
        if parameters.shape[1] not in (1, size):
            message = f"there are {parameters.shape[1]} parameter columns for {size} draws"
            raise InputError(message, "shape_mismatch", expected=size, actual=parameters.shape[1])
        outputs = np.empty((self.output_count, size))
        failed = _draw_columns(
            self,
            np.ascontiguousarray(parameters, np.float64),
            np.empty(0, bool) if flags is None else np.ascontiguousarray(flags, bool),
            np.uint64(int(key) % 2**64),
            first,
            outputs,
        )
        return outputs, failed


class Workspace(NamedTuple):
    """The work rows, the queue of rejected draws with their inputs, and scratch arrays."""

    work: np.ndarray
    queue_size: np.ndarray
    queued_columns: np.ndarray
    queued_inputs: np.ndarray
    bits: np.ndarray
    rejected: np.ndarray


@jit_with_cache(nogil=True)
def allocate_workspace(sampler: RejectionSampler) -> Workspace:
    """Return a workspace whose parameter and flag rows are 0; only the caller writes them."""
    input_count = sampler.parameter_count + 1
    row_count = input_count + sampler.noise_kinds.shape[2] + sampler.output_count + 1
    buffer = np.zeros((2 * row_count + 1) * ROW_STRIDE + 8)
    start = -np.intp(buffer.ctypes.data) % 64 // 8  # Aligned to a cache line.
    return Workspace(
        buffer[start : start + 2 * row_count * ROW_STRIDE].reshape(2, row_count, ROW_STRIDE),
        np.zeros(1, np.intp),
        np.zeros(2 * ROW_STRIDE, np.intp),
        np.empty((input_count, 2 * ROW_STRIDE)),
        buffer[-ROW_STRIDE - 8 + start :].view(np.uint64),
        np.empty(ROW_STRIDE, np.intp),
    )


@_jit_without_refcounts
def _fill_noise(
    space: Workspace,
    rows: np.ndarray,
    kinds: np.ndarray,
    key: np.uint64,
    attempt: int,
    first: int,
    columns: np.ndarray | None,
    count: int,
) -> None:
    """Fill the rows with the noise of an attempt at ``first + columns``, or from `first` on."""
    for slot in range(kinds.shape[1]):
        kind, is_redrawn = kinds[0, slot], kinds[1, slot]
        row, bits = rows[slot], space.bits
        origin = random_stream(key, attempt * is_redrawn * kinds.shape[1] + slot)
        # Incrementing the stream saves one of the three multiplications of a random number.
        stream, step = skip_ahead(origin, first), columns is None
        if kind == NoiseKind.NORMAL:
            for i in range(count):
                bits[i] = random_bits(stream, 0 if columns is None else columns[i])
                stream = skip_ahead(stream, step)
            fill_normals(row, bits, count, space.rejected)
        elif kind == NoiseKind.UNIFORM:
            for i in range(count):
                row[i] = random_uniform(stream, 0 if columns is None else columns[i])
                stream = skip_ahead(stream, step)
        elif kind == NoiseKind.COARSE:
            if columns is None:
                fill_coarse(row, origin, first, count, bits)
            else:
                for i in range(count):
                    row[i] = random_coarse(origin, first + columns[i])


@_jit_without_refcounts
def _drain_queue(
    sampler: RejectionSampler,
    space: Workspace,
    key: np.uint64,
    first: int,
    outputs: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Complete up to one block of the queued draws; return a column that failed, or -1."""
    work, rejected, input_count = space.work[1], space.rejected, sampler.parameter_count + 1
    count = min(BLOCK_SIZE, space.queue_size[0])
    space.queue_size[0] -= count
    columns = space.queued_columns[space.queue_size[0] :]
    for row in range(input_count):
        inputs = space.queued_inputs[row, space.queue_size[0] :]
        for i in range(count):
            work[row, i] = inputs[i]
    for attempt in range(np.intp(sampler.fast_address == sampler.complete_address), MAX_ATTEMPTS):
        padded, kinds = pad_to_vectors(count), sampler.noise_kinds[1]
        _fill_noise(space, work[input_count:], kinds, key, attempt, first, columns, padded)
        call_block(sampler.complete_address, work, padded)
        for index, row in enumerate(rows):
            if row >= 0:
                source, target = work[index - len(rows) - 1], outputs[row]
                for i in range(count):
                    target[columns[i]] = source[i]
        count = list_nans(work[-1], count, rejected)
        if count == 0:
            return -1
        for i in range(count):
            columns[i] = columns[rejected[i]]
            for row in range(input_count):
                work[row, i] = work[row, rejected[i]]
    return columns[0]


@_jit_without_refcounts
def draw_block(
    sampler: RejectionSampler,
    space: Workspace,
    key: np.uint64,
    first: int,
    start: int,
    stop: int,
    outputs: np.ndarray,
    rows: np.ndarray,
) -> int:
    """Draw the next block of the columns `start:stop`, at the inputs in ``space.work[0]``.

    Output j goes to row ``rows[j]`` of `outputs`, or nowhere if that is negative. The columns are
    final only after the last block. Returns a column that failed, or -1.
    """
    work, count = space.work[0], min(BLOCK_SIZE, stop - start)
    input_count = sampler.parameter_count + 1
    padded, kinds = pad_to_vectors(count), sampler.noise_kinds[0]
    _fill_noise(space, work[input_count:], kinds, key, np.intp(0), first + start, None, padded)
    call_block(sampler.fast_address, work, padded)
    # Rejected values are stored too, and overwritten later, which avoids a branch.
    for index, row in enumerate(rows):
        if row >= 0:
            source, target = work[index - len(rows) - 1], outputs[row, start:]
            for i in range(count):
                target[i] = source[i]
    for offset in space.rejected[: list_nans(work[-1], count, space.rejected)]:
        space.queued_columns[space.queue_size[0]] = start + offset
        for row in range(input_count):
            space.queued_inputs[row, space.queue_size[0]] = work[row, offset]
        space.queue_size[0] += 1
    while space.queue_size[0] >= (1 if start + count == stop else BLOCK_SIZE):
        failed = _drain_queue(sampler, space, key, first, outputs, rows)
        if failed >= 0:
            return failed
    return -1


@jit_with_cache(nogil=True)
def _draw_columns(
    sampler: RejectionSampler,
    parameters: np.ndarray,
    flags: np.ndarray,
    key: np.uint64,
    first: int,
    outputs: np.ndarray,
) -> int:
    """Implement `RejectionSampler.draw`; `flags` may be empty."""
    space, size, rows = allocate_workspace(sampler), outputs.shape[1], np.arange(len(outputs))
    work, is_shared = space.work[0], parameters.shape[1] == 1
    if is_shared:
        for row in range(len(parameters)):
            work[row, :BLOCK_SIZE] = parameters[row, 0]
    for start in range(0, size, BLOCK_SIZE):
        count = min(BLOCK_SIZE, size - start)
        if not is_shared:
            load_columns(work, parameters, start, count)
        if len(flags):
            for i in range(count):
                work[len(parameters), i] = flags[np.uintp(start + i)]
        failed = draw_block(sampler, space, key, first, start, size, outputs, rows)
        if failed >= 0:
            return failed
    return -1

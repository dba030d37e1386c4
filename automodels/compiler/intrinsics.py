"""LLVM instructions that vectorized kernels need and numba does not expose."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

inlined = njit(forceinline=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
# The number of floats that `combine_rows` computes.
LANE_COUNT = 8


@intrinsic
def where(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Select one of two floats without a branch."""
    signature = types.float64(types.boolean, types.float64, types.float64)
    return signature, lambda context, builder, signature, values: builder.select(*values)


@intrinsic(prefer_literal=True)
def allocate_on_stack(typing_context: Any, size: Any) -> Any:
    """Return a pointer to a constant number of floats on the caller's stack."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats = cgutils.alloca_once(builder, ir.DoubleType(), size=size.literal_value + 1)
        floats.align = 64
        return floats

    return types.CPointer(types.float64)(size), emit_ir


def _emit_bitcast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.bitcast(values[0], context.get_value_type(signature.return_type))


@intrinsic
def to_bits(typing_context: Any, value: Any) -> Any:
    """Reinterpret a float as a uint64."""
    return types.uint64(types.float64), _emit_bitcast


@intrinsic
def from_bits(typing_context: Any, bits: Any) -> Any:
    """Reinterpret a uint64 as a float."""
    return types.float64(types.uint64), _emit_bitcast


@intrinsic
def sum_series(typing_context: Any, x: Any, coefficients: Any) -> Any:
    """Evaluate a polynomial, constant term first, by Estrin's scheme, which has a low latency."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        double = ir.DoubleType()
        multiply_add = builder.module.declare_intrinsic(
            "llvm.fmuladd", [double], ir.FunctionType(double, [double] * 3)
        )
        power = values[0]
        terms = [builder.extract_value(values[1], index) for index in range(len(coefficients))]
        while len(terms) > 1:
            pairs = zip(terms[::2], terms[1::2], strict=False)
            unpaired = terms[len(terms) // 2 * 2 :]
            terms = [builder.call(multiply_add, [high, power, low]) for low, high in pairs]
            terms += unpaired
            power = builder.fmul(power, power)
        return terms[0]

    return types.float64(types.float64, coefficients), emit_ir


@intrinsic
def combine_rows(
    typing_context: Any, target: Any, start: Any, constant: Any, terms: Any, labels: Any, label: Any
) -> Any:
    """Compute ``constant + sum(coefficients[i] * rows[i])`` for the lanes from `start` on.

    `terms` is (coefficients, addresses of the rows, count). The sum is stored in the lanes of
    `target` whose int64 `labels` equal `label`. The vectorizer would not keep it in registers.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        floats, integers = (
            ir.VectorType(kind, LANE_COUNT) for kind in (ir.DoubleType(), ir.IntType(64))
        )

        def get_data(kind: Any, array: Any) -> Any:
            return context.make_array(kind)(context, builder, array).data

        def point_to_lanes(data: Any, vector: Any) -> Any:
            return builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())

        def broadcast_scalar(value: Any, vector: Any) -> Any:
            first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
            return builder.shuffle_vector(
                first, first, ir.VectorType(ir.IntType(32), LANE_COUNT)(None)
            )

        *arrays, count = cgutils.unpack_tuple(builder, values[3])
        coefficients, addresses = map(get_data, terms, arrays, strict=False)
        total = cgutils.alloca_once_value(builder, broadcast_scalar(values[2], floats))
        with cgutils.for_range(builder, count) as loop:
            address = builder.load(builder.gep(addresses, [loop.index]))
            row = point_to_lanes(builder.inttoptr(address, ir.DoubleType().as_pointer()), floats)
            coefficient = broadcast_scalar(
                builder.load(builder.gep(coefficients, [loop.index])), floats
            )
            product = builder.fmul(coefficient, builder.load(row, align=8))
            builder.store(builder.fadd(builder.load(total), product), total)
        lanes = builder.load(point_to_lanes(get_data(labels, values[4]), integers), align=8)
        mask = builder.icmp_signed("==", lanes, broadcast_scalar(values[5], integers))
        output = point_to_lanes(get_data(target, values[0]), floats)
        builder.store(
            builder.select(mask, builder.load(total), builder.load(output, align=8)),
            output,
            align=8,
        )
        return context.get_dummy_value()

    return types.void(target, types.intp, types.float64, terms, labels, types.int64), emit_ir


@intrinsic
def _get_nan_mask(typing_context: Any, values: Any, start: Any) -> Any:
    """Return a bit for each of the 32 floats from `start` on, set where it is NaN."""

    def emit_ir(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        data = context.make_array(values)(context, builder, operands[0]).data
        vector = ir.VectorType(ir.DoubleType(), 32)
        address = builder.bitcast(builder.gep(data, [operands[1]]), vector.as_pointer())
        floats = builder.load(address, align=8)
        mask = builder.bitcast(builder.fcmp_unordered("uno", floats, floats), ir.IntType(32))
        return builder.zext(mask, ir.IntType(64))

    return types.uint64(values, types.intp), emit_ir


@inlined
def list_nans(values: np.ndarray, count: int, indices: np.ndarray) -> int:
    """Write the indices of the NaN among the first `count` values, and return their number.

    `values` must be contiguous, and padded to a multiple of 64.
    """
    size = 0
    for start in range(0, count, 64):
        mask = _get_nan_mask(values, start) | _get_nan_mask(values, start + 32) << np.uint64(32)
        mask &= ~np.uint64(0) >> np.uint64(max(0, start + 64 - count))
        while mask:
            indices[np.uintp(size)] = start + np.intp(trailing_zeros(mask))
            size += 1
            mask &= mask - np.uint64(1)
    return size

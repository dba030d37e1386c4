"""Random numbers for numba kernels, each a pure function of a key and a position.

The draws are therefore independent of how the work is partitioned.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from automodels.compiler.intrinsics import from_bits, inlined, list_nans, to_bits
from automodels.compiler.noise import COARSE_LEVEL_COUNT
from automodels.utils.kernel_cache import jit_with_cache

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_ONE_BITS = np.float64(1).view(np.uint64)
_SIGN_BIT = np.uint64(1 << 63)


@inlined
def mix_bits(value: Any) -> Any:
    """Scramble a uint64 by one step of SplitMix64, a bijection; use it to derive keys."""
    value = np.uint64(value) + _GOLDEN_GAMMA
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@inlined
def random_stream(key: Any, index: Any) -> Any:
    """Return the uint64 that identifies stream number `index` of a key."""
    return mix_bits(mix_bits(key) + np.uint64(index) * _GOLDEN_GAMMA)


@inlined
def skip_ahead(stream: Any, count: Any) -> Any:
    """Return the stream that starts at position `count` of this one."""
    return np.uint64(stream) + np.uint64(count) * _GOLDEN_GAMMA


@inlined
def random_bits(stream: Any, counter: Any) -> Any:
    """Return the uint64 at position `counter` of a stream."""
    return mix_bits(skip_ahead(stream, counter))


@inlined
def fill_bits(bits: np.ndarray, stream: Any, first: int, count: int) -> None:
    """Write `random_bits` at `count` positions from `first` on."""
    # Incrementing the stream saves one of the three multiplications of a random number.
    stream = skip_ahead(stream, first)
    for i in range(count):
        bits[i] = random_bits(stream, 0)
        stream = skip_ahead(stream, 1)


@inlined
def random_uniform(stream: Any, counter: Any) -> float:
    """Return the number at position `counter` of a stream: 52 random bits, strictly in (0, 1)."""
    return _to_uniform(random_bits(stream, counter))


@jit_with_cache(nogil=True)
def draw_uniforms(key: np.uint64, first: int, size: int) -> np.ndarray:
    """Return `size` uniform numbers of stream 0 of `key`, from position `first` on."""
    values, stream = np.empty(size), random_stream(key, 0)
    for i in range(size):
        values[i] = random_uniform(stream, first + i)
    return values


@inlined
def _to_uniform(bits: Any) -> float:
    """Map the high 52 bits of a uint64 to a number strictly between 0 and 1."""
    return from_bits((bits >> np.uint64(12)) | _ONE_BITS) - (1.0 - 2.0**-53)


@inlined
def random_coarse(stream: Any, counter: int) -> float:
    """Return the multiple of 2**-16 in (0, 1] at position `counter`: a quarter of a uint64."""
    bits = random_bits(stream, counter >> 2) >> np.uint64(16 * (counter & 3))
    return (np.uint16(bits) + 1.0) / COARSE_LEVEL_COUNT


@inlined
def fill_coarse(values: np.ndarray, stream: Any, first: int, count: int, bits: np.ndarray) -> None:
    """Write `random_coarse` at `count` positions from `first` on, using `bits` as scratch."""
    fill_bits(bits, stream, first >> 2, count // 4 + 4)
    quarters = bits.view(np.uint16)[first & 3 :]
    for i in range(count):
        values[i] = (quarters[i] + 1.0) * (1 / COARSE_LEVEL_COUNT)


# Normal numbers, by Marsaglia and Tsang's ziggurat: layers of equal area cover exp(-x**2 / 2).

_LAYER_COUNT = 2048
_TAIL_START = 4.216370409511897  # The root at which the last layer ends at density 1.


def _build_ziggurat() -> tuple[np.ndarray, np.ndarray]:
    """Return the half-width and the lower density of each layer; layer 0 includes the tail."""
    density = math.exp(-(_TAIL_START**2) / 2)
    area = _TAIL_START * density + math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    widths, densities = [area / density, _TAIL_START], [0.0, density]
    while len(widths) < _LAYER_COUNT:
        densities.append(densities[-1] + area / widths[-1])
        widths.append(math.sqrt(-2 * math.log(densities[-1])))
    return np.array([*widths, 0.0]), np.array([*densities, 1.0])


_WIDTHS, _DENSITIES = _build_ziggurat()


@inlined
def _draw_point(bits: Any) -> tuple[Any, float]:
    """Return a layer from the low 11 bits, and a nonzero point within it from the high 52."""
    layer = bits & np.uint64(_LAYER_COUNT - 1)
    return layer, _to_uniform(bits) * _WIDTHS[layer]


@inlined
def _apply_sign(magnitude: float, bits: Any) -> float:
    """Take the sign from the one bit that `_draw_point` does not use."""
    return from_bits(to_bits(magnitude) | (bits << np.uint64(52)) & _SIGN_BIT)


@njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
def _resolve_near_edge(bits: Any) -> float:
    """Accept or redraw a point that may lie above the density; `bits` seeds further numbers."""
    layer, x = _draw_point(bits)
    counter = 0
    while x >= _WIDTHS[layer + np.uint64(1)]:
        first, second = random_uniform(bits, counter), random_uniform(bits, counter + 1)
        if layer == 0:
            excess = -math.log(first) / _TAIL_START
            if -2.0 * math.log(second) > excess * excess:
                return _apply_sign(_TAIL_START + excess, bits)
        else:
            lower, upper = _DENSITIES[layer], _DENSITIES[layer + np.uint64(1)]
            if lower + first * (upper - lower) < math.exp(-0.5 * x * x):
                break
            layer, x = _draw_point(random_bits(bits, counter + 1))
        counter += 2
    return _apply_sign(x, bits)


@intrinsic
def _draw_four_points(typing_context: Any, normals: Any, bits: Any, widths: Any, start: Any) -> Any:
    """Apply `_draw_point` and `_apply_sign` to four numbers; NaN near the layer's edge.

    LLVM would load the widths of a layer and of the next separately; here they are one load.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        double, word = ir.DoubleType(), ir.IntType(64)
        floats, words = ir.VectorType(double, 4), ir.VectorType(word, 4)
        target, source, table = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(signature.args[:3], operands, strict=False)
        )
        target, source = (builder.gep(data, [operands[3]]) for data in (target, source))

        def load_as(address: Any, kind: Any) -> Any:
            return builder.load(builder.bitcast(address, kind.as_pointer()), align=8)

        def shuffle_lanes(left: Any, right: Any, *lanes: int) -> Any:
            return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), 4)(lanes))

        pairs = []
        for lane in range(4):
            layer = builder.and_(
                load_as(builder.gep(source, [word(lane)]), word), word(_LAYER_COUNT - 1)
            )
            pairs.append(load_as(builder.gep(table, [layer]), ir.VectorType(double, 2)))
        even, odd = (shuffle_lanes(*pairs[first::2], 0, 1, 2, 3) for first in (0, 1))
        width, inner = shuffle_lanes(even, odd, 0, 4, 2, 6), shuffle_lanes(even, odd, 1, 5, 3, 7)
        raw = load_as(source, words)
        uniform = builder.or_(builder.lshr(raw, words([12] * 4)), words([int(_ONE_BITS)] * 4))
        uniform = builder.fsub(builder.bitcast(uniform, floats), floats([1.0 - 2.0**-53] * 4))
        x = builder.fmul(uniform, width)
        sign = builder.and_(builder.shl(raw, words([52] * 4)), words([int(_SIGN_BIT)] * 4))
        all_ones_near_edge = builder.sext(builder.fcmp_ordered(">=", x, inner), words)
        result = builder.or_(builder.or_(builder.bitcast(x, words), sign), all_ones_near_edge)
        builder.store(result, builder.bitcast(target, words.as_pointer()), align=8)
        return context.get_dummy_value()

    return types.void(normals, bits, widths, types.intp), emit_ir


@inlined
def fill_normals(normals: np.ndarray, bits: np.ndarray, count: int, scratch: np.ndarray) -> None:
    """Convert `count` random uint64 to standard normal numbers, never 0.

    The arrays must be contiguous, distinct, and padded to a multiple of 64.
    """
    for start in range(0, count, 4):
        _draw_four_points(normals, bits, _WIDTHS, start)
    for i in scratch[: list_nans(normals, count, scratch)]:  # One in 430.
        normals[i] = _resolve_near_edge(bits[i])

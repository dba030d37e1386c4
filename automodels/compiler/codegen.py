"""Translate an elementwise PyTensor graph into Python source, and compile it to a block function.

A block function takes a work array, whose rows are its inputs and then its outputs, and a count.
The row stride is constant, which lets LLVM vectorize the loop for any number of rows. Drivers call
a block function by address, so they are compiled once and a new graph compiles only its loop.
"""

import ctypes
import hashlib
import importlib
import math
import re
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import chain
from types import ModuleType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from scipy import special

from automodels.compiler.intrinsics import inlined
from automodels.exceptions import InputError
from automodels.utils.kernel_cache import compile_callback, jit_with_cache

# A term is a constant or the name of a variable. Booleans are named b...; the rest is float64.
type Term = float | bool | str

# The functions that generated source calls in NumPy; `special` has the same names for numba.
_NUMPY_FUNCTIONS: dict[str, Any] = {
    "np": np,
    "where": np.where,
    "log": np.log,
    "log1p": np.log1p,
    "exp": np.exp,
    "expm1": np.expm1,
    "sigmoid": special.expit,
    "softplus": lambda x: np.logaddexp(0.0, x),
    "gammaln": special.gammaln,
    "digamma": special.digamma,
    # For a negative argument, the cost of zeta is proportional to its magnitude.
    "trigamma": lambda x: special.zeta(2.0, np.where(x >= 0, x, np.nan)),
    "erfc": special.erfc,
    "erfcx": special.erfcx,
}

# Templates by the name of the scalar op's class. Binary ones also reduce over more terms.
_SUM, _PRODUCT, _DIFFERENCE, _QUOTIENT = "{0} + {1}", "{0} * {1}", "{0} - {1}", "{0} / {1}"
_NEGATIVE, _SIGMOID, _SWITCH = "-{0}", "sigmoid({0})", "where({0}, {1}, {2})"
_ARITHMETIC = {
    "Add": _SUM,
    "Mul": _PRODUCT,
    "Sub": _DIFFERENCE,
    "TrueDiv": _QUOTIENT,
    "Neg": _NEGATIVE,
    "Sigmoid": _SIGMOID,
    "Reciprocal": "1.0 / {0}",
    "Sqr": "{0} * {0}",
    "Abs": "abs({0})",
    "Sign": "where({0} > 0, 1.0, where({0} < 0, -1.0, {0}))",
    "Maximum": "where(({0} > {1}) | ({0} != {0}), {0}, {1})",
    "Minimum": "where(({0} < {1}) | ({0} != {0}), {0}, {1})",
    "Clip": "where({0} < {1}, {1}, where({0} > {2}, {2}, {0}))",
    "Log1mexp": "where({0} < -0.7, log1p(-exp({0})), log(-expm1({0})))",
    "Psi": "digamma({0})",
    "TriGamma": "trigamma({0})",
    "Pow": "np.power({0}, {1})",
}
for _name in ("Log", "Log1p", "Exp", "Expm1", "Softplus", "GammaLn", "Erfc", "Erfcx"):
    _ARITHMETIC[_name] = _name.lower() + "({0})"
for _name in ("Sqrt", "Floor", "Ceil", "Trunc", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh"):
    _ARITHMETIC[_name] = f"np.{_name.lower()}({{0}})"
_COMPARISONS = {
    "LT": "{0} < {1}",
    "GT": "{0} > {1}",
    "LE": "{0} <= {1}",
    "GE": "{0} >= {1}",
    "EQ": "{0} == {1}",
    "NEQ": "{0} != {1}",
    "IsNan": "{0} != {0}",
    "IsInf": "abs({0}) == np.inf",
}
_LOGIC = {"AND": "{0} & {1}", "OR": "{0} | {1}", "XOR": "{0} ^ {1}", "Invert": "{0} ^ True"}


class Translation:
    """Straight-line source for a graph, with constant folding and common subexpressions merged.

    Attributes
    ----------
    lines
        Assignments that read the inputs ``x0``, ``x1``, ...
    results
        An expression for each output.
    numpy_only
        The functions that the lines call and that have no numba form, by name.
    """

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self.input_count = len(inputs)
        self.numpy_only: dict[str, Callable[..., Any]] = {}
        self._names: dict[str, str] = {}
        self._steps: dict[Term, tuple[str, tuple[Term, ...]]] = {}
        input_terms: list[Term] = [f"x{index}" for index in range(len(inputs))]
        terms = list(map(self._to_float, self._translate_graph(inputs, outputs, input_terms)))
        self.results = [_format_term(term) for term in terms]
        live_terms, self.lines = set(terms), list[str]()
        for expression, name in reversed(self._names.items()):
            if name in live_terms:
                live_terms.update(self._steps[name][1])
                self.lines.insert(0, f"{name} = {expression}")

    def build_numpy_function(self) -> Callable[[np.ndarray, np.ndarray], None]:
        """Return a function that fills the rows of its second argument from those of its first."""
        body = [f"x{row} = inputs[{row}]" for row in range(self.input_count)] + self.lines
        body += [f"outputs[{row}] = {result}" for row, result in enumerate(self.results)]
        namespace = _NUMPY_FUNCTIONS | self.numpy_only
        exec("\n    ".join(["def run(inputs, outputs):", *body]), namespace)
        return np.errstate(all="ignore")(namespace["run"])

    def _translate_graph(self, inputs: Any, outputs: Any, input_terms: list[Term]) -> list[Term]:
        terms = dict(zip(inputs, input_terms, strict=True))

        def get_term(variable: Any) -> Term:
            if variable in terms:
                return terms[variable]
            if not isinstance(variable, Constant) or np.size(variable.data) != 1:
                message = f"the graph uses {variable}; it must be elementwise on scalars"
                raise InputError(message, "invalid_family", operation=str(variable))
            value = np.asarray(variable.data).item()
            return value if isinstance(value, bool) else float(value)

        for node in toposort(outputs, blockers=inputs):
            op, operands = node.op, [get_term(variable) for variable in node.inputs]
            if isinstance(op, Elemwise):
                results = [self._translate_op(op.scalar_op, operands, node.outputs[0].dtype)]
            elif isinstance(op, OpFromGraph):
                results = self._translate_graph(op.inner_inputs, op.inner_outputs, operands)
            elif isinstance(op, DimShuffle | CAReduce | ViewOp | CheckAndRaise):
                results = operands[:1]
            else:
                message = f"the graph uses {op}; it must be elementwise on scalars"
                raise InputError(message, "invalid_family", operation=str(op))
            terms.update(zip(node.outputs, results, strict=True))
        return [get_term(output) for output in outputs]

    def _translate_op(self, op: Any, operands: list[Term], dtype: str) -> Term:
        name = type(op).__name__
        if name in ("Second", "Identity"):
            return operands[-1]
        if name in _LOGIC:
            return self._emit_reduction(
                _LOGIC[name], [self._to_boolean(term) for term in operands], "b"
            )
        numbers = [self._to_float(term) for term in operands]
        if name in _COMPARISONS:
            return self._emit_step(_COMPARISONS[name], *numbers, kind="b")
        if name == "Switch":
            result = self._emit_step(_SWITCH, self._to_boolean(operands[0]), *numbers[1:])
        elif name == "Cast":
            is_integer = dtype.startswith(("int", "uint"))
            result = self._emit_step("np.trunc({0})", *numbers) if is_integer else numbers[0]
        elif name == "Pow" and isinstance(numbers[1], float) and abs(numbers[1]) in range(9):
            result = self._emit_reduction(_PRODUCT, [1.0] + numbers[:1] * int(abs(numbers[1])))
            result = result if numbers[1] >= 0 else self._emit_step(_QUOTIENT, 1.0, result)
        elif name == "PolyGamma" and numbers[0] == 1:
            result = self._emit_step(_ARITHMETIC["TriGamma"], numbers[1])
        else:
            template = _ARITHMETIC.get(name) or self._add_numpy_function(op, len(numbers))
            result = self._emit_reduction(template, numbers)
        return self._to_boolean(result) if dtype == "bool" else result

    def _add_numpy_function(self, op: Any, arity: int) -> str:
        name = f"numpy_{type(op).__name__}"
        if specification := getattr(op, "nfunc_spec", None):
            module, _, function = specification[0].rpartition(".")
            self.numpy_only[name] = getattr(importlib.import_module(module or "numpy"), function)
        else:
            self.numpy_only[name] = np.vectorize(op.impl, otypes=[float])
        return f"{name}({', '.join(f'{{{index}}}' for index in range(arity))})"

    def _to_float(self, term: Term) -> Term:
        return self._emit_step(_SWITCH, term, 1.0, 0.0) if _is_boolean(term) else term

    def _to_boolean(self, term: Term) -> Term:
        return term if _is_boolean(term) else self._emit_step("{0} != 0", term, kind="b")

    def _emit_reduction(self, template: str, terms: list[Term], kind: str = "v") -> Term:
        if "{1}" not in template or "{2}" in template:
            return self._emit_step(template, *terms, kind=kind)
        return reduce(lambda left, right: self._emit_step(template, left, right, kind=kind), terms)

    def _emit_step(self, template: str, *terms: Term, kind: str = "v") -> Term:
        if template in (_SUM, _PRODUCT):
            terms = tuple(sorted(terms, key=lambda term: (isinstance(term, str), str(term))))
        if (simplified := self._simplify_step(template, terms)) is not None:
            return simplified
        if not any(isinstance(term, str) for term in terms):
            values = {f"c{index}": np.array(term)[()] for index, term in enumerate(terms)}
            with np.errstate(all="ignore"):
                value = eval(template.format(*values), _NUMPY_FUNCTIONS | self.numpy_only | values)
            return bool(value) if kind == "b" else float(value)
        expression = template.format(*map(_format_term, terms))
        name = self._names.setdefault(expression, f"{kind}{len(self._names)}")
        self._steps[name] = (template, terms)
        return name

    def _simplify_step(self, template: str, terms: tuple[Term, ...]) -> Term | None:
        """Remove the identity operations that differentiation generates."""
        first, last = terms[0], terms[-1]
        last_template, last_terms = self._steps.get(last, ("", ()))
        if template == _SWITCH and (isinstance(first, bool) or terms[1] == last):
            return terms[1] if first else last
        if (template, first) in ((_SUM, 0), (_PRODUCT, 1)):
            return last
        if (template, first) in ((_PRODUCT, -1), (_DIFFERENCE, 0)):
            return self._emit_step(_NEGATIVE, last)
        if (template, first) == (_PRODUCT, 0) or (template, last) == (_DIFFERENCE, 0):
            return first
        if template == _NEGATIVE == last_template:
            return last_terms[0]
        if (template, first, last_template) == (_DIFFERENCE, 1, _SIGMOID):
            # The difference would round a small variance to 0.
            return self._emit_step(_SIGMOID, self._emit_step(_NEGATIVE, last_terms[0]))
        return None


def _is_boolean(term: Term) -> bool:
    return isinstance(term, bool) or (isinstance(term, str) and term.startswith("b"))


def _format_term(term: Term) -> str:
    if isinstance(term, float) and not math.isfinite(term):
        return "(-np.inf)" if term < 0 else f"np.{term}"
    return str(term)


BLOCK_SIZE = 512
ROW_STRIDE = BLOCK_SIZE + 8  # Rows exactly 4096 bytes apart would map to the same cache sets.

_MODULE_TEMPLATE = """\
from automodels.compiler.intrinsics import allocate_on_stack
from automodels.compiler.special import *


def block(work, count):
    count = min(count, {block_size})
    scratch = allocate_on_stack({scratch_size})
"""
_BLOCK_SIGNATURE = types.void(types.CPointer(types.float64), types.intp)
_SPECIAL_CALL = re.compile(r"\b(log|log1p|exp|expm1|sigmoid|softplus|\w*gamma\w*|erfcx?)\(")
_VARIABLE = re.compile(r"\b[xvb]\d+\b")
_MAX_SCRATCH_ROWS = 40  # They are on the stack, which may be small in a thread.


def _hoist_invariants(lines: list[str], shared_inputs: Sequence[int]) -> tuple[list, list]:
    """Return the lines that depend only on `shared_inputs` and so run once, and the others."""
    invariants = {f"x{row}": f"x{row} = work[{row * ROW_STRIDE}]" for row in shared_inputs}
    others = []
    for line in lines:
        name, *operands = _VARIABLE.findall(line)
        if all(operand in invariants for operand in operands):
            invariants[name] = line
        else:
            others.append(line)
    return list(invariants.values()), others


def _split_loops(lines: list[str]) -> list[list[str]]:
    """Split the lines into loops, ending one after each special function.

    One loop would be a single chain of dependent instructions, too long for the processor to
    overlap its iterations. Lines that depend on no special function go in the first loop, where
    they hide the latency of divisions and square roots.
    """
    dependents: set[str] = set()
    loops: list[list[str]] = [[], []]
    for line in lines:
        name, *operands = _VARIABLE.findall(line)
        if _SPECIAL_CALL.search(line) or dependents.intersection(operands):
            dependents.add(name)
        loops[-1 if name in dependents else 0].append(line)
        if _SPECIAL_CALL.search(line):
            loops.append([])
    return [loop for loop in loops if loop] or [[]]


def _generate_source(code: Translation, invariants: list[str], loops: list[list[str]]) -> str:
    """Return the source of the module. Values pass between loops through scratch rows."""
    slots = {f"x{row}": f"work[i + {row * ROW_STRIDE}]" for row in range(code.input_count)}
    results = enumerate(code.results, code.input_count)
    outputs = [f"work[i + {row * ROW_STRIDE}] = {result}" for row, result in results]
    body: list[str] = []
    for loop in reversed([*loops[:-1], loops[-1] + outputs]):
        assigned = [line.split(" = ")[0] for line in invariants + loop]
        loaded = sorted(set(_VARIABLE.findall(" ".join(loop))).difference(assigned))
        stores = [
            f"{slots[name]} = {name}" for name in assigned[len(invariants) :] if name in slots
        ]
        for name in loaded:
            slots.setdefault(name, f"scratch[i + {(len(slots) - code.input_count) * ROW_STRIDE}]")
        loads = [f"{name} = {slots[name]}{' != 0' * name.startswith('b')}" for name in loaded]
        body[:0] = ["for i in range(count):", *(f"    {line}" for line in loads + loop + stores)]
    if (scratch_rows := len(slots) - code.input_count) > _MAX_SCRATCH_ROWS:
        return _generate_source(code, invariants, [list(chain(*loops))])
    header = _MODULE_TEMPLATE.format(block_size=BLOCK_SIZE, scratch_size=scratch_rows * ROW_STRIDE)
    return header + "".join(f"    {line}\n" for line in invariants + body)


def compile_block(code: Translation, shared_inputs: Sequence[int]) -> Any:
    """Return a ctypes block function, whose object code is cached on disk.

    The `shared_inputs` are constant within a block, and are read from its first column.
    """
    invariants, others = _hoist_invariants(code.lines, shared_inputs)
    source = _generate_source(code, invariants, _split_loops(others))
    name = f"automodels_kernel_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
    if not hasattr(sys.modules.get(name), "callback"):
        # numba finds a cached function's module by name.
        module: Any = sys.modules.setdefault(name, ModuleType(name))
        exec(compile(source, f"<{name}>", "exec"), vars(module))
        module.callback = compile_callback(module.block, _BLOCK_SIGNATURE, error_model="numpy")
    return sys.modules[name].callback.ctypes


def wrap_numpy(run: Callable[..., None], input_count: int, output_count: int) -> Any:
    """Return a ctypes block function that calls back into ``run(inputs, outputs)``."""

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_double), ctypes.c_ssize_t)
    def run_block(pointer: Any, count: int) -> None:
        work = np.ctypeslib.as_array(pointer, (input_count + output_count, ROW_STRIDE))
        work[input_count:] = np.nan  # An exception cannot cross the driver; NaN reveals it.
        run(work[:input_count, :count], work[input_count:, :count])

    return run_block


@intrinsic
def call_block(typing_context: Any, address: Any, work: Any, count: Any) -> Any:
    """Call the block function at an address."""

    def emit_ir(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(work)(context, builder, values[1]).data
        function_type = ir.FunctionType(ir.VoidType(), [data.type, values[2].type])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), [data, values[2]])
        return context.get_dummy_value()

    return types.void(types.intp, work, types.intp), emit_ir


@inlined
def pad_to_vectors(count: int) -> int:
    """Round `count` up, so that a vectorized loop has no slow scalar remainder."""
    return (count + 15) & -16


@inlined
def load_columns(work: np.ndarray, inputs: np.ndarray, start: int, count: int) -> None:
    """Copy `count` columns of `inputs`, from `start` on, into the first rows of `work`."""
    for row in range(len(inputs)):
        for i in range(count):
            work[row, i] = inputs[row, np.uintp(start + i)]


@jit_with_cache(nogil=True)
def map_columns(address: int, inputs: np.ndarray, outputs: np.ndarray) -> None:
    """Fill `outputs` with the block function's results on the columns of `inputs`."""
    input_count, size = inputs.shape
    work = np.zeros((input_count + len(outputs), ROW_STRIDE))
    for start in range(0, size, BLOCK_SIZE):
        count = min(BLOCK_SIZE, size - start)
        load_columns(work, inputs, start, count)
        call_block(address, work, pad_to_vectors(count))
        for row in range(len(outputs)):
            for i in range(count):
                outputs[row, np.uintp(start + i)] = work[input_count + row, i]

"""Elementwise functions, written once in PyTensor and run by NumPy or as vectorized kernels."""

import ctypes
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from automodels.compiler import codegen
from automodels.compiler.precision import use_float64
from automodels.exceptions import InputError

# Below this many values NumPy takes microseconds, so compilation would only add latency.
MIN_COMPILED_SIZE = 2048

_compilation_lock = threading.Lock()


class ElementwiseFunction:
    """A function from `input_count` numbers to several, applied to each column of an array.

    Parameters
    ----------
    build_outputs
        Takes the list of symbolic scalar inputs and returns the list of symbolic outputs. It may
        use any elementwise PyTensor operation, and `pytensor.grad`.
    input_count
        The number of inputs.
    """

    @use_float64()
    def __init__(
        self, build_outputs: Callable[[list[Any]], Sequence[Any]], input_count: int
    ) -> None:
        inputs = [pt.dscalar(f"x{index}") for index in range(input_count)]
        self._translate_graph(inputs, build_outputs(inputs))

    def _translate_graph(
        self, inputs: Sequence[Any], outputs: Sequence[Any], shared_inputs: tuple[int, ...] = ()
    ) -> None:
        self.input_count, self.output_count = len(inputs), len(outputs)
        self._translation = codegen.Translation(inputs, list(map(pt.as_tensor, outputs)))
        self._run_numpy = self._translation.build_numpy_function()
        self._shared_inputs = shared_inputs
        self._kernel: Any = None

    def __call__(self, inputs: ArrayLike, compiled: bool = False) -> np.ndarray:
        """Map an array (input_count, ...) to a float64 array (output_count, ...), without warnings.

        ``compiled=True`` uses the kernel even on a small input, so that the result of a column is
        bitwise independent of the number of columns.
        """
        inputs = np.asarray(inputs, np.float64, order="C")
        if inputs.shape[:1] != (self.input_count,):
            message = f"inputs has shape {inputs.shape}; it needs {self.input_count} rows"
            raise InputError(
                message, "shape_mismatch", expected=(self.input_count,), actual=inputs.shape[:1]
            )
        columns = inputs.reshape(self.input_count, -1)
        outputs = np.empty((self.output_count, columns.shape[1]))
        if self._translation.numpy_only or (columns.shape[1] < MIN_COMPILED_SIZE and not compiled):
            self._run_numpy(columns, outputs)
        else:
            codegen.map_columns(self.get_address(), columns, outputs)
        return outputs.reshape(self.output_count, *inputs.shape[1:])

    def get_address(self) -> int:
        """Return the address of the block function, compiling or loading it on first use."""
        if self._kernel is None:
            with _compilation_lock:
                self._kernel = self._kernel or self._build_kernel()
        return ctypes.c_void_p.from_buffer(self._kernel).value or 0

    def _build_kernel(self) -> Any:
        if self._translation.numpy_only:
            return codegen.wrap_numpy(self._run_numpy, self.input_count, self.output_count)
        return codegen.compile_block(self._translation, self._shared_inputs)

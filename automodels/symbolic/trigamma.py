"""Compiled code for the trigamma function, which PyTensor would run in Python with a warning.

The gradient of a centred model with Gamma or Beta conditionals needs it.
"""

from typing import Any

import numba
import numpy as np
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key
from pytensor.scalar.math import TriGamma

from automodels.compiler.special import trigamma


@register_funcify_and_cache_key(TriGamma)
def _compile_trigamma(op: TriGamma, node: Any, **_: Any) -> tuple[Any, str]:
    result_type = np.dtype(node.outputs[0].dtype).type

    @numba.njit(error_model="numpy")
    def evaluate_trigamma(x: float) -> Any:
        if x >= 0:
            return result_type(trigamma(np.float64(x)))
        return result_type((np.pi / np.sin(np.pi * (x % 1.0))) ** 2 - trigamma(1.0 - x))

    # The cached code imports both modules by name, so the key must change if either moves.
    return evaluate_trigamma, f"{__name__} {trigamma.__module__} {node.outputs[0].dtype}"

"""PyTensor graphs whose data can be replaced after they have been compiled."""

from collections.abc import Callable, Sequence
from typing import Any, override

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Constant, equal_computations
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.traversal import graph_inputs

from automodels.compiler.numpy_op import NumPyOp
from automodels.constraints import AdmissibleSet
from automodels.constraints.backends import TENSOR
from automodels.constraints.ops import VectorPredicate
from automodels.exceptions import UnsupportedError
from automodels.symbolic.conditionals import make_graph_input


class ParameterizedGraph:
    """The graph of ``function`` on one vector of length ``size``.

    Parameters
    ----------
    convert_constants
        Also convert its constant arrays to shared variables, whose lengths may then change.

    Attributes
    ----------
    data
        The shared variables.
    """

    def __init__(
        self,
        function: Callable[[Any], Sequence[Any]],
        size: int,
        *,
        convert_constants: bool = False,
    ) -> None:
        self._vector = pt.tensor(dtype="float64", shape=(size,))
        self._outputs = list(function(self._vector))
        if convert_constants:
            constants = filter(_is_data, graph_inputs(self._outputs))
            replacements = {constant: _make_shared(constant) for constant in constants}
            rebuilt = clone_replace(self._outputs, replacements, rebuild_strict=False)
            self._outputs = [
                pt.specify_shape(new, old.type.shape) if old.ndim else new
                for old, new in zip(self._outputs, rebuilt, strict=True)
            ]
        self.data = [x for x in graph_inputs(self._outputs) if isinstance(x, SharedVariable)]

    def __call__(self, vectors: Any, data: Sequence[Any] = ()) -> list[Any]:
        """Return the outputs at ``vectors`` (..., p). ``data`` replaces the shared variables."""
        replacements = dict(zip(self.data, data, strict=False))
        return vectorize_graph(self._outputs, {self._vector: vectors} | replacements)

    def is_compatible(self, other: ParameterizedGraph) -> bool:
        """Return whether the two graphs differ only in the values of their data."""
        inputs, other_inputs = [self._vector, *self.data], [other._vector, *other.data]
        if [x.type for x in inputs] != [x.type for x in other_inputs]:
            return False
        return equal_computations(self._outputs, other._outputs, inputs, other_inputs)

    def update_from(self, other: Any) -> None:
        """Take the data of a compatible graph."""
        for target, source in zip(self.data, other.data, strict=True):
            target.set_value(source.get_value(borrow=True), borrow=True)


def _is_data(variable: Any) -> bool:
    """Exclude integer scalars and vectors, which are axes, shapes and exponents."""
    if not isinstance(variable, Constant) or not isinstance(value := variable.data, np.ndarray):
        return False
    if value.dtype.kind != "f":
        return value.ndim > 1
    return value.ndim > 0 or bool(np.isfinite(value) and value % 1)


def _make_shared(constant: Any) -> Any:
    value = np.array(constant.data, order="C")
    return make_graph_input(value) if value.ndim else make_graph_input(value[None])[0]


class TransformGraph(ParameterizedGraph):
    """The graph of ``admissible_set.transform``, whose outputs are the vectors and log-Jacobians.

    Its NumPy operations read ``transform`` when they run, so `update_from` also applies to them.
    """

    def __init__(self, admissible_set: AdmissibleSet) -> None:
        self.transform = transform = admissible_set.transform
        self._gauge_op, structure = _Gauge(self), admissible_set.structure
        # The constants depend on the covariates and, through a Gaussian's eigenvalues, on the size.
        has_squares = any(family.polyhedron.root for family in structure.families)
        super().__init__(
            lambda inputs: transform.base.constrain_vectors(inputs, TENSOR),
            admissible_set.size,
            convert_constants=has_squares or bool(structure.columns),
        )

    @override
    def __call__(self, vectors: Any, data: Sequence[Any] = ()) -> list[Any]:
        vectors, log_jacobian = super().__call__(vectors, data)
        if self.transform.scaled_mask.any():
            gauge, _ = self._gauge_op(vectors)
            vectors, log_factor = self.transform.scale_interactions(vectors, gauge, TENSOR)
            log_jacobian += log_factor
        if self.transform.needs_rejection:
            log_jacobian += pt.switch(VectorPredicate(self._is_interior)(vectors), 0.0, -np.inf)
        return [vectors, log_jacobian]

    @override
    def is_compatible(self, other: Any) -> bool:
        return (
            self.transform.needs_rejection == other.transform.needs_rejection
            and np.array_equal(self.transform.scaled_mask, other.transform.scaled_mask)
            and super().is_compatible(other)
        )

    @override
    def update_from(self, other: Any) -> None:
        super().update_from(other)
        self.transform = other.transform

    def unconstrain_values(self, vectors: np.ndarray) -> np.ndarray:
        """Invert the current transform."""
        return self.transform.unconstrain_values(vectors)

    def _is_interior(self, vectors: np.ndarray) -> np.ndarray:
        return self.transform.admissible_set.is_interior(vectors)


class _Gauge(NumPyOp):
    """Maps vectors to their gauges and the gradients of those."""

    def __init__(self, graph: TransformGraph) -> None:
        self.graph = graph

    @override
    def get_output_types(self, *inputs: Any) -> Sequence[Callable[[], Any]]:
        return pt.TensorType("float64", inputs[0].type.shape[:-1]), inputs[0].type

    @override
    @np.errstate(all="ignore")
    def compute_outputs(self, *inputs: np.ndarray) -> Sequence[np.ndarray]:
        transform = self.graph.transform
        gradients = np.apply_along_axis(transform.compute_gauge_gradient, -1, inputs[0])
        return np.asarray(transform.compute_gauge(inputs[0])), np.ascontiguousarray(gradients)

    @override
    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            raise UnsupportedError(
                "this centered model's transform has no second derivative", "unsupported_model"
            )
        return [cotangents[0][..., None] * outputs[1]]


def multiply_matrix(matrix: Any, vectors: Any) -> Any:
    """Multiply ``vectors`` by a small ``matrix``; a sum compiles much faster than a BLAS call."""
    return (matrix * vectors[..., None, :]).sum(axis=-1)

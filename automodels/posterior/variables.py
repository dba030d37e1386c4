"""The parameters as PyMC variables: one vector with the restricted prior, and its named parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from automodels.compiler.precision import use_float64
from automodels.constraints.ops import VectorMap
from automodels.exceptions import InputError
from automodels.posterior.graphs import TransformGraph, multiply_matrix
from automodels.posterior.laplace import LaplaceApproximation
from automodels.posterior.prior_draws import PriorDraw
from automodels.posterior.pseudoposterior import PseudoPosterior
from automodels.priors.defaults import compute_student_log_density
from automodels.priors.resolution import JointPrior
from automodels.specification.parameters import Parameters

VECTOR_NAME = "parameter_vector"
# In posterior standard deviations; it equals the Monte Carlo error of a mean of 400 draws.
_MAX_ROUNDING_ERROR = 0.05


class ParameterVector:
    """Adds the vector, sampled in whitened coordinates, and its parts to the enclosing model.

    The arguments of the random variable are everything that depends on the data: the default
    prior's three arrays, the Laplace approximation, and the data of the transform's graph.

    Parameters
    ----------
    value_dtype
        The dtype of the value variable, which PyMC's samplers require to be ``floatX``.
    for_freezing
        Use plain shared variables, because ``freeze_model`` converts the ``pm.Data`` arguments of
        a free variable to constants.

    Attributes
    ----------
    variable
        The random variable as float64, of shape (p,).
    parts
        The deterministic variable of each parameter name.
    """

    def __init__(
        self, posterior: PseudoPosterior, value_dtype: str, *, for_freezing: bool = False
    ) -> None:
        _check_resolution(posterior.laplace, value_dtype)
        prior, graph = posterior.prior, posterior.transform_graph
        draw_vectors = pt.vectorize(PriorDraw(prior, posterior.admissible_set), "()->(p)")
        self._inputs = [
            pytensor.shared(value, shape=value.shape)
            if for_freezing
            else pm.Data(f"{VECTOR_NAME}_{name}", value, shape=value.shape)
            for name, value in _collect_inputs(posterior).items()
        ]
        inputs = [*self._inputs, *graph.data]
        self.variable = pm.CustomDist(
            VECTOR_NAME,
            *inputs,
            # The last argument is the size.
            dist=lambda *args: draw_vectors(draw_seeds(args[-1])).astype(value_dtype),
            logp=lambda vector, *args: _build_log_prior(prior, vector, *args[:3]),
            support_point=lambda _, size, *args: _split_inputs(args)[0].mode.astype(value_dtype),
            signature=format_signature(inputs, 1),
            default_transform=_WhitenedTransform(graph),
        ).astype("float64")
        self.parts = add_parts(prior.parameters, self.variable)

    def update_from(self, posterior: PseudoPosterior) -> None:
        """Take the arrays of another posterior with compatible graphs."""
        for variable, value in zip(self._inputs, _collect_inputs(posterior).values(), strict=True):
            variable.set_value(value)


def _collect_inputs(posterior: PseudoPosterior) -> dict[str, np.ndarray]:
    defaults = posterior.prior.defaults._asdict()
    return {name: array[0] for name, array in defaults.items()} | posterior.laplace._asdict()


def _split_inputs(inputs: Sequence[Any]) -> tuple[LaplaceApproximation, Sequence[Any]]:
    """Return the Laplace approximation and the data of the transform's graph."""
    stop = 3 + len(LaplaceApproximation._fields)
    return LaplaceApproximation(*inputs[3:stop]), inputs[stop:]


def _check_resolution(laplace: LaplaceApproximation, dtype: str) -> None:
    """Raise if the rounding error of ``dtype`` at the mode is large for the posterior's width."""
    if dtype == "float64":
        return
    spacings = np.diag(np.spacing(laplace.mode.astype(dtype)).astype(float))
    error = np.linalg.norm(laplace.inverse_factor @ np.linalg.solve(laplace.jacobian, spacings))
    if error > _MAX_ROUNDING_ERROR:
        raise InputError(
            f"floatX={dtype} rounds the parameters by {error:.2g} posterior standard deviations; "
            "set floatX=float64, or call model.sample, which always uses float64",
            "invalid_argument",
            name="floatX",
            value=dtype,
        )


@use_float64()
def _build_log_prior(prior: JointPrior, vector: Any, mixing: Any, location: Any, scale: Any) -> Any:
    """Return the log prior up to a constant; the transform keeps ``vector`` admissible."""
    standardized = (multiply_matrix(mixing, vector) - location) / scale
    total = (compute_student_log_density(pt, standardized) * prior.is_default).sum(axis=-1)
    for user_prior in prior.user_priors:
        total += user_prior.log_density(vector[..., user_prior.entries]).sum(axis=-1)
    return total


class _WhitenedTransform(Transform):
    """The ``inputs`` of each method are the variable's size, its arguments and its generator."""

    name = "whitened"
    ndim_supp = 1

    def __init__(self, graph: TransformGraph) -> None:
        self.graph = graph

    @use_float64()
    def forward(self, value: Any, *inputs: Any) -> Any:
        laplace, _ = _split_inputs(inputs[1:-1])
        # Only initial points need the iterative inverse, whose graph would take a second to build.
        step = VectorMap(self.graph.unconstrain_values)(value.astype("float64")) - laplace.center
        step -= laplace.compute_shift(value, step)
        return multiply_matrix(laplace.inverse_factor, step).astype(value.dtype)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self._constrain_tensor(value, inputs)[0].astype(value.dtype)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return self._constrain_tensor(value, inputs)[1]

    @use_float64()
    def _constrain_tensor(self, white: Any, inputs: Sequence[Any]) -> tuple[Any, Any]:
        laplace, data = _split_inputs(inputs[1:-1])
        step = multiply_matrix(laplace.factor, white)
        vector, log_jacobian = self.graph(laplace.center + step, data)
        return vector + laplace.compute_shift(vector, step), log_jacobian + laplace.log_determinant


def add_parts(parameters: Parameters, vectors: Any, dims: Sequence[str] = ()) -> dict[str, Any]:
    """Add each parameter's part of ``vectors`` (*dims, p) to the enclosing model."""
    pm.modelcontext(None).add_coords(parameters.coords)
    return {
        item.name: pm.Deterministic(
            item.name, vectors[..., item.position], dims=(*dims, *filter(None, [item.dim])) or None
        )
        for item in parameters
    }


@use_float64()
def draw_seeds(size: Any) -> Any:
    """Return a random tensor of seeds for a NumPy operation."""
    return pm.Uniform.dist(0, 1 << 52, size=size)


def format_signature(inputs: Sequence[Any], output_ndim: int) -> str:
    """Return a gufunc signature in which every axis is an independent core dimension."""
    *arguments, output = (
        f"({','.join(f'n{index}_{axis}' for axis in range(ndim))})"
        for index, ndim in enumerate([*(tensor.ndim for tensor in inputs), output_ndim])
    )
    return f"{','.join(arguments)}->{output}"

"""Priors by parameter name: those of the user, completed with the defaults."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from automodels.data.model_data import ModelData
from automodels.exceptions import Argument, InputError
from automodels.optimization.objective import Derivatives
from automodels.priors.defaults import (
    DEGREES_OF_FREEDOM,
    DefaultPriors,
    build_default_priors,
    compute_student_log_density,
)
from automodels.specification.parameters import Parameter, Parameters

_RANDOM_ARGUMENT = "has a random argument; for a hierarchy use model.potential"


class Prior:
    """A prior for one name, as plain data that needs no model context.

    Parameters
    ----------
    distribution
        The name of a continuous, univariate distribution of PyMC.
    **parameters
        Its arguments. For a name with several values, each is one number for all, a list with one
        number for each, or a dict by label.

    Examples
    --------
    >>> Prior("Normal", mu=0, sigma={"horizontal": 1, "vertical": 2})
    Prior('Normal', mu=0, sigma={'horizontal': 1, 'vertical': 2})
    """

    def __init__(self, distribution: str, **parameters: Any) -> None:
        if not isinstance(distribution, str):
            message = f"a Prior takes a name such as 'Normal', not {distribution!r}"
            raise InputError(message, "invalid_prior", distribution=distribution)
        self.distribution = distribution
        self.parameters = {
            key: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            for key, value in parameters.items()
        }

    def __repr__(self) -> str:
        arguments = "".join(f", {key}={value!r}" for key, value in self.parameters.items())
        return f"Prior({self.distribution!r}{arguments})"

    def __str__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.parameters.items())
        return f"{self.distribution}({arguments})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((self.distribution, *sorted(self.parameters)))


@dataclass(frozen=True, eq=False)
class UserPrior:
    """The user's prior of one parameter; ``variable`` is a PyMC distribution of shape (size,)."""

    parameter: Parameter
    variable: Any
    text: str

    @property
    def entries(self) -> slice:
        """The parameter's entries in the vector."""
        return slice(self.parameter.start, self.parameter.start + self.parameter.size)

    def log_density(self, values: Any) -> Any:
        """Return the symbolic log density of each value."""
        import pymc as pm

        return pm.logp(self.variable, values)

    @np.errstate(all="ignore")
    def transform_bounds(self, infinite: np.ndarray) -> np.ndarray:
        """Map the ``infinite`` bounds (2, size) of the unconstrained space to the support's."""
        import pytensor.tensor as pt
        from pymc.distributions.transforms import _default_transform

        node = self.variable.owner
        if (transform := _default_transform(node.op, self.variable)) is None:
            return infinite
        return transform.backward(pt.as_tensor(infinite), *node.inputs).eval(mode="FAST_COMPILE")

    @cached_property
    def compute_derivatives(self) -> Any:
        """A function from values (G, size) to their log densities and two derivatives."""
        import pytensor
        import pytensor.tensor as pt

        values = pt.tensor(shape=(None, self.parameter.size), dtype="float64")
        outputs = [self.log_density(values)]
        for _ in range(2):
            outputs.append(pytensor.grad(outputs[-1].sum(), values, disconnected_inputs="ignore"))
        function = pytensor.function([values], outputs, mode="FAST_COMPILE")
        return np.errstate(all="ignore")(function.__call__)


@dataclass(frozen=True, eq=False)
class JointPrior:
    """The prior of G groups, not yet restricted to the admissible set. It is an `Objective`.

    Attributes
    ----------
    defaults
        The priors of the entries that ``user_priors`` do not cover.
    """

    parameters: Parameters
    defaults: DefaultPriors
    user_priors: tuple[UserPrior, ...]

    @cached_property
    def is_default(self) -> np.ndarray:
        """Which entries of the vector have their default prior."""
        is_default = np.ones(self.parameters.size, bool)
        for prior in self.user_priors:
            is_default[prior.entries] = False
        return is_default

    @cached_property
    def bounds(self) -> np.ndarray:
        """The lower and upper bounds (2, p) of the support."""
        bounds = np.full((2, self.parameters.size), [[-np.inf], [np.inf]])
        for prior in self.user_priors:
            bounds[:, prior.entries] = prior.transform_bounds(bounds[:, prior.entries].copy())
        return bounds

    def __call__(self, vectors: np.ndarray, groups: np.ndarray) -> Derivatives:
        """Differentiate the unnormalized log density; a convex term adds no information."""
        value, *derivatives = self._evaluate_terms(vectors, groups)
        gradient, curvature = (np.where(np.isfinite(array), array, 0.0) for array in derivatives)
        mixing = self.defaults.mixing[groups]
        information = mixing.mT @ (np.maximum(curvature, 0)[..., None] * mixing)
        return Derivatives(value, np.vecmat(gradient, mixing), information)

    def log_density(self, vectors: np.ndarray) -> np.ndarray:
        """Return the first group's unnormalized log density at ``vectors`` (n, p)."""
        return self._evaluate_terms(vectors, np.arange(1))[0]

    def _evaluate_terms(self, vectors: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the log density, and its gradient and curvature by the mixed entries."""
        mixing, location, scale = (array[groups] for array in self.defaults)
        standardized = (np.matvec(mixing, vectors) - location) / scale
        denominator = DEGREES_OF_FREEDOM + standardized**2
        weight = (DEGREES_OF_FREEDOM + 1) / denominator
        value = compute_student_log_density(np, standardized)
        gradient = -weight * standardized / scale
        curvature = weight * (DEGREES_OF_FREEDOM - standardized**2) / denominator / scale**2
        for prior in self.user_priors:
            index = (slice(None), prior.entries)
            value[index], gradient[index], hessian = prior.compute_derivatives(vectors[index])
            curvature[index] = -hessian
        return np.where(np.isnan(value), -np.inf, value).sum(axis=1), gradient, curvature

    def describe(self) -> list[str]:
        """Return a line ``name ~ Distribution(...)`` for each prior of the first group."""
        texts = {prior.parameter.name: prior.text for prior in self.user_priors}
        lines = []
        for parameter in self.parameters:
            if parameter.name in texts:
                lines.append(f"{parameter.name} ~ {texts[parameter.name]}")
            else:
                lines += self.defaults.describe(self.parameters, parameter)
        return lines

    def __str__(self) -> str:
        return "\n".join(self.describe())


def resolve_priors(priors: Any, model_data: ModelData, independent: np.ndarray) -> JointPrior:
    """Validate ``priors``, and add defaults scaled by the fits (G, p) of ``independent`` sites."""
    parameters, priors = model_data.structure.parameters, {} if priors is None else priors
    if not isinstance(priors, Mapping):
        message = t"{Argument('priors', repr(priors))} is invalid; it must be a dict by name"
        raise InputError(message, "invalid_prior", ["{} gives the defaults"])
    parameters.check_names(priors, complete=False)
    user_priors = tuple(
        _read_prior(parameter, priors[parameter.name])
        for parameter in parameters
        if parameter.name in priors
    )
    defaults = build_default_priors(model_data, independent)
    for prior in user_priors:
        size, start = prior.parameter.size, prior.parameter.start
        defaults.mixing[:, prior.entries] = np.eye(size, parameters.size, start)
    return JointPrior(parameters, defaults, user_priors)


def _read_prior(parameter: Parameter, prior: Any) -> UserPrior:
    import pymc as pm
    from pymc.distributions.shape_utils import change_dist_size
    from pymc.logprob.utils import ParameterValueError
    from pymc.printing import str_for_dist
    from pymc.pytensorf import rvs_in_graph

    subject, variable = f"the prior of {parameter.name!r}", prior
    if isinstance(prior, Prior):
        variable = _build_distribution(prior, parameter, subject)
    elif hasattr(prior, "create_variable"):
        with pm.Model(model=None, coords=Parameters((parameter,)).coords):
            variable = prior.create_variable(parameter.name)
    node = getattr(variable, "owner", None)
    if node is None or getattr(node.op, "ndim_supp", None) != 0 or "float" not in variable.dtype:
        raise InputError(
            f"{subject} is {prior!r}, but must be a continuous, univariate distribution, such as "
            "am.Prior('Normal', mu=0, sigma=1) or pm.Normal.dist(0, 1)",
            "invalid_prior",
            name=parameter.name,
        )
    if not isinstance(node.op, pm.SymbolicRandomVariable) and rvs_in_graph(node.inputs[1:]):
        raise InputError(f"{subject} {_RANDOM_ARGUMENT}", "invalid_prior", name=parameter.name)
    shape = tuple(variable.shape.eval(mode="FAST_COMPILE").tolist())
    if shape not in ((), (parameter.size,)):
        message = f"{subject} has shape {shape}, but there are {parameter.size} values"
        raise InputError(message, "shape_mismatch", expected=(parameter.size,), actual=shape)
    text = str_for_dist(variable) if variable is prior else str(prior)
    resized = variable if shape else change_dist_size(variable, (parameter.size,))
    user_prior = UserPrior(parameter, resized, text)
    try:
        user_prior.compute_derivatives(np.ones((1, parameter.size)))
    except ParameterValueError as error:
        message = f"{subject}, {text}, needs {str(error).splitlines()[0]}"
        raise InputError(message, "invalid_prior", name=parameter.name) from None
    return user_prior


def _build_distribution(prior: Prior, parameter: Parameter, subject: str) -> Any:
    import pymc as pm

    distribution: Any = getattr(pm, prior.distribution, None)
    if pm.Distribution not in getattr(distribution, "__mro__", ()):
        message = f"{subject} is {prior.distribution!r}, which is no distribution of PyMC"
        raise InputError(message, "invalid_prior", name=parameter.name)
    # PyMC ignores a misspelled argument.
    signature = inspect.signature(distribution.dist).parameters
    known = [name for name, slot in signature.items() if slot.kind == slot.POSITIONAL_OR_KEYWORD]
    if unknown := prior.parameters.keys() - set(known):
        message = f"{subject}, {prior}, has no argument {min(unknown)!r}; it takes {known}"
        raise InputError(message, "unknown_name", name=min(unknown), available=known)
    arguments = dict(prior.parameters)
    for key, value in arguments.items():
        if isinstance(value, Prior):
            raise InputError(f"{subject} {_RANDOM_ARGUMENT}", "invalid_prior", name=parameter.name)
        if isinstance(value, Mapping):
            if set(value) != set(parameter.labels):
                raise InputError(
                    f"{subject} has the labels {list(value)}, but needs {list(parameter.labels)}",
                    "label_mismatch",
                    expected=list(parameter.labels),
                    actual=list(value),
                )
            arguments[key] = [value[label] for label in parameter.labels]
    try:
        return distribution.dist(**{key: np.asarray(arguments[key], float) for key in arguments})
    except (TypeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        message = f"{subject}, {prior}, has wrong arguments: {cause}"
        raise InputError(message, "invalid_prior", name=parameter.name) from None

"""The base class of families: their declaration, and everything that is derived from it."""

import inspect
import math
from annotationlib import Format
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.gradient import disconnected_grad

from automodels.compiler.noise import Noise
from automodels.compiler.rng import draw_uniforms
from automodels.exceptions import InputError, UnsupportedError
from automodels.families import compiled, numerical, scales
from automodels.families.compiled import compute_dot_product
from automodels.families.support import Counts, Interval, Polyhedron
from automodels.utils.validation import validate_choice

# Up to this many values, a kernel with one unrolled term per value compiles quickly.
_MAX_UNROLLED_VALUES = 24


class _FamilyMeta(type):
    """Records the constructor arguments of a family, and validates its declaration."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        family = super().__call__(*args, **kwargs)
        call = _get_signature(family).bind(*args, **kwargs)
        call.apply_defaults()
        family.arguments = {name: _make_hashable(value) for name, value in call.arguments.items()}
        family._validate_declaration()
        return family


def _get_signature(family: Family) -> inspect.Signature:
    # A user's annotations may name types that are imported only for type checking.
    return inspect.signature(family.__init__, annotation_format=Format.FORWARDREF)  # type: ignore[misc]


def _make_hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    return tuple(map(_make_hashable, value)) if isinstance(value, list | tuple | range) else value


class Family(metaclass=_FamilyMeta):
    """An exponential family: ``log p(x) = theta . B(x) + log h(x) - psi(theta)``.

    A subclass declares the three attributes below, `statistics` and `log_partition`, and may add
    `log_base_measure`, `draw` and `infimum`. These methods are elementwise PyTensor. All others
    take NumPy arrays, in which statistics and natural parameters run along the first axis.
    Families are equal when their classes and constructor arguments are.

    Attributes
    ----------
    support : Interval or Counts
    statistic_names : tuple of str
        Plain text in x, such as ``"-x^2"``.
    polyhedron : Polyhedron
    """

    support: Interval | Counts
    statistic_names: tuple[str, ...]
    polyhedron: Polyhedron
    atoms: tuple[float, ...] = ()
    is_two_state: bool = False
    step: float | None = None  # The resolution, if the values are multiples of one.
    # If the statistics are constant on a few bins, all of base measure 1: one value per bin.
    pieces: tuple[float, ...] = ()
    arguments: dict[str, Any]  # Those of the constructor, which determine the family.

    def __init__(self) -> None:
        pass

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.arguments == other.arguments

    def __hash__(self) -> int:
        return hash((type(self), *self.arguments.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), **self.arguments), ()

    def __repr__(self) -> str:
        parameters, parts = _get_signature(self).parameters, []
        for name, value in self.arguments.items():
            if value != _make_hashable(parameters[name].default):
                text = repr(list(value) if isinstance(value, tuple) else value)
                parts.append(text if isinstance(value, Family) else f"{name}={text}")
        return f"{type(self).__name__}({', '.join(parts)})"

    # The declaration.

    def statistics(self, x: Any) -> list[Any]:
        """Return the list of statistics B(x)."""
        raise NotImplementedError

    def log_base_measure(self, x: Any) -> Any:
        """Return log h(x), by default 0."""
        return pt.zeros_like(x, dtype="float64")

    def log_partition(self, theta: Sequence[Any]) -> Any:
        """Return psi(theta). A family with finitely many values may leave it out."""
        _, statistics, base_measure = numerical.enumerate_support(self)
        columns = [pt.as_tensor(value)[..., None] for value in theta]
        terms = compute_dot_product(columns, statistics) + base_measure
        largest = disconnected_grad(terms.max(axis=-1))
        return largest + pt.log(pt.exp(terms - largest[..., None]).sum(axis=-1))

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        """Return a draw x, or ``(x, accepted)`` for one attempt of a rejection sampler.

        Optional: without it, draws come from numerical inversion.
        """
        values, log_weights = self._enumerate_log_weights(theta)
        return compiled.draw_categorical(log_weights, values, noise.uniform())

    def infimum(self, weights: Sequence[Any]) -> Any:
        """Return the infimum of ``weights . B(x)`` over the support, -inf if it has none.

        Optional: it enlarges the set of parameters that can be certified admissible.
        """
        raise UnsupportedError(f"{self!r} declares no infimum", "invalid_family", family=self)

    def under_atoms(self) -> Family:
        """Return this family with the statistics that it has inside `MixedState`."""
        return self

    # Derived members.

    @cached_property
    def measurement_scale(self) -> scales.MeasurementScale:
        """``"linear"``, ``"circular"`` or ``"nominal"``, which decides how values are summarized.

        It is circular if the statistics and the base measure have the length of the support as a
        period, and nominal if the statistics are the indicators of three or more values. A
        subclass may declare it instead.
        """
        return scales.infer_measurement_scale(self)

    @property
    def size(self) -> int:
        """The number of statistics."""
        return len(self.statistic_names)

    @property
    def factors(self) -> tuple[tuple[Family, slice], ...]:
        """The exponential families whose densities multiply to this one's, each with its rows.

        The rows index theta and the statistics. A factor after the first applies only where the
        first statistic is 1. Every family but `Hurdle` is its own single factor.
        """
        return ((self, slice(0, self.size)),)

    @property
    def is_discrete(self) -> bool:
        """Whether the values are integers."""
        return isinstance(self.support, Counts)

    @property
    def is_finite(self) -> bool:
        """Whether there are finitely many values."""
        return self.is_discrete and self.support.upper < math.inf

    @property
    def has_infimum(self) -> bool:
        """Whether `infimum` is declared."""
        return self._overrides_method("infimum")

    @property
    def has_draw(self) -> bool:
        """Whether draws come from `draw`, and not from numerical inversion."""
        return self._overrides_method("draw") or self._can_unroll

    @property
    def _can_unroll(self) -> bool:
        return self.is_discrete and self.support.upper - self.support.lower < _MAX_UNROLLED_VALUES

    @property
    def is_enumerated(self) -> bool:
        """Whether the cumulants are sums over all values or bins, instead of derivatives."""
        return bool(self.pieces) or not self._overrides_method("log_partition")

    @property
    def support_text(self) -> str:
        """The support in words, for messages."""
        return self.support.describe(*self.contains([self.support.lower, self.support.upper]))

    @cached_property
    def levels(self) -> tuple[int | None, ...]:
        """For each statistic, m if it takes only the integers 0 to m, else None."""
        if not self.is_finite:
            return (None,) * self.size
        rows = numerical.enumerate_support(self)[1]
        return tuple(int(row.max()) if (row == abs(row.round())).all() else None for row in rows)

    @property
    def unitless(self) -> tuple[bool, ...]:
        """For each statistic, whether it is independent of the units of x."""
        is_categorical = self.is_discrete or bool(self.pieces)
        return tuple(is_categorical or level is not None for level in self.levels)

    @cached_property
    def monotone(self) -> tuple[int, ...]:
        """For each statistic, +1 if it is non-decreasing in x, -1 if non-increasing, else 0."""
        rows = self.evaluate_statistics(np.union1d(self.support.grid(), self.atoms))
        steps = np.diff(rows[:, np.isfinite(rows).all(axis=0)])
        return tuple(int((row >= 0).all()) - int((row <= 0).all()) for row in steps)

    def contains(self, x: ArrayLike) -> np.ndarray:
        """Test which values are in the support; NaN and infinities are not."""
        return self.evaluate_base_measure(x) > -np.inf

    def evaluate_statistics(self, x: ArrayLike) -> np.ndarray:
        """Return the statistics (k, ...), all NaN wherever x is NaN or outside the support."""
        return compiled.get_statistics_function(self)(np.asarray(x)[None])

    def evaluate_base_measure(self, x: ArrayLike) -> np.ndarray:
        """Return log h(x), NaN wherever x is NaN or outside the support."""
        return compiled.get_base_measure_function(self)(np.asarray(x)[None])[0]

    def cumulants(self, theta: ArrayLike, order: int = 2) -> tuple[np.ndarray, ...]:
        """Return the first ``order + 1`` of psi (...), mean (k, ...) and covariance (k, k, ...).

        The mean and covariance are those of the statistics. Outside the domain psi is +inf and
        they are undefined.
        """
        theta, size = self._to_theta_array(theta), self.size
        validate_choice("order", order, (0, 1, 2))
        if self.is_enumerated:
            rows = numerical.enumerate_cumulants(self, theta, order)
        else:
            rows = compiled.get_cumulant_function(self, order)(theta)
        parts = (rows[0], rows[1 : 1 + size])
        if order < 2:
            return parts[: order + 1]
        return (*parts, rows[1 + size :].reshape(size, *theta.shape))

    def logp(self, x: ArrayLike, theta: ArrayLike) -> np.ndarray:
        """Return the log density, or the log mass at an atom or a count; -inf off the support."""
        theta, x = self.check_theta(theta), np.asarray(x, float)
        measure, (psi,) = self.evaluate_base_measure(x), self.cumulants(theta, 0)
        value = compute_dot_product(theta, self.evaluate_statistics(x)) + measure - psi
        return np.where(np.isnan(measure) & ~np.isnan(x), -np.inf, value)

    def mass(self, x: ArrayLike, theta: ArrayLike) -> np.ndarray:
        """Return P(X = x)."""
        has_mass = (self.is_discrete or bool(self.step)) | np.isin(x, self.atoms) | np.isnan(x)
        return np.exp(np.where(has_mass, self.logp(x, theta), -np.inf))

    def cdf(self, x: ArrayLike, theta: ArrayLike) -> np.ndarray:
        """Return P(X <= x)."""
        x, theta = self._broadcast_with_theta(x, theta)
        inside = np.clip(np.nan_to_num(x), self.support.lower, min(self.support.upper, 1e300))
        with np.errstate(all="ignore"):
            value = self._compute_cdf(np.floor(inside) if self.is_discrete else inside, theta)
        special_cases = [np.isnan(x), x < self.support.lower, x >= self.support.upper]
        return np.select(special_cases, [np.nan, 0.0, 1.0], np.clip(value, 0, 1))

    def quantile(self, q: ArrayLike, theta: ArrayLike) -> np.ndarray:
        """Return the smallest x of the support with P(X <= x) >= q."""
        q, theta = self._broadcast_with_theta(q, theta)
        if (invalid := q[(q < 0) | (q > 1)]).size:
            message = f"q is {invalid[0]:g}; a probability must lie in [0, 1]"
            raise InputError(message, "invalid_argument", name="q", value=invalid[0])
        lower, upper = self.support.lower, self.support.upper
        with np.errstate(all="ignore"):
            value = self._compute_quantile(np.where((q > 0) & (q < 1), q, 0.5), theta)
        special_cases = [np.isnan(q), q == 0, q == 1]
        return np.select(special_cases, [np.nan, lower, upper], np.clip(value, lower, upper))

    def mean(self, theta: ArrayLike) -> np.ndarray:
        """Return the mean of x; of angles, the circular mean of the values off the atoms."""
        theta = self.check_theta(theta)
        if self.measurement_scale == "nominal":
            message = (
                f"the values of {self!r} are labels, which have no mean; mass(label, theta) gives "
                "the probability of each"
            )
            raise InputError(message, "unsupported_model", family=self)
        if self.measurement_scale == "circular":
            return scales.to_angles(self, scales.compute_resultant(*self.exclude_atoms(theta)))
        return self._compute_mean(theta)

    def exclude_atoms(self, theta: np.ndarray) -> tuple[Family, np.ndarray]:
        """Return the family and the natural parameters of x given that it is on no atom."""
        return self, theta

    def natural(self, *args: Any, **familiar: Any) -> np.ndarray:
        """Return theta (k, ...) from the familiar parameters, by default theta1, theta2, ..."""
        names = [f"theta{index + 1}" for index in range(self.size)]
        if args or set(familiar) != set(names):
            message = f"{self!r} takes the parameters {names}, not {list(familiar)}"
            raise InputError(message, "invalid_argument", expected=names, actual=list(familiar))
        return self._stack_theta(*(familiar[name] for name in names))

    def familiar(self, theta: ArrayLike) -> dict[str, np.ndarray]:
        """Return the arguments of `natural` that give theta."""
        return {f"theta{index + 1}": row for index, row in enumerate(self.check_theta(theta))}

    def guess(self, mean_statistics: ArrayLike) -> np.ndarray:
        """Return a theta in the domain, near the one whose statistics have the given means."""
        means = self._to_theta_array(mean_statistics)
        with np.errstate(all="ignore"):
            theta = np.array(np.broadcast_arrays(means[0], *self._estimate_theta(means))[1:])
        fallback = self.polyhedron.interior_point.reshape(-1, *[1] * (means.ndim - 1))
        return np.where(self.polyhedron.in_domain(theta), theta, fallback)

    def sample(self, theta: ArrayLike, key: int, first: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Draw once for each column of theta (k, n); return x (n,) and its statistics (k, n).

        Draw i depends only on the 64-bit `key`, on ``first + i`` and on column i of `theta`.
        """
        theta = self._to_theta_array(theta)
        if theta.ndim != 2:
            message = f"theta has shape {theta.shape}; sample needs ({self.size}, n)"
            raise InputError(
                message, "shape_mismatch", expected=(self.size, "n"), actual=theta.shape
            )
        if self.has_draw:
            function = compiled.get_random_function(self)
            rows = compiled.draw_or_raise(self, function, theta, key, first)
            return rows[0], rows[1:]
        x = self.quantile(draw_uniforms(np.uint64(int(key) % 2**64), first, theta.shape[1]), theta)
        if isinstance(self.support, Interval):
            x = np.where(np.isin(x, self.atoms), x, np.clip(x, *self.support.inner))
        return x, compiled.get_statistics_function(self)(x[None], compiled=True)

    def indicator_logit(self, theta: ArrayLike) -> np.ndarray:
        """Return the log-odds that the first statistic of a two-state family is 1."""
        raise InputError(f"{self!r} is not a two-state family", "unsupported_model", family=self)

    def sample_given_indicator(
        self, indicator: ArrayLike, theta: ArrayLike, key: int, first: int = 0
    ) -> np.ndarray:
        """Draw x (n,) given a two-state family's first statistic, with theta (k, n) or (k, 1)."""
        raise InputError(f"{self!r} is not a two-state family", "unsupported_model", family=self)

    def check_theta(self, theta: ArrayLike) -> np.ndarray:
        """Return theta as an array (k, ...), or raise ValueError if it is outside the domain."""
        theta = self._to_theta_array(theta)
        for name, row, (lower, upper) in zip(
            self.statistic_names, theta, self.polyhedron.domain, strict=True
        ):
            if (is_invalid := ~((row > lower) & (row < upper))).any():
                location = f" at index {np.argwhere(is_invalid)[0].tolist()}" if row.ndim else ""
                raise InputError(
                    f"the natural parameter of {name} is {row[is_invalid][0]:g}{location}; "
                    f"{self!r} needs it in ({lower:g}, {upper:g})",
                    "inadmissible_parameters",
                    name=name,
                    value=row[is_invalid][0],
                    lower=lower,
                    upper=upper,
                )
        return theta

    # Numerical defaults, which a family with closed forms overrides. Their arguments are valid and
    # broadcast together.

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return numerical.compute_cdf(self, x, theta)

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        return numerical.compute_quantile(self, q, theta)

    def _compute_mean(self, theta: np.ndarray) -> np.ndarray:
        x = pt.dscalar("x")
        for index, statistic in enumerate(self.statistics(x)):
            if statistic is x:
                return self.cumulants(theta, 1)[1][index]
        return numerical.compute_mean(self, theta)

    def _estimate_theta(self, means: np.ndarray) -> Any:
        return self.polyhedron.interior_point

    def _draw_with_statistics(self, theta: Sequence[Any], noise: Noise) -> tuple[Any, list, Any]:
        """Return one symbolic attempt at a draw, its statistics, and whether it is accepted."""
        x, accepted = compiled.build_attempt(self, theta, noise)
        x = x if self.atoms else compiled.move_off_bounds(self, x)
        return x, self.statistics(x), accepted

    def _enumerate_log_weights(
        self, theta: Sequence[Any], size: int | None = None
    ) -> tuple[list[float], list[Any]]:
        """Return all values, or the first `size`, and their symbolic unnormalized log masses."""
        values, statistics, base_measure = numerical.enumerate_support(self, size)
        terms = zip(statistics.T, base_measure, strict=True)
        return list(values), [compute_dot_product(theta, row) + offset for row, offset in terms]

    def _overrides_method(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Family, method)

    def _validate_declaration(self) -> None:
        name = type(self).__name__
        kinds = {
            "support": ((Interval, Counts), "an Interval or Counts"),
            "statistic_names": ((tuple, list), "a tuple of strings"),
            "polyhedron": ((Polyhedron,), "a Polyhedron"),
        }
        for attribute, (kind, description) in kinds.items():
            if not isinstance(getattr(self, attribute, None), kind):
                message = f"{name} must declare {attribute} as {description}"
                raise InputError(message, "invalid_family", name=name, attribute=attribute)
        for method in ("statistics",) if self.is_finite else ("statistics", "log_partition"):
            if not self._overrides_method(method):
                message = f"{name} must declare the method {method}"
                raise InputError(message, "invalid_family", name=name, attribute=method)
        self._validate_measurement_scale()
        statistics = self.statistics(pt.dscalar("x"))
        if not isinstance(statistics, list | tuple):
            message = f"{name}.statistics must return a list, even for one statistic"
            raise InputError(message, "invalid_family", name=name, attribute="statistics")
        if not len(statistics) == len(self.polyhedron.unbounded) == self.size:
            message = (
                f"{name} has {len(statistics)} statistics, {self.size} statistic_names and a "
                f"polyhedron of dimension {len(self.polyhedron.unbounded)}; they must agree"
            )
            raise InputError(message, "invalid_family", name=name, attribute="statistics")

    def _validate_measurement_scale(self) -> None:
        # A scale that is not declared is inferred on first use, since that evaluates graphs.
        scale = vars(self).get("measurement_scale", type(self).measurement_scale)
        if isinstance(scale, cached_property | property):
            return
        is_bounded = math.isfinite(scales.get_period(self))
        is_possible = {"linear": True, "circular": is_bounded, "nominal": self.is_finite}
        if not is_possible.get(scale):
            raise InputError(
                f"{type(self).__name__} declares measurement_scale={scale!r} on {self.support}; it "
                "must be 'linear', 'circular' (on a bounded support) or 'nominal' (on finite "
                "Counts)",
                "invalid_family",
                name=type(self).__name__,
                attribute="measurement_scale",
            )

    def _to_theta_array(self, theta: ArrayLike) -> np.ndarray:
        theta = np.asarray(theta, float)
        if theta.shape[:1] != (self.size,):
            raise InputError(
                f"theta has shape {theta.shape}; {self!r} needs a first axis of length {self.size}",
                "shape_mismatch",
                expected=(self.size, *theta.shape[1:]),
                actual=theta.shape,
            )
        return theta

    def _broadcast_with_theta(
        self, values: ArrayLike, theta: ArrayLike
    ) -> tuple[np.ndarray, np.ndarray]:
        values, *rows = np.broadcast_arrays(np.asarray(values, float), *self.check_theta(theta))
        return np.asarray(values), np.array(rows)

    def _stack_theta(self, *rows: ArrayLike) -> np.ndarray:
        return self.check_theta(np.broadcast_arrays(*rows))

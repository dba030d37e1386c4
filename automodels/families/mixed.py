"""Mixed states: a family with extra point masses, which over counts is the hurdle model."""

# ruff: noqa: D102 - the methods are documented in Family

import math
import re
from collections.abc import Sequence
from functools import cache, cached_property, reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from scipy import special

from automodels.compiler.noise import Noise
from automodels.compiler.rejection import RandomFunction
from automodels.exceptions import InputError
from automodels.families import compiled, numerical, scales
from automodels.families.base import Family
from automodels.families.compiled import compute_dot_product, draw_categorical, log_sum_exp
from automodels.families.support import REAL_LINE, Interval, Polyhedron, clip_probability
from automodels.utils.validation import validate_range

_EXTRA_SERIES_TERMS = 12
_MAX_ATOM = 50  # The series of a hurdle model, and so its kernels, grow with the largest atom.


class MixedState(Family):
    """A family whose values are either one of a few atoms or a draw from a base family.

    The statistics are the indicator of being off the atoms, the indicators of the atoms after the
    first, and the base's statistics, set to 0 on the atoms. The familiar parameters are the base's
    and ``atom_probability``, which with several atoms has a first axis over them.

    Parameters
    ----------
    base
        The distribution off the atoms. Counts are renormalized without them: the hurdle model.
    atoms
        Points inside the base's support or at its bounds.
    mark_first_atom
        Give the first atom an indicator too. Without it that atom's statistics are all 0, so a
        neighbour that does not exist acts like one on the atom. The indicators then add up to 1,
        so fix one of their entries of alpha.

    Examples
    --------
    >>> from automodels.families import HalfNormal
    >>> MixedState(HalfNormal()).statistic_names
    ('1{x != 0}', '-x^2')
    """

    def __init__(
        self, base: Family, atoms: Sequence[float] = (0,), mark_first_atom: bool = False
    ) -> None:
        if not isinstance(base, Family) or base.atoms:
            message = f"base is {base!r}; it must be a family without atoms, as Gamma() is"
            raise InputError(message, "invalid_family", base=base)
        self.base, self.support = base.under_atoms(), base.support
        self.atoms, self.step = _validate_atoms(base, atoms), base.step
        self.pieces = base.pieces and self.atoms + base.pieces
        self.mark_first_atom = bool(mark_first_atom)
        self._marked_atoms = self.atoms if mark_first_atom else self.atoms[1:]
        self.n_indicators = 1 + len(self._marked_atoms)
        self.is_two_state = self.n_indicators == 1
        self.off_atom_family = (
            _OffAtomCounts(self.base, self.atoms) if self.is_discrete else self.base
        )
        self.statistic_names = self._get_statistic_names()
        self.polyhedron = _extend_polyhedron(self.base.polyhedron, self.n_indicators)

    def _get_statistic_names(self) -> tuple[str, ...]:
        points = [f"{atom:g}" for atom in self.atoms]
        condition = f"!= {points[0]}" if len(points) == 1 else f"not in {{{', '.join(points)}}}"
        names = [f"1{{x {condition}}}", *(f"1{{x = {atom:g}}}" for atom in self._marked_atoms)]
        on_atoms = self.base.evaluate_statistics(self.atoms)
        for name, values in zip(self.base.statistic_names, on_atoms, strict=True):
            is_sum = re.search(r".[-+]", re.sub(r"\(.*\)", "", name))
            factor = f"({name})" if is_sum else name
            names.append(name if (values == 0).all() else f"{factor} {names[0]}")
        return tuple(names)

    def _apply_off_atoms(self, x: Any, function: Any) -> list[Any]:
        """Apply a function of the base off the atoms only, where it and its gradient are finite."""
        is_atom, grid = _is_any_of(x, self.atoms), self.support.grid()
        values = function(pt.switch(is_atom, grid[len(grid) // 2], x))
        return [pt.switch(is_atom, 0.0, value) for value in values]

    def _split_theta(self, theta: Any) -> tuple[Any, list[Any], Any]:
        """Return the parameters of the indicator, the atoms (the first being 0), and the base."""
        theta, count = theta if isinstance(theta, np.ndarray) else list(theta), self.n_indicators
        if self.mark_first_atom:
            indicator, _, *on_atoms = (row - theta[1] for row in theta[:count])
        else:
            indicator, *on_atoms = theta[:count]
        return indicator, [0.0, *on_atoms], theta[count:]

    def _add_first_atom(self, value: Any, theta: Sequence[Any]) -> Any:
        """Add the parameter of the first atom, which `_split_theta` subtracts."""
        return value + theta[1] if self.mark_first_atom else value

    def statistics(self, x: Any) -> list[Any]:
        indicators = [~_is_any_of(x, self.atoms)]
        indicators += [_is_any_of(x, [atom]) for atom in self._marked_atoms]
        numbers = [indicator.astype("float64") for indicator in indicators]
        return numbers + self._apply_off_atoms(x, self.base.statistics)

    def log_base_measure(self, x: Any) -> Any:
        return self._apply_off_atoms(x, lambda value: [self.base.log_base_measure(value)])[0]

    def log_partition(self, theta: Sequence[Any]) -> Any:
        indicator, on_atoms, base_theta = self._split_theta(theta)
        off_atoms = indicator + self.off_atom_family.log_partition(base_theta)
        psi = pt.softplus(off_atoms) if len(on_atoms) == 1 else log_sum_exp([*on_atoms, off_atoms])
        return self._add_first_atom(psi, theta)

    def _draw_off_atoms(self, theta: Sequence[Any], noise: Noise, is_used: Any) -> tuple[Any, Any]:
        with noise.only_if(is_used):
            x, accepted = compiled.build_attempt(self.off_atom_family, theta, noise)
        x = compiled.move_off_bounds(self, x)
        # A continuous draw has just been moved off the bounds.
        bounds = () if self.is_discrete or self.step else (self.support.lower, self.support.upper)
        inner_atoms = [atom for atom in self.atoms if atom not in bounds]
        return x, (accepted & ~_is_any_of(x, inner_atoms)) if inner_atoms else accepted

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        if self.is_finite:
            return super().draw(theta, noise)
        indicator, on_atoms, base_theta = self._split_theta(theta)
        off_atoms = indicator + self.off_atom_family.log_partition(base_theta)
        # Redrawing this choice after a rejection would bias the draws towards the atoms.
        if len(self.atoms) == 1:
            atom, is_atom = np.float64(self.atoms[0]), ~noise.coin(off_atoms, redrawn=False)
        else:
            uniform = noise.uniform(redrawn=False)
            atom = draw_categorical([*on_atoms, off_atoms], np.r_[self.atoms, np.nan], uniform)
            is_atom = ~pt.isnan(atom)
        x, accepted = self._draw_off_atoms(base_theta, noise, ~is_atom)
        return pt.switch(is_atom, atom, x), is_atom | accepted

    def infimum(self, weights: Sequence[Any]) -> Any:
        indicator, on_atoms, base_weights = self._split_theta(weights)
        minimum = reduce(pt.minimum, [*on_atoms, indicator + self.base.infimum(base_weights)])
        return self._add_first_atom(minimum, weights)

    def exclude_atoms(self, theta: np.ndarray) -> tuple[Family, np.ndarray]:
        return self.off_atom_family, theta[self.n_indicators :]

    @cached_property
    def measurement_scale(self) -> scales.MeasurementScale:
        return self.base.measurement_scale

    @property
    def has_infimum(self) -> bool:
        return self.base.has_infimum

    @property
    def has_draw(self) -> bool:
        return self.off_atom_family.has_draw

    @property
    def is_enumerated(self) -> bool:
        return self.is_finite or bool(self.pieces)

    @property
    def support_text(self) -> str:
        if self.atoms == (0,) and self.base.support_text == "a non-negative number":
            return "0 or a positive number"
        added = [f"{atom:g}" for atom in self.atoms if not self.base.contains(atom)]
        return " or ".join([*added, self.base.support_text])

    @cached_property
    def levels(self) -> tuple[int | None, ...]:
        return (1,) * self.n_indicators + self.base.levels

    def indicator_logit(self, theta: ArrayLike) -> np.ndarray:
        if not self.is_two_state:
            return super().indicator_logit(theta)
        theta = self._to_theta_array(theta)
        return theta[0] + self._compute_off_atom_psi(theta[1:])

    def sample_given_indicator(
        self, indicator: ArrayLike, theta: ArrayLike, key: int, first: int = 0
    ) -> np.ndarray:
        if not self.is_two_state:
            return super().sample_given_indicator(indicator, theta, key, first)
        family, theta = self.exclude_atoms(self._to_theta_array(theta))
        indicator = np.asarray(indicator, bool)
        if self.has_draw:
            function = _get_conditional_random_function(self)
            return compiled.draw_or_raise(family, function, theta, key, first, indicator)[0]
        theta = np.broadcast_to(theta, (len(theta), len(indicator)))
        return np.where(indicator, family.sample(theta, key, first)[0], self.atoms[0])

    def natural(self, atom_probability: ArrayLike, **familiar: Any) -> np.ndarray:
        on_atoms = validate_range("atom_probability", atom_probability, 0, 1)
        on_atoms = on_atoms[None] if len(self.atoms) == 1 else on_atoms
        if on_atoms.shape[:1] != (len(self.atoms),):
            message = f"atom_probability must have a row for each of the atoms {self.atoms}"
            raise InputError(
                message, "shape_mismatch", expected=(len(self.atoms),), actual=on_atoms.shape[:1]
            )
        total = validate_range("the sum of atom_probability", on_atoms.sum(axis=0), 0, 1)
        base_theta = self.base.natural(**familiar)
        return self._stack_theta(*self._join_theta(on_atoms, 1 - total, base_theta))

    def _compute_off_atom_psi(self, base_theta: np.ndarray) -> np.ndarray:
        return self.off_atom_family.cumulants(base_theta, 0)[0]

    def _join_theta(self, on_atoms: np.ndarray, off_atoms: Any, base_theta: np.ndarray) -> list:
        """Invert `_compute_probabilities`."""
        indicator = np.log(off_atoms / on_atoms[0]) - self._compute_off_atom_psi(base_theta)
        marked = on_atoms if self.mark_first_atom else on_atoms[1:]
        return [indicator, *np.log(marked / on_atoms[0]), *base_theta]

    def _compute_probabilities(self, theta: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the probability of each atom and of none, and the parameters of the base."""
        indicator, on_atoms, base_theta = self._split_theta(theta)
        off_atoms = indicator + self._compute_off_atom_psi(base_theta)
        probabilities = special.softmax(np.broadcast_arrays(*on_atoms, off_atoms), axis=0)
        return probabilities[:-1], probabilities[-1], base_theta

    def familiar(self, theta: ArrayLike) -> dict[str, np.ndarray]:
        on_atoms, _, base_theta = self._compute_probabilities(self.check_theta(theta))
        probability = on_atoms[0] if len(self.atoms) == 1 else on_atoms
        return {"atom_probability": probability, **self.base.familiar(base_theta)}

    def _compute_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        if self.is_discrete:
            return super()._compute_cdf(x, theta)
        return self._compute_mixture_cdf(x, theta)

    def _compute_mixture_cdf(self, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
        on_atoms, off_atoms, base_theta = self._compute_probabilities(theta)
        atom_mass = compute_dot_product(on_atoms, [x >= atom for atom in self.atoms])
        return off_atoms * self.off_atom_family.cdf(x, base_theta) + atom_mass

    def _compute_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        if self.is_discrete:
            return super()._compute_quantile(q, theta)
        return self._compute_mixture_quantile(q, theta)

    def _compute_mixture_quantile(self, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
        base = self.off_atom_family
        on_atoms, off_atoms, base_theta = self._compute_probabilities(theta)
        result, atom_mass = np.full(q.shape, np.nan), np.zeros(q.shape)
        for index in np.argsort(self.atoms):
            atom, mass = self.atoms[index], on_atoms[index]
            below = off_atoms * base.cdf(atom, base_theta) if atom > self.support.lower else 0
            is_reached = np.isnan(result) & (q > below + atom_mass)
            is_passed = is_reached & (q > below + (atom_mass + mass))
            result = np.where(is_reached & ~is_passed, atom, result)
            atom_mass = atom_mass + mass * is_passed
        base_q = np.clip(np.nan_to_num((q - atom_mass) / off_atoms), 0, 1)
        x = base.quantile(base_q, base_theta)
        if isinstance(self.support, Interval):
            x = np.clip(x, *self.support.inner)
        return np.where(np.isnan(result), x, result)

    def _compute_mean(self, theta: np.ndarray) -> np.ndarray:
        on_atoms, off_atoms, base_theta = self._compute_probabilities(theta)
        base_mean = self.off_atom_family.mean(base_theta)
        return off_atoms * base_mean + compute_dot_product(on_atoms, self.atoms)

    def _estimate_theta(self, means: np.ndarray) -> Any:
        other_atoms = means[1 + self.mark_first_atom : self.n_indicators]
        on_atoms = np.array([1 - means[0] - other_atoms.sum(axis=0), *other_atoms])
        base_theta = self.base.guess(means[self.n_indicators :] / means[0])
        return self._join_theta(clip_probability(on_atoms), clip_probability(means[0]), base_theta)


class _OffAtomCounts(Family):
    """A family of counts conditioned on not being one of the `excluded` values.

    On unbounded counts its partition function is the base's minus the excluded weights. That
    cancels if they have nearly all the mass; then the first other weights are summed instead.
    """

    def __init__(self, base: Family, excluded: Sequence[float]) -> None:
        self.base, self.excluded = base, tuple(excluded)
        self.support, self.polyhedron = base.support, base.polyhedron
        self.statistic_names = base.statistic_names
        if not base.is_finite and max(excluded) > (limit := base.support.lower + _MAX_ATOM):
            message = (
                f"the atom {max(excluded):g} is too large; over {base!r} atoms go up to {limit}"
            )
            raise InputError(message, "size_limit", size=max(excluded), limit=limit)

    @cached_property
    def measurement_scale(self) -> scales.MeasurementScale:
        return self.base.measurement_scale

    @property
    def is_enumerated(self) -> bool:
        return self.is_finite

    @property
    def has_draw(self) -> bool:
        return self._can_unroll if self.is_finite else self.base.has_draw

    def statistics(self, x: Any) -> list[Any]:
        return self.base.statistics(x)

    def log_base_measure(self, x: Any) -> Any:
        return pt.switch(_is_any_of(x, self.excluded), -np.inf, self.base.log_base_measure(x))

    def _enumerate_series(self, theta: Sequence[Any]) -> tuple[list, list, list, Any]:
        """Return the first values, their log weights, the excluded ones, and a convergence test."""
        size = 2 * int(max(self.excluded) - self.support.lower + 1) + _EXTRA_SERIES_TERMS
        weights = dict(zip(*self.base._enumerate_log_weights(theta, size), strict=True))
        excluded = [weights.pop(value) for value in self.excluded if value in weights]
        terms = list(weights.values())
        has_converged = terms[-1] < reduce(pt.maximum, terms[:-1]) + math.log(1e-16)
        return list(weights), terms, excluded, has_converged

    def log_partition(self, theta: Sequence[Any]) -> Any:
        if self.is_finite:
            return super().log_partition(theta)
        _, terms, excluded, has_converged = self._enumerate_series(theta)
        psi = self.base.log_partition(theta)
        mass = pt.switch(has_converged, 0.0, sum(pt.exp(weight - psi) for weight in excluded))
        return pt.switch(has_converged, log_sum_exp(terms), psi + pt.log1p(-mass))

    def draw(self, theta: Sequence[Any], noise: Noise) -> Any:
        if self.is_finite:
            return super().draw(theta, noise)
        values, terms, _, has_converged = self._enumerate_series(theta)
        x, accepted = compiled.build_attempt(self.base, theta, noise)
        x = pt.switch(has_converged, draw_categorical(terms, values, noise.uniform()), x)
        return x, has_converged | (accepted & ~_is_any_of(x, self.excluded))


def _is_any_of(x: Any, points: Sequence[float]) -> Any:
    return reduce(pt.or_, [pt.eq(x, np.float64(point)) for point in points])


@cache
def _get_conditional_random_function(family: MixedState) -> RandomFunction:
    """Map the parameters of the base to a draw, given the indicator as the flag."""

    def build_outputs(theta: list[Any], indicator: Any, noise: Noise) -> tuple[list[Any], Any]:
        x, accepted = family._draw_off_atoms(theta, noise, indicator)
        accepted &= family.support.includes(x) & (abs(sum(family.base.statistics(x), x)) < np.inf)
        accepted = (accepted | ~indicator) & family.base.polyhedron.in_domain(theta)
        return [pt.switch(indicator, x, np.float64(family.atoms[0]))], accepted

    return RandomFunction(build_outputs, family.base.size)


def _validate_atoms(base: Family, atoms: Any) -> tuple[float, ...]:
    points = np.asarray(atoms)
    is_numeric_list = points.ndim == 1 and points.dtype.kind in "iuf"
    if not (is_numeric_list and 0 < len(set(points)) == len(points)):
        message = f"atoms is {atoms!r}; it must be a list of distinct numbers, such as [0]"
        raise InputError(message, "invalid_argument", name="atoms", value=atoms)
    for atom in points:
        is_bound = np.isfinite(atom) and atom in (base.support.lower, base.support.upper)
        if not is_bound and not base.contains(atom):
            message = f"the atom {atom:g} lies outside the support of {base!r}, {base.support_text}"
            raise InputError(message, "invalid_family", base=base, atoms=[atom])
    if (base.step or base.pieces) and points.any():
        message = f"atoms is {atoms!r}; over {base!r} the only atom is 0"
        raise InputError(message, "invalid_family", base=base, atoms=atoms)
    if base.is_finite and len(numerical.enumerate_support(base)[0]) - len(points) <= base.size:
        message = (
            f"the atoms {points.tolist()} leave {base!r} too few values to identify its parameters"
        )
        raise InputError(message, "invalid_family", base=base, atoms=atoms)
    return tuple(map(float, points))


def _extend_polyhedron(base: Polyhedron, count: int) -> Polyhedron:
    """Prepend `count` indicators to the statistics of `base`."""
    on_atoms = np.eye(count, count + len(base.unbounded))
    on_atoms[0, 0] = 0
    off_atoms = np.pad(base.vertices, [(0, 0), (count, 0)])
    off_atoms[:, 0] = 1
    return Polyhedron(
        np.vstack([on_atoms, off_atoms]),
        [*[None] * count, *base.unbounded],
        [*[REAL_LINE] * count, *base.domain],
        root=base.root and (base.root[0] + count, base.root[1] + count),
        dominated={low + count: high + count for low, high in base.dominated.items()},
        recession=[*[0] * count, *base.recession],
    )

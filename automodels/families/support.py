"""The sets in which a family's values, statistics and parameters lie."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt

from automodels.exceptions import InputError

REAL_LINE = (-math.inf, math.inf)
POSITIVE = (0.0, math.inf)
_RAY_SIGNS = {None: 0, "up": 1, "down": -1, "both": 0}


def clip_probability(p: np.ndarray) -> np.ndarray:
    """Keep `p` away from 0 and 1, where its log-odds are infinite."""
    return np.clip(p, 1e-9, 1 - 1e-9)


@dataclass(frozen=True)
class Interval:
    """The real numbers from `lower` to `upper`.

    A finite bound is in a family's support if its statistics and base measure are finite there.
    """

    lower: float = -math.inf
    upper: float = math.inf

    def __post_init__(self) -> None:
        if not self.lower < self.upper:
            message = f"{self} is empty; lower must be below upper"
            raise InputError(message, "invalid_family", support=self)

    @property
    def inner(self) -> tuple[float, float]:
        """The smallest and largest interior numbers, excluding the subnormal ones."""
        tiny = float(np.finfo(float).tiny)
        lower = max(math.nextafter(self.lower, math.inf), self.lower + tiny)
        return lower, min(math.nextafter(self.upper, -math.inf), self.upper - tiny)

    def includes(self, x: Any) -> Any:
        """Return the symbolic test that `x` is within the finite bounds."""
        inside = pt.as_tensor(np.array(True))
        if math.isfinite(self.lower):
            inside &= x >= np.float64(self.lower)
        if math.isfinite(self.upper):
            inside &= x <= np.float64(self.upper)
        return inside

    def from_line(self, t: Any) -> tuple[Any, Any]:
        """Map a symbolic real number smoothly to the interior; return it and the log-Jacobian."""
        lower, upper = np.float64(self.lower), np.float64(self.upper)
        if math.isfinite(upper - lower):
            step = (upper - lower) * pt.sigmoid(-abs(t))
            log_jacobian = np.log(upper - lower) - abs(t) - 2 * pt.softplus(-abs(t))
            return pt.switch(t < 0, lower + step, upper - step), log_jacobian
        if math.isfinite(lower):
            return lower + pt.exp(t), t
        if math.isfinite(upper):
            return upper - pt.exp(-t), -t
        return pt.sinh(t), abs(t) + pt.softplus(-2 * abs(t)) - np.log(2)

    def to_line(self, x: np.ndarray) -> np.ndarray:
        """Invert `from_line` on numbers."""
        if self.lower == -math.inf and self.upper == math.inf:
            return np.arcsinh(x)
        above = np.log(x - self.lower) if math.isfinite(self.lower) else 0.0
        return above - (np.log(self.upper - x) if math.isfinite(self.upper) else np.zeros_like(x))

    def grid(self) -> np.ndarray:
        """Return increasing interior points, spaced geometrically towards both bounds."""
        steps = np.geomspace(1e-9, 1e9, 600)
        if math.isfinite(self.upper - self.lower):
            return self.lower + (self.upper - self.lower) * steps / (1 + steps)
        if math.isfinite(self.lower):
            return self.lower + steps
        return self.upper - steps[::-1] if math.isfinite(self.upper) else np.r_[-steps[::-1], steps]

    def describe(self, has_lower: bool, has_upper: bool) -> str:
        """Describe the interval in words, given which of its bounds are included."""
        if self.upper == math.inf and self.lower == -math.inf:
            return "a finite number"
        if self.upper == math.inf and self.lower == 0:
            return "a non-negative number" if has_lower else "a positive number"
        opening, closing = "[" if has_lower else "(", "]" if has_upper else ")"
        return f"a number in {opening}{self.lower:g}, {self.upper:g}{closing}"


@dataclass(frozen=True)
class Counts:
    """The integers from `lower` to `upper`, both included; `upper` may be infinite."""

    lower: int = 0
    upper: float = math.inf

    def __post_init__(self) -> None:
        are_integers = self.lower % 1 == 0 and (self.upper == math.inf or self.upper % 1 == 0)
        if not (are_integers and self.lower < self.upper):
            message = f"{self} is not valid; it needs integers with lower below upper"
            raise InputError(message, "invalid_family", support=self)

    def includes(self, x: Any) -> Any:
        """Return the symbolic test that `x` is one of the integers."""
        return Interval(self.lower, self.upper).includes(x) & pt.eq(x, pt.floor(x))

    def grid(self) -> np.ndarray:
        """Return the integers, or the first thousand if `upper` is infinite."""
        stop = self.lower + 1000 if self.upper == math.inf else self.upper + 1
        return np.arange(self.lower, stop, dtype=float)

    def describe(self, has_lower: bool, has_upper: bool) -> str:
        """Describe the integers in words."""
        if self.upper == self.lower + 1:
            return f"{self.lower} or {int(self.upper)}"
        if self.upper == math.inf:
            return f"an integer of at least {self.lower}"
        return f"an integer from {self.lower} to {int(self.upper)}"


@dataclass(frozen=True, eq=False)
class Polyhedron:
    """A polyhedron that contains every value of a family's statistics, and the natural domain.

    Parameters
    ----------
    vertices
        Array (v, k). The origin is added unless a vertex and the rays reach it, since an absent
        neighbour has statistics of 0.
    unbounded
        For each statistic None, "up", "down" or "both": the polyhedron's rays along that axis.
    domain
        For each natural parameter its open range (lower, upper), with at most one finite bound.
    root
        The indices of a statistic y and of its square, which is -y^2 if that is unbounded "down"
        and y^2 if "up".
    dominated
        Maps a statistic to one that grows faster, such as x to x^2.
    recession
        For each statistic the sign of the ray along which it diverges while the others stay
        negligible, or 0 if there is none. It must be given only if a statistic other than the root
        is both dominated and unbounded both ways: it is (-1, -1) for (-x, log x).
    """

    vertices: Any
    unbounded: Sequence[str | None]
    domain: Sequence[tuple[float, float]]
    root: tuple[int, int] | None = None
    dominated: Mapping[int, int] = field(default_factory=dict)
    recession: Sequence[int] = ()

    def __post_init__(self) -> None:
        self._validate_fields()
        vertices, size = np.array(self.vertices, float), len(self.unbounded)
        has_down_ray = [side in ("down", "both") for side in self.unbounded]
        has_up_ray = [side in ("up", "both") for side in self.unbounded]
        has_ray_to_zero = np.where(vertices > 0, has_down_ray, has_up_ray)
        if not ((vertices == 0) | has_ray_to_zero).all(axis=1).any():
            vertices = np.vstack([np.zeros(size), vertices])
        vertices.flags.writeable = False
        normalized = {
            "vertices": vertices,
            "unbounded": tuple(self.unbounded),
            "domain": tuple((float(lower), float(upper)) for lower, upper in self.domain),
            "recession": tuple(self.recession) or tuple(map(self._get_ray_sign, range(size))),
        }
        for name, value in normalized.items():
            object.__setattr__(self, name, value)

    def _get_ray_sign(self, index: int) -> int:
        if index in self.dominated and self.root and index == self.root[0]:
            return 0
        if index in self.dominated and self.unbounded[index] == "both":
            message = f"statistic {index} is dominated and two-sided, so pass recession="
            raise InputError(message, "invalid_family", attribute="recession")
        return _RAY_SIGNS[self.unbounded[index]]

    def _validate_fields(self) -> None:
        size, shape = len(self.unbounded), np.shape(self.vertices)
        if any(side not in _RAY_SIGNS for side in self.unbounded):
            message = (
                f"unbounded is {self.unbounded!r}; it must list None, 'up', 'down' or 'both' "
                "for each statistic"
            )
            raise InputError(message, "invalid_family", attribute="unbounded")
        if shape[1:] != (size,) or 0 in shape or not np.isfinite(self.vertices).all():
            message = f"vertices has shape {shape}; it must be finite, of shape (v, {size})"
            raise InputError(message, "invalid_family", attribute="vertices")
        if np.shape(self.domain) != (size, 2) or not all(
            low < high and math.inf in (-low, high) for low, high in self.domain
        ):
            message = (
                f"domain is {self.domain}; it must list {size} ranges (lower, upper), "
                "each with at most one finite bound"
            )
            raise InputError(message, "invalid_family", attribute="domain")
        indices = [*(self.root or ()), *self.dominated, *self.dominated.values()]
        if any(index not in range(size) or not self.unbounded[index] for index in indices):
            message = f"root and dominated name {indices}; all must be unbounded statistics"
            raise InputError(message, "invalid_family", indices=indices)
        if self.root and self.unbounded[self.root[1]] == "both":
            message = f"root is {self.root}; the square must be unbounded 'up' or 'down'"
            raise InputError(message, "invalid_family", attribute="root")
        if len(self.recession) not in (0, size):
            message = f"recession is {self.recession}; it must have {size} signs"
            raise InputError(message, "invalid_family", attribute="recession")

    def in_domain(self, theta: Any) -> Any:
        """Test natural parameters, numeric or symbolic, against the domain; NaN is outside."""
        inside: Any = np.array(True)
        for value, (lower, upper) in zip(theta, self.domain, strict=True):
            inside = inside & (value > np.float64(lower)) & (value < np.float64(upper))
        return inside

    @property
    def interior_point(self) -> np.ndarray:
        """Natural parameters inside the domain: at distance 1 from a finite bound, or else 0."""
        return np.array(
            [
                lower + 1 if lower > -math.inf else upper - 1 if upper < math.inf else 0.0
                for lower, upper in self.domain
            ]
        )

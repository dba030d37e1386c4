"""The triangular bijection from unconstrained space onto the interior of a convex set.

Bounded coordinates are mapped elementwise. The coordinates of inequalities without a usable
intercept go through a radial map. Last, each intercept is offset from a smoothed version of the
bound that the other coordinates imply for it. Each of the three maps is 0 at other coordinates.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from automodels.constraints.backends import NUMPY, Array, Backend
from automodels.constraints.evaluation import ConstraintSystem, Segments
from automodels.constraints.inequalities import Inequality, collect_bounds, make_bound
from automodels.specification.structure import FIXED

_INVERSION_STEP_COUNT = 12
_MIN_GAUGE = 1e-12
_MAX_CUTTING_PLANE_ITERATIONS = 500
_MIN_RELATIVE_MARGIN = 1e-7


class EmptyInteriorError(ValueError):
    """No vector satisfies all the inequalities ``args[0]`` strictly."""


class ConvexBijection:
    """The bijection for a list of concave inequalities. Raises `EmptyInteriorError`."""

    def __init__(self, inequalities: Sequence[Inequality], size: int) -> None:
        self.lower, self.upper = lower, upper = collect_bounds(inequalities, size)
        bounds = [item for item in inequalities if item.is_bound]
        if (is_empty := lower >= upper).any():
            index = is_empty.argmax()
            raise EmptyInteriorError([bound for bound in bounds if bound.parameter_mask[index]])
        joint = [item for item in inequalities if not item.is_bound]
        groups = _group_by_intercept(joint, lower, upper)
        self.intercepts = _InterceptMap(groups, size) if groups else None

        remaining = [item for item in joint if item.intercept not in groups]
        mask = np.any([np.zeros(size, bool), *(item.parameter_mask for item in remaining)], axis=0)
        remaining += [bound for bound in bounds if (bound.parameter_mask & mask).any()]
        self.radial = _RadialMap(remaining, mask) if remaining else None
        mask[list(groups)] = True
        self.intervals = _IntervalMap(lower, upper, ~mask)
        self._joint_maps: list[Any] = [part for part in (self.radial, self.intercepts) if part]

    def constrain_vectors(self, inputs: Array, backend: Backend = NUMPY) -> tuple[Array, Array]:
        """Map unconstrained ``inputs`` (..., p) into the set; also return the log-Jacobian."""
        vectors, log_jacobian = self.intervals.constrain_vectors(backend, inputs)
        for part in self._joint_maps:
            values, log_factor = part.constrain_vectors(backend, inputs, vectors)
            vectors, log_jacobian = vectors + values, log_jacobian + log_factor
        return vectors, log_jacobian

    def unconstrain_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Invert `constrain_vectors`."""
        parts = (part.unconstrain_vectors(vectors) for part in self._joint_maps)
        return sum(parts, self.intervals.unconstrain_vectors(vectors))

    def enforce_margins(self, vector: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """Return an interior point. Entries with a slack above their ``margins`` are unchanged."""
        widths = np.minimum(margins, (self.upper - self.lower) / 4)
        point = np.clip(vector, self.lower + widths, self.upper - widths)
        if radial := self.radial:
            is_near = radial.system.is_interior((point + radial.center) / 2)
            target = (point + 3 * radial.center) / 4 if is_near else radial.center
            point = np.where(radial.mask, target, point)
        if self.intercepts:
            slacks = self.intercepts.compute_slacks(point)
            targets = np.maximum(margins[self.intercepts.indices], -slacks / 10)
            point = point + np.maximum(targets - slacks, 0) @ self.intercepts.directions
        return point


class _IntervalMap:
    """The identity, exponential or logistic map on the coordinates in ``mask``."""

    def __init__(self, lower: np.ndarray, upper: np.ndarray, mask: np.ndarray) -> None:
        has_lower, has_upper = np.isfinite(lower) & mask, np.isfinite(upper) & mask
        self.is_identity = (mask & ~has_lower & ~has_upper).astype(float)
        self.signs = has_lower.astype(float) - has_upper
        self.origins = np.where(has_lower, lower, np.where(has_upper, upper, 0))
        self.widths = np.where(has_lower & has_upper, upper - lower, 0)

    def constrain_vectors(self, backend: Backend, inputs: Array) -> tuple[Array, Array]:
        vectors, logs = inputs * self.is_identity, inputs * np.abs(self.signs)
        if self.signs.any() or self.widths.any():
            vectors = vectors + self.origins + self.signs * backend.xp.exp(logs)
        if self.widths.any():
            log_fraction = -backend.apply_softplus(-inputs)
            log_complement = -backend.apply_softplus(inputs)
            vectors = vectors + self.widths * backend.xp.exp(log_fraction)
            log_widths = np.log(np.where(self.widths, self.widths, 1))
            logs = logs + (self.widths > 0) * (log_widths + log_fraction + log_complement)
        return vectors, logs.sum(axis=-1)

    def unconstrain_vectors(self, vectors: np.ndarray) -> np.ndarray:
        offsets, is_interval = vectors - self.origins, self.widths > 0
        signs = self.signs + is_interval
        distances = np.where(signs != 0, offsets * signs, 1)
        remainders = np.where(is_interval, self.widths - offsets, 1)
        return vectors * self.is_identity + np.log(distances) - np.log(remainders)


class _RadialMap:
    """``center + v (1 - exp(-g(v))) / g(v)`` on ``mask``, where g is the gauge about the center."""

    def __init__(self, inequalities: Sequence[Inequality], mask: np.ndarray) -> None:
        size = len(mask)
        center, self.scale = _find_center(inequalities, size)
        self.mask, self.center = mask.astype(float), center * mask
        self.system = ConstraintSystem([item for item in inequalities if not item.is_bound], size)
        self.inverse_limits = [1 / (limit - center) for limit in collect_bounds(inequalities, size)]

    def constrain_vectors(self, backend: Backend, inputs: Array, _: Array) -> tuple[Array, Array]:
        count, steps = self.mask.sum(), inputs * (self.scale * self.mask)
        gauge = self._compute_gauge(backend, steps)
        ratio = -backend.xp.expm1(-gauge) / gauge
        log_jacobian = (count - 1) * backend.xp.log(ratio) - gauge + count * np.log(self.scale)
        return self.center + steps * ratio, log_jacobian[..., 0]

    def unconstrain_vectors(self, vectors: np.ndarray) -> np.ndarray:
        steps = vectors * self.mask - self.center
        gauge = self._compute_gauge(NUMPY, steps)
        return steps * -np.log1p(-gauge) / (gauge * self.scale)

    def _compute_gauge(self, backend: Backend, steps: Array) -> Array:
        """Return the smallest g, of shape (..., 1), with ``center + steps / g`` in the set."""
        xp = backend.xp
        box_gauges = xp.maximum(*(steps * inverse for inverse in self.inverse_limits))
        minimum = xp.maximum(box_gauges.max(axis=-1, keepdims=True), _MIN_GAUGE)

        def compute_slack(gauge: Array, steps: Array) -> Array:
            # Every term is homogeneous, so this is g times the slack at center + steps / g.
            slacks = self.system.compute_slacks(gauge * self.center + steps, backend, gauge)
            return slacks.min(axis=-1, keepdims=True)

        def compute_odds(fraction: Array) -> Array:
            return fraction / (1 + _MIN_GAUGE - fraction)

        # The search is for the fraction in (0, 1] whose odds are g - minimum.
        (iteration_count, interval_count), upper = backend.root_search, xp.ones_like(minimum)
        for width in float(interval_count) ** -np.arange(1, iteration_count + 1):
            fractions = upper[..., None] - width * np.arange(1, interval_count)[:, None]
            gauges = minimum[..., None] + compute_odds(fractions)
            upper = upper - width * (compute_slack(gauges, steps[..., None, :]) > 0).sum(axis=-2)
        root = minimum + compute_odds(upper)
        return xp.maximum(backend.refine_root(lambda g: compute_slack(g, steps), root), minimum)


def _find_center(inequalities: Sequence[Inequality], size: int) -> tuple[np.ndarray, float]:
    """Return an interior point of small norm, and its distance from the boundary.

    Cutting planes refine a linear program for the widest margin, up to the magnitude of the
    inequalities' constants. A second program minimizes the 1-norm at half of that margin.
    """
    from scipy.optimize import linprog

    system, point = ConstraintSystem(inequalities, size), np.zeros(size)
    cuts, scale, margin = np.zeros((0, size + 1)), 0.0, 0.0
    for _ in range(_MAX_CUTTING_PLANE_ITERATIONS):
        tangents = system.compute_tangents(point)
        norms = np.linalg.norm(tangents[:, :-1], axis=1)
        if margin and (system.compute_slacks(point) > scale * margin * norms / 2).all():
            return point, scale * margin
        if (tangents[norms == 0, -1] <= 0).any():
            break
        cuts = np.concatenate([cuts, tangents[norms > 0] / norms[norms > 0, None]])
        if not scale:
            constants = np.abs(tangents[:, -1]) / np.where(norms > 0, norms, 1)
            scale = float(constants[constants > 0].min()) if constants.any() else 1.0
        normals, offsets = cuts[:, :-1], cuts[:, -1] / scale
        widest = linprog(
            np.append(np.zeros(size), -1),
            np.column_stack([-normals, np.ones(len(cuts))]),
            offsets,
            bounds=[(None, None)] * size + [(None, 1)],
        )
        if (margin := widest.x[-1] / 2) < _MIN_RELATIVE_MARGIN:
            break
        parts = linprog(np.ones(2 * size), np.hstack([-normals, normals]), offsets - margin).x
        point = scale * (parts[:size] - parts[size:])
    raise EmptyInteriorError(inequalities)


class _InterceptMap:
    """Sets each intercept to ``t + bound(t)``, where ``t = exp(input)``.

    ``bound(t)`` replaces every maximum by a soft maximum at temperature t. As t increases from 0,
    the intercept increases from the exact bound, with derivative 1 plus the sum of the entropies.
    """

    def __init__(self, groups: dict[int, list[Inequality]], size: int) -> None:
        self.system = ConstraintSystem([item for group in groups.values() for item in group], size)
        self.indices = np.array(list(groups))
        self.selection = (self.indices[:, None] == np.arange(size)).astype(float)
        signs = [group[0].form[index] for index, group in groups.items()]
        self.directions = self.selection * np.array(signs)[:, None]
        self.segments = Segments([len(group) for group in groups.values()])

    def constrain_vectors(
        self, backend: Backend, inputs: Array, others: Array
    ) -> tuple[Array, Array]:
        logs = backend.apply_matrix(self.selection, inputs)
        values, derivatives = self._compute_intercepts(backend, others, backend.xp.exp(logs))
        log_jacobian = (logs + backend.xp.log(derivatives)).sum(axis=-1)
        return backend.apply_matrix(self.directions.T, values), log_jacobian

    def unconstrain_vectors(self, vectors: np.ndarray) -> np.ndarray:
        """Solve for t. The map is convex in t, so Newton's method from the slack is monotone."""
        others, targets = vectors * (1 - self.selection.sum(axis=0)), vectors @ self.directions.T
        slacks = self.compute_slacks(vectors)
        temperatures = np.where(slacks > 0, slacks, np.nan)
        for _ in range(_INVERSION_STEP_COUNT):
            values, derivatives = self._compute_intercepts(NUMPY, others, temperatures)
            # The minimum applies only when rounding error exceeds a slack that is nearly 0.
            minimum = temperatures / derivatives / 2
            temperatures = np.maximum(temperatures - (values - targets) / derivatives, minimum)
        return np.log(temperatures) @ self.selection

    def compute_slacks(self, vectors: np.ndarray) -> np.ndarray:
        """Return the distance of each intercept from its exact bound."""
        return self.segments.compute_minimum(self.system.compute_slacks(vectors))

    def _compute_intercepts(
        self, backend: Backend, others: Array, temperatures: Array
    ) -> tuple[Array, Array]:
        repeated = backend.apply_matrix(self.segments.matrix.T, temperatures)
        slacks, rates = self.system.compute_soft_slacks(backend, others, repeated)
        if len(self.system.forms) > len(self.indices):
            slacks, rates = self.segments.compute_soft_minimum(backend, slacks, temperatures, rates)
        return temperatures - slacks, 1 + rates


def _group_by_intercept(
    inequalities: list[Inequality], lower: np.ndarray, upper: np.ndarray
) -> dict[int, list[Inequality]]:
    """Group by each parameter that is only an intercept, with one sign and no opposite bound."""
    groups = {}
    for index in sorted({item.intercept for item in inequalities} - {FIXED}):
        group = [item for item in inequalities if item.parameter_mask[index]]
        signs = {item.form[index] for item in group}
        is_intercept = all(item.intercept == index and not item.term_mask[index] for item in group)
        if not is_intercept or signs not in ({1}, {-1}):
            continue
        sign = int(signs.pop())
        limit, opposing_limit = (lower[index], upper[index])[::sign]
        if np.isfinite(opposing_limit):
            continue
        implied = [item.intercept_limit for item in group if item.intercept_limit is not None]
        if sign * limit > max((sign * value for value in implied), default=-np.inf):
            group.append(make_bound(len(lower), index, sign, limit))
        groups[index] = group
    return groups

"""Regular grids, whose size comes from the data."""

# ruff: noqa: D102 (Neighborhood documents these methods)

import functools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
import xarray as xr
from scipy import sparse

from automodels.exceptions import Argument, InputError
from automodels.graphs.base import (
    Edges,
    Neighborhood,
    NeighborSumPlan,
    Shape,
    validate_direction_name,
)
from automodels.graphs.eigenvalues import EigenvalueBound, bound_lattice_spectrum
from automodels.utils.validation import is_integer, validate_choice, validate_integer

type Offset = tuple[int, ...]

MAX_RADIUS = 10
MAX_OFFSETS = 2 * MAX_RADIUS * (MAX_RADIUS + 1)
MAX_STEP = 10_000
# The closed-form bound exceeds the largest eigenvalue by a fraction of order 1 / sites.
_MAX_SOLVED_SITE_COUNT = 1_024
BOUNDARIES = ("free", "torus", "fixed")
_NAMES: dict[Offset, str] = {
    (0, 0, 1): "horizontal",
    (0, 1, 0): "vertical",
    (0, 1, 1): "diagonal",
    (0, 1, -1): "antidiagonal",
    (1, 0, 0): "time",
}


class Lattice(Neighborhood, kind="lattice"):
    """A grid on which every site has its neighbours at the same offsets.

    Parameters
    ----------
    neighbors
        4 for the directions horizontal (0, 1) and vertical (1, 0); 8 adds diagonal (1, 1) and
        antidiagonal (1, -1).
    radius
        Instead, every site of the square window of side ``2 * radius + 1``. At most 10.
    offsets
        Instead, a list of up to 220 offsets (dy, dx) or (dt, dy, dx), or a dict that names them.
        An offset stands for its negative too, so giving both counts once. In a list it is turned
        so that its first non-zero step is positive; in a dict it keeps its sign.
    boundary
        ``"free"``: boundary sites have fewer neighbours. ``"torus"``: every axis wraps.
        ``"fixed"``: the sites within `reach` of the boundary are only conditioned on.

    Attributes
    ----------
    offsets
        One per direction: the edge from site i goes to i + offset.
    reach
        The largest absolute offset along each axis.

    Examples
    --------
    >>> Lattice(neighbors=8, boundary="torus").directions
    ('horizontal', 'vertical', 'diagonal', 'antidiagonal')
    """

    has_unit_weights = True

    def __init__(
        self,
        neighbors: int | None = 4,
        radius: int | None = None,
        offsets: Iterable[Sequence[int]] | Mapping[str, Sequence[int]] | None = None,
        boundary: str = "free",
    ) -> None:
        validate_choice("boundary", boundary, BOUNDARIES)
        if neighbors not in (4, 8, None):
            message = t"{Argument('neighbors', repr(neighbors))} must be 4 or 8"
            raise InputError(message, "invalid_neighbors", [t"for more, give {Argument('radius')}"])
        if (neighbors == 8) + (radius is not None) + (offsets is not None) > 1:
            message = t"give only one of {Argument('neighbors')}, {Argument('radius')} and offsets="
            raise InputError(message, "conflicting_arguments")
        if radius is not None:
            offsets = _list_window_offsets(radius)
        elif offsets is None:
            offsets = _list_window_offsets(1) if neighbors == 8 else [(0, 1), (1, 0)]
        named = _name_offsets(offsets)
        self.boundary = boundary
        self.directions = tuple(named)
        self.offsets = tuple(named.values())
        self.oriented = (True,) * len(named)
        self.reach = tuple(np.abs(self.offsets).max(axis=0).tolist())
        self.dims = ("time", "y", "x")[-len(self.reach) :]
        self.halo_width = self.reach[0]
        self.max_degrees = np.ones((len(named), 2))
        self._key = self.directions, self.offsets, boundary
        self._steps = np.array([_pad_to_three_axes(offset) for offset in self.offsets], np.int64)

    def __repr__(self) -> str:
        named = dict(zip(self.directions, self.offsets, strict=True))
        radius = min(max(self.reach), MAX_RADIUS)
        candidates = ({"neighbors": 4}, {"neighbors": 8}, {"radius": radius}, {"offsets": named})
        for arguments in candidates:
            if Lattice(**arguments, boundary=self.boundary) == self:  # type: ignore[arg-type]
                break
        ((name, value),) = arguments.items()
        return f"Lattice({name}={value}, boundary={self.boundary!r})"

    @property
    def description(self) -> str:
        names = ", ".join(self.directions[:5]) + (", ..." if len(self.directions) > 5 else "")
        return f"lattice, {2 * len(self.offsets)} neighbours ({names}), {self.boundary} boundary"

    def check_shape(self, shape: Shape) -> None:
        shape = tuple(shape)
        super().check_shape(shape)
        if self.boundary == "torus":
            for name, offset in zip(self.directions, self.offsets, strict=True):
                if not any(step % side for step, side in zip(offset, shape, strict=True)):
                    message = (
                        f"on a torus of shape {shape} the offset {offset} ({name}) makes each "
                        "site its own neighbour; use a larger lattice or a free boundary"
                    )
                    raise InputError(message, "invalid_graph", shape=shape, offset=offset)
        if self.boundary == "fixed" and min(self._get_interior_shape(shape)) < 1:
            message = (
                f"shape {shape} has no site inside a fixed boundary, which needs at least "
                f"{tuple(2 * depth + 1 for depth in self.reach)}"
            )
            raise InputError(message, "invalid_graph", shape=shape, reach=self.reach)

    def _get_interior_shape(self, shape: Shape) -> Shape:
        return tuple(side - 2 * depth for side, depth in zip(shape, self.reach, strict=True))

    def list_edges(self, shape: Shape) -> list[Edges]:
        self.check_shape(shape)
        return [self._list_offset_edges(offset, shape) for offset in self.offsets]

    def to_sparse(self, direction: int, shape: Shape) -> sparse.csr_array:
        self.check_shape(shape)
        source, target, weight = self._list_offset_edges(self.offsets[direction], shape)
        return sparse.csr_array((weight, (source, target)), (math.prod(map(int, shape)),) * 2)

    def _list_offset_edges(self, offset: Offset, shape: Shape) -> Edges:
        shape = tuple(map(int, shape))
        sites = np.arange(math.prod(shape)).reshape(shape)
        targets = np.roll(sites, [-step for step in offset], tuple(range(len(shape))))
        window = tuple(
            slice(None) if self.boundary == "torus" else slice(max(0, -step), max(0, size - step))
            for step, size in zip(offset, shape, strict=True)
        )
        sources = sites[window].ravel()
        return sources, targets[window].ravel(), np.ones(len(sources))

    def get_conditioning_mask(self, shape: Shape) -> np.ndarray | None:
        if self.boundary != "fixed":
            return None
        self.check_shape(shape)
        interior = np.zeros(self._get_interior_shape(shape), bool)
        return np.pad(interior, [(depth, depth) for depth in self.reach], constant_values=True)

    def compute_colors(self, shape: Shape) -> np.ndarray:
        self.check_shape(shape)
        per_axis = [self._color_axis(*pair) for pair in zip(shape, self.reach, strict=True)]
        counts = [colors.max() + 1 for colors in per_axis]
        if (np.count_nonzero(self._steps, axis=1) == 1).all():
            # Neighbours differ along one axis only, so their sums differ too: a checkerboard.
            return functools.reduce(np.add.outer, per_axis) % max(counts)
        return np.ravel_multi_index(np.ix_(*per_axis), counts)  # type: ignore[return-value]

    def _color_axis(self, side: int, reach: int) -> np.ndarray:
        """Number the positions within segments longer than `reach`, so that neighbours differ."""
        positions = np.arange(side)
        if self.boundary != "torus":
            return positions % (reach + 1)
        segment_count = max(1, side // (reach + 1))
        starts = np.arange(segment_count + 1) * side // segment_count
        return positions - np.repeat(starts[:-1], np.diff(starts))

    def spectrum(self, shape: Shape | None = None) -> list[np.ndarray]:
        if shape is not None:
            self.check_shape(shape)
            shape = self._get_interior_shape(shape) if self.boundary == "fixed" else tuple(shape)
        return bound_lattice_spectrum(np.array(self.offsets), shape, self.boundary == "torus")

    def bound_largest_eigenvalue(
        self, loadings: np.ndarray, shape: Shape | None
    ) -> EigenvalueBound:
        is_closed_form = self.boundary == "torus" or (np.abs(self.offsets).sum(axis=1) == 1).all()
        if shape is not None and not is_closed_form and math.prod(shape) <= _MAX_SOLVED_SITE_COUNT:
            return super().bound_largest_eigenvalue(loadings, shape)
        spectrum = [rows @ loadings for rows in self.spectrum(shape)]
        if loadings.shape[1] > 1:
            return spectrum
        # The curvature margin must not raise the bound above the degree.
        degree = 2 * np.abs(loadings).sum()
        extremes = sum(np.array([[rows.max()], [rows.min()]]) for rows in spectrum)
        return [np.clip(extremes, -degree, degree)]

    def _sum_terms(
        self, statistics: np.ndarray, plan: NeighborSumPlan, open_first_axis: bool
    ) -> np.ndarray:
        from automodels.graphs.kernels import sum_lattice_neighbors

        if statistics.ndim != 2 + len(self.dims):
            raise InputError(
                f"statistics of shape {statistics.shape} must be (K, fields, *shape)",
                "shape_mismatch",
                expected=("K", "fields", *self.dims),
                actual=statistics.shape,
            )
        wraps = np.array([self.boundary == "torus"] * 3)
        if open_first_axis:
            wraps[-len(self.dims)] = False
        out = np.empty((plan.output_count, *statistics.shape[1:]))
        source, target = statistics, out
        if len(self.dims) == 2:
            source, target = statistics[:, :, None], out[:, :, None]
        sum_lattice_neighbors(
            source, plan.output_count, *plan.to_arrays(), self._steps, wraps, target
        )
        return out

    def to_dataset(self) -> xr.Dataset:
        offsets = json.dumps(dict(zip(self.directions, self.offsets, strict=True)))
        return xr.Dataset(attrs={"kind": "lattice", "offsets": offsets, "boundary": self.boundary})

    @classmethod
    def _restore_instance(cls, dataset: xr.Dataset) -> Self:
        return cls(offsets=json.loads(dataset.attrs["offsets"]), boundary=dataset.attrs["boundary"])


def _pad_to_three_axes(offset: Offset) -> Offset:
    return (0, *offset)[-3:]


def _list_window_offsets(radius: int) -> list[Offset]:
    """List the forward half of a square window, nearest first."""
    radius = validate_integer("radius", radius, 1, MAX_RADIUS)
    steps = range(-radius, radius + 1)
    forward: list[Offset] = [(dy, dx) for dy in steps for dx in steps if (dy, dx) > (0, 0)]
    return sorted(forward, key=lambda step: (step[0] ** 2 + step[1] ** 2, step[0], -step[1]))


def _validate_offset(value: Sequence[int]) -> Offset:
    steps = tuple(value) if isinstance(value, Iterable) else ()
    if len(steps) not in (2, 3) or not all(map(is_integer, steps)):
        message = f"the offset {value!r} must be integers (dy, dx) or (dt, dy, dx)"
        raise InputError(message, "invalid_graph", offset=value)
    offset = tuple(map(int, steps))
    if not any(offset):
        message = f"the offset {offset} would make each site its own neighbour"
        raise InputError(message, "invalid_graph", offset=offset)
    if max(map(abs, offset)) > MAX_STEP:
        message = f"the offset {offset} has a step above the limit of {MAX_STEP:,}"
        raise InputError(message, "size_limit", size=max(map(abs, offset)), limit=MAX_STEP)
    return offset


def _name_offsets(
    offsets: Iterable[Sequence[int]] | Mapping[str, Sequence[int]],
) -> dict[str, Offset]:
    """Validate the offsets, and keep the first of those that give the same edges."""
    if not isinstance(offsets, Iterable):
        message = f"offsets={offsets!r} must be a list of offsets or a dict of them"
        raise InputError(message, "invalid_argument", name="offsets", value=offsets)
    pairs = offsets.items() if isinstance(offsets, Mapping) else ((None, o) for o in offsets)
    named: dict[Offset, tuple[str, Offset]] = {}
    for name, value in pairs:
        offset = _validate_offset(value)
        forward = max(offset, tuple(-step for step in offset))
        if name is None:
            axes = ("dt", "dy", "dx")[-len(offset) :]
            label = "_".join(f"{axis}{step}" for axis, step in zip(axes, forward, strict=True))
            named.setdefault(forward, (_NAMES.get(_pad_to_three_axes(forward), label), forward))
        else:
            named.setdefault(forward, (validate_direction_name(name), offset))
        if len(named) > MAX_OFFSETS:
            message = f"a lattice takes at most {MAX_OFFSETS} distinct offsets"
            raise InputError(message, "size_limit", size=len(named), limit=MAX_OFFSETS)
    if len({len(offset) for offset in named}) != 1:
        message = "offsets must contain at least one offset, and all of the same length"
        raise InputError(message, "invalid_graph", offsets=list(named))
    return dict(named.values())

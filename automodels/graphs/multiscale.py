"""A lattice whose sites are ordered from coarse to fine."""

import math
from collections.abc import Iterable
from itertools import product

import numpy as np

from automodels.graphs.base import Shape
from automodels.graphs.ordered import OrderedNeighborhood, ParentTable, Regimes, Slot
from automodels.utils.validation import validate_integer, validate_range

type Offsets = list[tuple[int, int, int]]

MAX_LEVELS = 16
MAX_RADIUS = 5
_DIRECTION_NAMES = {
    (0, 1): "horizontal",
    (1, 0): "vertical",
    (1, 1): "diagonal",
    (1, -1): "antidiagonal",
}

# For each phase: the parities of (row, column) of its sites, those of the sites that precede it,
# and the step between the sites of a batch. Within a phase, the sites above and to the left of a
# site precede it.
_PHASES = {
    "top": ({(0, 0), (0, 1), (1, 0), (1, 1)}, set(), 1),
    "centers": ({(1, 1)}, {(0, 0)}, 2),
    "edges": ({(0, 1), (1, 0)}, {(0, 0), (1, 1)}, 1),
}


class MultiscaleLattice(OrderedNeighborhood):
    """A two-dimensional lattice on which each site depends on earlier sites, from coarse to fine.

    Level k has every ``2**k``-th row and column. The top level is ordered row by row. Each finer
    level adds the centers of the squares of the level above, and then the midpoints of their edges.
    A site's parents are the earlier sites of its level within `radius`. Each direction acts through
    the mean of the statistics of its one or two parents; where both are beyond the boundary, the
    mean of the nearest parents replaces it.

    Parameters
    ----------
    levels
        The number of levels. Dependence reaches at least ``2**(levels - 1)`` sites. With 1, this is
        Besag's unilateral scheme.
    radius
        The largest distance to a parent, in units of the level's spacing; above 1.42.
    tied
        Share parameters between levels. By default, each level and phase has its own.
    regimes
        Triples such as ``("nearest", 0, [0.1, 0.9])``, which give a site other parameters according
        to the bin of the mean of statistic 0 over its nearest parents.
    parent_covariates
        The terms of formulas whose mean over the nearest parents has a coefficient too.
    root_class
        Give the sites without parents their own parameters.
    skip_missing
        Omit a site with a missing parent from the likelihood. If False, that parent is treated like
        one beyond the boundary, which keeps all observed sites but attenuates the estimates.

    Examples
    --------
    >>> MultiscaleLattice(levels=2).class_labels
    ('top', 'centers 0', 'edges 0')
    """

    dims = ("y", "x")

    def __init__(
        self,
        levels: int = 5,
        *,
        radius: float = 1.5,
        tied: bool = False,
        regimes: Regimes = (),
        parent_covariates: Iterable[str] = (),
        root_class: bool = False,
        skip_missing: bool = True,
    ) -> None:
        self.levels = validate_integer("levels", levels, 1, MAX_LEVELS)
        self.radius = float(validate_range("radius", radius, math.sqrt(2), MAX_RADIUS))
        self.tied, self.row_period = bool(tied), 2**self.levels
        finer_levels = reversed(range(self.levels - 1))
        self._stages = [
            (self.levels - 1, "top"),
            *product(finer_levels, ("centers", "edges")),
        ]
        labels = [
            phase if self.tied or phase == "top" else f"{phase} {level}"
            for level, phase in self._stages
        ]
        self.stage_labels = tuple(dict.fromkeys(labels))
        self._stage_classes = [self.stage_labels.index(label) for label in labels]
        reach = range(-int(self.radius), int(self.radius) + 1)
        offsets = (pair for pair in product(reach, reach) if pair > (0, 0))
        self._offsets = sorted(
            (pair for pair in offsets if math.hypot(*pair) <= self.radius),
            key=lambda pair: math.hypot(*pair),
        )
        names = [_DIRECTION_NAMES.get(pair, "dy{}_dx{}".format(*pair)) for pair in self._offsets]
        by_phase = {phase: self._list_slots(phase, names) for phase in _PHASES}
        self.slots = tuple(slot for slot, _ in by_phase["top"])
        self._parents = {phase: [pair[1] for pair in pairs] for phase, pairs in by_phase.items()}
        self._set_class_options(regimes, parent_covariates, root_class, skip_missing)

    @property
    def description(self) -> str:
        """One line for a printed model."""
        return f"multiscale lattice, {self.levels} levels, parents within {self.radius:g}"

    def _list_slots(self, phase: str, names: list[str]) -> list[tuple[Slot, Offsets]]:
        """Return each slot with its parents in `phase`, for a level of spacing 1."""
        parities, earlier, _ = _PHASES[phase]
        row, column = min(parities)
        directions = {
            name: [
                (0, dy, dx)
                for dy, dx in (offset, (-offset[0], -offset[1]))
                if (parity := ((row + dy) % 2, (column + dx) % 2)) in earlier
                or (parity in parities and (dy, dx) < (0, 0))
            ]
            for name, offset in zip(names, self._offsets, strict=True)
        }
        parents = [parent for offsets in directions.values() for parent in offsets]
        distance = min(math.hypot(*parent) for parent in parents)
        nearest = [parent for parent in parents if math.hypot(*parent) == distance]
        return [
            (Slot("nearest", None), nearest),
            *((Slot(name, "beta", 0), offsets) for name, offsets in directions.items()),
            *self._list_lagged_slots(1 + len(names), nearest, directions),
        ]

    def _list_lagged_slots(
        self, first: int, nearest: Offsets, directions: dict[str, Offsets]
    ) -> list[tuple[Slot, Offsets]]:
        """Return the slots that read earlier fields; their indices start at `first`."""
        slots = [(Slot("same site", "previous"), [(-1, 0, 0)])]
        for name, offsets in directions.items():
            slot = Slot(f"previous {name}", "previous_neighbors", first)
            slots.append((slot, [(-1, dy, dx) for _, dy, dx in offsets]))
        return slots

    def has_slot(self, stage_class: int, slot: int) -> bool:
        """Return whether the sites with ``stage_labels[stage_class]`` have parents in a slot."""
        _, phase = self._stages[self._stage_classes.index(stage_class)]
        return bool(self._parents[phase][slot])

    def build_table(self, shape: Shape) -> ParentTable:
        """Return the parents and the order of the sites of a field."""
        stages, batches = [], []
        for stage, (level, phase) in enumerate(self._stages):
            scale = np.array([1, 2**level, 2**level])
            stages.append(
                [
                    (np.reshape(offsets, (-1, 3)) * scale, np.ones(len(offsets)) / len(offsets))
                    for offsets in self._parents[phase]
                ]
            )
            level_shape = [-(-size // 2**level) for size in shape]
            starts, step, counts = self._list_wavefronts(phase, *level_shape)
            columns = [stage, *(starts << level), *(step << level), counts]
            batches.append(np.column_stack(np.broadcast_arrays(*columns)))
        return ParentTable.from_lists(stages, self._stage_classes, np.concatenate(batches))

    def _list_wavefronts(
        self, phase: str, row_count: int, column_count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the first sites (2, n), step (2,) and lengths (n,) of slanted lines of sites.

        The lines are slanted enough that the parents of a site lie on earlier ones.
        """
        parities, _, row_step = _PHASES[phase]
        # An odd slope preserves the parity of row + column.
        slope = int(self.radius) + 1 | 1
        fronts = np.arange(column_count + slope * (row_count - 1))
        first_rows = np.maximum(-((column_count - 1 - fronts) // slope), 0)
        first_rows += (first_rows - min(parities)[0]) % row_step
        first_columns = fronts - slope * first_rows
        counts = (np.minimum(fronts // slope, row_count - 1) - first_rows) // row_step + 1
        is_in_phase = np.zeros((2, 2), bool)
        is_in_phase[*np.transpose(list(parities))] = True
        is_used = is_in_phase[first_rows % 2, first_columns % 2] & (counts > 0)
        starts = np.stack([first_rows, first_columns])[:, is_used]
        return starts, np.array([row_step, -slope * row_step]), counts[is_used]

"""The base class of directed acyclic graphs, whose sites depend on earlier sites only."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from scipy import sparse

from automodels.exceptions import InputError
from automodels.graphs.base import Edges, Neighborhood, Shape

NO_FALLBACK = -1
ROOT_CLASS = "no parents"
# A larger field is simulated in strips of rows.
STRIP_SITES = 1 << 21

type Regimes = Iterable[tuple[str, int, Sequence[float]]]


class Slot(NamedTuple):
    """A weighted mean over some parents of a site.

    Attributes
    ----------
    template
        The argument of ``AutoModel`` that has the coefficients of the slot, or None for a slot that
        only serves as a fallback or selects a regime.
    fallback
        The index of an earlier slot, which replaces this one where all its parents are absent.
    is_signed
        Whether the weights may be negative or add up to more than 1.
    reads_history
        Whether a slot without a template depends on earlier fields.
    """

    name: str
    template: Literal["beta", "previous", "previous_neighbors"] | None
    fallback: int = NO_FALLBACK
    is_signed: bool = False
    reads_history: bool = False

    @property
    def is_lagged(self) -> bool:
        """Whether the parents of the slot lie in earlier fields, or are derived from those."""
        return self.reads_history or self.template in ("previous", "previous_neighbors")


class ParentTable(NamedTuple):
    """The parents of all sites, in arrays for the kernels. Scattered sites are a single row.

    The sites of a stage have the same parents, relative to their own position.

    Attributes
    ----------
    bounds
        Shape (stages, slots + 1): the range of each slot in `offsets` and `weights`.
    offsets
        Shape (parents, 3): plane, row and column. Plane 0 is the site's own field, planes from 1 on
        are its derived planes, and ``-plane_count`` is the previous field.
    stage_classes
        The index of each stage in ``OrderedNeighborhood.stage_labels``.
    batches
        Shape (batches, 6), in the order of the sites: stage, first row, first column, row step,
        column step and site count. The sites of one batch are not parents of each other.
    """

    bounds: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray
    stage_classes: np.ndarray
    batches: np.ndarray

    @classmethod
    def from_lists(
        cls, stages: Sequence[Sequence[tuple[Any, Any]]], stage_classes: Any, batches: Any
    ) -> ParentTable:
        """Pack the pairs (offsets, weights) of every stage and slot."""
        offsets, weights = zip(*(pair for slots in stages for pair in slots), strict=True)
        ends = np.cumsum([0, *map(len, weights)])
        slot_count = len(stages[0])
        return cls(
            ends[slot_count * np.arange(len(stages))[:, None] + np.arange(slot_count + 1)],
            np.concatenate([np.reshape(part, (-1, 3)) for part in offsets]).astype(np.int64),
            np.concatenate(weights, dtype=np.float64),
            np.array(stage_classes, np.int64),
            np.array(batches, np.int64).reshape(-1, 6),
        )

    def list_sites(self) -> np.ndarray:
        """Return the stage, row and column (3, sites) of every site, in the graph's order."""
        counts = self.batches[:, 5]
        steps = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        stages, rows, columns, row_steps, column_steps = self.batches.T[:5].repeat(counts, axis=1)
        return np.stack([stages, rows + steps * row_steps, columns + steps * column_steps])

    def list_parents(self, slot: int, shape: Shape) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the child, parent and index into `offsets` of every pair of sites in a slot.

        Sites are numbered in C order. A parent beyond the boundary is -1.
        """
        (stages, rows, columns), (row_count, column_count) = self.list_sites(), (1, *shape)[-2:]
        starts, stops = self.bounds[stages, slot], self.bounds[stages, slot + 1]
        sites = np.repeat(np.arange(len(stages)), stops - starts)
        entries = np.arange(len(sites)) + (stops - (stops - starts).cumsum())[sites]
        row, column = (rows[sites], columns[sites]) + self.offsets[entries, 1:].T
        is_inside = (row >= 0) & (row < row_count) & (column >= 0) & (column < column_count)
        parents = np.where(is_inside, row * column_count + column, -1)
        return (rows * column_count + columns)[sites], parents, entries


class OrderedNeighborhood(Neighborhood):
    """The parents of each site, in an order of the sites.

    The natural parameter of a site is linear in a few weighted means of its parents' statistics,
    the `slots`. The coefficients depend on the site's class: the label of its stage, combined with
    its regime.

    Attributes
    ----------
    slots
        The first has the nearest parents. A site without any of those is a root.
    stage_labels
        The names of the groups of stages that share parameters.
    regimes
        Triples (slot name, statistic index, thresholds). Each splits every class by the number of
        thresholds that the slot's mean of that statistic exceeds.
    has_nested_regimes
        Whether each triple of `regimes` splits only the last bin of the triple before it.
    parent_covariates
        The terms of formulas whose mean over the first slot has a coefficient too.
    root_class
        Whether roots have their own parameters.
    skip_missing
        Whether a site with a missing parent is omitted from the likelihood. Otherwise the parent is
        treated as absent, like one beyond the boundary.
    history_length, derived_count
        The number of earlier fields that `derive_planes` reads, and of planes that it returns.
    row_period
        The number of rows after which the stages repeat, or 0 if they do not.
    """

    is_ordered: ClassVar[bool] = True
    slots: tuple[Slot, ...]
    stage_labels: tuple[str, ...] = ("",)
    has_nested_regimes: bool = False
    history_length: int = 1
    derived_count: int = 0
    row_period: int = 0

    def _set_class_options(
        self,
        regimes: Regimes,
        parent_covariates: Iterable[str],
        root_class: bool,
        skip_missing: bool,
    ) -> None:
        """Validate and store the options that every subclass has; `slots` must be set."""
        names = [slot.name for slot in self.slots]
        self.directions = tuple(slot.name for slot in self.slots if slot.template == "beta")
        try:
            self.regimes = tuple(
                (names[names.index(name)], int(statistic), tuple(sorted(map(float, thresholds))))
                for name, statistic, thresholds in regimes
            )
        except TypeError, ValueError:
            message = (
                f"regimes is {regimes!r}; each must be (slot, statistic index, thresholds), with "
                f"a slot among {names}"
            )
            raise InputError(message, "invalid_graph", name="regimes", value=regimes) from None
        is_name = isinstance(parent_covariates, str)
        self.parent_covariates = (str(parent_covariates),) if is_name else tuple(parent_covariates)
        self.root_class, self.skip_missing = bool(root_class), bool(skip_missing)

    @abstractmethod
    def build_table(self, shape: Shape) -> ParentTable:
        """Return the parents and the order of the sites of a field without missing values."""

    def replace_arguments(self, **changes: Any) -> Self:
        """Return the graph with other values of some arguments."""
        return type(self)(**self._arguments | changes)

    def has_slot(self, stage_class: int, slot: int) -> bool:
        """Return whether the sites with ``stage_labels[stage_class]`` have parents in a slot."""
        return True

    def get_table(self, shape: Shape) -> ParentTable:
        """Return the cached result of `build_table`."""
        self.check_shape(shape)
        if (key := ("table", *shape)) not in self._cache:
            self._cache[key] = self.build_table(shape)
        return self._cache[key]

    def get_stages(self, shape: Shape) -> np.ndarray:
        """Return the stage of each site, in C order."""
        if (key := ("stages", *shape)) not in self._cache:
            table = self.get_table(shape)
            stages = np.empty((1, *shape)[-2:], np.int32)
            for stage, row, column, row_step, column_step, count in table.batches.tolist():
                steps = np.arange(count)
                stages[row + steps * row_step, column + steps * column_step] = stage
            self._cache[key] = stages.ravel()
        return self._cache[key]

    def iter_strips(self, shape: Shape) -> Iterator[tuple[slice, ParentTable]]:
        """Yield overlapping ranges of rows, to be drawn in turn, and the table of each range.

        The batches of a table end above the rows whose parents may lie below its range.
        """
        table = self.get_table((1, 1))
        reaches = [abs(table.offsets[row[0] : row[-1], 1]).max(initial=0) for row in table.bounds]
        # Each stage runs ahead of all later ones by their reach.
        leads = np.cumsum([0, *reaches[:0:-1]])[::-1]
        margin = -(-max(leads[0], reaches[0]) // self.row_period) * self.row_period
        height = max(STRIP_SITES // shape[1] // margin, 1) * margin
        for start in range(0, shape[0], height):
            rows = slice(max(start - margin, 0), min(start + height + margin, shape[0]))
            table = self.get_table((rows.stop - rows.start, shape[1]))
            stages, first_rows, _, row_steps, _, counts = table.batches.T
            limits = start + height - rows.start + leads[stages]
            counts = np.clip(-((first_rows - limits) // row_steps), 0, counts)
            yield rows, table._replace(batches=np.column_stack([table.batches[:, :5], counts]))

    def iter_tables(
        self, shape: Shape, presence: np.ndarray, fields: np.ndarray
    ) -> Iterator[tuple[ParentTable, np.ndarray]]:
        """Partition the indices `fields` into `presence` (fields, rows, columns) by their table.

        A subclass whose weights depend on which parents are present overrides this. Consecutive
        fields with equal presence must stay together.
        """
        yield self.get_table(shape), fields

    def derive_planes(self, history: np.ndarray, velocity: np.ndarray | None = None) -> np.ndarray:
        """Map earlier fields (history_length, rows, columns, channels) to `derived_count` planes.

        Channel 0 is 1 where a site is present and 0 elsewhere; the others are statistics. A
        forecast passes the `velocity` (2, rows, columns) at which the fields move.
        """
        return history[:0]

    def link_planes(self, history: np.ndarray) -> sparse.coo_array:
        """Approximate the derivative (derived sites, sites) of `derive_planes` by the last field.

        Through it, a missing value is conditioned on the next field. An empty row is held fixed.
        """
        size = history[0, ..., 0].size
        return sparse.coo_array((self.derived_count * size, size))

    @cached_property
    def regime_labels(self) -> tuple[str, ...]:
        """The name of the regime of each combination of bins, in C order; nested ones repeat."""
        labels = []
        for bins in product(*(range(len(thresholds) + 1) for _, _, thresholds in self.regimes)):
            parts = []
            for index, (name, _, thresholds) in zip(bins, self.regimes, strict=True):
                parts.append(f"{name} {index}")
                if self.has_nested_regimes and index < len(thresholds):
                    break
            labels.append(" ".join(parts))
        return tuple(labels)

    @cached_property
    def regime_count(self) -> int:
        """The number of regimes of each stage label."""
        return len(set(self.regime_labels))

    @cached_property
    def class_labels(self) -> tuple[str, ...]:
        """The name of each class: all regimes of each stage label, then that of the roots."""
        pairs = product(self.stage_labels, dict.fromkeys(self.regime_labels))
        labels = (" ".join(filter(None, pair)) for pair in pairs)
        return (*labels, ROOT_CLASS) if self.root_class else tuple(labels)

    @cached_property
    def oriented(self) -> tuple[bool, ...]:
        """All True, since a parent and its child have different roles."""
        return (True,) * len(self.directions)

    def list_edges(self, shape: Shape) -> list[Edges]:
        """Return arrays (child, parent, absolute weight) per direction, with sites in C order."""
        table, edges = self.get_table(shape), []
        for index, slot in enumerate(self.slots):
            if slot.template == "beta":
                children, parents, entries = table.list_parents(index, shape)
                mask = parents >= 0
                edges.append((children[mask], parents[mask], abs(table.weights[entries[mask]])))
        return edges

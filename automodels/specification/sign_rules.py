"""The sign constraints that bound an interaction's energy along unbounded statistics."""

from functools import cache
from typing import NamedTuple

import numpy as np

from automodels.families import Family


class Facet(NamedTuple):
    """The constraint ``sign * (theta[row] - limit) > 0`` of a natural domain."""

    row: int
    sign: int
    limit: float


def list_facets(family: Family) -> list[Facet]:
    """Return the facets of the natural domain of ``family``."""
    return [
        Facet(row, sign, float(limit))
        for row, limits in enumerate(family.polyhedron.domain)
        for sign, limit in zip((1, -1), limits, strict=True)
        if np.isfinite(limit)
    ]


class Rays(NamedTuple):
    """The directions in which the statistics at one end of an edge are unbounded.

    Attributes
    ----------
    up, down
        Whether the polyhedron has a positive or a negative ray along the axis of each statistic.
    recession
        The sign of the ray of the statistics' convex hull along each axis, or 0.
    dominators
        ``dominators[k, l]``: l is a recession direction, and equals or dominates k.
    has_square
        True for the linear statistic whose square is also a statistic.
    """

    up: np.ndarray
    down: np.ndarray
    recession: np.ndarray
    dominators: np.ndarray
    has_square: np.ndarray
    has_infimum: bool

    @property
    def is_unbounded(self) -> np.ndarray:
        """Whether each statistic has a ray."""
        return self.up | self.down

    def is_bounded_below(self, signs: np.ndarray) -> np.ndarray:
        """Return whether each statistic times a weight of that sign (0: any) has a lower bound."""
        return (~self.up | (signs > 0)) & (~self.down | (signs < 0))


@cache
def get_rays(family: Family) -> Rays:
    """Return the rays of the polyhedron of ``family``."""
    polyhedron, domain = family.polyhedron, get_domain_rays(family)
    up = domain.up | [side in ("up", "both") for side in polyhedron.unbounded]
    down = domain.down | [side in ("down", "both") for side in polyhedron.unbounded]
    recession = np.where(domain.recession != 0, domain.recession, polyhedron.recession)
    dominated, has_square = dict(polyhedron.dominated), np.zeros(family.size, bool)
    if polyhedron.root is not None:
        linear, square = polyhedron.root
        dominated[linear], has_square[linear], recession[linear] = square, True, 0
    dominators = np.diag(up != down)
    for statistic, dominator in dominated.items():
        dominators[statistic, [statistic, dominator]] = True
    return Rays(up, down, recession, dominators & (recession != 0), has_square, family.has_infimum)


@cache
def get_domain_rays(family: Family) -> Rays:
    """Return only the rays that the natural domain implies, which suffice for a lagged term."""
    recession = np.zeros(family.size, int)
    for facet in list_facets(family):
        recession[facet.row] = -facet.sign
    has_square = np.zeros(family.size, bool)
    return Rays(recession > 0, recession < 0, recession, np.diag(recession != 0), has_square, True)


class SignRule(NamedTuple):
    """The constraint on each entry of one interaction matrix.

    Attributes
    ----------
    signs
        +1 or -1, or 0 for an unconstrained entry.
    must_be_zero
        True for the entries that have no admissible value other than 0.
    is_strict
        True for the entries that must be non-zero because they dominate other entries.
    is_cross_term
        True for a product of two linear statistics that must be bounded by their squares.
    """

    signs: np.ndarray
    must_be_zero: np.ndarray
    is_strict: np.ndarray
    is_cross_term: np.ndarray


def derive_sign_rule(rows: Rays, columns: Rays, nonzero_mask: np.ndarray) -> SignRule:
    """Return the sharp rule if ``nonzero_mask`` permits it, and else the polyhedral one."""
    is_unbounded = nonzero_mask & np.outer(rows.is_unbounded, columns.is_unbounded)
    # The number of non-zero entries that each entry dominates, itself included.
    counts = rows.dominators.T.astype(int) @ is_unbounded @ columns.dominators
    if (is_unbounded & ~_has_dominator(rows, columns)).any() or not nonzero_mask[counts > 0].all():
        return _derive_polyhedral_rule(rows, columns)
    empty_mask = np.zeros_like(nonzero_mask)
    signs = -np.outer(rows.recession, columns.recession)
    return SignRule(signs, empty_mask, counts > 1, empty_mask)


def find_admissible_entries(row_family: Family, column_family: Family) -> np.ndarray:
    """Return the mask of the entries of an interaction matrix that can be non-zero and admissible.

    Parameters
    ----------
    row_family, column_family
        The families at the two ends of an edge.

    Returns
    -------
    numpy.ndarray
        Booleans, with one row per statistic of ``row_family``.
    """
    rows, columns = get_rays(row_family), get_rays(column_family)
    return ~_derive_polyhedral_rule(rows, columns).must_be_zero | _has_dominator(rows, columns)


def _has_dominator(rows: Rays, columns: Rays) -> np.ndarray:
    mask = np.outer(rows.dominators.any(axis=1), columns.dominators.any(axis=1))
    return mask & rows.has_infimum & columns.has_infimum


def _derive_polyhedral_rule(rows: Rays, columns: Rays) -> SignRule:
    cross = np.outer(rows.has_square, columns.has_square)
    parallel = (np.outer(rows.up, columns.up) | np.outer(rows.down, columns.down)) & ~cross
    opposite = (np.outer(rows.up, columns.down) | np.outer(rows.down, columns.up)) & ~cross
    signs = opposite.astype(int) - parallel
    return SignRule(signs, parallel & opposite, np.zeros_like(cross), cross)

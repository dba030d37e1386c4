"""Edges from the positions of sites."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from automodels.exceptions import InputError
from automodels.utils.validation import validate_integer, validate_size

EARTH_RADIUS_KM = 6371.0088
MAX_EDGES = 50_000_000
# Distances that differ only by rounding, as on a regular grid, are equal.
_TIE_RATIO = 1 + 1e-9
# The absolute error of a chord on the unit sphere, as between longitudes 0 and 360.
_CHORD_TOLERANCE = 1e-14


def embed_points(points: np.ndarray, lonlat: bool) -> np.ndarray:
    """Return Cartesian coordinates: unit vectors if `lonlat`, whose chords rank as arcs do."""
    if not lonlat:
        return points
    longitude, latitude = np.radians(points.T)
    equatorial = np.cos(latitude) * [np.cos(longitude), np.sin(longitude)]
    return np.column_stack([*equatorial, np.sin(latitude)])


def compute_distances(
    points: np.ndarray, sources: np.ndarray, targets: np.ndarray, lonlat: bool
) -> np.ndarray:
    """Return the distance within each pair of sites: great-circle kilometres if `lonlat`."""
    embedded = embed_points(points, lonlat)
    chords = np.linalg.norm(embedded[sources] - embedded[targets], axis=1)
    if not lonlat:
        return chords
    chords[chords < _CHORD_TOLERANCE] = 0
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.minimum(chords / 2, 1))


def _build_tree(points: np.ndarray, lonlat: bool) -> Any:
    from scipy.spatial import KDTree

    return KDTree(embed_points(points, lonlat), balanced_tree=False)


def _check_edge_count(count: int, cause: str) -> None:
    validate_size(f"{cause} gives about", count, MAX_EDGES, "edges")


def find_nearest_pairs(points: np.ndarray, k: int, lonlat: bool) -> np.ndarray:
    """Pair each site with its k nearest, and with any that are as near as the last of them."""
    k = validate_integer("k", k, 1, len(points) - 1)
    _check_edge_count(k * len(points), f"k={k}")
    tree = _build_tree(points, lonlat)
    _, coincident = np.unique(
        pd.util.hash_pandas_object(pd.DataFrame(points), index=False), return_counts=True
    )
    _check_edge_count(int((coincident**2).sum() // 2), "joining the sites with equal coordinates")
    # Querying in the tree's order keeps its nodes in the cache.
    sites = tree.indices.astype(np.int32)
    pairs = []
    width = k + 2
    while len(sites):
        tied = []
        for batch in np.array_split(sites, 1 + len(sites) * width // 2**20):
            distances, neighbors = tree.query(tree.data[batch], width)
            is_near = distances <= distances[:, [k]] * _TIE_RATIO + lonlat * _CHORD_TOLERANCE
            tied.append(batch[is_near[:, -1]])
            is_near &= ~is_near[:, [-1]] & (neighbors != batch[:, None])
            pairs.append(
                np.column_stack([batch.repeat(is_near.sum(1)), neighbors[is_near].astype(np.int32)])
            )
        sites, width = np.concatenate(tied), 2 * width
    return np.concatenate(pairs)


def find_pairs_within(points: np.ndarray, distance: float, lonlat: bool) -> np.ndarray:
    """Pair the sites that are at most `distance` apart, in kilometres on the sphere."""
    if not isinstance(distance, Real) or not 0 < distance < np.inf:
        message = f"distance={distance!r} must be a positive number"
        raise InputError(message, "invalid_argument", name="distance", value=distance)
    tree, distance = _build_tree(points, lonlat), float(distance)
    radius = 2 * np.sin(min(distance / EARTH_RADIUS_KM, np.pi) / 2) if lonlat else distance
    radius = radius * _TIE_RATIO + lonlat * _CHORD_TOLERANCE
    sample = tree.data[tree.indices[:: 1 + len(points) // 500]]
    degree = tree.query_ball_point(sample, radius, return_length=True).mean() - 1
    _check_edge_count(int(degree * len(points) / 2), f"distance={distance:g}")
    return tree.query_pairs(radius, output_type="ndarray")

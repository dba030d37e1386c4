"""A random sample of sites with their features, on which generators are fitted and compared."""

import math
from typing import Any, NamedTuple

import numpy as np

from automodels.data.chunks import iter_modeled_fields
from automodels.data.model_data import ModelData
from automodels.data.ordered_state import load_state

# The sandwich estimator and the held-out sites use about this many clusters.
CLUSTER_COUNT = 64
VALIDATION_PERIOD = 4
_CHUNK_SITES = 1 << 18
# With derived planes, the sampled fields have this multiple of the number of sampled sites.
_FIELD_OVERSAMPLING = 5
_MIN_DERIVED_SITES, _MIN_FIELD_RANGE = 1 << 18, (24, 128)


class SiteSample(NamedTuple):
    """Sites in the likelihood, along the last axis of each array.

    Attributes
    ----------
    clusters
        Sites in different clusters are far apart in time or space.
    """

    features: np.ndarray
    classes: np.ndarray
    values: np.ndarray
    statistics: np.ndarray
    clusters: np.ndarray

    @property
    def is_held_out(self) -> np.ndarray:
        """Which sites are in the clusters that only compare candidates."""
        return self.clusters % VALIDATION_PERIOD == 1


def sample_sites(
    data: ModelData, site_count: int, class_fractions: np.ndarray | None = None
) -> SiteSample:
    """Sample about `site_count` observed sites; the same ones for every model of the same data.

    A coarse level of a lattice has few sites. Its parameters are the same for every shift of the
    lattice, so each sampled site occurs once in every stage. `class_fractions` has the probability
    of keeping a site of each class; it causes no bias, since classes share no parameter.
    """
    structure: Any = data.structure
    graph, dimensions, rng = structure.graph, data.dimensions, np.random.default_rng(0)
    site_shape = dimensions.site_shape
    stages_by_pass = range(len(graph.get_table(site_shape).bounds)) if graph.is_grid else [None]
    observed_count = dimensions.size - int(data.count_missing().sum())
    if data.excluded_mask is not None:
        observed_count -= round(data.excluded_mask.mean() * dimensions.size)
    fraction = site_count / max(observed_count, 1)
    mask = np.broadcast_to(
        True if data.likelihood_mask is None else data.likelihood_mask, dimensions.shape
    )
    field_indices = np.arange(dimensions.size // math.prod(site_shape))
    field_indices = field_indices.reshape(dimensions.shape[: len(dimensions.batch_dims)])
    if structure.plane_count > 1:
        # Derived planes cost as much for one site of a field as for all, so few fields are used.
        is_used = mask.any(axis=(-2, -1))
        min_count = np.clip(_MIN_DERIVED_SITES // math.prod(site_shape), *_MIN_FIELD_RANGE)
        field_count = max(_FIELD_OVERSAMPLING * fraction * is_used.sum(), min_count)
        field_fraction = min(field_count / max(int(is_used.sum()), 1), 1.0)
        is_used &= (
            np.diff(np.floor(is_used.cumsum() * field_fraction), prepend=0).reshape(is_used.shape)
            > 0
        )
        mask, fraction = mask & is_used[..., None, None], fraction / field_fraction
    parts = []
    for index in iter_modeled_fields(data, _CHUNK_SITES):
        used_fields = np.flatnonzero(mask[index].reshape(-1, math.prod(site_shape)).any(axis=1))
        state, values, statistics = load_state(data, index, used_fields)
        sites = np.flatnonzero(~np.isnan(values) & mask[index].reshape(values.shape))
        if fraction < 1:
            sites = np.sort(rng.choice(sites, round(fraction * len(sites)), replace=False))
        fields, positions = np.divmod(sites, math.prod(site_shape))
        clusters = _label_clusters(data, field_indices[index].ravel()[fields], positions)
        observed = values.ravel()[sites], statistics.reshape(len(statistics), -1)[:, sites]
        for stage in stages_by_pass:
            stages = None if stage is None else np.full(len(sites), stage)
            features = state.compute_features(fields, positions, stages)
            part: tuple[np.ndarray, ...] = (*features, *observed, clusters)
            if class_fractions is not None:
                is_kept = rng.random(len(sites)) < class_fractions[features[1]]
                part = tuple(array.compress(is_kept, axis=-1) for array in part)
            parts.append(part)
    sample = _concatenate_parts(parts)
    if not (is_defined := ~np.isnan(sample.features.sum(axis=0))).all():
        sample = SiteSample(*(array.compress(is_defined, axis=-1) for array in sample))
    return sample


def _concatenate_parts(parts: list[tuple[np.ndarray, ...]]) -> SiteSample:
    """Move `parts` into one sample; freeing each after its copy halves the peak memory."""
    stop = sum(len(part[-1]) for part in parts)
    sample = SiteSample(*(np.empty((*array.shape[:-1], stop), array.dtype) for array in parts[0]))
    while parts:
        start = stop - len(parts[-1][-1])
        for target, array in zip(sample, parts.pop(), strict=True):
            target[..., start:stop] = array
        stop = start
    return sample


def _label_clusters(data: ModelData, fields: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Group consecutive fields, or if the fields are few, split each into rectangles."""
    site_shape = data.dimensions.site_shape
    field_count = data.dimensions.size // math.prod(site_shape)
    if field_count >= CLUSTER_COUNT:
        return fields * CLUSTER_COUNT // field_count
    # With an odd number of parts per side, the held-out parts differ between rows and fields.
    side = math.ceil((CLUSTER_COUNT / field_count) ** (1 / len(site_shape))) | 1
    labels = fields
    for indices, size in zip(np.unravel_index(positions, site_shape), site_shape, strict=True):
        labels = labels * side + indices * side // size
    return labels

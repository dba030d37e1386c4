"""Divide motion maps into regions with separate auto-models."""

from collections.abc import Iterator
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage
from scipy.cluster.vq import kmeans, vq

from automodels.exceptions import InputError
from automodels.textures.potts import estimate_label_probabilities
from automodels.textures.regions import (
    COUNT,
    MOVING,
    ROOT,
    RegionModels,
    compute_marginal_terms,
    get_centers,
)
from automodels.textures.sampling import sample_maps
from automodels.utils.threads import run_threaded
from automodels.utils.validation import validate_integer

_MAX_REGIONS = 8
_MAX_ITERATIONS = 8
_DRAW_COUNT = 64
SAMPLED_PIXELS = 1 << 19
# The number of fitted pixels per region: while the starts are compared, and afterwards.
_PILOT_PIXELS, _FITTED_PIXELS = 1 << 12, 1 << 15


class _Candidate(NamedTuple):
    score: float
    labels: np.ndarray
    vectors: np.ndarray
    evidence: np.ndarray


def segment(
    motion: Any,
    n_regions: int = 2,
    *,
    smoothness: float = 0.55,
    cell: int | None = None,
    random_seed: Any = 0,
) -> xr.Dataset:
    """Divide motion maps into regions of different texture.

    Each region has a separate mixed-state auto-model, and the labels have a Potts prior. Fitting
    the models and drawing the labels alternate, from several starts.

    Parameters
    ----------
    motion
        One map (y, x), or several (time, y, x) that share their labels, with NaN where unobserved.
        Signs are ignored. Every map is read. Beyond half a million pixels in all, the conditional
        models see each pixel in a few maps, which are drawn at random for that pixel.
    n_regions
        The number of textures, from 2 to 8. A region may be disconnected or empty.
    smoothness
        The log odds that the prior adds for each of a cell's 8 neighbours that shares its label.
    cell
        The side of those cells in pixels; regions narrower than about three cells are lost. The
        default is 4, and more on maps of over 200,000 pixels.
    random_seed
        An integer or a Generator.

    Returns
    -------
    Dataset
        ``labels`` (y, x), numbered by increasing mean motion, and ``probability`` (region, y, x).
    """
    validate_integer("n_regions", n_regions, 2, _MAX_REGIONS)
    if not isinstance(smoothness, Real) or not 0 <= float(smoothness) < np.inf:
        message = f"smoothness={smoothness!r}, but it must be a finite number, at least 0"
        raise InputError(message, "invalid_argument", name="smoothness", value=smoothness)
    # Cube roots of the magnitudes are close to Gaussian.
    sample = sample_maps(
        motion, SAMPLED_PIXELS, 1, 1, lambda values: compute_marginal_terms(np.cbrt(np.abs(values)))
    )
    blocks, dimensions, totals = sample.values, sample.dimensions, sample.totals
    map_count = sample.map_count
    stride = 3 if sample.is_tiled else 1
    if sample.is_tiled:
        blocks = blocks.swapaxes(2, 3).reshape(len(blocks), 3 * blocks.shape[1], -1)
    del sample
    maps = get_centers(np.cbrt(np.abs(blocks, out=blocks), out=blocks), stride)
    if cell is None:
        cell = max(4, round(np.sqrt(maps[0].size) / 100))
    if validate_integer("cell", cell, 1) > min(maps.shape[1:]) // 4:
        message = f"cell={cell}, but maps of shape {maps.shape[1:]} must span 4 cells"
        raise InputError(message, "invalid_argument", name="cell", value=cell)
    if np.nanmin(maps) == (maximum := np.nanmax(maps)):
        raise InputError(
            f"every observed pixel is {maximum**3:g}, so there are no textures", "insufficient_data"
        )
    unit = np.median(maps[maps > 0])
    blocks /= unit  # This also rescales `maps`, which is a view.
    scaled_terms, unit_terms = compute_marginal_terms(np.array([1 / unit, 1])).T
    # With this weight the totals of all maps add as much noise as those of the sample would.
    weight = np.sqrt(len(maps) / map_count)
    totals *= (weight * scaled_terms / unit_terms)[:, None, None]
    rng = np.random.default_rng(random_seed)
    models = RegionModels(blocks, totals, stride)

    def refine_labels(
        labels: np.ndarray,
        vectors: np.ndarray,
        max_iterations: int,
        max_rows: int,
        rng: np.random.Generator,
    ) -> _Candidate:
        for _ in range(max_iterations):
            vectors = models.fit_regions(labels, vectors, max_rows)
            evidence, previous = models.compute_evidence(labels, vectors), labels
            probability = estimate_label_probabilities(evidence, labels, cell, smoothness, 5, rng)
            labels = _compute_argmax(probability)
            if np.mean(labels != previous) < 0.003:
                break
        border_length = sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in (0, 1))
        log_likelihood = sum(np.vdot(row, labels == region) for region, row in enumerate(evidence))
        # A border cuts three edges per cell, and its entropy offsets about half of that cost.
        score = log_likelihood - 1.5 * smoothness * border_length / cell
        return _Candidate(score, labels, vectors, evidence)

    vectors = np.repeat(models.start, n_regions, axis=0)
    tasks = [
        (labels, vectors, 2, _PILOT_PIXELS, np.random.default_rng(rng.integers(1 << 63)))
        for labels in _iter_initial_labels(blocks, totals, stride, n_regions, cell, rng)
    ]
    best = max(run_threaded(refine_labels, tasks), key=lambda candidate: candidate.score)
    best = refine_labels(best.labels, best.vectors, _MAX_ITERATIONS, _FITTED_PIXELS, rng)
    probability = estimate_label_probabilities(
        best.evidence, best.labels, cell, smoothness, _DRAW_COUNT, rng
    )

    counts, sums = (np.tensordot(probability, totals[term]) for term in (COUNT, ROOT))
    means = np.divide(sums, counts, out=np.full(n_regions, np.inf), where=counts > 0)
    probability = probability[np.argsort(means, kind="stable")]
    result = xr.Dataset(
        {
            "labels": dimensions.to_dataarray(_compute_argmax(probability)),
            "probability": (("region", *dimensions.dims), probability),
        },
        {"region": np.arange(n_regions)},
        {"smoothness": smoothness, "cell": cell, "frames": map_count},
    )
    return dimensions.input_order.restore_labels(result)


def _compute_argmax(probability: np.ndarray) -> np.ndarray:
    """Return ``argmax(axis=0)``, which NumPy is slow at along so short an axis."""
    labels, maximum = np.zeros(probability.shape[1:], int), probability[0]
    for region, row in enumerate(probability[1:], start=1):
        labels, maximum = np.where(row > maximum, region, labels), np.maximum(row, maximum)
    return labels


def _iter_initial_labels(
    blocks: np.ndarray,
    clip_totals: np.ndarray,
    stride: int,
    n_regions: int,
    cell: int,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """Yield labellings by k-means on local summaries: zeros, magnitude, orientation, and all."""
    maps = get_centers(blocks, stride)
    blur = partial(ndimage.gaussian_filter1d, sigma=1.5 * cell)

    def compute_local_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Average over time and a window, shrinking to the overall mean where data are few."""
        return smooth_ratio(np.where(weights, values, 0).sum(axis=0), weights.sum(axis=0))

    def smooth_ratio(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
        overall = totals.sum() / max(counts.sum(), 1)
        totals, counts = (
            blur(blur(part.astype(float), axis=1)[:, ::cell], axis=0)[::cell]
            for part in (totals, counts)
        )
        return (totals + 0.01 * overall) / (counts + 0.01)

    is_moving = maps > 0
    intensity = [
        np.arcsin(np.sqrt(smooth_ratio(clip_totals[MOVING], clip_totals[COUNT]).clip(0, 1))),
        compute_local_mean(np.log(maps, out=np.zeros_like(maps), where=is_moving), is_moving),
    ]
    steps = (
        np.abs(maps - get_centers(np.roll(blocks, offset, axis=(1, 2)), stride))
        for offset in ((0, 1), (1, 0), (1, 1), (1, -1))
    )
    roughness = [np.log(compute_local_mean(step, ~np.isnan(step)) + 0.02) for step in steps]
    anisotropy = [roughness[0] - roughness[1], roughness[2] - roughness[3]]
    for summaries in (intensity[:1], intensity[1:], anisotropy, intensity + roughness):
        points = _project_summaries(np.array(summaries), n_regions - 1)
        coarse = vq(points, kmeans(points, n_regions, iter=5, rng=rng)[0])[0]
        rows, columns = (np.arange(side) // cell for side in maps.shape[1:])
        yield coarse.reshape(intensity[0].shape)[np.ix_(rows, columns)]


def _project_summaries(summaries: np.ndarray, size: int) -> np.ndarray:
    """Project summaries (m, y, x) on the `size` principal axes, relative to local noise."""
    steps = np.hstack(
        [np.diff(summaries, axis=axis).reshape(len(summaries), -1) for axis in (1, 2)]
    )
    noise = steps @ steps.T / steps.shape[1] + 1e-12 * np.eye(len(steps))
    points = np.linalg.solve(np.linalg.cholesky(noise), summaries.reshape(len(summaries), -1)).T
    points -= points.mean(axis=0)
    return points @ np.linalg.eigh(points.T @ points)[1][:, -size:]

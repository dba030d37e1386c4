"""The posterior of region labels under a Potts prior."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from automodels.conditionals.field_distribution import build_field_distribution
from automodels.data.model_data import ModelData
from automodels.data.simulation_data import prepare_simulation_data
from automodels.families import Bernoulli, Categorical
from automodels.graphs import Lattice
from automodels.model import AutoModel
from automodels.simulation import draw_fields

_SWEEPS = 24
# The limit in nats on the log-likelihood ratio of one cell, since the models are misspecified.
MAX_CELL_EVIDENCE = 3.0


def estimate_label_probabilities(
    evidence: np.ndarray,
    initial_labels: np.ndarray,
    cell: int,
    smoothness: float,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the frequency of each label per pixel, for log-likelihoods (labels, y, x).

    The labels are defined on square cells, on which single-site sweeps mix far faster than on
    pixels. Each draw shifts the grid by another offset, so the average resolves single pixels.
    """
    label_count, height, width = evidence.shape
    shape = (height - 2) // cell + 2, (width - 2) // cell + 2
    offsets = np.resize(rng.permutation(cell * cell), draws)
    # For each draw, the rows and the columns at which its cells begin, and the last ones end.
    rows, columns = (
        (cell * np.arange(count + 1) - shift[:, None]).clip(0, side)
        for count, shift, side in zip(shape, np.divmod(offsets, cell), (height, width), strict=True)
    )
    totals = np.zeros((label_count, height + 1, width + 1))
    totals[1:, 1:, 1:] = (evidence[1:] - evidence[0]).cumsum(axis=2).cumsum(axis=1)
    corners = rows[:, :, None] * (width + 1) + columns[:, None]
    sums = np.diff(np.diff(totals.reshape(label_count, -1).take(corners, axis=1), axis=2), axis=3)
    padded_labels = np.pad(initial_labels, (0, 1), mode="edge").astype(float)
    init = padded_labels.take(corners[None, :, :-1, :-1])
    sums = MAX_CELL_EVIDENCE * np.tanh((sums - sums.max(axis=0)) / MAX_CELL_EVIDENCE)

    # In the indicators s, t of the labels other than 0, agreement is s.t + (1 - sum s)(1 - sum t).
    degrees = ndimage.convolve(np.ones(shape), np.ones((3, 3)), mode="constant") - 1
    alpha = (sums[1:] - sums[0] - smoothness * degrees).reshape(label_count - 1, draws, -1)
    prior = _prepare_prior(label_count, float(smoothness), shape)
    distribution = build_field_distribution(prior, np.empty(0), alpha)
    (fields,), _ = draw_fields(distribution, draws, sweeps=_SWEEPS, init=init, rng=rng)

    counts = np.zeros(evidence.shape, np.uint16)
    labels = np.arange(label_count)[:, None, None]
    for field, heights, widths in zip(fields, np.diff(rows), np.diff(columns), strict=True):
        counts += (field == labels).repeat(widths, axis=2).repeat(heights, axis=1)
    return counts / draws


@lru_cache(maxsize=8)
def _prepare_prior(label_count: int, smoothness: float, shape: tuple[int, ...]) -> ModelData:
    """Return the Potts interactions on a grid of cells, as a model without free parameters."""
    # Two labels are an indicator, which has a far faster sampler.
    family = Bernoulli() if label_count == 2 else Categorical(label_count)
    beta = (smoothness * (np.eye(family.size) + 1)).tolist()
    model = AutoModel(family, Lattice(neighbors=8), [0] * family.size, beta)
    return prepare_simulation_data(model.declaration, shape)

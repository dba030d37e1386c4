"""The joint distribution of a field, in the form that the samplers take."""

import math

import numpy as np

from automodels.conditionals.numeric import compute_site_alpha
from automodels.data.model_data import ModelData
from automodels.families import Family
from automodels.graphs import Graph
from automodels.simulation import FieldLaw


def build_field_distribution(
    data: ModelData,
    vector: np.ndarray,
    alpha: np.ndarray | None = None,
    *,
    subgraph: Graph | None = None,
    families: tuple[Family, ...] | None = None,
) -> FieldLaw:
    """Return the distribution of the fields of ``data`` under an admissible parameter vector.

    Parameters
    ----------
    alpha
        Shape (K, 1 or draws, 1 or sites): the part of theta that does not depend on the sampled
        sites, including any lagged terms. By default `compute_field_alpha`, one draw per field.
    subgraph
        The sites to sample in place of a whole field, with the model's directions or with none.
    families
        Families that replace the model's and have its leading statistics.

    Raises
    ------
    ValueError
        If the structure has a directed term of lag 0, or edge weights.
    """
    structure = data.structure
    graph, shape = structure.graph, data.dimensions.site_shape
    if subgraph is not None:
        graph, shape = subgraph, (subgraph.n_sites,)  # type: ignore[assignment]
    alpha = compute_field_alpha(data, vector) if alpha is None else alpha
    size = len(alpha)
    beta = structure.beta.resolve_entries(vector)[: len(graph.directions), :size, :size]
    coupling = structure.coupling.resolve_entries(vector)[:size, :size]
    return FieldLaw(families or structure.families, graph, shape, alpha, beta, coupling)


def compute_field_alpha(data: ModelData, vector: np.ndarray) -> np.ndarray:
    """Return `compute_site_alpha` with shape (K, 1 or fields, 1 or sites), and without NaN."""
    alpha = compute_site_alpha(data, vector)
    return flatten_fields(data, fill_undefined_sites(alpha) if data.covariate_columns else alpha)


def fill_undefined_sites(array: np.ndarray) -> np.ndarray:
    """Replace NaN in an array (rows, ...) by the values of its first complete site.

    A site without covariates that is not sampled still needs a theta within the family's domain.
    """
    columns = array.reshape(len(array), -1)
    complete = columns[:, np.isnan(columns).any(axis=0).argmin()]
    return np.where(np.isnan(array), complete.reshape(-1, *(1,) * (array.ndim - 1)), array)


def flatten_fields(
    data: ModelData, array: np.ndarray, batch_shape: tuple[int, ...] | None = None
) -> np.ndarray:
    """Reshape an array (rows, *batch, *sites) to (rows, 1 or fields, 1 or sites).

    The array broadcasts against ``batch_shape``, by default that of ``data``, and its sites.
    """
    site_shape = data.dimensions.site_shape
    split = -len(site_shape)
    batch_shape = data.dimensions.shape[:split] if batch_shape is None else batch_shape
    if math.prod(array.shape[1:split]) == 1:
        batch_shape = array.shape[1:split]
    if math.prod(array.shape[split:]) == 1:
        site_shape = array.shape[split:]
    if array.shape != (shape := (len(array), *batch_shape, *site_shape)):
        array = np.broadcast_to(array, shape).copy()
    return array.reshape(len(array), math.prod(batch_shape), -1)

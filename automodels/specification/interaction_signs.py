"""Classification of interactions as cooperative or competitive."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from automodels.specification.ordered import OrderedStructure
from automodels.specification.structure import ModelStructure


def classify_interactions(structure: ModelStructure, vector: np.ndarray) -> dict[str, str]:
    """Label each direction, and each pair of layers at one site (keyed as ``"x, y"``).

    An interaction is ``"cooperative"`` if every non-zero entry raises the energy when both values
    increase, and ``"competitive"`` if every one lowers it; the correlation of a pair then has that
    sign for any alpha. A symmetric positive semi-definite matrix within one layer, such as a Potts
    model's, favours equal values and is cooperative too. Anything else is ``"mixed"``, or
    ``"none"`` if all entries are zero. An ordered model has a label for each class and direction.

    Parameters
    ----------
    structure
        The bound declaration.
    vector
        The parameters' values.

    Returns
    -------
    dict
        The label of each interaction.
    """
    monotonicity = np.concatenate([family.monotone for family in structure.families])
    signs = np.outer(monotonicity, monotonicity)
    labels = {}
    for direction, beta in _iter_matrices(structure, vector):
        label = _classify_matrix(beta, signs)
        is_potts = label == "mixed" and len(structure.layers) == 1 and _is_semidefinite(beta)
        labels[direction] = "cooperative" if is_potts else label
    for first, second in combinations(structure.layers, 2):
        block, coupling = (first.rows, second.rows), structure.coupling.resolve_entries(vector)
        labels[f"{first.name}, {second.name}"] = _classify_matrix(coupling[block], signs[block])
    return labels


def _iter_matrices(
    structure: ModelStructure, vector: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the name and the matrix beta of each interaction."""
    if not isinstance(structure, OrderedStructure):
        matrices = structure.beta.resolve_entries(vector)
        yield from zip(structure.graph.directions, matrices, strict=True)
        return
    graph, starts, sources = structure.graph, structure.layout.starts, structure.source_statistics
    for site_class, matrix in enumerate(structure.coefficients.resolve_entries(vector)):
        if site_class == structure.layout.root_class:
            continue
        for index, slot in enumerate(graph.slots):
            if slot.template == "beta" and graph.has_slot(site_class // graph.regime_count, index):
                beta = np.zeros((len(matrix), len(matrix)))
                block = matrix[:, starts[index] : starts[index + 1]][:, : len(sources)]
                beta[:, sources[: block.shape[1]]] = block
                yield ": ".join(filter(None, (graph.class_labels[site_class], slot.name))), beta


def _classify_matrix(matrix: np.ndarray, signs: np.ndarray) -> str:
    effects = (np.sign(matrix) * signs)[matrix != 0]
    if not effects.size:
        return "none"
    if (effects > 0).all():
        return "cooperative"
    return "competitive" if (effects < 0).all() else "mixed"


def _is_semidefinite(beta: np.ndarray) -> bool:
    is_symmetric = np.array_equal(beta, beta.T)
    return is_symmetric and np.linalg.eigvalsh(beta)[0] >= -1e-14 * np.abs(beta).max()

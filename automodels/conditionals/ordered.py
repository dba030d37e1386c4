"""The numeric conditionals of an ordered model, and the designs of its classes."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from automodels.conditionals.design import Design
from automodels.simulation.ancestral import OrderedDistribution
from automodels.specification.structure import FIXED, Layer


class ClassDesign(NamedTuple):
    """One factor of the family at the sites of one class.

    The parameters of `design` are the entries `parameter_indices` of the model's vector. Its
    structure is that of the class, and its features are all those of the model's layout.
    """

    site_class: int
    design: Design
    parameter_indices: np.ndarray


def build_ordered_distribution(structure: Any, vector: np.ndarray) -> OrderedDistribution:
    """Return the conditionals of an `OrderedStructure` at a parameter vector."""
    matrices = np.array(structure.coefficients.resolve_entries(vector), order="C")
    return OrderedDistribution(
        structure.family, structure.layout, matrices, structure.source_statistics
    )


@lru_cache(maxsize=16)
def get_class_designs(structure: Any) -> tuple[ClassDesign, ...]:
    """Return the design of each class of an `OrderedStructure`, for each factor of its family."""
    designs = []
    for site_class, class_structure in enumerate(structure.class_structures):
        for family, rows in structure.family.factors:
            matrix = structure.coefficients[site_class, rows]
            is_free = matrix.index != FIXED
            indices, local_indices = np.unique(matrix.index[is_free], return_inverse=True)
            design = Design(
                class_structure,
                Layer(structure.layers[0].name, family, rows),
                len(indices),
                len(structure.columns),
                (),
                np.column_stack([np.argwhere(is_free), local_indices]),
                matrix.fixed,
            )
            designs.append(ClassDesign(site_class, design, indices))
    return tuple(designs)

"""Samplers of auto-models. They need only families and a graph, and work on NumPy arrays."""

from automodels.simulation.chain import Chain
from automodels.simulation.distribution import FieldLaw
from automodels.simulation.sampling import (
    SamplerMethod,
    coalescence_sweeps,
    create_chain,
    draw_fields,
)

__all__ = [
    "Chain",
    "FieldLaw",
    "SamplerMethod",
    "coalescence_sweeps",
    "create_chain",
    "draw_fields",
]

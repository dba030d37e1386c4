"""Neighbourhood structures: lattices, sparse graphs, and their base class."""

from automodels.graphs.advection import AdvectedLattice
from automodels.graphs.base import Neighborhood, NeighborSumPlan
from automodels.graphs.graph import Graph
from automodels.graphs.lattice import Lattice
from automodels.graphs.multiscale import MultiscaleLattice
from automodels.graphs.ordered_graph import OrderedGraph

__all__ = [
    "AdvectedLattice",
    "Graph",
    "Lattice",
    "MultiscaleLattice",
    "NeighborSumPlan",
    "Neighborhood",
    "OrderedGraph",
]

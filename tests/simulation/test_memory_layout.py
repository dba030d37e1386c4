"""The storage order of a lattice."""

import pytest

from automodels.graphs import Lattice
from automodels.simulation.memory_layout import DENSE, get_layout


@pytest.mark.parametrize(
    ("lattice", "colors"), [(Lattice(4), 2), (Lattice(8), 4), (Lattice(radius=3), 16)]
)
@pytest.mark.parametrize("shape", [(9, 10), (8, 7)])
def test_dense_phases_use_the_fewest_colors_and_shift_to_the_neighbors(
    helpers, lattice, colors, shape
):
    layout = get_layout(lattice, shape, 2)
    assert len(layout.dense.starts) == colors
    actual = {
        (cell, cell + shift, direction)
        for start, shifts in zip(layout.dense.starts, layout.dense.shifts, strict=True)
        for cell in range(start, start + layout.dense.length)
        for direction, shift in enumerate(shifts[::2])
        if layout.roles[cell] == layout.roles[cell + shift] == DENSE
    }
    edges = helpers.list_edges(lattice, shape)
    assert actual == {(cells[i], cells[j], d) for cells in layout.cells for i, j, d, _ in edges}

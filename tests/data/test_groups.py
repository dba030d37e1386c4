"""The partition of the data by dimensions and into blocks."""

import numpy as np
import pytest
import xarray as xr

import automodels as am
from automodels.data.groups import make_groups
from automodels.data.model_data import prepare_data
from automodels.exceptions import InputError

from .samples import (
    FIELDS,
    MODEL,
)


def test_block_coordinates_index_the_input():
    fields = FIELDS[0, ::-1]
    fit = am.autologistic().fit(fields, blocks=(10, 36))
    for start in fit.params.block_y.values:
        changed = fields.copy()
        changed[start + 1 : start + 9] = 1 - changed[start + 1 : start + 9].values[::-1]
        is_changed = am.autologistic().fit(changed, blocks=(10, 36)).params.a != fit.params.a
        assert is_changed.block_y[is_changed[:, 0]].values.tolist() == [start]
    assert fit.params.block_y.values.tolist() == [4, 14]


def test_blocks_are_simulated_in_the_order_of_the_input():
    u = xr.DataArray(np.random.default_rng(0).normal(size=(24, 36)), FIELDS[0].coords)[::-1]
    field = 50 * u + np.random.default_rng(1).normal(size=(24, 36))
    fit = am.autonormal(formula="u").fit(field, blocks=(12, 18), covariates={"u": u})
    blocks = fit.simulate(sweeps=5, random_seed=0).transpose("block_y", "y", "block_x", "x")
    assert np.corrcoef(blocks.values.ravel(), field.values.ravel())[0, 1] > 0.99


def test_groups_cover_a_slice_of_the_fields_in_whole_blocks():
    data = prepare_data(MODEL.declaration, FIELDS.expand_dims(run=2), by=["field"])
    groups = make_groups(data, 1, (10, 12), (slice(1, 4),))
    assert (groups.dims, groups.shape) == (("field", "block_y", "block_x"), (3, 2, 3))
    assert (groups.pooled_sizes, groups.field_shape) == ({"run": 2}, (10, 12))
    assert groups.block_slices["y"] == [slice(0, 10), slice(10, 20)]


@pytest.mark.parametrize("blocks", [0, 2.5, (1, 2, 3), 25])
def test_invalid_blocks_are_rejected(blocks):
    with pytest.raises(InputError, match="^blocks=") as raised:
        MODEL.fit(FIELDS, blocks=blocks)
    assert (raised.value.code, raised.value.fields) == ("invalid_blocks", {"blocks": blocks})

import numpy as np
import pytest

import automodels as am
from automodels.families.steps import infer_step


@pytest.mark.parametrize(
    ("step", "expected"), [(0.1, 0.1), (0.25, 0.25), (0.254, 0.254), (1, 1), (1e-5, None)]
)
def test_only_a_coarse_step_is_reported(step, expected):
    values = np.random.default_rng(0).gamma(0.8, 2, 1000)
    assert infer_step(values) is None
    assert infer_step((np.round(values / step) * step).astype("float32")) == expected


@pytest.mark.parametrize("values", [[], [0] * 99, [np.nan] * 99, [0, 1] * 99, [1, np.inf] * 99])
def test_degenerate_values_have_no_step(values):
    assert infer_step(values) is None


@pytest.mark.parametrize(
    ("name", "step"),
    [("openrainer_gauges_8d.nc", 0.1), ("openmrg_rad_8d.nc", 0.01), ("test_stageiv_xyt.nc", None)],
)
def test_the_steps_of_real_records(data_dir, name, step):
    assert infer_step(am.read_data(data_dir / "rain" / name).data[:300]) == step

import numpy as np
import pandas as pd
import pytest
from scipy import signal

from ..cli.conftest import cli, clip, fields, read_summary, write_video  # noqa: F401


@pytest.fixture
def gauges(tmp_path):
    """Write rain.csv and sites.csv, with daily rain that is correlated in space and time."""
    rng, names = np.random.default_rng(0), list("abcdefgh")
    shared = signal.lfilter([0.5], [1, -0.8], rng.normal(size=700))
    values = (shared[:, None] + 0.4 * rng.normal(size=(700, 8))).clip(0) ** 2
    table = pd.DataFrame(values, pd.date_range("2001", periods=700, name="date"), names)
    table.to_csv(tmp_path / "rain.csv")
    positions = pd.DataFrame(rng.random((8, 2)), pd.Index(names, name="id"), ["x", "y"])
    positions.to_csv(tmp_path / "sites.csv")
    return table

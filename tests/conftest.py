import contextlib
import os
import sys
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    directory = os.environ.get("AUTOMODELS_DATA_DIR")
    if not directory or not Path(directory).is_dir():
        pytest.skip("needs the outside data: set AUTOMODELS_DATA_DIR to its directory")
    return Path(directory).resolve()


@pytest.fixture(autouse=True)
def reset_scheduling_policy():
    """Undo the real-time policy that the SVT-AV1 encoder gives its caller when run as root.

    New threads inherit it, and busy-waiting BLAS threads can then starve each other.
    """
    yield
    if sys.platform == "linux" and os.sched_getscheduler(0) in (os.SCHED_FIFO, os.SCHED_RR):
        for task in Path("/proc/self/task").iterdir():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setscheduler(int(task.name), os.SCHED_OTHER, os.sched_param(0))

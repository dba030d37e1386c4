from contextlib import contextmanager

import pytest


@pytest.fixture
def limit_file_size():
    """Return a context in which a write past a size fails, as on a full disk."""
    resource = pytest.importorskip("resource")

    @contextmanager
    def apply_limit(size):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    return apply_limit

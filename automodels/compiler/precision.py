"""Double precision for the library's graphs, whatever PyTensor's ``floatX`` is."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from pytensor import config

_lock = threading.Lock()
# One entry for each open context, in any thread: the floatX that the user had set.
_user_dtypes: list[str] = []


@contextmanager
def use_float64() -> Iterator[str]:
    """Set ``floatX`` to float64, and yield the user's ``floatX``. It is also a decorator.

    A log pseudo-likelihood is a sum over millions of sites whose differences of order 1 matter,
    which float32 cannot resolve. The flag is global, so the last context to exit restores it.
    """
    with _lock:
        user_dtype = _user_dtypes[0] if _user_dtypes else config.floatX
        _user_dtypes.append(user_dtype)
        config.floatX = "float64"
    try:
        yield user_dtype
    finally:
        with _lock:
            _user_dtypes.pop()
            if not _user_dtypes:
                config.floatX = user_dtype

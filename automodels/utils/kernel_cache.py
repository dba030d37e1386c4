"""The disk cache of compiled kernels: one checksummed file per function and signature.

numba's own cache executes corrupt object code, fails when a write fails, and misses changes to
the modules that a kernel inlines. Here an entry that does not verify is a cache miss.
"""

import hashlib
import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterator
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from numba.core import caching, compiler, serialize
from numba.core.ccallback import CFunc
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

_CHECKSUM_SIZE = hashlib.sha256().digest_size


def jit_with_cache(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return the decorator ``numba.njit(**options)``, with its object code cached on disk."""

    def wrap_function(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**options)(function)
        dispatcher._cache = _KernelCache(function)
        return dispatcher

    return wrap_function


def compile_callback(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """Return ``numba.cfunc(signature, **options)(function)``, cached on disk."""
    callback = CFunc(function, (signature.args, signature.return_type), {}, options)
    callback._cache = _KernelCache(function)
    callback.compile()
    return callback


class _KernelCache(caching.NullCache):
    """Entries are a SHA-256 of the key, the sources and the payload, followed by the payload."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        # Read now: a module edited after its import must not label the code that was imported.
        self._source_digest = _hash_dependencies(function.__module__)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        target_context.refresh()
        path = self._get_path(signature, target_context.codegen())
        try:
            content = path.read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
        if checksum != self._compute_checksum(path, payload):
            return None
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # Such code embeds addresses of this process.
            return
        path, payload = self._get_path(signature, result.codegen), serialize.dumps(result._reduce())
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as directory:
                temporary_path = Path(directory, path.name)
                temporary_path.write_bytes(self._compute_checksum(path, payload) + payload)
                temporary_path.replace(path)
        except OSError as error:
            _log_write_error(path.parent, error.strerror)

    def _get_path(self, signature: Any, codegen: Any) -> Path:
        root = os.environ.get("AUTOMODELS_CACHE_DIR") or platformdirs.user_cache_dir("automodels")
        function = self._function
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        key = function.__code__.co_filename, str(signature), codegen.magic_tuple(), versions
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:24]
        return Path(root, "kernels", f"{function.__module__}.{function.__name__}-{digest}.nbc")

    def _compute_checksum(self, path: Path, payload: bytes) -> bytes:
        return hashlib.sha256(path.name.encode() + self._source_digest + payload).digest()


def _hash_dependencies(module_name: str) -> bytes:
    """Hash the sources and numeric constants that a module's kernels can compile in."""
    digest, pending, visited = hashlib.sha256(), [module_name], set()
    while pending:
        if (name := pending.pop()) not in visited:
            visited.add(name)
            namespace = vars(sys.modules[name])
            constants = [item for item in namespace.items() if type(item[1]) in (int, float)]
            digest.update(_hash_source(name) + repr(constants).encode())
            pending += sorted(set(_list_defining_modules(namespace)))
    return digest.digest()


def _list_defining_modules(namespace: dict[str, Any]) -> Iterator[str]:
    """Yield the package's modules that define a namespace's kernels, tuples and enumerations."""
    for value in namespace.values():
        is_data_type = isinstance(value, type) and issubclass(value, tuple | Enum)
        is_compiled = is_data_type or isinstance(value, Dispatcher | _Intrinsic)
        if is_compiled and value.__module__.startswith("automodels."):
            yield value.__module__


@cache
def _hash_source(module_name: str) -> bytes:
    # A generated module has no file; its name is the hash of its source.
    path = getattr(sys.modules[module_name], "__file__", None)
    return hashlib.sha256(Path(path).read_bytes() if path else module_name.encode()).digest()


@cache
def _log_write_error(directory: Path, reason: str | None) -> None:
    logging.getLogger(__name__).warning(
        "cannot write compiled kernels to %s (%s), so each process compiles them again; "
        "set AUTOMODELS_CACHE_DIR to a writable directory",
        directory,
        reason,
    )

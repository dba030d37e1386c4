import errno
import importlib
import sys
from pathlib import Path
from struct import pack

import pytest

import automodels
from automodels.compiler.elementwise import ElementwiseFunction
from automodels.utils import kernel_cache
from automodels.utils.kernel_cache import jit_with_cache

PREFIX = "automodels_kernel_"
CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: content[:1000] + bytes(512) + content[1512:],
    # This entry still unpickles and links, and would multiply by another constant.
    "other constant": lambda content: content.replace(pack("d", 1.2345), pack("d", 6.789)),
}


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOMODELS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def scale_value(value):
    return 1.2345 * value


def count_cache_hits(value=2.0):
    kernel = jit_with_cache()(scale_value)
    assert kernel(value) == scale_value(value)
    return kernel.stats.cache_hits.total()


def test_a_signature_is_compiled_once():
    assert [count_cache_hits(value) for value in (2.0, 2, 2.0, 2)] == [0, 0, 1, 1]


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_entry_is_rebuilt(corruption, cache_directory):
    count_cache_hits()
    (path,) = cache_directory.rglob("*.nbc")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_the_entry_of_another_signature_is_not_executed(cache_directory):
    count_cache_hits(2), count_cache_hits(2.0)
    first, second = cache_directory.rglob("*.nbc")
    second.write_bytes(first.read_bytes())
    assert count_cache_hits(2) + count_cache_hits(2.0) == 1


def test_a_corrupt_block_function_is_rebuilt(cache_directory):
    def compile_function():
        known_modules = set(sys.modules)
        ElementwiseFunction(lambda inputs: [scale_value(inputs[0]) + 0.321], 1).get_address()
        (name,) = (name for name in set(sys.modules) - known_modules if name.startswith(PREFIX))
        return sys.modules.pop(name).callback

    assert compile_function().cache_hits == 0
    (path,) = cache_directory.rglob(f"{PREFIX}*")
    path.write_bytes(CORRUPTIONS["zeroed"](path.read_bytes()))
    assert [compile_function().cache_hits for _ in range(2)] == [0, 1]


def test_an_unusable_cache_directory_is_logged_once(cache_directory, caplog):
    cache_directory.touch()
    assert [count_cache_hits(), count_cache_hits()] == [0, 0]
    assert caplog.text.count("AUTOMODELS_CACHE_DIR") == 1


def test_a_full_disk_leaves_no_partial_entry(cache_directory, monkeypatch):
    def write_partially(path, content):
        path.write_text("partial")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_partially)
    assert count_cache_hits() == 0
    assert not list((cache_directory / "kernels").iterdir())


def test_an_entry_is_stale_when_an_inlined_module_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(automodels, "__path__", [*automodels.__path__, str(tmp_path)])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    header = "from automodels.utils.kernel_cache import jit_with_cache\n"
    (tmp_path / "caller.py").write_text(
        f"{header}from automodels.callee import get_value\n"
        "@jit_with_cache()\ndef call_kernel(): return get_value()"
    )
    for value in (1, 2):
        source = f"{header}@jit_with_cache()\ndef get_value(): return {value}"
        (tmp_path / "callee.py").write_text(source)
        importlib.invalidate_caches()
        kernel_cache._hash_source.cache_clear()
        assert importlib.import_module("automodels.caller").call_kernel() == value
        for name in ("caller", "callee"):
            del sys.modules[f"automodels.{name}"], vars(automodels)[name]


def test_no_kernel_uses_the_unverified_cache_of_numba():
    paths = Path(automodels.__file__).parent.rglob("*.py")
    assert [path for path in paths if "cache=True" in path.read_text("utf-8")] == []

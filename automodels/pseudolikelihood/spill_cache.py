"""A cache for arrays that are read in several passes: in memory, then in a temporary file."""

import mmap
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from itertools import accumulate
from typing import IO

MAX_MEMORY_BYTES = 1 << 28
MAX_FILE_BYTES = 1 << 34
_ALIGNMENT = 64


class SpillCache:
    """Stores objects that consist mostly of contiguous arrays."""

    def __init__(self) -> None:
        self._total_bytes = 0

    def store_item[Item](self, item: Item, progress: float) -> Callable[[], Item] | None:
        """Return a function that loads the item, or None if all items together would not fit.

        ``progress`` is the fraction of all data that has been passed so far.
        """
        buffers: list[pickle.PickleBuffer] = []
        metadata = pickle.dumps(item, protocol=5, buffer_callback=buffers.append)
        arrays = [buffer.raw() for buffer in buffers]
        self._total_bytes += sum(map(len, arrays))
        if self._total_bytes <= MAX_MEMORY_BYTES:
            return lambda: item
        try:
            if self._total_bytes / progress > MAX_MEMORY_BYTES + self._max_file_bytes:
                return None
            return partial(_load_item, self, metadata, *self._write_arrays(arrays))
        except OSError:
            return None

    @cached_property
    def _max_file_bytes(self) -> int:
        return min(MAX_FILE_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 2)

    @cached_property
    def file(self) -> IO[bytes]:
        """The anonymous file, which is deleted once no loading function refers to the cache."""
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _write_arrays(self, arrays: list[memoryview]) -> tuple[int, list[slice]]:
        offset = _round_up(self.file.tell(), mmap.ALLOCATIONGRANULARITY)
        starts = accumulate((_round_up(len(array), _ALIGNMENT) for array in arrays), initial=0)
        ranges = [
            slice(start, start + len(array)) for start, array in zip(starts, arrays, strict=False)
        ]
        for part, array in zip(ranges, arrays, strict=True):
            self.file.seek(offset + part.start)
            self.file.write(array)
        self.file.flush()
        return offset, ranges


def _load_item[Item](cache: SpillCache, metadata: bytes, offset: int, ranges: list[slice]) -> Item:  # type: ignore[type-var]
    # With one map per item, its pages are released as soon as the item has been used.
    length = max(part.stop for part in ranges if part.stop > part.start)
    mapped = memoryview(
        mmap.mmap(cache.file.fileno(), length, access=mmap.ACCESS_COPY, offset=offset)
    )
    return pickle.loads(metadata, buffers=[mapped[part] for part in ranges])


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit

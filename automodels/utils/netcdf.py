"""Writing NetCDF-4 files: write errors that HDF5 survives, and names that it accepts."""

import io
import os
import re
from collections.abc import Collection, Hashable, Iterable
from typing import Any

import xarray as xr

ENGINE: Any = "h5netcdf"
# HDF5 reads "/" and "." as paths, and its names are null-terminated UTF-8.
_INVALID_IN_NAME = re.compile(r"[/\x00-\x1f\ud800-\udfff]|^\.?$")


class OutputFile(io.FileIO):
    """A new file that defers write errors until `raise_write_error` or the end of its context.

    HDF5 cannot close a file after a failed write, and then crashes the interpreter. So from the
    first error on, writes are buffered in memory, where HDF5 can still read them back.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(os.fspath(path), "w+")
        self._error: OSError | None = None
        self._buffered_writes: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        """Write all of `data`, to the disk or else to memory."""
        offset, view = self.tell(), memoryview(data).cast("B")
        try:
            while not self._error and (written_count := self.tell() - offset) < len(view):
                super().write(view[written_count:])
        except OSError as error:
            self._error = error.with_traceback(None)
        if self._error:
            self._buffered_writes.append((offset, bytes(view)))
            self.seek(offset + len(view))
        return len(view)

    def readinto(self, buffer: Any) -> int:
        """Read from the disk, and overlay the buffered writes."""
        offset, view = self.tell(), memoryview(buffer).cast("B")
        read_count = super().readinto(view)
        if not self._error:
            return read_count
        view[read_count:] = bytes(len(view) - read_count)
        for start, data in self._buffered_writes:
            low, high = max(start, offset), min(start + len(data), offset + len(view))
            if low < high:
                view[low - offset : high - offset] = data[low - start : high - start]
        self.seek(offset + len(view))
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        """Set the file's size, which may extend it and so fail like a write."""
        try:
            return super().truncate(size)
        except OSError as error:
            self._error = self._error or error.with_traceback(None)
            return size or 0

    def raise_write_error(self) -> None:
        """Raise an OSError that names the file, if a write has failed."""
        if self._error:
            raise OSError(self._error.errno, self._error.strerror, self.name)

    def __exit__(self, *exception: Any) -> None:
        self.close()
        self.raise_write_error()


def write_tree(tree: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write a NetCDF-4 file; a failed write raises OSError."""
    with OutputFile(path) as output:
        tree.to_netcdf(output, engine=ENGINE)


def make_valid_name(name: Hashable, used_names: Collection[Hashable] = ()) -> str:
    """Return `name` if NetCDF accepts it, or else a name with underscores not in `used_names`."""
    valid_name = _INVALID_IN_NAME.sub("_", str(name))
    while valid_name != name and valid_name in used_names:
        valid_name += "_"
    return valid_name


def make_valid_names(names: Iterable[Hashable]) -> dict[Hashable, str]:
    """Map each name to a distinct valid one."""
    valid_names: dict[Hashable, Any] = dict.fromkeys(names)
    for name in valid_names:
        valid_names[name] = make_valid_name(name, {*valid_names, *valid_names.values()})
    return valid_names

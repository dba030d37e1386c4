"""A SHA-256 of all bytes of a saved file, in a trailer that NetCDF readers ignore.

It is verified before HDF5 parses the file, since corrupt metadata can crash or hang HDF5.
"""

import hashlib
import os
from typing import BinaryIO

from automodels.exceptions import InputError

_MARKER = b"\nautomodels-sha256:"
_TRAILER_SIZE = len(_MARKER) + 2 * hashlib.sha256().digest_size
_CHUNK_SIZE = 1 << 20


def append_checksum(file: BinaryIO) -> None:
    """Append the trailer to a file that is open for reading and writing."""
    file.write(_compute_trailer(file, file.seek(0, os.SEEK_END)))


def verify_checksum(file: BinaryIO) -> bool:
    """Return whether the file has a trailer; raise ValueError if it has one that does not match."""
    content_size = file.seek(max(file.seek(0, os.SEEK_END) - _TRAILER_SIZE, 0))
    if not (trailer := file.read()).startswith(_MARKER):
        return False
    if trailer != _compute_trailer(file, content_size):
        message = f"{file.name} is corrupt: its content does not match its checksum"
        raise InputError(message, "invalid_file", path=file.name)
    return True


def _compute_trailer(file: BinaryIO, content_size: int) -> bytes:
    digest = hashlib.sha256()
    file.seek(0)
    for offset in range(0, content_size, _CHUNK_SIZE):
        digest.update(file.read(min(_CHUNK_SIZE, content_size - offset)))
    return _MARKER + digest.hexdigest().encode()

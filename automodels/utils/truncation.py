"""Detection of truncated files, which FFmpeg and Pillow read as shorter clips without an error."""

import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MAX_OGG_PAGE_SIZE = 65_307


def is_truncated(path: Path, format_name: str) -> bool:
    """Return whether a file ends before the length or the end marker that its format declares.

    `format_name` is the name of FFmpeg's demuxer. Formats that declare neither give False.
    """
    is_complete = _COMPLETENESS_TESTS.get(format_name.split(",")[0])
    with path.open("rb") as file:
        try:
            return is_complete is not None and not is_complete(file, path.stat().st_size)
        except IndexError:
            return True


def _read_at(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    file.seek(max(offset, 0))
    return file.read(byte_count)


def _is_complete_gif(file: BinaryIO, file_size: int) -> bool:
    # The trailer byte also occurs inside blocks, so only a walk over the blocks can identify it.
    def skip_palette(flags: int) -> None:
        file.seek(3 * 2 ** (flags % 8 + 1) if flags & 0x80 else 0, os.SEEK_CUR)

    skip_palette(file.read(13)[10])
    while (introducer := file.read(1)) in (b"!", b","):
        if introducer == b",":
            skip_palette(file.read(9)[8])
        file.read(1)  # An extension's label, or an image's code size.
        while block_size := file.read(1)[0]:
            file.seek(block_size, os.SEEK_CUR)
    return introducer == b";"


def _is_complete_png(file: BinaryIO, file_size: int) -> bool:
    offset = 8
    while len(header := _read_at(file, offset, 8)) == 8 and header[4:] != b"IEND":
        offset += 12 + int.from_bytes(header[:4])
    return header[4:] == b"IEND"


def _is_complete_avi(file: BinaryIO, file_size: int) -> bool:
    offset = 0
    while (header := _read_at(file, offset, 8))[:4] == b"RIFF":
        chunk_size = int.from_bytes(header[4:], "little")
        if chunk_size == 0xFFFFFFFF:  # Written to a pipe: the length is unknown.
            break
        offset += 8 + chunk_size
    return offset <= file_size


def _is_complete_mov(file: BinaryIO, file_size: int) -> bool:
    offset, box_type = 0, b""
    # Some cameras append data that is not a box.
    while (header := _read_at(file, offset, 16))[4:8].isalpha():
        box_size, box_type = int.from_bytes(header[:4]), header[4:8]
        if box_size == 0:  # The box extends to the end of the file.
            return True
        offset += max(int.from_bytes(header[8:]) if box_size == 1 else box_size, 8)
        if offset > file_size and box_type in (b"moov", b"moof", b"mdat"):
            return False
    return box_type != b"moof"


def _is_complete_matroska(file: BinaryIO, file_size: int) -> bool:
    offset = 0
    for _element in ("EBML header", "Segment"):
        encoded = _read_at(file, offset + 4, 8)
        width = 9 - encoded[0].bit_length()
        unknown_size = 2 ** (7 * width) - 1
        element_size = int.from_bytes(encoded[:width]) & unknown_size
        offset += 4 + width + (0 if element_size == unknown_size else element_size)
    return offset <= file_size


def _is_complete_asf(file: BinaryIO, file_size: int) -> bool:
    properties = file.read(2**16).partition(_ASF_FILE_PROPERTIES)[2]
    is_broadcast = int.from_bytes(properties[72:73]) & 1
    return bool(is_broadcast) or int.from_bytes(properties[24:32], "little") <= file_size


def _is_complete_flv(file: BinaryIO, file_size: int) -> bool:
    # Non-negative big-endian doubles are ordered as their bytes are.
    declared_size = file.read(2**12).partition(b"\x08filesize\x00")[2][:8]
    return declared_size <= struct.pack(">d", file_size)


def _is_complete_ogg(file: BinaryIO, file_size: int) -> bool:
    page = _read_at(file, file_size - _MAX_OGG_PAGE_SIZE, -1).rpartition(b"OggS\0")[2]
    is_last_page, segment_count = page[0] & 4, page[21]
    page_size = 22 + segment_count + sum(page[22 : 22 + segment_count])
    return bool(is_last_page) and page_size <= len(page)


def _is_complete_mxf(file: BinaryIO, file_size: int) -> bool:
    # A closed header partition gives the offset of the footer partition.
    header = file.read(64)
    start = 17 + (header[16] & 0x7F if header[16] & 0x80 else 0) + 24
    return int.from_bytes(header[start : start + 8]) < file_size


def _is_complete_transport_stream(file: BinaryIO, file_size: int) -> bool:
    tail = _read_at(file, file_size - 3 * 204, -1)
    # (packet size, distance of the last sync byte from the end) for TS, M2TS and TS with parity.
    layouts = ((188, 188), (192, 188), (204, 204))
    return any(tail[-distance::-size][:3] == b"GGG" for size, distance in layouts)


_COMPLETENESS_TESTS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "apng": _is_complete_png,
    "asf": _is_complete_asf,
    "avi": _is_complete_avi,
    "flv": _is_complete_flv,
    "gif": _is_complete_gif,
    "matroska": _is_complete_matroska,
    "mov": _is_complete_mov,
    "mpegts": _is_complete_transport_stream,
    "mxf": _is_complete_mxf,
    "ogg": _is_complete_ogg,
}

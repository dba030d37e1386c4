"""The compressed packets of a video file, addressed by their index in decoding order."""

import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np

from automodels.exceptions import InputError
from automodels.utils.truncation import is_truncated

# Self-contained formats only: FFmpeg would also follow playlists and render text files as video.
_FORMATS = (
    "mov,matroska,avi,gif,apng,mpegts,mpeg,mpegvideo,flv,ogg,asf,mxf,dv,nut,ivf,"
    "yuv4mpegpipe,h264,hevc,m4v,mjpeg"
)
_MAX_PIXELS = 2**26
# A seek that ends after its target is repeated from this many seconds earlier.
_SEEK_MARGIN_SECONDS = 2
NO_TIMESTAMP = np.iinfo(np.int64).min
_PACKET_FIELDS = np.dtype(
    [("pts", "i8"), ("dts", "i8"), ("checksum", "u4"), ("is_key", "?"), ("is_discarded", "?")]
)


class PacketIndex:
    """A table of the packets of a file's video stream, from one sequential scan.

    After a seek, demuxers may return partial packets and other timestamps than in sequence.
    Packets are therefore identified by their checksums, and timestamps come only from the table.
    """

    def __init__(self, path: Path) -> None:
        self.name = repr(str(path))
        self.path = path.resolve()
        self._version = _get_version(self.path)
        with self.open_container() as container:
            stream = container.streams.best("video")
            if stream is None or stream.codec_context is None:
                message = f"{self.name} is not a video: it has no picture stream to decode"
                raise InputError(message, "unsupported_format", path=self.path)
            check_pixels(self.name, stream.codec_context.height, stream.codec_context.width)
            self.stream_index, self.time_base = stream.index, stream.time_base
            self.table = self._scan_packets(container, stream)
        # Packets before the first key frame refer to pictures that are not in the file.
        self.first_key = int(self.table["is_key"].argmax()) if len(self.table) else 0

    def open_container(self) -> Any:
        """Open the file, which must not have changed since the scan."""
        if _get_version(self.path) != self._version:
            message = f"{self.name} has changed since it was opened; read it again"
            raise InputError(message, "invalid_file", path=self.path)
        options = {"protocol_whitelist": "file", "format_whitelist": _FORMATS}
        try:
            return av.open(self.path, options=options)
        except (av.FFmpegError, EOFError) as error:
            with self.path.open("rb") as file:
                signature = file.read(8)
            if signature[4:] == b"ftyp" or signature.startswith(b"GIF8"):
                raise self.make_damage_error("its header or index is incomplete") from error
            message = f"{self.name} is not a video in a format that can be read"
            raise InputError(message, "unsupported_format", path=self.path) from error

    def make_damage_error(self, cause: str) -> InputError:
        """Return the error for a truncated or corrupt file."""
        message = f"{self.name} is truncated or corrupt: {cause}"
        return InputError(message, "invalid_file", path=self.path)

    def read_packets(self, container: Any, start: int) -> Iterator[Any]:
        """Yield the packets from index `start` on, each with its index as ``pts``.

        `container` must be newly opened unless `start` is after the first key frame.
        """
        index, checksums = start, self.table["checksum"]
        for packet in self._seek_packet(container, start):
            if index == len(checksums) or zlib.crc32(packet) != checksums[index]:
                break
            packet.pts, packet.dts = index, None
            yield packet
            index += 1
        if index < len(checksums):
            # The seek was inexact. Counting from the start of the file needs no decoding.
            with self.open_container() as reopened:
                for packet in islice(self._demux_packets(reopened), index, None):
                    packet.pts, packet.dts = index, None
                    yield packet
                    index += 1

    def _demux_packets(self, container: Any) -> Iterator[Any]:
        return (packet for packet in container.demux(self.stream_index) if packet.size)

    def _seek_packet(self, container: Any, index: int) -> Iterator[Any]:
        """Yield the packets from one with the checksum of packet `index`, if a seek finds it."""
        if index <= self.first_key:
            yield from islice(self._demux_packets(container), index, None)
            return
        pts, dts, checksum = self.table[["pts", "dts", "checksum"]][index].item()
        if (timestamp := max(pts, dts)) == NO_TIMESTAMP:
            return
        margin = round(_SEEK_MARGIN_SECONDS / self.time_base)
        for target in (timestamp, timestamp - margin):
            try:
                container.seek(target, stream=container.streams[self.stream_index])
            except av.FFmpegError:
                continue
            packets = self._demux_packets(container)
            for packet in packets:
                if zlib.crc32(packet) == checksum:
                    yield packet
                    yield from packets
                    return
                if (packet.dts or 0) > timestamp + margin:
                    break

    def _scan_packets(self, container: Any, stream: Any) -> np.ndarray:
        file_size, format_name = self._version[0], container.format.name
        if is_truncated(self.path, format_name):
            raise self.make_damage_error("it ends before its declared length or its end marker")
        if any(entry.pos + entry.size > file_size for entry in stream.index_entries):
            raise self.make_damage_error("its index lists frames beyond the end of the file")
        rows: list[tuple[Any, ...]] = []
        end_offset = file_size
        try:
            for packet in self._demux_packets(container):
                if packet.is_corrupt:
                    raise self.make_damage_error(f"frame {len(rows)} is incomplete")
                pts, dts = (NO_TIMESTAMP if t is None else t for t in (packet.pts, packet.dts))
                rows.append((pts, dts, zlib.crc32(packet), packet.is_keyframe, packet.is_discard))
                end_offset = (packet.pos or 0) + packet.size
        except av.FFmpegError as error:
            raise self.make_damage_error(f"nothing can be read after frame {len(rows)}") from error
        if (format_name == "yuv4mpegpipe" and end_offset < file_size) or (
            format_name == "ivf" and len(rows) < stream.frames < 2**32 - 1
        ):
            raise self.make_damage_error(f"frame {len(rows)} is incomplete")
        return np.array(rows, _PACKET_FIELDS)


def check_pixels(name: str, height: int, width: int) -> None:
    """Raise a ValueError for frames that are too large to decode."""
    if height * width > _MAX_PIXELS:
        raise InputError(
            f"{name} has {height}x{width} pixels; the limit is {_MAX_PIXELS:,}",
            "size_limit",
            size=height * width,
            limit=_MAX_PIXELS,
            unit="pixels",
        )


def _get_version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns

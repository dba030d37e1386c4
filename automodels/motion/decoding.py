"""Random access to the grey frames of a video file.

A frame is identified by the packet that produced it, never by a timestamp read after a seek.
Decoding starts only at the first key frame, or at a key frame that has been verified to give the
same pictures whatever was decoded before it. So indexed and sequential reads agree.
"""

import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.frame import PictureType

from automodels.motion.intensity import TRANSFER_NAMES, convert_to_grey
from automodels.motion.packets import NO_TIMESTAMP, PacketIndex
from automodels.motion.timing import remove_rounding
from automodels.utils.threads import get_thread_count

# The number of packets decoded to check the frame order, and to verify a key frame.
_PROBE_PACKET_COUNT = 4
_LONG_PROBE_PACKET_COUNT = 64
# No codec displays a frame further than this from its position in decoding order.
_MAX_REORDER_DISTANCE = 32
# Decoding forward over this many frames costs about as much as a seek.
_SEEK_COST_FRAMES = 16
_FORMATS_WITHOUT_PTS = ("avi", "asf")
_FORMATS_WITHOUT_LENGTH = ("mpegts", "mpeg", "nut", "mpegvideo", "h264", "hevc", "m4v", "mjpeg")

_END: Any = object()

_open_videos: weakref.WeakSet[VideoFile] = weakref.WeakSet()


class VideoFile:
    """The frames of a file, upright and on the 0-255 scale, by their index.

    Frames are counted from the packets, since headers may be wrong. The decoder stays open
    between calls, so reading in order decodes each frame once.

    Attributes
    ----------
    times
        The time of each frame in seconds.
    pixel_aspect_ratio
        The width of an upright pixel divided by its height.
    is_flagged_interlaced, transfer
        The interlacing flag of the first frame, and "sdr", "pq" or "hlg".
    """

    grey_level = 1.0
    _converted: tuple[int, Any]

    def __init__(self, path: Path) -> None:
        self._packets = PacketIndex(path)
        self.name = self._packets.name
        self._verified_keys: dict[int, bool] = {}
        self._reset_state()
        try:
            with self._packets.open_container() as container:
                self._index_frames(container)
        except av.FFmpegError as error:
            raise self._packets.make_damage_error("its frames cannot be decoded") from error

    def __getstate__(self) -> dict[str, Any]:
        transient = ("_lock", "_playback", "_converted")
        return {name: value for name, value in vars(self).items() if name not in transient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._reset_state()

    def read_frame(self, index: int) -> np.ndarray:
        """Return one frame as float32, which the caller must not change."""
        with self._lock:
            # A cropped region and its uncropped video read the same frame in succession.
            if self._converted[0] != index:
                try:
                    grey = convert_to_grey(self._decode_frame(index))
                except BaseException:
                    self._discard_playback()
                    raise
                grey = grey.T if self.is_transposed else grey
                self._converted = (index, grey[:: self._steps[0], :: self._steps[1]])
            return self._converted[1]

    def find_key_frames(self, indices: np.ndarray) -> np.ndarray:
        """Return the index of the last key frame at or before each of `indices`."""
        return self._key_frames[np.searchsorted(self._key_frames, indices, side="right") - 1]

    def close_decoder(self) -> None:
        """Release the file and the decoder's threads; the next read opens it again."""
        with self._lock:
            self._discard_playback()

    def _reset_state(self) -> None:
        self._lock = threading.Lock()
        self._discard_playback()

    def _discard_playback(self) -> None:
        self._playback: _Playback | None = None
        self._converted = (-1, None)

    def _index_frames(self, container: Any) -> None:
        """Map frames to packets, and read the metadata of the first frame."""
        table, stream = self._packets.table, container.streams[self._packets.stream_index]
        decoder, start = stream.codec_context, self._packets.first_key
        displayed = start + np.flatnonzero(~table["is_discarded"][start:])
        if not len(displayed):
            raise self._packets.make_damage_error("it has no frame to display")
        order = self._sort_by_timestamp(displayed, container.format.name, decoder.has_b_frames)
        if order is not None:
            # A remuxed raw stream may have lost its presentation times, which a longer probe shows.
            needs_long_probe = (
                decoder.has_b_frames
                and not table["is_key"].all()
                and np.array_equal(order, displayed)
            )
            probe_count = _LONG_PROBE_PACKET_COUNT if needs_long_probe else _PROBE_PACKET_COUNT
            stop = displayed[:probe_count][-1]
            first_frame, sources = self._list_frames(container, stop + 1)
            # The leading frames of an initial open GOP cannot be decoded.
            order = order[np.argmax(order == sources[0]) :] if len(sources) else None
        if order is None or not np.array_equal(order[order <= stop], sources):
            with self._packets.open_container() as reopened:
                first_frame, order = self._list_frames(reopened, len(table))
        if first_frame is None:
            raise self._packets.make_damage_error("none of its frames can be decoded")
        self._frame_packets = order
        self._packet_frames = np.full(len(table), -1)
        self._packet_frames[order] = np.arange(len(order))
        is_key = table["is_key"][order]
        if is_key.all() and not (decoder.codec.intra_only or decoder.codec.reorder):
            is_key[:] = False  # The demuxer flags every packet, as it does for animated PNG.
        self._key_frames = np.union1d(0, np.flatnonzero(is_key))
        is_stream = container.format.name in _FORMATS_WITHOUT_LENGTH
        self._unverified_last_frame = self._packet_frames[-1] if is_stream else -1
        self.times = self._compute_times(stream)
        self._read_metadata(stream, first_frame)

    def _list_frames(self, container: Any, stop: int) -> tuple[Any, np.ndarray]:
        """Decode up to packet `stop`; return the first frame and the packet index of each frame."""
        start = self._packets.first_key
        packets = islice(self._packets.read_packets(container, start), stop - start)
        decoder = _get_threaded_decoder(container, self._packets.stream_index)
        frames = (frame for frame in _decode_packets(decoder, packets) if frame.pts is not None)
        if (first_frame := next(frames, None)) is None:
            return None, np.empty(0, int)
        sources = dict.fromkeys(frame.pts for frame in chain([first_frame], frames))
        return first_frame, np.array(list(sources))

    def _sort_by_timestamp(
        self, packet_indices: np.ndarray, format_name: str, may_reorder: bool
    ) -> np.ndarray | None:
        """Return packets in display order, or None if their timestamps do not determine it."""
        rows = self._packets.table[packet_indices]
        timestamps, order = np.unique(rows["pts"], return_index=True)
        if len(order) < len(rows) or timestamps[0] == NO_TIMESTAMP:
            return None
        distance = np.abs(order - np.arange(len(order))).max()
        is_guessed = may_reorder and format_name in _FORMATS_WITHOUT_PTS
        if distance > _MAX_REORDER_DISTANCE or is_guessed:
            return None
        return packet_indices[order]

    def _compute_times(self, stream: Any) -> np.ndarray:
        rows, time_base = self._packets.table[np.sort(self._frame_packets)], stream.time_base
        format_name = stream.container.format.name
        for field in ("dts",) if format_name in _FORMATS_WITHOUT_PTS else ("pts", "dts"):
            ticks, order = np.unique(rows[field], return_index=True)
            is_continuous = np.abs(order - np.arange(len(order))).max() <= _MAX_REORDER_DISTANCE
            if len(ticks) == len(rows) and ticks[0] != NO_TIMESTAMP and is_continuous:
                # In AVI a tick is the frame period, so a longer interval is a dropped frame.
                is_exact = format_name == "avi"
                ticks = ticks - ticks[0] if is_exact else remove_rounding(ticks, float(time_base))
                return (ticks * time_base.numerator / time_base.denominator).round(12)
        frame_rate = stream.codec_context.framerate or stream.guessed_rate or 25
        return np.arange(len(rows)) / float(frame_rate)

    def _read_metadata(self, stream: Any, frame: Any) -> None:
        matrix = np.eye(2, dtype=np.int32)
        if (side_data := frame.side_data.get("DISPLAYMATRIX")) is not None:
            matrix = np.frombuffer(side_data, np.int32).reshape(3, 3)[:2, :2]
        (a, b), (c, d) = matrix
        self.is_transposed = bool(abs(b) > abs(a))
        self._steps = [-1 if sign < 0 else 1 for sign in ((b, c) if self.is_transposed else (d, a))]
        ratio = float(stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio or 1)
        self.pixel_aspect_ratio = 1 / ratio if self.is_transposed else ratio
        self.is_flagged_interlaced = bool(frame.interlaced_frame)
        self.transfer = TRANSFER_NAMES.get(frame.color_trc, "sdr")

    def _decode_frame(self, index: int) -> Any:
        playback = self._playback
        if playback is not None and index < playback.requested_index:
            playback = None
        min_key = 0 if playback is None else playback.requested_index + _SEEK_COST_FRAMES
        try:
            key = self._find_entry_point(index, min_key)
            if playback is None or key > 0:
                playback = self._start_playback(key, may_skip=True)
            frame = playback.advance_to(index)
            if playback.position != index and playback.has_skipped:
                playback = self._start_playback(self._find_entry_point(index, 0), may_skip=False)
                frame = playback.advance_to(index)
        except av.FFmpegError as error:
            raise self._packets.make_damage_error(f"decoding fails near frame {index}") from error
        if frame is None or frame.is_corrupt or frame.decode_error_flags:
            raise self._packets.make_damage_error(f"frame {index} cannot be decoded")
        if index == self._unverified_last_frame:
            self._check_last_packet(index, frame)
            self._unverified_last_frame = -1
        self._playback = playback if index < len(self.times) - 1 else None
        return frame

    def _check_last_packet(self, index: int, frame: Any) -> None:
        """Raise a ValueError if frame `index` changes when bytes are appended to its packet.

        Several decoders read past the end of a truncated packet without reporting an error.
        """

        def append_padding(packet: Any) -> Any:
            if packet.pts < len(self._packets.table) - 1:
                return packet
            padded = av.Packet(bytes(packet) + b"U" * 256)
            padded.pts = packet.pts
            return padded

        start = self._get_start_packet(self._find_entry_point(index, 0))
        with self._packets.open_container() as container, suppress(av.FFmpegError):
            decoder = _get_threaded_decoder(container, self._packets.stream_index)
            packets = map(append_padding, self._packets.read_packets(container, start))
            for padded in _decode_packets(decoder, packets):
                # A decoder that reports the padding as an error would also report a truncation.
                is_comparable = padded.pts == frame.pts and not padded.decode_error_flags
                if is_comparable and not _are_equal(padded, frame):
                    raise self._packets.make_damage_error(f"frame {index} is incomplete")

    def _get_start_packet(self, key: int) -> int:
        return int(self._frame_packets[key]) if key else self._packets.first_key

    def _start_playback(self, key: int, may_skip: bool) -> _Playback:
        _open_videos.add(self)
        start = self._get_start_packet(key)
        return _Playback(self._packets, self._packet_frames, start, key, may_skip)

    def _find_entry_point(self, index: int, min_key: int) -> int:
        """Return the last verified key frame in (`min_key`, `index`], or 0 if there is none."""
        first, stop = np.searchsorted(self._key_frames, [min_key, index], side="right")
        for key in map(int, self._key_frames[first:stop][::-1]):
            if key not in self._verified_keys:
                self._verified_keys[key] = self._is_entry_point(key)
            if self._verified_keys[key]:
                return key
        return 0

    def _is_entry_point(self, key: int) -> bool:
        """Return whether the frames from `key` on are independent of the decoder's history.

        They are decoded twice: by a new decoder, and after the first key frame of the file.
        """
        start, first_key = int(self._frame_packets[key]), self._packets.first_key
        is_key = self._packets.table["is_key"][start + 1 : start + _PROBE_PACKET_COUNT]
        packet_count = 1 + int(np.argmax([*is_key, True]))
        with self._packets.open_container() as container:
            decoder = container.streams[self._packets.stream_index].codec_context
            decoder.thread_count = 1
            history = list(islice(self._packets.read_packets(container, first_key), 1))
            packets = list(islice(self._packets.read_packets(container, start), packet_count))

            def decode_after(previous: list[Any]) -> list[Any]:
                frames = _decode_packets(decoder, previous + packets)
                return [frame for frame in frames if self._packet_frames[frame.pts or 0] >= key]

            try:
                fresh = decode_after([])
                if not fresh or (fresh[0].pts, fresh[0].pict_type) != (start, PictureType.I):
                    return False
                decoder.flush_buffers()
                primed = decode_after(history)
            except av.FFmpegError:
                return False
        return len(fresh) == len(primed) and all(map(_are_equal, fresh, primed, strict=True))


class _Playback:
    """One forward pass of the decoder, from packet `start`, which holds frame `key`."""

    def __init__(
        self, packets: PacketIndex, packet_frames: np.ndarray, start: int, key: int, may_skip: bool
    ) -> None:
        container = packets.open_container()
        weakref.finalize(self, container.close)
        self._decoder = _get_threaded_decoder(container, packets.stream_index)
        self._packets: Iterator[Any] = chain(packets.read_packets(container, start), [None])
        self._packet_frames, self._pending = packet_frames, iter(())
        self._may_skip, self.has_skipped = may_skip and self._decoder.name == "h264", False
        self._key, self._make_error = key, packets.make_damage_error
        self._current = self._previous = None
        self.position = self.requested_index = key - 1

    def advance_to(self, index: int) -> Any:
        """Return the picture displayed at frame `index`, or None if the stream ends first."""
        self.requested_index = index
        while self.position < index:
            if (frame := next(self._pending, None)) is not None:
                position = -1 if frame.pts is None else int(self._packet_frames[frame.pts])
                if self._key <= position < self.position:
                    raise self._make_error(f"frame {position} has a timestamp that is out of order")
                if position > self.position:
                    self._previous, self._current, self.position = self._current, frame, position
            elif (packet := next(self._packets, _END)) is _END:
                return None
            else:
                if self._may_skip and packet is not None:
                    is_earlier = bool(self._packet_frames[packet.pts] < index)
                    self._decoder.skip_frame = "NONREF" if is_earlier else "DEFAULT"
                    self.has_skipped |= is_earlier
                self._pending = iter(self._decoder.decode(packet))
        # A packet that yields no picture repeats the previous one.
        return self._current if self.position == index else self._previous


def _are_equal(first_frame: Any, second_frame: Any) -> bool:
    return np.array_equal(convert_to_grey(first_frame), convert_to_grey(second_frame))


def _get_threaded_decoder(container: Any, stream_index: int) -> Any:
    decoder = container.streams[stream_index].codec_context
    decoder.thread_type, decoder.thread_count = "AUTO", min(get_thread_count(), 8)
    return decoder


def _decode_packets(decoder: Any, packets: Iterable[Any]) -> Iterator[Any]:
    """Yield the frames of `packets` in display order, draining the decoder at the end."""
    for packet in chain(packets, [None]):
        yield from decoder.decode(packet)


def _close_decoders() -> None:
    for video in list(_open_videos):
        video.close_decoder()


# A forked child would share the file's offset and wait for decoder threads that it does not have.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_decoders)

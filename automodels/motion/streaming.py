"""Apply a function to every frame pair: at once, on demand or through Dask."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from automodels.motion import screening
from automodels.motion.clip import Pair, prepare_frame
from automodels.motion.interlacing import deinterlace_frame
from automodels.motion.lazy import DIMS, make_lazy_variable
from automodels.motion.screening import MAX_REPEAT_COUNT
from automodels.utils.lazy import is_loaded
from automodels.utils.threads import get_thread_count, run_threaded


@dataclass(frozen=True)
class PairJob:
    """What to compute for each pair of a clip."""

    # Takes the pair and its relative time interval, and writes into the third argument.
    function: Callable[[Pair, float, np.ndarray], None]
    shape: tuple[int, ...]
    intervals: np.ndarray
    grey_level: float
    # The clip's noise if cuts and repeats are to become NaN, and None otherwise.
    screening_noise: float | None
    has_noise_in_every_pair: bool = False
    accepts_uint8: bool = False  # The function needs no float copy of 8-bit frames.
    deinterlace: bool = False


def map_pairs(job: PairJob, video: xr.DataArray, dtype: type) -> xr.Variable:
    """Return the job's result for each pair: Dask-backed if the video is, and otherwise lazy."""
    if video.chunks is None:
        stream = _PairStream(job, video.data if is_loaded(video) else video.variable)
        return make_lazy_variable(stream.fill, (len(video) - 1, *job.shape), dtype)

    from dask.array.overlap import ensure_minimum_chunksize, overlap

    halo = min(1 if job.screening_noise is None else MAX_REPEAT_COUNT + 1, len(video))
    sizes = ensure_minimum_chunksize(max(halo, 2), video.chunks[0])
    padded = overlap(video.data.rechunk((sizes, -1, -1)), {0: halo, 1: 0, 2: 0}, "none")
    results = padded.map_blocks(
        partial(_compute_chunk, job, np.cumsum((0, *sizes)), halo, dtype),
        chunks=((*sizes[:-1], sizes[-1] - 1), *((size,) for size in job.shape)),
        meta=np.empty((0, 0, 0), dtype),
    )
    return xr.Variable(DIMS, results)


def _compute_chunk(
    job: PairJob, boundaries: np.ndarray, halo: int, dtype: type, frames: np.ndarray, block_id: Any
) -> np.ndarray:
    start, stop = boundaries[block_id[0] : block_id[0] + 2]
    indices = np.arange(start, min(stop, len(job.intervals)))
    out: np.ndarray = np.empty((len(indices), *job.shape), dtype)
    _PairStream(job, frames, offset=max(start - halo, 0)).fill(indices, out)
    return out


class _PairStream:
    """Applies a job to the pairs of a clip, with a cache so that each frame is read once."""

    def __init__(self, job: PairJob, frames: np.ndarray | xr.Variable, offset: int = 0) -> None:
        self.job, self.frames, self.offset = job, frames, offset
        self._tolerance = screening.compute_tolerance(frames.shape[1:], job.screening_noise or 0.0)
        self._lock = threading.Lock()
        self._frame_cache: dict[int, np.ndarray] = {}
        self._thumbnails: dict[int, np.ndarray] = {}
        self._differences: dict[int, screening.FrameDifference] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _PairStream, (self.job, self.frames, self.offset)

    def fill(self, indices: np.ndarray, out: np.ndarray) -> None:
        """Write the result of pair `indices[k]` into `out[k]`."""
        step = min(2 * get_thread_count(), 16) if get_thread_count() > 1 else 1
        for start in range(0, len(indices), step):
            tasks = []
            with self._lock:
                for index, target in zip(indices[start : start + step], out[start:], strict=False):
                    if (pair := self._get_pair(int(index))) is None:
                        target[...] = np.nan
                    else:
                        tasks.append((pair, self.job.intervals[index], target))
            run_threaded(self.job.function, tasks)

    def _get_pair(self, index: int) -> Pair | None:
        """Return a pair of frames, or None if it is a cut or a repeat."""
        first, last = max(index - MAX_REPEAT_COUNT, 0), index + MAX_REPEAT_COUNT + 1
        caches = (self._frame_cache, index), (self._thumbnails, index), (self._differences, first)
        for cache, start in caches:
            for key in cache.keys() - range(start, last + 1):
                del cache[key]
        if self.job.screening_noise is not None:
            stop = min(last, len(self.job.intervals))
            before = [self._get_difference(k) for k in range(first, index)]
            pair, *after = [self._get_difference(k) for k in range(index, stop)]
            sides = before[::-1], after
            if screening.is_uninformative(pair, sides, self.job.has_noise_in_every_pair):
                return None
        return self._get_frame(index), self._get_frame(index + 1)

    def _get_frame(self, index: int) -> np.ndarray:
        if index not in self._frame_cache:
            frame = np.asarray(self.frames[index - self.offset])
            frame = prepare_frame(frame, index, self.job.grey_level, self.job.accepts_uint8)
            self._frame_cache[index] = deinterlace_frame(frame) if self.job.deinterlace else frame
        return self._frame_cache[index]

    def _get_difference(self, index: int) -> screening.FrameDifference:
        if index not in self._differences:
            for k in (index, index + 1):
                if k not in self._thumbnails:
                    self._thumbnails[k] = screening.make_thumbnail(self._get_frame(k))
            first, second = self._thumbnails[index], self._thumbnails[index + 1]
            self._differences[index] = screening.compare_thumbnails(first, second, self._tolerance)
        return self._differences[index]

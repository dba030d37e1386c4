"""Opening a video or a data file: in memory if it is small, and as a stream otherwise."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import automodels as am
from automodels.data.axis_names import find_time_dim
from automodels.data.chunks import split_range
from automodels.exceptions import Argument, InputError, Message
from automodels.files.reader import read_data
from automodels.graphs import Graph
from automodels.motion.lazy import make_lazy_variable
from automodels.utils.arguments import pop_arguments, reject_arguments
from automodels.utils.lazy import is_loaded
from automodels.utils.reporter import ProgressCallback, log_info, track_progress
from automodels.utils.validation import validate_choice

MAX_LOADED_SIZE = 2**26
_CHUNK_SIZE = 2**21
_VIDEO_SUFFIXES = (
    ".mp4 .m4v .mov .avi .webm .mkv .gif .mpg .mpeg .mts .m2ts .ts .vob .wmv .flv .ogv .3gp .y4m "
    ".mxf .dv"
)
_FRAME_OPTIONS = {"region", "time_range", "stride", "scale", "bit_depth"}
_VIDEO_OPTIONS = {*_FRAME_OPTIONS, "camera", "threshold", "measure"}


@dataclass(eq=False)
class Source:
    """Data to fit, with a record of its origin; made by `open_source`.

    Attributes
    ----------
    data, covariates, graph, outside
        As in the result of ``read_data``. The data of a video is its motion maps.
    name, path
        The name for messages and reports, and the data file, if there is one.
    video
        The frames, if the data is their motion.
    settings
        The options of the reader or of the motion measure, inferred ones included.
    choices
        One sentence for each inferred setting.
    """

    data: xr.DataArray
    covariates: xr.Dataset = field(default_factory=xr.Dataset)
    graph: Graph | None = None
    outside: xr.DataArray | None = None
    name: str = "the data"
    path: Path | None = None
    video: xr.DataArray | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    choices: list[str] = field(default_factory=list)
    # The indices of the streamed motion maps that were all NaN.
    _dropped_indices: set[int] = field(default_factory=set, init=False)

    @property
    def site_ndim(self) -> int:
        """The number of dimensions of one field."""
        return 2 if self.graph is None else 1

    @property
    def time_dim(self) -> str | None:
        """The name of the time dimension, if there is one."""
        dims = [str(dim) for dim in self.data.dims if dim not in ("y", "x", "site")]
        return find_time_dim(dims, self.data.coords)

    def log_choice(self, message: Message) -> None:
        """Report an inferred setting, and append it to ``choices``."""
        self.choices.append(log_info(message))

    def get_covariates(self, formula: str | None) -> xr.Dataset | None:
        """Return the covariates with the coordinates of the data, or None without a formula."""
        dims = set(self.data.dims) - set(self.covariates.dims)
        coords = {dim: self.data[dim].to_numpy() for dim in dims}
        return self.covariates.assign_coords(coords) if formula else None

    def find_unobserved_sites(self) -> xr.DataArray:
        """Return the mask of the sites that are missing in every field."""
        data, batch_dims = self.data, self.data.dims[: -self.site_ndim]
        mask = data[(0,) * len(batch_dims)].reset_coords(drop=True).isnull()
        for chunk in iter_chunk_slices(data) if batch_dims else ():
            mask &= data[chunk].isnull().all(batch_dims)
        return mask.drop_vars(batch_dims, errors="ignore")

    def load_if_small(self) -> None:
        """Load the data into memory, unless it has more than ``MAX_LOADED_SIZE`` values."""
        if is_loaded(self.data) or self.data.size > MAX_LOADED_SIZE:
            return
        if self.video is None:
            self.data = self.data.compute()
            return
        with self.track_decoding("Measuring motion") as (maps, _):
            self.data = maps.compute()

    @contextmanager
    def track_decoding(
        self, description: str, extra_step_count: int = 0
    ) -> Iterator[tuple[xr.DataArray, ProgressCallback]]:
        """Yield a view of the data that reports the progress of decoding its frames.

        Also yield the progress callback for ``extra_step_count`` steps after the decoding.
        """
        data = self.data
        frame_count = 0 if self.video is None or is_loaded(data) else len(data)
        total, map_size = frame_count + extra_step_count or None, math.prod(data.shape[1:])

        def read_maps(indices: np.ndarray, out: np.ndarray) -> None:
            for part in split_range(range(len(indices)), map_size, _CHUNK_SIZE, min_length=4):
                chunk, maps = indices[part], out[part]
                maps[:] = self.data.variable[chunk].to_numpy()
                self._dropped_indices.update(chunk[np.isnan(maps).all(axis=(1, 2))].tolist())
                set_progress(int(chunk[-1]) + 1)

        with track_progress(description, total) as set_progress:
            if frame_count:
                variable = make_lazy_variable(read_maps, data.shape)
                data = xr.DataArray(variable, data.coords, name=data.name, attrs=data.attrs)
            yield data, lambda completed_count: set_progress(frame_count + completed_count)

    def count_dropped_maps(self) -> int:
        """Count the frame pairs without a motion map; streamed data must have been read once."""
        if is_loaded(self.data):
            return int(self.data.isnull().all(("y", "x")).sum())
        return len(self._dropped_indices)


def iter_chunk_slices(data: xr.DataArray) -> Iterator[slice]:
    """Yield slices of the first dimension that each select about two million values."""
    return split_range(range(len(data)), math.prod(data.shape[1:]), _CHUNK_SIZE)


def open_source(
    file: str | Path | xr.DataArray,
    *,
    video: bool | None = None,
    neighbors: Any = None,
    **options: Any,
) -> Source:
    """Open a data file, or a video as its motion maps. Large inputs are read lazily.

    Parameters
    ----------
    file
        A video, a directory of frames, or any file that ``read_data`` reads. With ``video=True``,
        also a DataArray of frames.
    video
        Whether ``file`` contains frames. By default a directory does, and a file with the suffix
        of a video format.
    neighbors
        As for ``read_data``. It has no effect on a video.
    **options
        For a video: ``region``, ``time_range``, ``stride``, ``scale`` and ``bit_depth`` of
        ``read_video``; ``measure``, which is ``"residual"``, ``"normal"`` or ``"optical"``; and
        that measure's ``camera`` and ``threshold``. For a data file: the keywords of
        ``read_data``, and ``empty_outside``, which excludes the sites that are never observed.
    """
    options = {name: value for name, value in options.items() if value is not None}
    if isinstance(file, xr.DataArray):
        if not video:
            raise InputError(
                "the input is a DataArray, expected a path",
                "ambiguous_array",
                [
                    t"for the frames of a video, pass {Argument('video', True)}",
                    "for data, use select_model and AutoModel.fit, or workflows.fill_data",
                ],
            )
        return _open_video(file, str(file.name or "the video"), **options)
    if not (path := Path(file)).exists():
        raise FileNotFoundError(f"there is no file or directory {path}")
    if video is None:
        video = path.is_dir() or path.suffix.lower() in _VIDEO_SUFFIXES.split()
    video_options = pop_arguments(options, _VIDEO_OPTIONS)
    if video:
        reject_arguments(f"{path.name} is read as a video", **options)
        name = path.resolve().name if path.is_dir() else path.name
        return _open_video(_map_frames(path), name, **video_options)
    reason = t"{path.name} is read as a video only with {Argument('video', True)}"
    reject_arguments(reason, **video_options)
    if neighbors is not None:
        options["neighbors"] = neighbors
    return _open_data_file(path, **options)


def _open_data_file(
    path: Path, *, check_fill: bool = True, empty_outside: bool = False, **options: Any
) -> Source:
    if isinstance(neighbors := options.get("neighbors"), str) and not Path(neighbors).is_file():
        argument = Argument("neighbors", repr(neighbors))
        raise InputError(t"{argument} is neither a number nor a file", "invalid_neighbors")
    with track_progress("Reading the file"):
        result = read_data(path, check_fill=check_fill, **options)
    source = Source(result.data, result.covariates, result.graph, result.outside, path.name, path)
    source.settings = options | {"variable": result.data.name}
    for message in result.messages:
        source.log_choice(message)
    if empty_outside:
        mask = source.find_unobserved_sites()
        source.outside = mask if source.outside is None else source.outside | mask
        source.settings["empty_outside"] = True
        source.log_choice(f"Sites that are never observed ({int(mask.sum()):,}) are excluded.")
    return source


def _map_frames(path: Path) -> Any:
    """Return a .npy file as a memory map, and any other path unchanged."""
    try:
        return np.lib.format.open_memmap(path, mode="r") if path.suffix.lower() == ".npy" else path
    except ValueError as error:
        message = f"{path.name} is not a complete .npy file of numbers"
        raise InputError(message, "invalid_file", path=path) from error


def _open_video(frames: Any, name: str, measure: str = "residual", **options: Any) -> Source:
    """Return the lazy motion maps of an input of ``read_video``."""
    validate_choice("measure", measure, ("residual", "normal", "optical"))
    frame_options = pop_arguments(options, _FRAME_OPTIONS)
    with track_progress("Opening the video"):
        is_ready = isinstance(frames, xr.DataArray) and not frame_options
        video = frames if is_ready else am.read_video(frames, **frame_options)
        maps = getattr(am.motion, f"{measure}_flow")(video, **options)
    settings = {key: value for key, value in maps.attrs.items() if key != "source"}
    source = Source(maps, name=name, video=video, settings=settings | frame_options)
    for sentence in _describe_motion_settings(maps, options):
        source.log_choice(sentence)
    return source


def _describe_motion_settings(maps: xr.DataArray, options: dict[str, Any]) -> Iterator[str]:
    settings = maps.attrs
    camera_origin, threshold_origin = (
        "estimated from the clip" if options.get(key, "auto") == "auto" else "as specified"
        for key in ("camera", "threshold")
    )
    yield f"The camera is {settings['camera']} ({camera_origin})."
    yield (
        f"Motion up to {settings['threshold']:.3g} pixels a frame counts as zero "
        f"({threshold_origin})"
        + (", and is subtracted from the rest." if settings["threshold_mode"] == "shift" else ".")
    )
    if bars := settings.get("black_bars"):
        yield f"The frames have black bars ({bars} pixels), which count as missing."
    if settings["deinterlaced"]:
        yield "The clip is interlaced, so each frame is interpolated from one field."
    if settings["pixel_aspect_ratio"] != 1:
        height, width = maps.shape[1:]
        yield (
            f"The pixel aspect ratio is {settings['pixel_aspect_ratio']:.3g}, so the frames are "
            f"resampled to square pixels; the maps have {height} rows and {width} columns."
        )
    if settings["transfer"] != "sdr":
        yield f"The clip is HDR ({settings['transfer'].upper()}) and is converted to SDR."
    if settings["grey_level"] > 1:
        yield f"An intensity of {255 * settings['grey_level']:.0f} is read as white."

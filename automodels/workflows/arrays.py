"""Writing simulated fields, motion maps, segmentations and synthetic textures."""

import json
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr

import automodels as am
from automodels.exceptions import Argument, AutoModelsWarning
from automodels.files.sources import Source, open_source
from automodels.files.writers import list_array_outputs, stage_files, write_array
from automodels.plots.fields import is_latitude_ascending
from automodels.presets.selection import select_model
from automodels.report import figures
from automodels.report.data import find_typical_field
from automodels.utils.reporter import log_info, track_progress
from automodels.utils.validation import validate_integer
from automodels.workflows.options import list_input_paths

# The limit of textures.segment, whose error would name its own keyword, n_regions.
_MAX_REGIONS = 8
_EXAMPLE_PARAMS = {"a": 0.6, "b": 3.0, "c": 0.5}


class _ArrayOutput:
    """The staged files of one array: its values, its image, or both."""

    def __init__(self, paths: list[Path], destinations: list[Path]) -> None:
        self._paths, self.destinations, self.description = paths, destinations, ""

    def write_values(self, array: xr.DataArray, noun: str, **options: Any) -> None:
        """Write the NetCDF or .npy file, if there is one."""
        self.description = f"{' x '.join(map(str, array.shape))} {noun}"
        if self._paths[0].suffix.lower() != ".png":
            write_array(self._paths[0], array, **options)

    def write_image(self, render: Callable[[], bytes]) -> None:
        """Write the PNG file, if there is one."""
        if self._paths[-1].suffix.lower() == ".png":
            self._paths[-1].write_bytes(render())


@contextmanager
def stage_array(
    out: str | Path, stem: str, input_paths: Iterable[Path] = ()
) -> Iterator[_ArrayOutput]:
    """Yield the staged files that ``out`` names, and move them there on success."""
    paths = list_array_outputs(Path(out), stem)
    names = [path.name for path in paths]
    with stage_files(paths[0].parent, names, input_paths) as staging_path:
        yield (output := _ArrayOutput([staging_path / name for name in names], paths))
    log_info(f"Wrote {output.description}: {', '.join(map(str, paths))}")


def write_simulation(
    out: str | Path,
    params: Mapping[str, Any] | None = None,
    *,
    shape: tuple[int, int] = (128, 128),
    draws: int | None = None,
    sweeps: int | None = None,
    random_seed: int = 0,
    **options: Any,
) -> xr.DataArray:
    """Draw fields from a named model on a lattice, write them and return them.

    Parameters
    ----------
    out
        A ``.nc``, ``.npy`` or ``.png`` file, or a directory for ``field.nc`` and ``field.png``.
    params
        The parameters. The default family, ``"positive-gaussian"``, has example values.
    shape, draws, sweeps, random_seed
        As for ``AutoModel.simulate``.
    **options
        Those of ``select_model``.
    """
    params = dict(params or {})
    with stage_array(out, "field") as output:
        family, model = select_model(**options)
        if not params and family == "positive-gaussian":
            params = _EXAMPLE_PARAMS
            log_info(t"Without {Argument('params')}, the example is a=0.6, b=3 and c=0.5.")
        with track_progress("Simulating"):
            fields = model.simulate(
                params, shape, draws=draws, sweeps=sweeps, random_seed=random_seed
            )
        fields = fields.rename("field").assign_attrs(
            family=family,
            neighborhood=repr(model.graph),
            parameters=json.dumps(params, default=lambda value: value.tolist()),
            seed=str(random_seed),
        )
        output.write_values(fields, f"{family} values")
        panels = {f"Simulated {family} field": fields.isel(draw=0, missing_dims="ignore")}
        output.write_image(lambda: figures.render_fields(panels, figures.get_atom(model)))
    return fields


def write_motion(file: str | Path, out: str | Path, **options: Any) -> None:
    """Write the motion maps of a video, a few frames at a time.

    Parameters
    ----------
    file
        A video, a directory of frames, or a ``.npy`` file of frames.
    out
        A ``.nc``, ``.npy`` or ``.png`` file, or a directory for ``motion.nc`` and ``motion.png``.
    **options
        The video options of ``open_source``.
    """
    with stage_array(out, "motion", [Path(file)]) as output:
        source = open_source(file, video=True, **options)
        with source.track_decoding("Measuring motion") as (maps, _):
            output.write_values(maps, "motion maps")

        def render_image() -> bytes:
            motion, frame = _select_typical_map(source)
            return figures.render_fields({"Motion": motion}, 0, frame)

        output.write_image(render_image)


def write_segmentation(
    file: str | Path,
    out: str | Path,
    *,
    regions: int = 2,
    smoothness: float | None = None,
    random_seed: int = 0,
    **options: Any,
) -> xr.Dataset:
    """Divide a video into regions of different motion texture, write them and return them.

    Parameters
    ----------
    file
        A video, a directory of frames, or a file of motion maps.
    out
        A ``.nc``, ``.npy`` or ``.png`` file, or a directory for ``segments.nc`` and an image.
    regions, smoothness, random_seed
        As for ``textures.segment``.
    **options
        Those of ``open_source``.
    """
    validate_integer("regions", regions, 2, _MAX_REGIONS)
    keywords: dict[str, Any] = {} if smoothness is None else {"smoothness": smoothness}
    with stage_array(out, "segments", list_input_paths(file, options)) as output:
        source = open_source(file, **options)
        with track_progress("Segmenting"):
            result = am.textures.segment(source.data, regions, random_seed=random_seed, **keywords)
        labels = result["labels"].assign_attrs({**source.data.attrs, **result.attrs})
        for key in ("units", "measure"):  # They would identify the labels as motion.
            labels.attrs.pop(key, None)
        output.write_values(labels, "labels", extra_variables=result[["probability"]])
        output.write_image(lambda: figures.render_regions(*_select_typical_map(source), result))
        for region in result["region"].values:
            log_info(f"Region {region} covers {float((labels == region).mean()):.1%}.")
        map_count = result.attrs["frames"]
        log_info(f"Regions are numbered by increasing motion; {map_count} maps were used.")
    return result


def write_synthesis(
    file: str | Path,
    out: str | Path,
    *,
    shape: tuple[int, int] | None = None,
    draws: int = 1,
    random_seed: int = 0,
    **options: Any,
) -> xr.DataArray:
    """Draw new motion maps with the texture of a video, write them and return them.

    Parameters
    ----------
    file
        A video, a directory of frames, or a file of motion maps.
    out
        A ``.nc``, ``.npy`` or ``.png`` file, or a directory for ``synthesis.nc`` and an image.
    shape, draws, random_seed
        As for ``textures.synthesize``.
    **options
        Those of ``open_source``.
    """
    with stage_array(out, "synthesis", list_input_paths(file, options)) as output:
        source = open_source(file, **options)
        with track_progress("Synthesizing"):
            result = am.textures.synthesize(
                source.data, shape, draws=draws, random_seed=random_seed
            )
        for line in result.comparison.to_string(float_format="{:.3f}".format).splitlines():
            log_info(line)
        if result.reproduces:
            log_info(result.verdict)
        else:
            warnings.warn(AutoModelsWarning(result.verdict, "no_matching_model"), stacklevel=2)
        maps = result.maps.assign_attrs(source.data.attrs | result.maps.attrs)
        output.write_values(maps, "synthetic motion maps")

        def render_image() -> bytes:
            observed, _ = _select_typical_map(source)
            # The new maps have no latitudes, which determine how the observed map is drawn.
            row_step = -1 if is_latitude_ascending(observed, observed.dims[0]) else 1
            panels = {"Observed": observed, "Synthetic": maps[0, ::row_step]}
            return figures.render_fields(panels, 0, vmax=float(maps[0].quantile(0.999)))

        output.write_image(render_image)
    return maps


def _select_typical_map(source: Source) -> tuple[xr.DataArray, xr.DataArray | None]:
    """Return a motion map to draw, and its frame if the source is a video."""
    index = find_typical_field(source.data, 2)
    return source.data.isel(index), None if source.video is None else source.video.isel(index)

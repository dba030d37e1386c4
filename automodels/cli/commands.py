"""The commands. Each passes its options to one workflow, imported on use to keep --help fast."""

from collections.abc import Callable
from inspect import Parameter, Signature, get_annotations
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer

import automodels as am
from automodels import workflows
from automodels.cli import options
from automodels.cli.console import print_line

app = Typer(add_completion=False, pretty_exceptions_enable=False)

# Typer's defaults, such as <int range>, leave too little of 80 columns for the option names.
_METAVARS = {
    int: "N",
    int | None: "N",
    float | None: "X",
    str | None: "TEXT",
    list[str] | None: "TEXT",
    Path | None: "FILE",
}


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print_line(f"automodels {am.__version__}")
        raise Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Fit and simulate Besag auto-models: motion textures, rainfall, field trials, areal data."""


def _add_command(workflow_name: str) -> Callable[[type], None]:
    """Register a class as a command: its docstring is the help, and its bases are option groups."""

    def run_workflow(**arguments: Any) -> None:
        arguments = {name: value for name, value in arguments.items() if value is not None}
        getattr(workflows, workflow_name)(**arguments)

    def register_class(command: type) -> None:
        parameters = []
        for group in command.__mro__:
            for name, annotation in get_annotations(group).items():
                option = getattr(group, name)
                option.metavar = option.metavar or _METAVARS.get(annotation)
                option.show_default = option.default not in (None, ...)
                option.rich_help_panel = vars(group).get("panel")
                parameters.append(
                    Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=annotation)
                )
        run_workflow.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        run_workflow.__annotations__ = {item.name: item.annotation for item in parameters}
        app.command(command.__name__.lower(), help=command.__doc__)(run_workflow)

    return register_class


@_add_command("run_demo")
class Demo(options.ReportOutput, options.Seed, options.Posterior):
    """Fit the motion of a synthetic scene that the package renders itself."""


@_add_command("fit_file")
class Fit(
    options.ReportOutput,
    options.Seed,
    options.Model,
    options.Formula,
    options.Previous,
    options.Video,
    options.IsVideo,
    options.Variable,
    options.DataFile,
    options.Inference,
    options.Posterior,
):
    """Fit a model to a video or a data file; with --out, also sample it, check it and report."""

    file: Path = Argument(help="A video, directory of frames, NetCDF or .npy file, image or table.")


class _Prediction(
    options.Seed, options.Save, options.Model, options.Formula, options.Variable, options.DataFile
):
    file: Path = Argument(help="A NetCDF or .npy file, an image, or a table.")
    out: Path = Option(metavar="FILE.nc", help="The NetCDF file to write.")
    load: Path | None = Option(None, help="Use this saved fit instead of fitting a generator.")


@_add_command("fill_file")
class Fill(_Prediction):
    """Fill a data file's missing values from their neighbours in space and time."""

    statistic: Literal["matched", "median", "mean"] | None = Option(
        None,
        metavar="NAME",
        help="matched keeps totals, zeros and extremes, and is the generator's default; median is "
        "closest at each site, and is a named model's; or mean.",
    )
    depth: int | None = Option(
        None, min=1, help="A named model fills up to N steps from the data; 6 by default."
    )


@_add_command("predict_file")
class Predict(_Prediction, options.Previous, options.Quantiles):
    """Give the probability of zero, mean and quantiles at each site, at new sites or on a grid."""

    at: Path | None = Option(None, help="A table or NetCDF file of new sites, with positions.")
    grid: Any = Option(
        None,
        parser=options.parse_shape,
        metavar="SIZE",
        help="Predict on a grid that spans the sites, such as 40x60.",
    )


@_add_command("forecast_file")
class Forecast(_Prediction, options.Quantiles):
    """Give the probability of zero, mean and quantiles at the times after a data file's last."""

    steps: int = Option(1, min=1, help="How many time steps ahead.")
    draws: int = Option(200, min=1, help="The number of simulated futures.")


@_add_command("generate_file")
class Generate(
    options.ArrayOutput,
    options.Shape,
    options.Seed,
    options.Save,
    options.Formula,
    options.Video,
    options.IsVideo,
    options.Variable,
    options.DataFile,
):
    """Generate new fields or series like those of a video or a data file."""

    file: Path = Argument(help="A video, a data file, or a fit that --save wrote.")
    draws: int = Option(1, min=1, help="The number of independent fields or series.")
    start: str | None = Option(None, metavar="TIME", help="By default, the time after the data.")
    end: str | None = Option(None, metavar="TIME", help="The last time, such as 2059-12-31.")
    steps: int | None = Option(None, min=1, help="The length of a series, instead of --end.")
    temporal: bool | None = Option(
        None, help="Whether fields depend on earlier ones: by default for a period, or gauges."
    )
    neighbors: Path | None = Option(None, "--graph", "--neighbors", help="A GAL file of the sites.")


@_add_command("write_simulation")
class Simulate(options.Shape, options.Seed, options.Model):
    """Draw fields from stated parameters on a lattice; generate draws them from data."""

    out: Path = Option(Path("simulation"), metavar="PATH", help=options.ARRAY_OUTPUT_HELP)
    params: list[str] | None = Option(
        None,
        "--param",
        "-p",
        callback=options.parse_parameters,
        metavar="NAME=VALUE",
        help="A parameter, such as a=0.6 or c=0.5,0.4; give each. Without any, an example.",
    )
    sweeps: int | None = Option(None, min=1, help="Gibbs sweeps; by default chosen and verified.")
    draws: int | None = Option(None, min=1, help="Draw this many independent fields.")


@_add_command("write_motion")
class Motion(options.ArrayOutput, options.Video):
    """Write a video's motion maps, one for each pair of frames."""

    file: Path = Argument(help="A video file, a directory of frames, or a .npy of frames.")


class _Texture(options.ArrayOutput, options.Seed, options.Video, options.IsVideo, options.Variable):
    file: Path = Argument(help="A video, a directory of frames, or a file of motion maps.")


@_add_command("write_segmentation")
class Segment(_Texture):
    """Divide a video into regions of different motion texture."""

    regions: int = Option(2, min=2, max=8, help="The number of textures.")
    smoothness: float | None = Option(None, min=0, help="The coupling of neighbouring labels.")


@_add_command("write_synthesis")
class Synthesize(_Texture, options.Shape):
    """Draw new motion maps with a video's texture, and measure how close they come."""

    draws: int = Option(1, min=1, help="The number of independent maps.")

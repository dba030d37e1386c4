"""The options that several commands share, and the parsers of option values.

A group of options is a class with annotated attributes. Each attribute has the name of a keyword
of the workflows, and the default None leaves that keyword to the workflow's default. ``panel``
is the heading under which the help lists the group.
"""

# ruff: noqa: D101 - the help texts describe the options

from pathlib import Path
from typing import Any, Literal, get_args

from typer import BadParameter, Option

from automodels.exceptions import InputError

# The keys of presets.selection.PRESETS, whose import would slow down --help.
FamilyName = Literal[
    "positive-gaussian",
    "positive-gaussian-full",
    "rainfall",
    "binned-rainfall",
    "mixed-gamma",
    "mixed-gaussian",
    "bernoulli",
    "binomial",
    "poisson",
    "truncated-poisson",
    "normal",
    "beta",
    "mixed-beta",
    "exponential",
]
ARRAY_OUTPUT_HELP = "A directory, or one .nc, .npy or .png file."


def parse_region(text: str) -> tuple[tuple[int | None, ...], ...]:
    """Parse ``90:220,50:220``."""
    ranges = tuple(_parse_range(part, int, "90:220,50:220") for part in text.split(","))
    if len(ranges) != 2:
        raise BadParameter(f"{text!r} is not rows and columns, such as 90:220,50:220")
    return ranges


def parse_time_range(text: str) -> tuple[float | None, ...]:
    """Parse ``1.5:4``."""
    return _parse_range(text, float, "1.5:4")


def _parse_range(text: str, convert: type, example: str) -> tuple[Any, ...]:
    try:
        start, stop = (convert(bound) if bound.strip() else None for bound in text.split(":"))
    except ValueError:
        raise BadParameter(f"{text!r} is not of the form {example}") from None
    return start, stop


def parse_shape(text: str) -> tuple[int, int]:
    """Parse ``128x96``, or ``128`` for a square."""
    sizes = text.lower().replace(",", "x").split("x")
    if len(sizes) > 2 or not all(size.strip().isdecimal() and int(size) for size in sizes):
        raise BadParameter(f"{text!r} is not rows by columns, such as 128x96")
    return int(sizes[0]), int(sizes[-1])


def parse_neighbors(text: str) -> int | str:
    """Parse a count; any other text is a path."""
    return int(text) if text.isdecimal() else text


def parse_threshold(text: str) -> float | str:
    """Parse a number or ``auto``."""
    try:
        return text if text == "auto" else float(text)
    except ValueError:
        raise BadParameter(f"{text!r} is neither a number nor auto") from None


def parse_quantiles(text: str) -> list[float]:
    """Parse ``0.05,0.5``."""
    try:
        levels = sorted({float(part) for part in text.split(",")})
    except ValueError:
        levels = []
    if not levels or not all(0 < level < 1 for level in levels):
        raise BadParameter(f"{text!r} is not probabilities between 0 and 1, such as 0.05,0.5")
    return levels


def parse_parameters(texts: list[str] | None) -> list[tuple[str, float | list[float]]]:
    """Parse ``a=0.6`` and ``c=0.5,0.4`` into (name, value) pairs."""
    values: dict[str, float | list[float]] = {}
    for text in texts or ():
        name, _, numbers = text.partition("=")
        try:
            parsed = [float(number) for number in numbers.split(",")]
        except ValueError:
            message = f"--param {text!r} is not like a=0.6 or c=0.5,0.4"
            raise InputError(message, "invalid_argument", name="params", value=text) from None
        if name.strip() in values:
            message = f"--param sets {name.strip()!r} twice"
            raise InputError(message, "duplicate_name", name=name.strip())
        values[name.strip()] = parsed if len(parsed) > 1 else parsed[0]
    return list(values.items())


class Seed:
    random_seed: int = Option(0, "--seed", min=0, help="Seed of the random numbers.")


class Shape:
    shape: Any = Option(
        None, parser=parse_shape, metavar="SIZE", help="Rows by columns, such as 128x96."
    )


class Quantiles:
    quantiles: Any = Option(
        "0.05,0.5,0.95",
        parser=parse_quantiles,
        metavar="P,P",
        help="The probabilities of the quantiles.",
    )


class ArrayOutput:
    out: Path = Option(metavar="PATH", help=ARRAY_OUTPUT_HELP)


class Save:
    save: Path | None = Option(None, help="Save the generator in this file, to use it again.")


class ReportOutput:
    out: Path | None = Option(
        None, metavar="DIR", help="Write report.html, posterior.nc and summary.json here."
    )


class Model:
    panel = "Model"
    family: FamilyName | None = Option(
        None,
        metavar="NAME",
        help=f"The conditional distribution of a site: {', '.join(get_args(FamilyName))}.",
    )
    neighbors: Any = Option(
        None,
        "--neighbors",
        "--graph",
        parser=parse_neighbors,
        metavar="N|FILE",
        help="4 (default) or 8 on a lattice; how many nearest, for scattered sites; or a GAL file.",
    )
    radius: int | None = Option(None, help="Connect all sites in a square window of this radius.")
    boundary: Literal["free", "torus", "fixed"] | None = Option(
        None, metavar="KIND", help="The boundary of a lattice: free, torus or fixed."
    )
    isotropic: bool | None = Option(None, "--isotropic", help="One interaction for all directions.")
    centered: bool | None = Option(None, help="Centre the neighbours on their means.")
    largest: int | None = Option(
        None, min=1, help="The maximum count, for binomial and truncated-poisson."
    )
    step: float | None = Option(
        None,
        min=0,
        help="The resolution of the values, for mixed-gamma and binned-rainfall; 0 for none.",
    )


class Formula:
    panel = "Model"
    formula: str | None = Option(
        None, help="Covariates for the parameter a, such as '1 + altitude'."
    )


class Previous:
    panel = "Model"
    previous: bool | None = Option(
        None, "--previous", help="Make each field depend on the previous time step."
    )


class Video:
    panel = "Video"
    region: Any = Option(
        None, parser=parse_region, metavar="Y:Y,X:X", help="Rows and columns: 90:220,50:220."
    )
    time_range: Any = Option(
        None,
        parser=parse_time_range,
        metavar="FROM:TO",
        help="Seconds to keep, such as 1.5:4; frames, in a directory or .npy.",
    )
    stride: int | None = Option(None, help="Keep every n-th frame.")
    bit_depth: int | None = Option(None, help="Bits that the values of images or an array span.")
    scale: float | None = Option(None, help="Shrink the frames by this factor, at most 1.")
    camera: Literal["auto", "static", "affine", "quadratic"] | None = Option(
        None, metavar="MOTION", help="auto (default), static, affine or quadratic."
    )
    threshold: Any = Option(
        None,
        parser=parse_threshold,
        metavar="NUMBER",
        help="Motion up to this, in pixels a frame, is zero. By default it follows the noise.",
    )
    measure: Literal["residual", "normal", "optical"] | None = Option(
        None, metavar="FLOW", help="residual (default), normal (signed) or optical flow."
    )


class IsVideo:
    panel = "Video"
    video: bool | None = Option(None, help="Whether FILE has frames; by default from its suffix.")


class Variable:
    panel = "Data files"
    variable: str | None = Option(None, help="The column or variable to fit.")


class DataFile:
    panel = "Data files"
    coordinates: Path | None = Option(None, help="A table of ids with lon and lat, or x and y.")
    row: str | None = Option(None, help="The column or dimension of a lattice's rows.")
    column: str | None = Option(None, help="The same for its columns.")
    id: str | None = Option(None, help="The same for the names of sites.")
    time: str | None = Option(None, help="The same for time.")
    missing: list[str] | None = Option(None, help="A value that means missing; may be repeated.")
    decimal: str | None = Option(None, help="The decimal mark, where it is ambiguous.")
    check_fill: bool | None = Option(
        None, " /--no-check-fill", help="Accept a value such as -9999 as real."
    )
    empty_outside: bool | None = Option(
        None, "--empty-outside", help="Exclude the sites that are never observed."
    )


class Posterior:
    panel = "Inference"
    draws: int | None = Option(None, min=20, help="Draws per chain: 500, or 1500 on small data.")
    chains: int | None = Option(None, min=2, help="Chains of the posterior; 2 by default.")


class Inference:
    panel = "Inference"
    likelihood: Literal["pseudo", "exact"] = Option(
        "pseudo", metavar="KIND", help="pseudo, or exact, which is slower."
    )
    blocks: Any = Option(
        None, parser=parse_shape, metavar="SIZE", help="Blocks that test stationarity: 65 or 40x60."
    )

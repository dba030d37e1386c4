"""Colors and helpers that all plots share."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

DATA_COLOR = "#9db4cc"
MODEL_COLOR = "#b5402e"
LINE_COLOR = "#24507f"
ATOM_COLOR = "white"
MISSING_COLOR = "#e8c98a"


def get_or_create_axes(ax: Axes | None) -> Axes:
    """Return ``ax``, or the axes of a new figure; only the latter imports pyplot."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def escape_math(text: Any) -> str:
    """Escape dollar signs, so that Matplotlib does not parse ``text`` as mathtext."""
    return str(text).replace("$", r"\$")


def add_colorbar(ax: Axes, colors: ScalarMappable, label: Any, **options: Any) -> None:
    """Add a color bar beside a map, of the map's height or of a minimum readable height."""
    aspect = abs(ax.viewLim.height / ax.viewLim.width)
    height, thickness = max(0.15 / aspect, 1), 0.04 * max(aspect, 0.35)
    bar = ax.inset_axes((1 + thickness, (1 - height) / 2, thickness, height))
    ax.figure.colorbar(colors, bar, label=escape_math(label), **options)

"""The histogram of the data beside the fitted distribution."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from automodels.conditionals.numeric import iter_natural_parameters
from automodels.exceptions import InputError
from automodels.families import Family
from automodels.plots.style import (
    DATA_COLOR,
    LINE_COLOR,
    MODEL_COLOR,
    escape_math,
    get_or_create_axes,
)
from automodels.results import Fit

_MAX_SITE_COUNT = 200_000
_MAX_CONDITIONAL_COUNT = 10_000
_TAIL_PROBABILITY = 0.002


def histogram(
    fit: Fit, *, bins: int = 40, variable: str | None = None, ax: Axes | None = None
) -> Axes:
    """Draw the fraction of the sites in each bin and at each atom, observed and fitted.

    The fitted distribution is the average of the sites' conditional distributions. The vertical
    scale is a square root, so that an atom and a thin tail are both readable. Of more than 200,000
    sites, a random sample of about that many is drawn.

    Parameters
    ----------
    fit
        The result of ``model.fit``, without ``by=`` or ``blocks=``.
    bins
        The largest number of bins. They span all but the outer 0.2% of an unbounded tail.
    variable
        Which variable to draw, for a model with several.
    ax
        The axes to draw on.
    """
    if bins < 1:
        raise InputError(
            f"bins={bins!r}, but it must be at least 1", "invalid_argument", name="bins", value=bins
        )
    layers = fit.model_data.structure.layers
    names = [layer.name for layer in layers]
    if variable not in names and (variable is not None or len(names) > 1):
        message = f"variable={variable!r}, but it must be one of {names}"
        raise InputError(message, "unknown_name", name=variable, available=names)
    layer_index = 0 if variable is None else names.index(variable)
    family = layers[layer_index].family
    values, theta = _sample_sites(fit, layer_index)
    step = math.ceil(len(values) / _MAX_CONDITIONAL_COUNT)
    thetas, counts = np.unique(theta[:, ::step], axis=1, return_counts=True)
    weights = counts / counts.sum()

    atoms = np.array(() if family.is_discrete else family.atoms, float)
    non_atoms = values[~np.isin(values, atoms)]
    edges = _compute_bin_edges(family, non_atoms, bins)
    atom_masses = family.mass(atoms[:, None], thetas[:, None]) @ weights
    cdf = family.cdf(edges[:, None], thetas[:, None]) @ weights
    fitted = np.diff(cdf - (atoms <= edges[:, None]) @ atom_masses).clip(0)
    observed = np.histogram(non_atoms, edges)[0] / len(values)

    ax = get_or_create_axes(ax)
    centers, widths = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
    ax.bar(centers, observed, 0.9 * widths, color=DATA_COLOR, label="observed")
    style = {"marker": "o", "linestyle": "none"} if family.is_discrete else {}
    ax.plot(centers, fitted, color=MODEL_COLOR, label="fitted", **style)  # type: ignore[arg-type]
    for atom, mass in zip(atoms, atom_masses, strict=True):
        fraction = np.mean(values == atom)
        text = f"exactly {atom:g}: {fraction:.1%}, fitted {mass:.1%}"
        ax.vlines(atom, 0, fraction, color=LINE_COLOR, linewidth=4, label=text)
        ax.plot(atom, mass, "o", color=MODEL_COLOR)
    if family.is_discrete:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_yscale("function", functions=(_compute_signed_sqrt, lambda root: root * abs(root)))
    y_max = 1.1 * max(ax.dataLim.ymax, 1e-6)
    ticks = {float(f"{y_max * height**2:.1g}") for height in (0, 0.14, 0.3, 0.5, 0.7, 0.9)}
    ax.set_yticks(sorted(ticks))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda y, _: f"{100 * y:g}%"))
    ax.set(ylim=(0, y_max), xlabel=escape_math(variable or "value"), ylabel="fraction of sites")
    ax.legend(frameon=False)
    return ax


def _compute_signed_sqrt(y: np.ndarray) -> np.ndarray:
    return np.sign(y) * np.sqrt(abs(y))


def _sample_sites(fit: Fit, layer_index: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and natural parameters of a sample of the sites, in random order."""
    data, rng = fit.model_data, np.random.default_rng(0)
    rows = data.structure.layers[layer_index].rows
    probability = min(_MAX_SITE_COUNT / int(fit.n_sites.sum()), 1.0)
    parts = []
    for chunk, theta in iter_natural_parameters(data, fit.vector):
        values, layer_theta = chunk.values[layer_index], theta[rows]
        mask = rng.random(values.shape, np.float32) < probability
        mask &= ~np.isnan(values + layer_theta[0])
        parts.append(np.vstack([values[mask], layer_theta[:, mask]]))
    sample = rng.permutation(np.hstack(parts), axis=1)
    return sample[0], sample[1:]


def _compute_bin_edges(family: Family, values: np.ndarray, bins: int) -> np.ndarray:
    lower, upper = family.support.lower, family.support.upper
    if family.measurement_scale == "nominal":
        return np.arange(lower, upper + 2) - 0.5  # Adjacent labels must not share a bin.
    if not len(values):
        values = np.clip([0.0, 1.0], lower, upper)
    low, high = np.quantile(values, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY], method="nearest")
    if len(values) < 5000:
        low, high = values.min(), values.max()
    low = lower if low - lower < high - low else low
    high = upper if upper - high < high - low else high
    distinct = np.unique(values)
    spacings = np.diff(distinct)
    step = 1.0 if family.is_discrete else float(np.median(spacings)) if len(spacings) else 0.0
    is_rounded = (
        len(spacings) and np.mean(abs(spacings / step - np.round(spacings / step)) < 0.01) > 0.9
    )
    if family.is_discrete or (is_rounded and 4 * len(distinct) < len(values)):
        # Bins with unequal numbers of possible values would produce spurious peaks.
        width = step * max(math.ceil((high - low) / step / bins), 1)
        first = distinct[0] - step * np.floor((distinct[0] - low) / step + 1e-6) - step / 2
        return first + width * np.arange(math.floor((high - first) / width) + 2)
    count = min(bins, max(round(2 * len(values) ** (1 / 3)), 8))
    return np.histogram_bin_edges(values, count, (low, high))

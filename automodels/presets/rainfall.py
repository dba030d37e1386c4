"""Named models of rain: zero, or a positive value that is correlated with its neighbours.

There is one indicator for wet and one for dry, so that an absent neighbour counts as neither.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from automodels.exceptions import InputError
from automodels.families import Binned, Family, MixedState, RootNormal
from automodels.families.binned import sort_positive_values
from automodels.graphs import Graph, Lattice, Neighborhood
from automodels.graphs.balancing import balance_weights
from automodels.model import AutoModel
from automodels.presets.standard import build_model, pop_graph
from automodels.utils.validation import validate_choice

type Time = Literal["both", "past"] | None


def rainfall(
    *, time: Time = None, same_site: bool = True, root: int = 4, **options: Any
) -> AutoModel:
    """Dry, or an amount whose root is Gaussian. Inputs and outputs are untransformed amounts.

    Alpha is ``(a, m, b)`` for the wet indicator, the root and minus its square. ``c`` rewards
    neighbours that are both wet or both dry, ``r`` joins a root to a dry neighbour, and ``h`` joins
    two roots. Each wet neighbour adds ``g`` to ``b``, so an amount follows the mean of the wet
    neighbours however few they are, and is less certain where they are few.
    A plain ``graph`` gets the classes ``near``, with weights that fall with distance, and ``even``.

    Parameters
    ----------
    time
        ``"past"``, for forecasts and empty fields: a site depends only on itself (``p``, ``pr``,
        ...) and its neighbours (``q``, ``qr``, ...) one step earlier. ``"both"``, for filling
        missing values: on a lattice the nine nearest cells of the times before and after are
        neighbours too, and on a graph the lagged terms are added to the spatial ones. By default
        the times are independent.
    same_site
        Whether a site depends on its own values at those times. Use False to predict sites that
        are never observed, whose draws would otherwise be autocorrelated.
    root
        The root that makes the amounts normal, as in ``RootNormal``.
    """
    return _build_rainfall_model(
        RootNormal(root), ["m", "b"], _make_root_template, time, same_site, options
    )


def binned_rainfall(
    amounts: ArrayLike | Binned,
    *,
    time: Time = None,
    same_site: bool = True,
    heavy: float | None = None,
    **options: Any,
) -> AutoModel:
    """Dry, or an amount in a bin near its neighbours'. It suits rounded amounts and outliers.

    Each edge between the bins of two wet neighbours costs ``h / 2``, so an amount follows their
    median, and is less certain where they disagree. ``m1``, ``m2``, ... are the log odds of each
    bin against the one below. ``a``, ``c`` and ``r`` are as in `rainfall`.

    Parameters
    ----------
    amounts
        The data or a part of it, from which ``Binned.for_amounts`` chooses bins; or a ``Binned``.
    time, same_site
        As in `rainfall`.
    heavy
        The ``m`` of each edge above this amount is constrained to be at most 0. Real rain has its
        heaviest amounts in sharp peaks, for which an unconstrained fit makes high bins so probable
        that they dominate every region of missing sites. By default the 90% quantile of the
        amounts, or the median edge of a ``Binned``.
    """
    bins = amounts if isinstance(amounts, Binned) else Binned.for_amounts(amounts)
    if heavy is None and not isinstance(amounts, Binned):
        heavy = estimate_heavy_threshold(amounts)
    heavy = np.median(bins.edges) if heavy is None else heavy
    odds = [f"m{k} <= 0" if edge > heavy else f"m{k}" for k, edge in enumerate(bins.edges, start=1)]
    make_template = partial(_make_bin_template, bins.size)
    return _build_rainfall_model(bins, [*odds, 0], make_template, time, same_site, options)


def estimate_heavy_threshold(amounts: ArrayLike) -> float:
    """Return a value so far above the mode that the bin probabilities decrease beyond it."""
    return float(np.quantile(sort_positive_values(amounts), 0.9))


def add_time_offsets(plane: Neighborhood, same_site: bool = True) -> Lattice:
    """Add to a plane lattice the nine nearest cells of the next time, to model advection."""
    if not isinstance(plane, Lattice) or len(plane.dims) != 2 or plane.boundary == "torus":
        raise InputError(
            "time='both' needs a graph or a plane lattice that is not periodic; elsewhere use "
            "time='past', whose missing values are also drawn given the later times",
            "unsupported_model",
        )
    later = [offset for offset in product([1], *[(0, 1, -1)] * 2) if same_site or any(offset[1:])]
    offsets = [(0, *offset) for offset in plane.offsets] + later
    return Lattice(offsets=offsets, boundary=plane.boundary)


def _build_rainfall_model(
    base: Family,
    alpha: list,
    make_template: Callable[[str], Any],
    time: Time,
    same_site: bool,
    options: dict,
) -> AutoModel:
    validate_choice("time", time, ("both", "past", None))
    if time is None and not same_site:
        message = "same_site=False applies to other times, so it needs time='both' or 'past'"
        raise InputError(message, "conflicting_arguments", names=["same_site", "time"])
    graph = pop_graph(options)
    if isinstance(graph, Graph):
        graph = balance_weights(graph)
    elif graph.is_grid and time == "both":
        graph, time = add_time_offsets(graph, same_site), None
    if time:
        options["previous_neighbors"] = make_template("q")
        options["previous"] = make_template("p") if same_site else 0
    family = MixedState(base, mark_first_atom=True)
    beta = 0 if time == "past" else make_template("")
    return build_model(family, ["a", 0, *alpha], beta, options | {"graph": graph})


def _make_root_template(prefix: str) -> list:
    """Return beta if ``prefix`` is empty, or else a lagged template with names from it."""
    if not prefix:
        return [["c", 0, 0, "g"], [0, "c", "r", 0], [0, "r", "h", 0], ["g", 0, 0, 0]]
    return [[prefix, 0, f"{prefix}z", 0], [0] * 4, [f"{prefix}r", 0, f"{prefix}h", 0], [0] * 4]


def _make_bin_template(size: int, prefix: str) -> list:
    wet, dry, *edges, half_sum = range(2 + size)
    template = np.zeros((2 + size, 2 + size), object)
    template[wet, wet] = template[dry, dry] = prefix or "c"
    template[half_sum, dry], template[dry, half_sum] = f"{prefix}r", f"{prefix}z" if prefix else "r"
    # For two wet sites these terms add up to -h / 2 times the number of edges between them.
    template[edges, edges] = template[half_sum, wet] = template[wet, half_sum] = f"{prefix}h"
    return template.tolist()

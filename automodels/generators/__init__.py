"""`fit_generator`: from data to an ordered model that generates data like it."""

from typing import Any

from automodels.generators.gauges import build_site_search
from automodels.generators.maps import build_map_search
from automodels.generators.positions import has_scattered_sites
from automodels.generators.radar import build_series_search
from automodels.generators.selection import Request, fit_best_candidate
from automodels.graphs import Neighborhood
from automodels.results import Fit

__all__ = ["fit_generator"]


def fit_generator(
    data: Any,
    graph: Neighborhood | None = None,
    *,
    temporal: bool = False,
    formula: str | None = None,
    covariates: Any = None,
    outside: Any = None,
    quiet: bool = False,
) -> Fit:
    """Fit an ordered model whose draws resemble the data, and print what was chosen.

    The support of the values determines the kind of family. The transform of the values, the
    graph and the number of parameters are selected by the likelihood of held-out sites. The same
    data always gives the same fit.

    Parameters
    ----------
    data
        Maps on the dimensions ``y`` and ``x`` or else the last two, or values at scattered sites
        whose ``lon`` and ``lat``, or ``x`` and ``y``, are in the coordinates or in ``covariates``.
        NaN is missing.
    graph
        An ordered graph that fixes the order and the parents, or a ``Graph`` that supplies the
        sites' positions.
    temporal
        Let each field depend on the ones before it, and on the season if the dates span a year.
    formula
        Further terms of the conditionals, such as ``"elevation + slope"``.
    covariates, outside
        As for ``AutoModel.fit``.
    quiet
        Print nothing. ``Fit.method`` has the choice either way.

    Returns
    -------
    Fit
        Its ``model`` is an ordinary ``AutoModel``.

    Raises
    ------
    InputError
        If the data is too small; the message says how much is needed.

    Examples
    --------
    >>> import automodels as am
    >>> maps = am.positive_gaussian().simulate({"a": -1, "b": 2, "c": 0.9}, (64, 64), draws=4)
    >>> am.fit_generator(maps, quiet=True).simulate((100, 200), draws=2).shape
    (2, 100, 200)
    """
    request = Request(data, graph, bool(temporal), formula, covariates, outside)
    if has_scattered_sites(request):
        search = build_site_search(request)
    else:
        search = build_series_search(request) if temporal else build_map_search(request)
    fit = fit_best_candidate(search)
    if not quiet:
        print(f"Generator: {fit.method}")  # noqa: T201
    return fit

"""The standard named auto-models.

All take ``neighbors``, ``radius``, ``offsets`` and ``boundary`` for a lattice, or ``graph``; a
``formula`` for the first entry of alpha; and the keywords of ``AutoModel``, such as ``isotropic``.
"""

from typing import Any

from automodels import families
from automodels.exceptions import InputError
from automodels.graphs import Graph, Lattice, Neighborhood
from automodels.model import AutoModel

_LATTICE_KEYWORDS = ("neighbors", "radius", "offsets", "boundary")


def positive_gaussian(*, full: bool = False, **options: Any) -> AutoModel:
    """The motion-texture model: zero, or half-normal. Parameters ``a``, ``b`` and ``c``.

    Parameters
    ----------
    full
        Also free ``d``, ``d_star`` and ``e``, through which the magnitudes interact.
    """
    beta = None if full else [["c", 0], [0, 0]]
    return build_model(families.MixedState(families.HalfNormal()), ["a", "b"], beta, options)


def mixed_gaussian(*, positive: bool = False, **options: Any) -> AutoModel:
    """Zero, or Gaussian with a free mean, in which neighbouring magnitudes cooperate.

    Alpha is ``(a, m, b)``; ``c`` joins the indicators and ``h`` the values. ``r`` joins each value
    to its neighbours' indicators, so that the mean need not grow with their number.

    Parameters
    ----------
    positive
        Truncate the Gaussian to the positive half-line.
    """
    base = families.TruncatedNormal() if positive else families.Normal()
    beta = [["c", "r", 0], ["r", "h", 0], [0, 0, 0]]
    return build_model(families.MixedState(base), ["a", "m", "b"], beta, options)


def mixed_gamma(*, step: float | None = None, **options: Any) -> AutoModel:
    """Zero, or Gamma with rate ``b`` and shape ``1 + s``; ``c`` joins the indicators.

    Parameters
    ----------
    step
        The resolution of amounts that are recorded in steps, such as 0.1 for tenths of a mm.
    """
    base = families.Gamma() if step is None else families.RoundedGamma(step)
    beta = [["c", 0, 0], [0, 0, 0], [0, 0, 0]]
    return build_model(families.MixedState(base), ["a", "b", "s"], beta, options)


def cooperative_beta(**options: Any) -> AutoModel:
    """Beta conditionals whose mean rises with the neighbours. Parameters ``a``, ``b``, ``d``."""
    return build_model(families.Beta(), ["a", "b"], [[0, "d"], ["d", 0]], options)


def competitive_beta(**options: Any) -> AutoModel:
    """Beta conditionals whose mean falls with the neighbours: ``a``, ``b``, ``c`` and ``e``."""
    return build_model(families.Beta(), ["a", "b"], [["c", 0], [0, "e"]], options)


def full_beta(**options: Any) -> AutoModel:
    """Beta conditionals with every interaction free: ``c``, ``d``, ``d_star`` and ``e``."""
    return build_model(families.Beta(), ["a", "b"], None, options)


def autologistic(**options: Any) -> AutoModel:
    """Values 0 and 1, with log odds ``a`` plus ``c`` for each neighbour that is 1."""
    return build_model(families.Bernoulli(), ["a"], [["c"]], options)


def autobinomial(n: int, **options: Any) -> AutoModel:
    """Counts out of ``n``, with log odds ``a`` plus ``c`` times each neighbour's count."""
    return build_model(families.Binomial(n), ["a"], [["c"]], options)


def autopoisson(**options: Any) -> AutoModel:
    """Counts with log mean ``a`` plus ``c`` times each neighbour's count; ``c`` is at most 0."""
    return build_model(families.Poisson(), ["a"], [["c"]], options)


def autoexponential(**options: Any) -> AutoModel:
    """Positive values with rate ``a`` less ``c`` times each neighbour; ``c`` is at most 0."""
    return build_model(families.Exponential(), ["a"], [["c"]], options)


def autonormal(*, centered: bool = True, **options: Any) -> AutoModel:
    """The Gaussian CAR model, with mean ``mu = a / (2 b)`` and conditional variance ``1 / (2 b)``.

    A site's conditional mean is ``mu + sum c (x_j - mu) / (2 b)``.

    Parameters
    ----------
    centered
        If False, ``x_j`` replaces ``x_j - mu``. A missing neighbour then counts as 0, so
        at a free boundary the fit depends on the origin of the scale.
    """
    family = families.Normal(square_sign=-1)
    return build_model(family, ["a", "b"], [["c", 0], [0, 0]], options | {"centered": centered})


def gamma_gaussian(**options: Any) -> AutoModel:
    """A Gamma variable ``x`` and a Gaussian ``y``, each given the other: 8 parameters.

    Alpha is ``(a1, a2)`` for ``x`` and ``(a3, a4)`` for ``y``, and ``b11`` to ``b22`` join them.
    Without a lattice or a graph the data are replicated pairs. With one, each site carries a pair,
    ``c`` joins neighbouring ``x`` and ``h`` neighbouring ``y``.
    """
    is_spatial = any(key in options for key in (*_LATTICE_KEYWORDS, "graph"))
    beta: dict[Any, Any] = {("x", "y"): [["b11", "b12"], ["b21", "b22"]]}
    if is_spatial:
        beta |= {"x": [["c", 0], [0, 0]], "y": [["h", 0], [0, 0]]}
    return AutoModel(
        {"x": families.Gamma(), "y": families.Normal()},
        pop_graph(options) if is_spatial else Graph.isolated(),
        {"x": [_attach_formula("a1", options), "a2"], "y": ["a3", "a4"]},
        beta,
        **options,
    )


def build_model(family: families.Family, alpha: list, beta: Any, options: dict) -> AutoModel:
    """Build a model from a declaration and the keywords that all named models take."""
    alpha[0] = _attach_formula(alpha[0], options)
    return AutoModel(family, pop_graph(options), alpha, beta, **options)


def _attach_formula(name: str, options: dict[str, Any]) -> str:
    formula = options.pop("formula", None)
    return name if formula is None else f"{name} ~ {formula}"


def pop_graph(options: dict[str, Any]) -> Neighborhood:
    """Remove the lattice and graph keywords from ``options``, and return their neighbourhood."""
    lattice = {key: options.pop(key) for key in _LATTICE_KEYWORDS if key in options}
    graph = options.pop("graph", None)
    if graph is not None and lattice:
        name = next(iter(lattice))
        message = f"pass either graph= or {name}=, not both"
        raise InputError(message, "conflicting_arguments", names=["graph", name])
    return Lattice(**lattice) if graph is None else graph

"""Building a model from named options, with the family inferred from the values by default."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from automodels.data.containers import convert_container
from automodels.data.model_data import prepare_data
from automodels.exceptions import Argument, InputError, Message
from automodels.families import Beta, Binned, MixedState, Normal, TruncatedPoisson
from automodels.families.steps import infer_step
from automodels.graphs import Lattice, Neighborhood
from automodels.model import AutoModel
from automodels.presets import standard
from automodels.presets.rainfall import binned_rainfall, estimate_heavy_threshold, rainfall
from automodels.utils.arguments import reject_arguments
from automodels.utils.number_formatting import format_percentage
from automodels.utils.reporter import log_info
from automodels.utils.validation import validate_integer

MAX_INFERRED_COUNT = 60
_MAX_BIC_SAMPLE_SIZE = 100_000
# Zeros or negative values below this fraction may be errors, so they determine no family.
_RARE_FRACTION = 0.005

type Log = Callable[[Message], object]


class Preset(NamedTuple):
    """A value of ``family=``: its constructor, and descriptions of it and of its parameters."""

    build: Callable[..., AutoModel]
    description: str
    parameter_descriptions: dict[str, str]


def _make_truncated_poisson(n: int, **options: Any) -> AutoModel:
    return standard.build_model(TruncatedPoisson(n), ["a"], [["c"]], options)


def _make_mixed_beta(atoms: list[float], **options: Any) -> AutoModel:
    alpha = ["a", *["one"] * (len(atoms) - 1), "s", "t"]
    beta = np.zeros((len(alpha), len(alpha)), object)
    beta[-1, -2] = beta[-2, -1] = "d"
    return standard.build_model(MixedState(Beta(), atoms), alpha, beta.tolist(), options)


_INDICATOR = {
    "a": "raises the odds of a non-zero value",
    "c": "log odds of a non-zero value, gained for each non-zero neighbour",
}
_MAGNITUDE = _INDICATOR | {"h": "how strongly a non-zero value follows its neighbours"}
_LOG_RATE = {"a": "log of the rate", "c": "added to it for each unit of a neighbour's count"}
_LOG_ODDS = {"a": "log odds of a 1", "c": "added to it for each 1 among the neighbours"}
_BETA = {"d": "how strongly a value follows its neighbours"}
PRESETS = {
    "positive-gaussian": Preset(
        standard.positive_gaussian,
        "zero, or half-normal",
        _INDICATOR | {"b": "1 / (2 × the mean square of the non-zero values)"},
    ),
    "positive-gaussian-full": Preset(
        partial(standard.positive_gaussian, full=True),
        "zero, or half-normal with interacting magnitudes",
        _INDICATOR,
    ),
    "rainfall": Preset(rainfall, "zero, or a value with a Gaussian fourth root", _MAGNITUDE),
    "binned-rainfall": Preset(binned_rainfall, "zero, or a binned positive value", _MAGNITUDE),
    "mixed-gamma": Preset(
        standard.mixed_gamma,
        "zero, or Gamma",
        _INDICATOR | {"b": "rate of the non-zero values", "s": "their shape, minus 1"},
    ),
    "mixed-gaussian": Preset(standard.mixed_gaussian, "zero, or Gaussian", _MAGNITUDE),
    "bernoulli": Preset(standard.autologistic, "0 or 1", _LOG_ODDS),
    "binomial": Preset(standard.autobinomial, "counts out of a fixed number", _LOG_ODDS),
    "poisson": Preset(standard.autopoisson, "counts with competitive interaction", _LOG_RATE),
    "truncated-poisson": Preset(_make_truncated_poisson, "counts up to a maximum", _LOG_RATE),
    "normal": Preset(
        standard.autonormal,
        "Gaussian",
        {
            "a": "a / (2 b) is the intercept of the conditional mean",
            "b": "1 / (2 × the conditional variance)",
            "c": "c / (2 b) is a neighbour's weight in the conditional mean",
        },
    ),
    "beta": Preset(standard.cooperative_beta, "proportions between 0 and 1", _BETA),
    "mixed-beta": Preset(_make_mixed_beta, "proportions that may be exactly 0 or 1", _BETA),
    "exponential": Preset(
        standard.autoexponential, "positive values with competitive interaction", {}
    ),
}
_COUNT_FAMILIES = ("binomial", "truncated-poisson")
# The limit of those families, whose errors would name their own keywords.
_MAX_COUNT = 100_000
_STEP_FAMILIES = ("mixed-gamma", "binned-rainfall")
_DATA_DEPENDENT_FAMILIES = ("truncated-poisson", "mixed-beta", *_STEP_FAMILIES)
_FAMILY_HINT = t"set {Argument('family')} to one of {', '.join(PRESETS)}"


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The options of `select_model` that describe the model."""

    family: str | None = None
    neighbors: Any = None
    radius: int | None = None
    boundary: Any = None
    isotropic: bool = False
    centered: bool | None = None
    largest: int | None = None
    step: float | None = None
    formula: str | None = None
    previous: bool = False

    def get_named_options(self) -> dict[str, Any]:
        """Return the options that are set and that only an undirected model has."""
        options = {name: value for name, value in vars(self).items() if value is not None}
        # A graph, unlike a number of neighbors, is part of the data.
        is_graph = not isinstance(self.neighbors, int)
        ignored = {
            "formula",
            "previous",
            *["neighbors"] * is_graph,
            *["isotropic"] * (not self.isotropic),
        }
        return {name: value for name, value in options.items() if name not in ignored}

    def make_graph(self, graph: Neighborhood | None) -> Neighborhood:
        """Return ``graph``, or the lattice of these options if it is None."""
        if graph is not None:
            reject_arguments("the sites lie on a graph", radius=self.radius, boundary=self.boundary)
            return graph
        if self.neighbors not in (None, 4, 8):
            raise InputError(
                t"{Argument('neighbors', self.neighbors)} is invalid: a lattice takes 4 or 8",
                "invalid_neighbors",
                [t"for a larger window, set {Argument('radius')}"],
            )
        if self.neighbors is not None:
            reject_arguments(t"{Argument('neighbors')} is set too", radius=self.radius)
        return Lattice(self.neighbors or 4, self.radius, boundary=self.boundary or "free")


class SelectedModel(NamedTuple):
    """The result of `select_model`.

    Attributes
    ----------
    family
        The name of the family, such as ``"mixed-gamma"``.
    model
        The ``AutoModel``.
    """

    family: str
    model: AutoModel

    def add_lagged_terms(self) -> AutoModel:
        """Return the model with the previous field acting through the entries of beta.

        In the rainfall models the lagged terms replace the spatial interaction.
        """
        family, model = self
        if family in ("rainfall", "binned-rainfall"):
            bins = () if family == "rainfall" else (model.family.base,)  # type: ignore[union-attr]
            lagged = PRESETS[family].build(*bins, time="past").declaration.to_arguments()
            keys = "beta", "previous", "previous_neighbors"
            return model.replace(**{key: lagged[key] for key in keys})
        beta = model.declaration.to_arguments()["beta"]

        def add_suffix(suffix: str) -> list[list[Any]]:
            return [
                [f"{entry}_{suffix}" if isinstance(entry, str) else entry for entry in row]
                for row in beta
            ]

        return model.replace(**{key: add_suffix(key) for key in ("previous", "previous_neighbors")})

    def describe_parameters(self) -> dict[str, str]:
        """Return a description of each parameter that has a simple interpretation, by name."""
        descriptions = dict(PRESETS[self.family].parameter_descriptions)
        if self.model.declaration.centered:
            descriptions["c"] = "effect of each neighbour's deviation from its mean"
            if self.family == "normal":
                descriptions["a"] = "a / (2 b) is the mean"
        if self.model.declaration.formulas:
            suffix = f": {descriptions['a']}" if "a" in descriptions else ""
            descriptions["a"] = f"coefficients of the formula for a{suffix}"
        for name in self.model.parameter_names:
            base_name, separator, suffix = name.partition("_previous")
            if separator:
                origin = "the neighbours" if suffix else "the site itself"
                descriptions[name] = f"as {base_name}, for {origin} one time step earlier"
        return descriptions


def select_model(
    data: Any = None,
    graph: Neighborhood | None = None,
    *,
    outside: Any = None,
    for_prediction: bool = False,
    log: Log = log_info,
    **options: Any,
) -> SelectedModel:
    """Build a named model, and infer from the data what the options leave unset.

    Parameters
    ----------
    data
        An array or a DataArray: the data, or a sample of it that fits in memory. Without data the
        default family is ``"positive-gaussian"``.
    graph
        The graph of the sites. By default they lie on a lattice.
    outside
        The mask of the sites that do not exist, as for ``AutoModel.fit``.
    for_prediction
        Select a model that has a conditional distribution at every site, and in which
        neighbouring positive values are correlated.
    log
        Called with a message for each inferred setting. The default uses the active ``Reporter``.
    **options
        The model options of the command line: ``family``, such as ``"mixed-gamma"``;
        ``neighbors``, ``radius`` and ``boundary`` for a lattice; ``isotropic``, ``centered``,
        ``formula`` and ``previous``; ``largest``, the maximum count; and ``step``, the resolution
        of the values, or 0 for continuous values.

    Returns
    -------
    SelectedModel
        The named tuple ``(family, model)``.

    Examples
    --------
    >>> import automodels as am
    >>> am.select_model([[0, 1], [1, 1]], neighbors=8).family
    'bernoulli'
    """
    settings, values = ModelOptions(**options), None
    if settings.family not in (None, *PRESETS):
        message = t"{Argument('family', settings.family)} is invalid"
        raise InputError(message, "unknown_family", [_FAMILY_HINT], family=settings.family)
    family = settings.family or "positive-gaussian"
    if data is not None:
        family, values = _select_family(data, graph, outside, settings, for_prediction, log)
        if graph is None and settings.neighbors is None and settings.radius is None:
            options_text = t"{Argument('neighbors', 8)} or {Argument('radius')}"
            log(t"Each site has 4 neighbours; {options_text} gives it more.")
        if family == "normal" and settings.centered is None:
            log(t"The model is centred on its mean; {Argument('centered', False)} changes that.")
            # At a free boundary, a mean far from 0 would determine the interaction.
            is_full_lattice = graph is None and outside is None
            if is_full_lattice and settings.boundary is None and not for_prediction:
                log(t"The boundary sites are fixed; {Argument('boundary')} changes that.")
                settings = replace(settings, boundary="fixed")
    keywords = {
        "graph": settings.make_graph(graph),
        "isotropic": settings.isotropic,
        "formula": settings.formula,
        **_make_family_arguments(family, settings, values, log),
    }
    if settings.centered is not None:  # The default depends on the family.
        keywords["centered"] = settings.centered
    selected = SelectedModel(family, PRESETS[family].build(**keywords))
    return SelectedModel(family, selected.add_lagged_terms()) if settings.previous else selected


def _select_family(
    data: Any,
    graph: Neighborhood | None,
    outside: Any,
    settings: ModelOptions,
    for_prediction: bool,
    log: Log,
) -> tuple[str, np.ndarray | None]:
    """Return the family, and the finite values unless it was unnecessary to load them."""
    family, values = settings.family, None
    measure = str(getattr(data, "attrs", {}).get("measure"))
    is_motion = measure.endswith("_flow")
    if family in _DATA_DEPENDENT_FAMILIES or not (family or is_motion):
        values = _read_observed_values(data, Lattice() if graph is None else graph, outside)
    if family is not None:
        return family, values
    if values is None:
        family = "mixed-gaussian" if measure == "normal_flow" else "positive-gaussian"
        reason = "this is motion"
    else:
        family, reason = infer_family(values)
    if for_prediction and family in ("mixed-gamma", "positive-gaussian"):
        family = "binned-rainfall" if _should_bin(values, settings.step) else "rainfall"
    text = f"The family is {family} ({PRESETS[family].description}), as {reason}"
    log(t"{text}; {Argument('family')} changes that.")
    return family, values


def _read_observed_values(data: Any, graph: Neighborhood, outside: Any) -> np.ndarray:
    """Return the finite values that are neither masked nor at excluded sites."""
    values = convert_container(data, graph.dims)
    if outside is not None:
        # The mask is aligned as in a fit, which does not depend on the family.
        model_data = prepare_data(
            AutoModel(Normal(), graph, beta=0).declaration, values, outside=outside
        )
        values = model_data.load_values().astype(np.result_type(values.dtype, np.float32))
    values = np.asarray(values)
    return values[np.isfinite(values)]


def infer_family(values: np.ndarray) -> tuple[str, str]:
    """Return the name of the family that matches the finite ``values``, and the reason."""
    if not len(values):
        message = "the data has no observed value: every site is missing"
        raise InputError(message, "insufficient_data")
    minimum, maximum = values.min(), values.max()
    zero_fraction, negative_fraction = np.mean(values == 0), np.mean(values < 0)
    if minimum >= 0 and maximum <= MAX_INFERRED_COUNT and (values % 1 == 0).all():
        if maximum <= 1:
            return "bernoulli", "every value is 0 or 1"
        return "truncated-poisson", f"the values are counts from {minimum:g} to {maximum:g}"
    if minimum > 0 and maximum < 1:
        return "beta", "the values lie between 0 and 1"
    if minimum >= 0 and maximum == 1:
        return "mixed-beta", "the values lie between 0 and 1 and reach 1"
    if zero_fraction < (1 if minimum == 0 else 10) * _RARE_FRACTION:
        return "normal", "the values are numbers with few or no exact zeros"
    zeros_text = f"{format_percentage(zero_fraction)} of the values are exactly 0"
    if 0 < negative_fraction < _RARE_FRACTION:
        raise InputError(
            f"{zeros_text}, but a few are negative, down to {minimum:g}",
            "ambiguous_family",
            [_FAMILY_HINT, t"or declare the negative values with {Argument('missing')}"],
            minimum=minimum,
        )
    if negative_fraction:
        return "mixed-gaussian", f"{zeros_text}, and some are negative"
    is_gamma = infer_step(values) or _is_gamma_preferred(values[values > 0])
    family = "mixed-gamma" if is_gamma else "positive-gaussian"
    return family, f"{zeros_text}, and the rest are positive"


def _should_bin(values: np.ndarray | None, step: float | None) -> bool:
    if step is not None or values is None:
        return bool(step)
    with suppress(ValueError):  # There are too few positive values for two bins.
        return bool(infer_step(values) and Binned.for_amounts(values))
    return False


def _is_gamma_preferred(positive_values: np.ndarray) -> bool:
    """Compare the Gamma and half-normal distributions by BIC, as if the values were independent."""
    x = positive_values[:: 1 + len(positive_values) // _MAX_BIC_SAMPLE_SIZE].astype(float)
    mean_log = np.log(x).mean()
    log_ratio = max(np.log(x.mean()) - mean_log, 1e-9)
    # Minka's closed form is within 1.5% of the maximum likelihood shape.
    shape = (3 - log_ratio + np.sqrt((log_ratio - 3) ** 2 + 24 * log_ratio)) / (12 * log_ratio)
    gamma = shape * (np.log(shape) - log_ratio - 1) - mean_log - special.gammaln(shape)
    half_normal = -0.5 * (1 + np.log(np.pi * np.mean(x**2) / 2))
    return bool(len(x) * (gamma - half_normal) > 0.5 * np.log(len(x)))


def _make_family_arguments(
    family: str, settings: ModelOptions, values: np.ndarray | None, log: Log
) -> dict[str, Any]:
    """Return the constructor arguments that are specific to ``family``."""
    max_count, step = settings.largest, settings.step
    for name, value, families in (
        ("largest", max_count, _COUNT_FAMILIES),
        ("step", step or None, _STEP_FAMILIES),
    ):
        if family not in families:
            reason = f"it is for {' and '.join(families)}, not for {family}"
            reject_arguments(reason, **{name: value})
    if family in _COUNT_FAMILIES:
        if max_count is None:
            if family == "binomial" or values is None or not len(values):
                message = t"{Argument('family', family)} needs {Argument('largest', 'N')}"
                raise InputError(t"{message}, the maximum count", "missing_argument")
            max_count = max(int(values.max()), 1)
            text = f"The maximum count is {max_count}, the largest in the data"
            log(t"{text}; {Argument('largest')} changes that.")
        return {"n": validate_integer("largest", max_count, 1, _MAX_COUNT, allow_float=True)}
    if family == "mixed-gamma":
        if step is None and values is not None and (step := infer_step(values)):
            log(f"The values are in steps of {step:g}, so the Gamma is discretized to that grid.")
        return {"step": step or None}
    if family == "binned-rainfall":
        if values is None:
            message = t"{Argument('family', family)} takes its bins from data, so it needs a fit"
            raise InputError(message, "missing_argument")
        bins = Binned.for_amounts(values, step=step)
        step_text = f"in steps of {bins.step:g}, " if bins.step else ""
        log(f"The values are binned {step_text}at {', '.join(f'{x:g}' for x in bins.edges)}.")
        return {"amounts": bins, "heavy": estimate_heavy_threshold(values)}
    if family == "mixed-beta":
        return {"atoms": [x for x in (0, 1) if values is not None and x in values] or [0, 1]}
    return {}

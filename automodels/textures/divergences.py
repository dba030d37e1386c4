"""The divergence between two fitted textures."""

from dataclasses import replace

import numpy as np

from automodels.conditionals.numeric import compute_natural_parameters
from automodels.data.model_data import replace_data
from automodels.exceptions import InputError
from automodels.hypotheses.equality import check_same_axes
from automodels.hypotheses.recorded_settings import check_same_settings
from automodels.results import Fit
from automodels.textures.sampling import iter_field_chunks


def divergence(fit_a: Fit, fit_b: Fit) -> float:
    r"""Return the mean Kullback-Leibler divergence between two fits' conditionals, in nats/site.

    At a site with natural parameters :math:`\theta_a, \theta_b` and expected statistics
    :math:`\mu_a, \mu_b`, the two directions average to
    :math:`(\theta_a - \theta_b) \cdot (\mu_a - \mu_b) / 2`. That is averaged over the observed
    neighbourhoods of each fit's data, with equal weight for both. Nothing is simulated, so it also
    suits fits whose joint distribution has collapsed.

    Parameters
    ----------
    fit_a, fit_b
        Single fits of one family, without covariates, to maps made with the same motion settings.
        Their neighbourhoods and sizes may differ. Settings that differ in the maps' ``attrs`` raise
        ValueError.
    """
    for name, fit in (("fit_a", fit_a), ("fit_b", fit_b)):
        if not isinstance(fit, Fit):
            message = f"{name} is a {type(fit).__name__}, but it must come from model.fit"
            raise InputError(message, "invalid_type", name=name)
        declaration = fit.model_data.declaration
        if declaration.formulas or declaration.has_named_layers:
            message = f"{name} has covariates or named layers, but a texture has neither"
            raise InputError(message, "unsupported_model", name=name)
    if fit_a.model.family != fit_b.model.family:
        raise InputError(
            f"fit_a has the family {fit_a.model.family!r} and fit_b {fit_b.model.family!r}, "
            "but they must have the same",
            "incomparable_models",
        )
    check_same_settings(*(fit.model_data.variables[0].attrs for fit in (fit_a, fit_b)))
    check_same_axes(fit_a.model_data, fit_b.model_data)
    return (_compute_mean_divergence(fit_a, fit_b) + _compute_mean_divergence(fit_b, fit_a)) / 2


def _compute_mean_divergence(fit: Fit, other: Fit) -> float:
    """Average the symmetrized divergence over the neighbourhoods in the data of `fit`."""
    total, site_count = 0.0, 0
    # The fields are already in ascending order, so the other fit's input order does not apply.
    dimensions = other.model_data.dimensions.drop_input_order()
    other_data = replace(other.model_data, dimensions=dimensions)
    for chunk in iter_field_chunks(fit.model_data):
        fields = chunk.dimensions.to_dataarray(chunk.load_values()[0])
        first = compute_natural_parameters(chunk, fit.vector)
        second = compute_natural_parameters(replace_data(other_data, fields), other.vector)
        is_defined = ~np.isnan(first[0] + second[0])
        first, second = first[:, is_defined], second[:, is_defined]
        means = [fit.model.family.cumulants(theta, 1)[1] for theta in (first, second)]
        total += float(np.vdot(first - second, np.subtract(*means)))
        site_count += first.shape[1]
    if not site_count:
        message = "one fit's data has no site at which the other's neighbours are observed"
        raise InputError(message, "insufficient_data")
    return max(total / site_count / 2, 0.0)

"""Samples the posterior under the exact likelihood, by Metropolis or exchange steps."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from automodels.data.model_data import ModelData
from automodels.estimation.failures import diagnose_failures
from automodels.estimation.mle import ExactFit, prepare_exact_fit
from automodels.exceptions import Argument, ConvergenceError, EstimateError, InputError
from automodels.likelihood.simulated import ExchangeLikelihood, SimulatedLikelihood
from automodels.posterior.inference_data import SAMPLE_DIMS
from automodels.posterior.metropolis import MetropolisChains
from automodels.utils.linalg import invert_matrix
from automodels.utils.validation import validate_integer

_DEFAULT_OPTIONS: dict[str, Any] = {
    "draws": 1000,
    "tune": 200,
    "chains": 2,
    "cores": 1,
    "random_seed": None,
    "progressbar": True,
    "quiet": False,
    "var_names": (),
    "compute_convergence_checks": True,
}
# With fewer draws, R-hat exceeds this limit by chance.
_MAX_R_HAT, _MIN_CHECKED_DRAWS = 1.1, 200


def sample_exact(
    data: ModelData, priors: Any, keywords: Mapping[str, Any]
) -> tuple[list[xr.DataTree], Any]:
    """Return one run per maximum that the pseudo-likelihood does not reject, and the prior."""
    if unknown := [name for name in keywords if name not in _DEFAULT_OPTIONS]:
        raise InputError(
            f"the sampler of the exact likelihood takes no {unknown[0]}=; it takes "
            f"{', '.join(_DEFAULT_OPTIONS)}",
            "unknown_name",
            name=unknown[0],
            available=list(_DEFAULT_OPTIONS),
        )
    options = _DEFAULT_OPTIONS | dict(keywords)
    for name, minimum in {"draws": 1, "tune": 0, "chains": 1, "cores": 1}.items():
        validate_integer(name, options[name], minimum)
    rng = np.random.default_rng(options["random_seed"])
    fit = prepare_exact_fit(data, {} if priors is None else priors)
    competing = fit.pseudo_estimates.competing_vectors[fit.pseudo_estimates.find_plausible_maxima()]
    starts = [fit.start, *map(fit.problem.admissible_set.move_to_interior, competing)]
    try:
        runs = [_run_chains(replace(fit, start=start), options, rng) for start in starts]
    except EstimateError as error:
        raise diagnose_failures([error], data)[0] from error
    return runs, fit.problem.prior


def _run_chains(fit: ExactFit, options: Mapping[str, Any], rng: np.random.Generator) -> xr.DataTree:
    """Sample around one maximum, with auxiliary fields if the likelihood has no closed form."""
    admissible_set, prior = fit.problem.admissible_set, fit.problem.prior
    assert prior is not None
    result, _ = fit.find_maximum(rng, is_approximate=True)
    likelihood: Any = fit.likelihood
    if is_exchange := isinstance(likelihood, SimulatedLikelihood):
        likelihood = ExchangeLikelihood(likelihood, rng)

    @np.errstate(all="ignore")
    def compute_log_density(vectors: np.ndarray) -> np.ndarray:
        values = np.full(len(vectors), -np.inf)
        if (mask := admissible_set.is_interior(vectors)).any():
            values[mask] = prior.log_density(vectors[mask])
            values[mask] += [likelihood.compute_log_likelihood(vector) for vector in vectors[mask]]
        return np.where(np.isfinite(values), values, -np.inf)

    center = admissible_set.move_to_interior(result.vectors[0])
    likelihood.verify_accuracy(center[None])
    # At a boundary the density decays exponentially, at the rate of its gradient.
    _, (gradient,), (information,) = result.derivatives
    covariance = invert_matrix(information + np.outer(gradient, gradient))
    log_ratio = likelihood.compute_log_ratio if is_exchange else None
    chains = MetropolisChains(
        compute_log_density, log_ratio, center, covariance, options["chains"], rng
    )
    tuning_states = chains.tune_proposal(_iter_with_progress(options, "tune"), options["tune"])
    likelihood.verify_accuracy(_select_extremes(tuning_states))
    vectors = np.empty((options["chains"], options["draws"], len(center)))
    rates = np.empty(vectors.shape[:2])
    for draw in _iter_with_progress(options, "draws"):
        rates[:, draw] = chains.advance_draw()
        vectors[:, draw] = chains.vectors
    if not is_exchange:
        likelihood.verify_accuracy(_select_extremes(vectors))

    parameters = admissible_set.structure.parameters
    if options["compute_convergence_checks"] and options["draws"] >= _MIN_CHECKED_DRAWS:
        _check_r_hat(vectors, parameters.labels)
    coords = dict(zip(SAMPLE_DIMS, map(np.arange, rates.shape), strict=True))
    attrs = {"method": likelihood.method, "steps_per_draw": chains.steps_per_draw}
    posterior = parameters.to_dataset(vectors, SAMPLE_DIMS, coords)
    statistics = xr.Dataset({"acceptance_rate": (SAMPLE_DIMS, rates)}, coords, attrs)
    return xr.DataTree.from_dict({"posterior": posterior, "sample_stats": statistics})


def _iter_with_progress(options: Mapping[str, Any], phase: str) -> Iterable[int]:
    if options["quiet"] or not options["progressbar"] or not sys.stdout.isatty():
        return range(options[phase])
    from rich.progress import track

    return track(range(options[phase]), phase)


def _select_extremes(states: np.ndarray) -> np.ndarray:
    """Return the vectors at which some parameter has its minimum or its maximum."""
    vectors = states.reshape(-1, states.shape[-1])
    return vectors[np.union1d(vectors.argmin(axis=0), vectors.argmax(axis=0))]


@np.errstate(all="ignore")
def _check_r_hat(vectors: np.ndarray, labels: tuple[str, ...]) -> None:
    import arviz as az

    # R-hat needs two chains, so a single chain is split in half.
    if len(vectors) == 1:
        vectors = vectors[0, : vectors.shape[1] // 2 * 2].reshape(2, -1, len(labels))
    for label, draws in zip(labels, np.moveaxis(vectors, -1, 0), strict=True):
        if not (r_hat := float(az.rhat(draws))) < _MAX_R_HAT:
            raise ConvergenceError(
                f"the chains disagree about {label} (R-hat {r_hat:.2f})",
                "chains_not_mixed",
                [t"increase tune= and {Argument('draws')}", t"or narrow {Argument('priors')}"],
                parameter=label,
                r_hat=r_hat,
            )

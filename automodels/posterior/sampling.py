"""The entry point of ``AutoModel.sample``: validates the keywords and selects the sampler."""

import inspect
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any

import pymc as pm
import xarray as xr

from automodels.compiler.precision import use_float64
from automodels.data.model_data import ModelData
from automodels.data.rounding import check_rounding
from automodels.exceptions import InputTypeError
from automodels.posterior import inference_data
from automodels.posterior.exchange import sample_exact
from automodels.posterior.nuts import sample_nuts

_MODEL_KEYWORDS = ("priors", "likelihood", "covariates", "outside", "log_likelihood")
_NUTS_KEYWORDS = (
    *("target_accept", "max_treedepth", "early_max_treedepth", "step_scale", "step_rand"),
    *("adapt_step_size", "Emax", "gamma", "k", "t0"),
)
_PYMC_KEYWORDS = (*inspect.signature(pm.sample).parameters.keys() - {"kwargs"}, "nuts")
_TO_PYMC_HINT = "call pm.sample on the result of model.to_pymc instead"
_POOLING_HINT = (
    "one posterior pools all the data; sample each field or block separately, or use fit"
)
# Keywords of pm.sample or of fit that have no effect here, each with the alternative.
_UNSUPPORTED_KEYWORDS = {
    "by": _POOLING_HINT,
    "blocks": _POOLING_HINT,
    "model": _TO_PYMC_HINT,
    "step": _TO_PYMC_HINT,
    "idata_kwargs": f"pass log_likelihood=True for that group, or {_TO_PYMC_HINT}",
    "nuts_sampler_kwargs": "PyMC has deprecated it",
}


@use_float64()
def sample_posterior(
    data: ModelData, priors: Any, likelihood: str, log_likelihood: bool, keywords: Mapping[str, Any]
) -> xr.DataTree:
    """Sample around each competing maximum, and return the ArviZ groups that were requested."""
    check_rounding(data)
    keywords = _validate_keywords(keywords)
    names = keywords.pop("var_names", None)
    names = [names] if isinstance(names, str) else names
    if names is not None:
        data.structure.parameters.check_names(dict.fromkeys(names), complete=False)
    if log_likelihood:
        inference_data.check_group_size(data, keywords["chains"] * keywords.get("draws", 1000))
    if likelihood == "exact" and not data.structure.graph.is_ordered:
        runs, prior = sample_exact(data, priors, keywords)
    else:
        runs, prior = sample_nuts(data, priors, likelihood, keywords)
    idata = inference_data.mix_runs(runs) if len(runs) > 1 else runs[0]
    inference_data.add_metadata(idata, data, prior, likelihood)
    if log_likelihood:
        inference_data.add_log_likelihood(idata, data)
    if names is not None:
        idata["posterior"] = idata["posterior"].to_dataset()[list(names)]
    return idata


def _validate_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that are not None, with the default ``chains`` and ``cores``.

    Raise TypeError for a keyword that has no effect, since PyMC's NUTS ignores unknown ones.
    """
    for name in keywords:
        if name in _UNSUPPORTED_KEYWORDS:
            message = f"sample takes no {name}=: {_UNSUPPORTED_KEYWORDS[name]}"
            raise InputTypeError(message, "invalid_argument", name=name)
    valid_names = {*_MODEL_KEYWORDS, *_PYMC_KEYWORDS, *_NUTS_KEYWORDS} - set(_UNSUPPORTED_KEYWORDS)
    _check_names("sample", keywords, valid_names)
    # For blas_cores, None is not the default: it disables the limit.
    keywords = {
        name: value for name, value in keywords.items() if value is not None or name == "blas_cores"
    }
    if not keywords.pop("return_inferencedata", True):
        message = f"sample takes no return_inferencedata=False: {_TO_PYMC_HINT}"
        raise InputTypeError(message, "invalid_argument", name="return_inferencedata", value=False)
    if keywords.get("nuts_sampler", "pymc") == "pymc":
        _check_names("nuts={...}", keywords.get("nuts", {}), _NUTS_KEYWORDS)
    if duplicates := keywords.keys() & keywords.get("nuts", {}).keys():
        message = f"{min(duplicates)} is given both as a keyword and in nuts={{...}}"
        raise InputTypeError(message, "duplicate_name", name=min(duplicates))
    # A worker process that is not forked imports the user's script again, which fails without a
    # __main__ guard, and takes longer to start than most chains take to run.
    return {"cores": 1, "chains": max(keywords.get("cores", 1), 2)} | keywords


def _check_names(receiver: str, names: Collection[str], valid_names: Collection[str]) -> None:
    for name in names:
        if name not in valid_names:
            (nearest,) = get_close_matches(name, sorted(valid_names), n=1, cutoff=0)
            raise InputTypeError(
                f"{receiver} got the unknown keyword {name!r}; "
                f"the nearest valid one is {nearest!r}",
                "unknown_name",
                name=name,
                available=sorted(valid_names),
            )

"""Samples the calibrated or the plain pseudo-posterior with PyMC's NUTS."""

import sys
import threading
from collections.abc import Mapping
from typing import Any, override

import numpy as np
import pymc as pm
import xarray as xr
from pytensor import config
from pytensor.compile.mode import Mode, register_mode
from pytensor.link.numba.linker import NumbaLinker

from automodels.data.model_data import ModelData
from automodels.posterior.pseudoposterior import PseudoPosterior, iter_posteriors
from automodels.posterior.pymc_model import MODEL_CACHE
from automodels.posterior.variables import VECTOR_NAME
from automodels.priors.resolution import JointPrior

STRICT_MODE = "AUTOMODELS_STRICT"
# A regular posterior is nearly a standard normal after whitening, so only the step size is tuned.
_REGULAR_OPTIONS = {"tune": 200, "target_accept": 0.8}
_IRREGULAR_OPTIONS = {"tune": 600, "target_accept": 0.95}
# A forked worker inherits the compiled code. Under Python's default, forkserver, each worker runs
# the user's script and compiles again. Other platforms cannot fork safely, and use PyMC's default.
_START_METHOD = "fork" if sys.platform == "linux" else None
# The fastmath flag is global, so two threads must not interleave its changes.
_FASTMATH_LOCK = threading.RLock()


class StrictLinker(NumbaLinker):
    """Compiles without ``fastmath``, also in a worker process that unpickles the function.

    With ``fastmath``, LLVM orders the arithmetic differently for nodes that it compiles and nodes
    from numba's disk cache. NUTS amplifies that rounding difference.
    """

    @override
    def create_jitable_thunk(self, *args: Any, **kwargs: Any) -> Any:
        with _FASTMATH_LOCK, config.change_flags(numba__fastmath=False):
            return super().create_jitable_thunk(*args, **kwargs)


register_mode(STRICT_MODE, Mode(StrictLinker(), "fast_run"))


def sample_nuts(
    data: ModelData, priors: Any, likelihood: str, keywords: Mapping[str, Any]
) -> tuple[list[xr.DataTree], JointPrior]:
    """Return one run per competing maximum, and the prior."""
    runs, names = [], list(data.structure.parameters.names)
    for posterior in iter_posteriors(data, priors, likelihood):
        options = _resolve_options(posterior, keywords)
        # PyMC's init="map" takes the model from the context.
        with MODEL_CACHE.acquire_model(posterior, priors) as model, model:
            idata = pm.sample(**options)
        for group in idata.children.keys() & {"posterior", "warmup_posterior"}:
            idata[group] = idata[group].to_dataset()[names]
        runs.append(idata.drop_nodes(["constant_data", "observed_data"], errors="ignore"))
    return runs, posterior.prior


def _resolve_options(posterior: PseudoPosterior, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments of ``pm.sample``."""
    admissible_set = posterior.admissible_set

    def convert_initial_values(params: Mapping[str, Any] | None) -> dict[str, np.ndarray] | None:
        if params is None:
            return None
        vector = admissible_set.structure.parameters.to_vector(params)
        admissible_set.check_admissible(vector)
        return {VECTOR_NAME: admissible_set.move_to_interior(vector)}

    defaults = _REGULAR_OPTIONS if posterior.is_regular else _IRREGULAR_OPTIONS
    options: dict[str, Any] = {"nuts_sampler": "pymc", "mp_ctx": _START_METHOD}
    options |= defaults | dict(keywords)
    if "nuts" in options:
        options["nuts"] = {"target_accept": options.pop("target_accept"), **options["nuts"]}
    if values := options.get("initvals"):
        if isinstance(values, Mapping):
            options["initvals"] = convert_initial_values(values)
        else:
            options["initvals"] = list(map(convert_initial_values, values))
    if "backend" not in options and options["nuts_sampler"] == "pymc":
        options["compile_kwargs"] = {"mode": STRICT_MODE, **options.get("compile_kwargs", {})}
    return options

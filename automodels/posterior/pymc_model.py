"""The PyMC model of a pseudo-posterior, and the cache of compiled models."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pymc as pm
from pymc.model.transform.optimization import freeze_model

from automodels.compiler.precision import use_float64
from automodels.data.model_data import ModelData
from automodels.data.rounding import check_rounding
from automodels.exceptions import InputError
from automodels.posterior.pseudoposterior import PseudoPosterior, iter_posteriors
from automodels.posterior.variables import ParameterVector
from automodels.priors.resolution import Prior


def build_pymc_model(data: ModelData, priors: Any, likelihood: str) -> pm.Model:
    """Return the model that ``sample`` runs."""
    check_rounding(data)
    with use_float64() as value_dtype:
        posterior, *others = iter_posteriors(data, priors, likelihood)
        if others:
            raise InputError(
                f"this centered model has {1 + len(others)} maxima that the data cannot "
                "distinguish, and NUTS would explore only one; model.sample covers them all",
                "multiple_maxima",
                count=1 + len(others),
            )
        return _build_model(posterior, value_dtype)[0]


def _build_model(
    posterior: PseudoPosterior, value_dtype: str, *, for_freezing: bool = False
) -> tuple[pm.Model, ParameterVector]:
    with pm.Model(model=None) as model:
        vector = ParameterVector(posterior, value_dtype, for_freezing=for_freezing)
        pm.Potential("log_pseudolikelihood", posterior.likelihood_term.build_graph(vector.variable))
    return model, vector


class _CompiledModel:
    """A frozen model, whose compiled functions are valid for all data with compatible graphs."""

    def __init__(self, posterior: PseudoPosterior, key: object) -> None:
        model, self._vector = _build_model(posterior, "float64", for_freezing=True)
        self.model, self._key = freeze_model(model), key
        self._graphs = posterior.graphs

    def is_compatible(self, posterior: PseudoPosterior, key: object) -> bool:
        return self._key == key and all(
            graph.is_compatible(other)
            for graph, other in zip(self._graphs, posterior.graphs, strict=True)
        )

    def update_from(self, posterior: PseudoPosterior) -> None:
        self._vector.update_from(posterior)
        pm.set_data(posterior.likelihood_term.collect_arrays(), self.model)
        for graph, other in zip(self._graphs, posterior.graphs, strict=True):
            graph.update_from(other)

    def release_data(self) -> None:
        """Replace the observations by the smallest arrays of their types."""
        _, *site_graphs = self._graphs
        for variable in [*self.model.data_vars, *(x for graph in site_graphs for x in graph.data)]:
            shape = [size or 0 for size in variable.type.shape]
            variable.set_value(np.zeros(shape, variable.dtype))


class CompiledModelCache:
    """A thread-safe pool of the ``max_size`` most recently used compiled models."""

    def __init__(self, max_size: int) -> None:
        self._max_size, self._lock = max_size, threading.Lock()
        self._idle: list[_CompiledModel] = []

    @contextmanager
    def acquire_model(self, posterior: PseudoPosterior, priors: Any) -> Iterator[pm.Model]:
        """Yield a model of ``posterior`` for the exclusive use of the caller."""
        data = posterior.pseudolikelihood.data
        is_comparable = all(isinstance(prior, Prior) for prior in (priors or {}).values())
        key = (
            data.declaration.to_arguments(),
            data.covariates and data.covariates.terms,
            repr(dict(priors or {})) if is_comparable else object(),
            [rows.uses_kernel for rows in posterior.likelihood_term.rows],
        )
        with self._lock:
            entry = next((item for item in self._idle if item.is_compatible(posterior, key)), None)
            if entry:
                self._idle.remove(entry)
        if entry:
            entry.update_from(posterior)
        else:
            entry = _CompiledModel(posterior, key)
        try:
            yield entry.model
        finally:
            entry.release_data()
            with self._lock:
                self._idle = [*self._idle, entry][-self._max_size :]


MODEL_CACHE = CompiledModelCache(max_size=8)

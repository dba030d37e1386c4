"""The ArviZ groups of a posterior: metadata, observed data, log-likelihood and replicates."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

import automodels
from automodels.conditionals.numeric import compute_log_conditionals, compute_natural_parameters
from automodels.data.model_data import ModelData
from automodels.exceptions import InputError
from automodels.prediction.ordered_simulation import draw_ordered_values
from automodels.prediction.simulate import draw_values
from automodels.priors.resolution import JointPrior
from automodels.utils.lazy import is_loaded
from automodels.utils.netcdf import make_valid_names
from automodels.utils.validation import validate_choice, validate_integer, validate_size

MAX_OBSERVED_VALUES = 1 << 22
MAX_GROUP_VALUES = 1 << 28
SAMPLE_DIMS = ("chain", "draw")


def add_metadata(idata: xr.DataTree, data: ModelData, prior: JointPrior, likelihood: str) -> None:
    """Record how the posterior was computed, and add the data unless it is lazy or large."""
    attrs = {
        "modeling_interface": "automodels",
        "modeling_interface_version": automodels.__version__,
        "likelihood": likelihood,
        "priors": str(prior),
    }
    idata.attrs.update(attrs)
    idata["posterior"].attrs.update(attrs)
    variables, dimensions = data.variables, data.dimensions
    if all(map(is_loaded, variables)) and dimensions.size * len(variables) <= MAX_OBSERVED_VALUES:
        fields = [dimensions.to_input_dataarray(variable.values.copy()) for variable in variables]
        observed = xr.Dataset(dict(zip(_list_names(data), fields, strict=True)))
        idata["observed_data"] = observed.rename(make_valid_names(observed.coords))


def mix_runs(runs: list[xr.DataTree]) -> xr.DataTree:
    """Take each draw from a random one of the runs, whose index is ``sample_stats.maximum``.

    The runs have equal weights, as the competing maxima have in the covariance of a fit.
    """
    mixed = runs[0].copy()
    for name, group in runs[0].children.items():
        # The fixed seed gives all groups of one sampling phase the same indices.
        shape = [group.sizes[dim] for dim in SAMPLE_DIMS]
        indices = xr.Variable(SAMPLE_DIMS, np.random.default_rng(0).integers(len(runs), size=shape))
        stacked = xr.concat([run[name].to_dataset() for run in runs], "run_index")
        selected = stacked.isel(run_index=indices)
        mixed[name] = selected.assign(maximum=indices) if name == "sample_stats" else selected
    return mixed


def check_group_size(data: ModelData, draw_count: int) -> None:
    """Raise if a group with ``draw_count`` values per site would exceed ``MAX_GROUP_VALUES``."""
    site_count = data.dimensions.size * len(data.structure.layers)
    subject = f"a group of {draw_count:,} draws at {site_count:,} sites has"
    hint = "use fewer draws or a part of the data"
    validate_size(subject, draw_count * site_count, MAX_GROUP_VALUES, "values", hint)


def add_log_likelihood(idata: xr.DataTree, data: ModelData) -> None:
    """Add the log conditional of each likelihood site, and the data on the same flat dimension."""
    sites = _LikelihoodSites(data, _read_vectors(idata, data))
    idata["log_likelihood"] = sites.map_draws(lambda vector: compute_log_conditionals(data, vector))
    idata["observed_data"] = sites.collect_observed()


def sample_posterior_predictive(
    data: ModelData, idata: xr.DataTree, draws: int | None, kind: str, random_seed: Any
) -> xr.DataTree:
    """Return a copy of ``idata`` with replicates of the likelihood sites, and their data."""
    validate_choice("kind", kind, ("conditional", "joint"))
    vectors, rng = _read_vectors(idata, data), np.random.default_rng(random_seed)
    chain_count, draw_count, _ = vectors.shape
    if draws is None:
        # ArviZ's leave-one-out plots pair each replicate with a draw of the log-likelihood.
        draws = chain_count * draw_count if "log_likelihood" in idata.children else 100
    per_chain = min(-(-validate_integer("draws", draws, 1) // chain_count), draw_count)
    check_group_size(data, chain_count * per_chain)
    sites = _LikelihoodSites(data, vectors[:, np.arange(per_chain) * draw_count // per_chain])
    conditioning_values = np.where(sites.masks, np.nan, data.load_values())

    def draw_replicate(vector: np.ndarray) -> np.ndarray:
        if kind == "joint":
            conditioned = data.with_values(conditioning_values)
            if data.structure.graph.is_ordered:
                # The likelihood conditions on the other sites only as parents.
                return draw_ordered_values(conditioned, vector, 1, rng)
            return draw_values(conditioned, vector, 1, sweeps=None, rng=rng)[0][:, 0]
        theta, values = compute_natural_parameters(data, vector), conditioning_values.copy()
        for layer, field, mask in zip(data.structure.layers, values, sites.masks, strict=True):
            key = int(rng.integers(1 << 63))
            field[mask] = layer.family.sample(theta[layer.rows, mask], key)[0]
        return values

    extended = idata.copy()
    replicates = sites.map_draws(draw_replicate).assign_attrs(kind=kind)
    extended["posterior_predictive"] = _cast_counts(replicates, data)
    extended["observed_data"] = sites.collect_observed()
    return extended


class _LikelihoodSites:
    """The sites with a conditional, on one dimension per layer, labeled by flat input index."""

    def __init__(self, data: ModelData, vectors: xr.DataArray) -> None:
        self._data, self._vectors = data, vectors
        self.masks = ~np.isnan(compute_log_conditionals(data, vectors.values[0, 0]))

    def collect_observed(self) -> xr.Dataset:
        arrays = [x[mask] for x, mask in zip(self._data.load_values(), self.masks, strict=True)]
        return _cast_counts(self._to_dataset(arrays, ()), self._data)

    def map_draws(self, function: Callable[[np.ndarray], np.ndarray]) -> xr.Dataset:
        """Collect the array (layers, *shape) that ``function`` returns for each vector."""
        vectors = self._vectors.values
        arrays = [np.empty((*vectors.shape[:2], mask.sum())) for mask in self.masks]
        for index in np.ndindex(vectors.shape[:2]):
            fields = function(vectors[index])
            for array, field, mask in zip(arrays, fields, self.masks, strict=True):
                array[index] = field[mask]
        return self._to_dataset(arrays, SAMPLE_DIMS)

    def _to_dataset(self, arrays: list[np.ndarray], leading_dims: tuple[str, ...]) -> xr.Dataset:
        names, dims = _list_names(self._data), _list_names(self._data, "site")
        indices = self._data.dimensions.find_flat_input_indices()
        variables = {
            name: xr.DataArray(array, {dim: indices[mask]}, (*leading_dims, dim)).sortby(dim)
            for name, dim, array, mask in zip(names, dims, arrays, self.masks, strict=True)
        }
        return xr.Dataset(variables, {dim: self._vectors[dim].values for dim in leading_dims})


def _cast_counts(dataset: xr.Dataset, data: ModelData) -> xr.Dataset:
    """Convert discrete layers to integers, because ArviZ selects the plot type by the dtype."""
    pairs = zip(_list_names(data), data.structure.families, strict=True)
    return dataset.assign(
        {name: dataset[name].astype(int) for name, family in pairs if family.is_discrete}
    )


def _list_names(data: ModelData, prefix: str = "observed") -> list[str]:
    # A layer's bare name could equal a lattice dimension, such as x or y.
    if not data.declaration.has_named_layers:
        return [prefix]
    names = make_valid_names(f"{prefix}_{layer.name}" for layer in data.structure.layers)
    return list(names.values())


def _read_vectors(idata: xr.DataTree, data: ModelData) -> xr.DataArray:
    if "posterior" not in getattr(idata, "children", ()):
        message = "idata must be a DataTree with a group 'posterior', as sample returns"
        raise InputError(message, "invalid_type", name="idata")
    vectors = data.structure.parameters.to_vectors(idata["posterior"].to_dataset())
    if set(vectors.dims[:-1]) != set(SAMPLE_DIMS):
        message = f"the posterior varies along {vectors.dims[:-1]}, not just {SAMPLE_DIMS}"
        raise InputError(message, "label_mismatch", expected=SAMPLE_DIMS, actual=vectors.dims[:-1])
    return vectors.transpose(*SAMPLE_DIMS, ...)

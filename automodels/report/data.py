"""The input of a report: a fit, its source, and the subsample of fields that the tests use."""

import math
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from automodels.checks.check import Check
from automodels.checks.generated import Comparison, compare_generated
from automodels.data.labels import compute_offsets
from automodels.exceptions import InputError
from automodels.files.sources import Source
from automodels.generators import fit_generator
from automodels.graphs import Lattice
from automodels.hypotheses.result import HypothesisTest
from automodels.hypotheses.stationarity import stationarity_test
from automodels.results import Fit
from automodels.utils.reporter import track_progress

MAX_SAMPLE_SIZE = 2**24
MAX_TIME_STEPS = 150
_CONSECUTIVE_FIELD_COUNT = 3
# The maximum is the block size of Bouthemy et al. (2006).
_MIN_BLOCK_SIDE, _MAX_BLOCK_SIDE, _TARGET_BLOCK_COUNT = 10, 65, 12

type FieldIndices = dict[Hashable, np.ndarray]


def subsample_fields(
    data: xr.DataArray,
    site_ndim: int,
    max_size: int | None = None,
    *,
    consecutive: bool = False,
    time_dim: str | None = None,
) -> FieldIndices:
    """Return indices along the first dimension for about ``max_size`` values; none if all fit.

    With ``consecutive`` the indices form short ranges, as an autoregressive model requires.
    With ``time_dim`` they are along that dimension, in ascending order of its labels.
    """
    if time_dim not in (None, data.dims[0]):
        data = data.transpose(time_dim, ...)
    length = _CONSECUTIVE_FIELD_COUNT if consecutive else 1
    count = max((max_size or MAX_SAMPLE_SIZE) * len(data) // data.size // length, 2)
    if data.ndim == site_ndim or count * length >= len(data):
        return {}
    # Golden-ratio offsets avoid aliasing with key frames or a daily cycle.
    edges = np.arange(count + 1) * len(data) // count
    offsets = (np.arange(count) * 0.618 % 1 * (np.diff(edges) - length + 1)).astype(int)
    indices = np.add.outer(edges[:-1] + offsets, np.arange(length)).ravel()
    times = compute_offsets(data[time_dim]) if time_dim else None
    return {data.dims[0]: indices if times is None else np.argsort(times)[indices]}


def find_typical_field(data: xr.DataArray, site_ndim: int) -> dict[Hashable, int]:
    """Return the index of the median field among those with above-average non-zero counts."""
    if data.ndim == site_ndim:
        return {}
    dim, other_index = data.dims[0], dict.fromkeys(data.dims[1:-site_ndim], 0)
    data = data.isel(other_index)
    indices = subsample_fields(data, site_ndim, 2**22).get(dim, np.arange(len(data)))
    counts = (abs(data[indices]) > 0).sum(data.dims[1:]).to_numpy()
    order = np.argsort(counts, kind="stable")
    candidates = order[counts[order] >= counts.mean()]
    return {dim: int(indices[candidates[len(candidates) // 2]]), **other_index}


def fit_source_generator(source: Source, temporal: bool | None, formula: str | None) -> Fit:
    """Fit a generator, and log its choice. If None, ``temporal`` holds for scattered sites only."""
    data, time_count = source.data, source.data.sizes.get(source.time_dim, 1)
    if temporal is None:
        temporal = source.graph is not None and time_count > 2
    if temporal and time_count < 2:
        message = f"a series needs several time steps; {source.name} has one"
        raise InputError(message, "single_time_step")
    # The covariates of scattered sites include their positions.
    covariates = source.get_covariates(formula or "1" * (source.graph is not None))
    if source.graph is None and not temporal and data.ndim > 2:
        # The fit reads its data several times, and reading a long clip decodes it.
        data = data.isel(indices := subsample_fields(data, 2)).compute()
        covariates = covariates and covariates.isel(indices, missing_dims="ignore")
    with track_progress("Fitting the generator"):
        fit = fit_generator(
            data,
            source.graph,
            temporal=temporal,
            formula=formula,
            covariates=covariates or None,
            outside=source.outside,
            quiet=True,
        )
    source.log_choice(f"The generator is fitted by {fit.method}.")
    return fit


@dataclass(frozen=True, eq=False)
class ReportData:
    """A single fit of a source, with the results that the diagnostics and the figures share.

    Attributes
    ----------
    family
        The name of the model in ``PRESETS``.
    posterior
        The result of ``AutoModel.sample``.
    sample_indices
        The fields that tests and figures use, from `subsample_fields`.
    formula, covariates, likelihood, random_seed
        The arguments of the fit.
    blocks
        The block shape that the user specified, if any.
    """

    source: Source
    family: str
    fit: Fit
    _: KW_ONLY
    posterior: Any = None
    sample_indices: FieldIndices = field(default_factory=dict)
    formula: str | None = None
    covariates: xr.Dataset | None = None
    likelihood: str = "pseudo"
    blocks: tuple[int, int] | None = None
    random_seed: int = 0

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of the fit and of the source."""
        return {"likelihood": self.likelihood, "seed": self.random_seed} | self.source.settings

    @property
    def is_on_lattice(self) -> bool:
        """Whether the sites form a lattice."""
        return isinstance(self.fit.model.graph, Lattice)

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """The table of ``Fit.summary``."""
        return self.fit.summary()

    @cached_property
    def draws(self) -> xr.DataArray:
        """The posterior draws as (chain, draw, parameter), with the labels of the estimates."""
        parameters = self.fit.model_data.structure.parameters
        return parameters.to_vectors(self.posterior["posterior"].to_dataset())

    @cached_property
    def posterior_summary(self) -> pd.DataFrame:
        """The posterior mean, standard deviation and equal-tailed 95% interval, by parameter."""
        draws = self.draws.stack(sample=("chain", "draw")).T.to_pandas()
        interval = {"lower": draws.quantile(0.025), "upper": draws.quantile(0.975)}
        return pd.DataFrame({"mean": draws.mean(), "sd": draws.std(), **interval})

    @cached_property
    def sample(self) -> xr.DataArray:
        """The subsampled fields, in memory."""
        return self.source.data.isel(self.sample_indices).compute()

    @cached_property
    def sample_fit(self) -> Fit:
        """The fit to the sample."""
        if not self.sample_indices:
            return self.fit
        return self.fit.model.fit(self.sample, **self.get_fit_arguments())

    @cached_property
    def displayed_index(self) -> dict[Hashable, int]:
        """The index in the source of the field that the figures show."""
        return self._to_source_index(find_typical_field(self.sample, self.source.site_ndim))

    @property
    def block_shape(self) -> tuple[int, int]:
        """The rows and columns of a block: about a dozen blocks, or more of the maximum size."""
        shape = self.source.data.shape[-2:]
        side = math.sqrt(math.prod(shape) / _TARGET_BLOCK_COUNT)
        side = np.clip(side, _MIN_BLOCK_SIDE, _MAX_BLOCK_SIDE)
        height, width = (size // max(round(size / side), 1) for size in shape)
        return self.blocks or (height, width)

    @cached_property
    def stationarity(self) -> HypothesisTest:
        """The test that all blocks have the same parameters, with the fits of the blocks."""
        arguments = self.get_fit_arguments()
        return stationarity_test(self.fit.model, self.sample, self.block_shape, **arguments)

    @cached_property
    def check(self) -> Check:
        """The residuals and their test."""
        return self.sample_fit.check(simulate=False, random_seed=self.random_seed)

    @property
    def comparison(self) -> Comparison:
        """The data beside replicates from its generator. A failure is raised at every access."""
        if isinstance(self._generator_result, Exception):
            raise self._generator_result
        return self._generator_result

    @cached_property
    def _generator_result(self) -> Comparison | Exception:
        is_lagged = self.fit.model_data.structure.is_autoregressive
        try:
            fit = fit_source_generator(self.source, is_lagged or None, self.formula)
            return compare_generated(fit, np.random.default_rng(self.random_seed))
        except Exception as error:
            return error

    def fit_by_time(self) -> Fit:
        """Fit time steps of the sample separately, without lagged terms."""
        max_size = MAX_TIME_STEPS * self.sample.size // len(self.sample)
        indices = subsample_fields(self.sample, self.source.site_ndim, max_size)
        model = self.fit.model.replace(previous=0, previous_neighbors=0)
        return model.fit(self.sample.isel(indices), by="time", **self.get_fit_arguments(indices))

    def get_fit_arguments(self, indices: FieldIndices | None = None) -> dict[str, Any]:
        """Return ``covariates`` and ``outside`` for the sample, or for its fields ``indices``."""
        covariates = self.covariates
        if covariates is not None:
            source_index = self._to_source_index(indices or {})
            covariates = covariates.isel(source_index, missing_dims="ignore")
        return {"covariates": covariates, "outside": self.source.outside}

    def describe_sample(self) -> str:
        """Return the size of the sample as text, or "" if it is all of the data."""
        unit = "fields" if self.source.video is None else "motion maps"
        return "".join(
            f"{len(indices):,} of the {len(self.source.data):,} {unit}, spread over {dim}"
            for dim, indices in self.sample_indices.items()
        )

    def _to_source_index(self, index: dict[Hashable, Any]) -> dict[Hashable, Any]:
        """Convert an index into the sample to the equivalent index into the source."""
        return index | {
            dim: indices[index.get(dim, ...)] for dim, indices in self.sample_indices.items()
        }

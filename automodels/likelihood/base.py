"""The data of one group, in the form that every exact likelihood reads."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from automodels.conditionals.joint_energy import JointEnergy
from automodels.data.groups import Groups
from automodels.data.model_data import ModelData
from automodels.exceptions import Argument, InputError
from automodels.utils.validation import validate_size

MAX_VALUES = 1 << 26
DEFAULT_LIKELIHOOD_HINT = t"use the default, {Argument('likelihood', "'pseudo'")}"
_EXACT = Argument("likelihood", "'exact'")


class ExactLikelihood:
    """The base class of the likelihoods of independent fields with shared parameters.

    Attributes
    ----------
    values
        Shape (layers, fields, sites); NaN where a site is missing or excluded.
    conditioning_values
        The same at the sites that are only conditioned on, such as a fixed boundary; else NaN.
    excluded_mask
        Shape (layers, 1, sites).
    likelihood_mask
        The ``values`` whose joint density the likelihood is.
    is_complete
        Whether every site that exists is observed.
    """

    def __init__(self, model_data: ModelData) -> None:
        self.energy, self.structure = JointEnergy(model_data), model_data.structure
        self.site_shape = model_data.dimensions.site_shape
        shape = (len(self.structure.layers), -1, math.prod(self.site_shape))
        self.values = model_data.load_values().reshape(shape)
        self.excluded_mask = np.zeros_like(self.values[:, :1], bool)
        if model_data.excluded_mask is not None:
            self.excluded_mask = model_data.excluded_mask.reshape(shape)
        is_conditioning = _get_conditioning_mask(model_data).ravel()
        self.conditioning_values = np.where(is_conditioning, self.values, np.nan)
        self.likelihood_mask = ~np.isnan(self.values) & ~is_conditioning
        self.is_complete = not (np.isnan(self.values) & ~self.excluded_mask).any()

    def compute_log_likelihood(self, vector: np.ndarray) -> float:
        """Return the log density of the data, or NaN if the method does not give it."""
        return math.nan

    def verify_accuracy(self, vectors: np.ndarray) -> None:
        """Raise ConvergenceError if the method is inaccurate at any of ``vectors`` (n, p)."""


def check_exact_request(model_data: ModelData, groups: Groups) -> None:
    """Reject what the exact likelihood does not cover, before any data is read."""
    structure = model_data.structure
    structure.parameters.check_any_free()
    if groups.block_shape:
        raise InputError(
            t"{_EXACT} takes no {Argument('blocks')}, since a block has no joint distribution",
            "conflicting_arguments",
            [t"split the field and use {Argument('by')}"],
            names=["likelihood", "blocks"],
        )
    if structure.is_autoregressive:
        message = t"{_EXACT} does not cover models that depend on the previous field"
        raise InputError(message, "unsupported_model", [DEFAULT_LIKELIHOOD_HINT])
    limit = MAX_VALUES // (structure.n_statistics * (structure.parameters.size + 1))
    check_site_count(model_data.dimensions.size // groups.size, limit, "this model")


def check_site_count(count: int, limit: int, method: str) -> None:
    """Reject a fit with more than ``limit`` sites, which is the limit of ``method``."""
    subject = t"for {_EXACT} with {method}, the data has"
    validate_size(subject, count, limit, "sites", "fit a part of it", DEFAULT_LIKELIHOOD_HINT)


def iter_group_data(model_data: ModelData, groups: Groups) -> Iterator[ModelData]:
    """Yield the data of each group, in memory, after checking that the required values exist."""
    for index in product(*groups.by_ranges):
        group_data = model_data.select_slices(tuple(slice(start, start + 1) for start in index))
        values, excluded_mask = group_data.load_values(), group_data.excluded_mask
        exists = np.broadcast_to(True if excluded_mask is None else ~excluded_mask, values.shape)
        lacks_value = (np.isnan(values) & exists).any(axis=0) & _get_conditioning_mask(group_data)
        lacks_covariate = np.isnan(sum(group_data.covariate_columns)) & exists.any(axis=0)
        outside_hint = t"mark sites that do not exist with {Argument('outside')}"
        for name, is_missing, requirement, hints in (
            ("value", lacks_value, "every site that it conditions on", []),
            ("covariate", lacks_covariate, "it at every site", [outside_hint]),
        ):
            if is_missing.any():
                first = np.argwhere(is_missing)[0, len(index) :].tolist()
                position = model_data.dimensions.format_position((*index, *first))
                message = t"a {name} is missing at {position}, but {_EXACT} needs {requirement}"
                raise InputError(message, "invalid_values", hints, name=name, position=position)
        yield group_data.with_values(values)


def _get_conditioning_mask(model_data: ModelData) -> np.ndarray:
    """Return the sites of one field that are not in the likelihood."""
    dimensions, mask = model_data.dimensions, model_data.likelihood_mask
    included = np.broadcast_to(True if mask is None else mask, dimensions.shape)
    return ~included[(0,) * len(dimensions.batch_dims)]

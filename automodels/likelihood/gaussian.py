"""The closed form, for Gaussian conditionals whose variance is the same at every site."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import sparse

from automodels.data.model_data import ModelData
from automodels.families import Normal
from automodels.graphs import Lattice
from automodels.likelihood.base import ExactLikelihood
from automodels.likelihood.objective import Moments
from automodels.likelihood.precision import SparsePrecision, SpectralPrecision
from automodels.specification.structure import ModelStructure

# Each layer has the statistics x and its square.
_VALUES, _SQUARES = slice(0, None, 2), slice(1, None, 2)


def is_gaussian(structure: ModelStructure) -> bool:
    """Return whether the joint distribution is normal, with no covariate in its precision."""
    return (
        all(type(family) is Normal for family in structure.families)
        and not structure.alpha.nonzero_mask[_SQUARES, 1:].any()
        and not any(term.row % 2 for term in structure.terms if not term.source.lag)
    )


class _Pattern(NamedTuple):
    """Fields in which the same variables, ``latent``, are integrated out."""

    fields: list[int]
    latent: np.ndarray
    precision: SparsePrecision | SpectralPrecision


class GaussianLikelihood(ExactLikelihood):
    """The likelihood of the energy ``h . x - x' P x / 2``; missing sites are integrated out."""

    method = "closed form"

    def __init__(self, model_data: ModelData) -> None:
        super().__init__(model_data)
        structure, size = self.structure, self.structure.parameters.size
        signs = np.array([[family.square_sign] for family in structure.families])  # type: ignore[attr-defined]
        self._diagonal = -2 * signs * structure.alpha[_SQUARES, 0].to_linear_forms(size)
        self._by_direction = -structure.beta[:, _VALUES, _VALUES].to_linear_forms(size)
        self._terms = self._build_precision_terms()
        self._integrals = [
            (fixed, self._group_fields(fixed)) for fixed in (self.values, self.conditioning_values)
        ]

    def __call__(self, vector: np.ndarray) -> tuple[Moments, Moments]:
        """Integrate over the missing sites, and over all sites that are not conditioned on."""
        return self._compute_moments(vector, self.energy.compute_alpha_jacobian(vector))

    def compute_log_likelihood(self, vector: np.ndarray) -> float:
        """Return the log density of the data."""
        data, model = self._compute_moments(vector, None)
        return data.log_partition - model.log_partition

    def _compute_moments(
        self, vector: np.ndarray, alpha_jacobian: np.ndarray | None
    ) -> tuple[Moments, Moments]:
        """An integral is the integrand at its mode, times the integral of the fluctuations."""
        energy, alpha = self.energy, self.energy.compute_alpha(vector)
        (data_mode, data), (model_mode, model) = (
            self._integrate_fluctuations(*integral, vector, alpha, alpha_jacobian)
            for integral in self._integrals
        )
        modes = np.reshape([data_mode, model_mode], (2, len(data_mode), len(self.values), -1))
        statistics = energy.evaluate_statistics(modes.transpose(2, 0, 1, 3))
        values, gradients = energy.compute_value(statistics, vector), np.zeros((2, len(vector)))
        if alpha_jacobian is not None:
            gradients = energy.compute_gradient(statistics, alpha_jacobian)
        return (
            Moments(data.log_partition + values[0], data.mean + gradients[0], data.covariance),
            Moments(model.log_partition + values[1], model.mean + gradients[1], model.covariance),
        )

    def _integrate_fluctuations(
        self,
        fixed: np.ndarray,
        patterns: list[_Pattern],
        vector: np.ndarray,
        alpha: np.ndarray,
        alpha_jacobian: np.ndarray | None,
    ) -> tuple[np.ndarray, Moments]:
        """Return each field's mode over the NaN of ``fixed``, and the moments around it."""
        weights = np.append(vector, 1)
        log_partition, mean, covariance = Moments.zeros(len(vector))

        def flatten_layers(array: np.ndarray) -> np.ndarray:
            return np.broadcast_to(array, fixed.shape).swapaxes(0, 1).reshape(fixed.shape[1], -1)

        modes = np.nan_to_num(flatten_layers(fixed))
        if patterns:
            linear = flatten_layers(alpha[_VALUES])
            for weight, term in zip(weights, self._terms, strict=True):
                if term.nnz:
                    linear = linear - weight * (term @ modes.T).T
        for fields, latent, precision in patterns:
            log_determinant, solve = precision.factorize_matrix(weights)
            if np.isnan(log_determinant):
                return modes, Moments(np.nan, mean, covariance)
            modes[np.ix_(fields, latent)] = solve(linear[np.ix_(fields, latent)])
            log_partition += len(fields) * (len(latent) * math.log(math.tau) - log_determinant) / 2
            if alpha_jacobian is None:
                continue
            gradient, curvature = precision.compute_derivatives(weights, log_determinant)
            linear_jacobian = np.array(
                [
                    (flatten_layers(derivative[_VALUES])[fields] - (term @ modes[fields].T).T)[
                        :, latent
                    ]
                    for derivative, term in zip(alpha_jacobian, self._terms[:-1], strict=True)
                ]
            ).reshape(len(vector), -1)
            mode_jacobian = solve(linear_jacobian.reshape(-1, len(latent))).reshape(len(vector), -1)
            mean -= len(fields) * gradient / 2
            covariance += len(fields) * curvature / 2 + linear_jacobian @ mode_jacobian.T
        return modes, Moments(log_partition, mean, covariance)

    def _build_precision_terms(self) -> list[sparse.csr_array]:
        """Return the coefficient of each parameter, and then of 1, in the precision matrix."""
        structure, size = self.structure, self.structure.parameters.size
        coupling = structure.coupling[_VALUES, _VALUES].to_linear_forms(size)
        within_site = np.eye(len(coupling))[..., None] * self._diagonal - coupling
        identity, terms = sparse.eye_array(self.values.shape[-1]), []
        for index in range(size + 1):
            half = sparse.kron(within_site[..., index] / 2, identity, "csr")
            for direction, forms in enumerate(self._by_direction):
                edges = structure.graph.to_sparse(direction, self.site_shape)
                half += sparse.kron(forms[..., index], edges, "csr")
            terms.append(sparse.csr_array(half + half.T))
        return terms

    def _group_fields(self, fixed: np.ndarray) -> list[_Pattern]:
        is_latent = (np.isnan(fixed) & ~self.excluded_mask).swapaxes(0, 1)
        fields_by_mask = defaultdict(list)
        for field in np.flatnonzero(is_latent.any(axis=(1, 2))).tolist():
            fields_by_mask[is_latent[field].tobytes()].append(field)
        return [
            _Pattern(
                fields,
                latent := np.flatnonzero(is_latent[fields[0]]),
                self._restrict_precision(latent),
            )
            for fields in fields_by_mask.values()
        ]

    def _restrict_precision(self, latent: np.ndarray) -> SparsePrecision | SpectralPrecision:
        """Return the precision matrix of the ``latent`` variables."""
        graph, shape = self.structure.graph, self.site_shape
        if (
            isinstance(graph, Lattice)
            and len(self.values) == 1
            and SpectralPrecision.supports_lattice(graph)
        ):
            box = tuple((np.ptp(np.unravel_index(latent, shape), axis=1) + 1).tolist())
            if len(latent) == math.prod(shape if graph.boundary == "torus" else box):
                return SpectralPrecision(graph, box, self._diagonal[0], self._by_direction[:, 0, 0])
        return SparsePrecision([term[latent][:, latent] for term in self._terms])

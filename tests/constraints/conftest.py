import numpy as np
import pytest
from scipy.special import logsumexp

from automodels.constraints import AdmissibleSet
from automodels.graphs import Lattice
from automodels.specification.binding import bind_declaration
from automodels.specification.declaration import make_declaration


@pytest.fixture(scope="session")
def make_set():
    def build_set(
        family, graph=None, alpha=None, beta=None, *, shape=None, terms=None, rows=None, **options
    ):
        graph = Lattice() if graph is None else graph
        return AdmissibleSet(
            bind_declaration(make_declaration(family, graph, alpha, beta, **options), terms),
            shape,
            rows,
        )

    return build_set


def make_quadrature_rule(family):
    """Return the nodes, their log-weights, and the mask of the nodes in the extreme tails."""
    support = getattr(family, "base", family).support
    if family.is_discrete:
        x = np.arange(support.lower, min(support.upper, 400) + 1.0)
        x = np.append(x, [1e3, 1e4, 1e5, 1e6] if np.isinf(support.upper) else [])
        return x, np.zeros(len(x)), x >= 1e4
    t = np.concatenate([np.arange(-400, -30, 5), np.arange(-30, -5, 0.5), np.arange(-5, 14, 0.04)])
    log_weights, is_tail = t + np.log(np.gradient(t)), (t < -200) | (t > 10)
    if np.isfinite(support.upper):
        t = np.arange(-33, 33, 0.15)
        x = support.upper / (1 + np.exp(-t))
        log_weights, is_tail = np.log(0.15 * x) - np.logaddexp(0, t), np.abs(t) > 27
    elif np.isfinite(support.lower):
        x = np.exp(t)
    else:
        x = np.concatenate([np.exp(t), -np.exp(t)])
        log_weights, is_tail = np.tile(log_weights, 2), np.tile(is_tail, 2)
    atoms = np.array(family.atoms, float)
    return (
        np.append(x, atoms),
        np.append(log_weights, 0 * atoms),
        np.append(is_tail, atoms != atoms),
    )


class PairDistribution:
    """The joint distribution of two coupled layers at one site, by quadrature."""

    def __init__(self, structure, vector):
        alpha, coupling = (
            structure.alpha.resolve_entries(vector)[:, 0],
            structure.coupling.resolve_entries(vector),
        )
        self.values, statistics, log_marginals, tail_masks = [], [], [], []
        for layer in structure.layers:
            x, log_weights, is_tail = make_quadrature_rule(layer.family)
            statistics.append(layer.family.evaluate_statistics(x))
            base = layer.family.evaluate_base_measure(x)
            log_marginals.append(alpha[layer.rows] @ statistics[-1] + base + log_weights)
            self.values.append(x)
            tail_masks.append(is_tail)
        beta = coupling[structure.layers[0].rows, structure.layers[1].rows]
        log_mass = (
            log_marginals[0][:, None] + log_marginals[1] + statistics[0].T @ beta @ statistics[1]
        )
        assert not np.isnan(log_mass).any()
        self.mass = np.exp(log_mass - logsumexp(log_mass))
        self.is_integrable = self.mass[tail_masks[0][:, None] | tail_masks[1]].sum() < 0.01

    def compute_correlation(self):
        marginals = self.mass.sum(axis=1), self.mass.sum(axis=0)
        x, y = (
            values - marginal @ values
            for values, marginal in zip(self.values, marginals, strict=True)
        )
        return x @ self.mass @ y / np.sqrt((marginals[0] @ x**2) * (marginals[1] @ y**2))


@pytest.fixture(scope="session")
def pair_distribution():
    return PairDistribution

"""CDF, quantiles and mean of a family without closed forms, by enumeration or quadrature.

The distribution is tabulated once for each distinct theta, in bounded memory. A table is doubled
in size until its probabilities sum to 1, which the declared log-partition makes verifiable.

Quadrature maps the support onto the real line, and substitutes ``t = mode + width sinh(u)``, so
that equal panels in u resolve both the peak and the tails.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor.tensor as pt
from numpy.polynomial import legendre

from automodels.compiler.elementwise import ElementwiseFunction
from automodels.exceptions import InputError
from automodels.families import compiled

if TYPE_CHECKING:
    from automodels.families.base import Family

_MAX_TABLE_ENTRIES = 2**17
_MIN_VALUE_COUNT, _MAX_VALUE_COUNT = 32, 2**20

_MAX_ABS_T = 700.0  # Beyond it, the map onto the support overflows.
_NEGLIGIBLE_LOG_RATIO = 45.0
_NODES, _WEIGHTS = legendre.leggauss(12)
# From the values at the nodes to the Legendre series of their interpolating polynomial.
_TO_SERIES = np.linalg.inv(legendre.legvander(_NODES, len(_NODES) - 1))
_MIN_NODE_COUNT, _MAX_NODE_COUNT = 16 * len(_NODES), 2**12 * len(_NODES)

type _Function = Callable[[np.ndarray], np.ndarray]


def compute_cdf(family: Family, x: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Return P(X <= x), for `x` of the shape of a row of `theta`."""
    return _map_sites(
        family, theta, lambda table, rows, sites: table.compute_cdf(rows, x.flat[sites])
    )


def compute_quantile(family: Family, q: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """Return the smallest x with P(X <= x) >= q, for `q` of the shape of a row of `theta`."""
    return _map_sites(
        family, theta, lambda table, rows, sites: table.find_quantile(rows, q.flat[sites])
    )


def compute_mean(family: Family, theta: np.ndarray, function: _Function = np.asarray) -> np.ndarray:
    """Return the mean of a real or complex `function` of x, by default of x itself."""
    dtype = function(np.zeros(1)).dtype
    return _map_sites(
        family, theta, lambda table, rows, _: table.compute_means(function)[rows], dtype
    )


def _map_sites(
    family: Family, theta: np.ndarray, evaluate: Callable[..., np.ndarray], dtype: Any = float
) -> np.ndarray:
    """Assemble ``evaluate(table, rows, sites)``, where `rows` index the table for flat `sites`."""
    all_columns = theta.reshape(len(theta), -1)
    order = np.lexsort(all_columns)
    columns = all_columns[:, order]
    is_first = np.ones(len(order), bool)
    is_first[1:] = (columns[:, 1:] != columns[:, :-1]).any(axis=0)
    columns, starts = columns[:, is_first], np.r_[np.flatnonzero(is_first), len(order)]
    result = np.empty(len(order), dtype)

    def tabulate_columns(pending: np.ndarray, size: int) -> None:
        for chunk in _iter_chunks(pending, _MAX_TABLE_ENTRIES // size):
            table = table_class(family, columns[:, chunk], size)
            is_accurate = table.check_accuracy()
            repeats = (starts[chunk + 1] - starts[chunk]) * is_accurate
            rows = np.repeat(np.arange(len(chunk)), repeats)
            offsets = starts[chunk] - (np.cumsum(repeats) - repeats)
            for indices in _iter_chunks(np.arange(len(rows)), _MAX_TABLE_ENTRIES // 8):
                sites = order[offsets[rows[indices]] + indices]
                result[sites] = evaluate(table, rows[indices], sites)
            tabulate_columns(chunk[~is_accurate], 2 * size)

    table_class = _EnumerationTable if family.is_discrete else QuadratureTable
    size = _MIN_VALUE_COUNT if family.is_discrete else _MIN_NODE_COUNT
    if family.is_finite:
        size = len(enumerate_support(family)[0])
    tabulate_columns(np.arange(columns.shape[1]), size)
    return result.reshape(theta.shape[1:])


def _iter_chunks(indices: np.ndarray, size: int) -> Iterator[np.ndarray]:
    size = max(size, 1)
    return (indices[start : start + size] for start in range(0, len(indices), size))


def _search_rows(table: np.ndarray, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the first index at which each sorted row reaches its target, or else its last."""
    low, high = np.zeros(len(rows), np.intp), np.full(len(rows), table.shape[1] - 1)
    for _ in range((table.shape[1] - 1).bit_length()):
        middle = (low + high) // 2
        is_below = table[rows, middle] < targets
        low, high = np.where(is_below, middle + 1, low), np.where(is_below, high, middle)
    return high


def _is_negligible(errors: np.ndarray, psi: np.ndarray, tolerance: float) -> np.ndarray:
    """Test errors of probability, allowing for the rounding of terms as large as `psi`."""
    return abs(errors) < tolerance + 1e-14 * abs(psi)


@cache
def enumerate_support(family: Family, size: int | None = None) -> tuple[np.ndarray, ...]:
    """Return all values, or the first `size`, with their statistics and log base measure."""
    if family.pieces:
        values = np.array(family.pieces)
        return values, family.evaluate_statistics(values), np.zeros(len(values))
    values = family.support.grid() if size is None else family.support.lower + np.arange(size)
    values = values[family.contains(values)].astype(float)
    return values, family.evaluate_statistics(values), family.evaluate_base_measure(values)


def enumerate_cumulants(family: Family, theta: np.ndarray, order: int) -> np.ndarray:
    """Return the outputs of `get_cumulant_function` for a family with finitely many values."""
    statistics, size = enumerate_support(family)[1], family.size
    columns = theta.reshape(size, -1)
    is_inside = family.polyhedron.in_domain(columns)
    columns = np.where(is_inside, columns, 0.0)
    rows = np.empty((sum(size**power for power in range(order + 1)), len(is_inside)))
    step = max(1, _MAX_TABLE_ENTRIES // statistics.size)
    for start in range(0, len(is_inside), step):
        chunk = rows[:, start : start + step]
        weights, chunk[0] = _compute_probabilities(family, columns[:, start : start + step])
        if order >= 1:
            chunk[1 : 1 + size] = statistics @ weights.T
        if order == 2:
            centered = statistics - chunk[1 : 1 + size].T[..., None]
            covariance = (centered * weights[:, None]) @ centered.mT
            chunk[1 + size :] = covariance.reshape(-1, size**2).T
    rows[0, ~is_inside] = np.inf
    return rows.reshape(len(rows), *theta.shape[1:])


def _compute_probabilities(
    family: Family, columns: np.ndarray, size: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities (n, values) over `enumerate_support`, and their log-sums (n,)."""
    _, statistics, base_measure = enumerate_support(family, size)
    weights = columns.T @ statistics + base_measure
    largest = weights.max(axis=1, keepdims=True)
    with np.errstate(under="ignore"):
        weights = np.exp(weights - largest)
    totals = weights.sum(axis=1, keepdims=True)
    return weights / totals, (largest + np.log(totals))[:, 0]


class _EnumerationTable:
    """The probabilities of all values, or of the first `size` counts, for columns of theta."""

    def __init__(self, family: Family, columns: np.ndarray, size: int) -> None:
        self.family, self.columns, self.size = family, columns, size
        length = None if family.is_finite else size
        self.x = enumerate_support(family, length)[0]
        self.weights, self.log_sums = _compute_probabilities(family, columns, length)
        self.totals = self.weights.cumsum(axis=1)

    def check_accuracy(self) -> np.ndarray:
        if self.family.is_finite:
            return np.full(len(self.weights), True)
        (psi,) = self.family.cumulants(self.columns, 0)
        is_accurate = _is_negligible(self.log_sums - psi, psi, 1e-8) & (self.weights[:, -1] < 1e-18)
        if self.size >= _MAX_VALUE_COUNT and not is_accurate.all():
            raise InputError(
                f"the probabilities of the first {self.size} values of {self.family!r} do not sum "
                f"to 1 at theta = {self.columns[:, 0].tolist()}; its log_partition is wrong, or "
                "its variance is too large",
                "numerical_failure",
                family=self.family,
                theta=self.columns[:, 0].tolist(),
            )
        return is_accurate

    def compute_cdf(self, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        count = np.searchsorted(self.x, x, side="right")
        return np.where(count > 0, self.totals[rows, count - 1], 0.0)

    def find_quantile(self, rows: np.ndarray, q: np.ndarray) -> np.ndarray:
        return self.x[_search_rows(self.totals, rows, np.minimum(q, self.totals[rows, -1]))]

    def compute_means(self, function: _Function) -> np.ndarray:
        return self.weights @ function(self.x)


class QuadratureTable:
    """The density of u at about `size` Gauss-Legendre nodes on equal panels, for n columns.

    Attributes
    ----------
    parameters
        Shape (k + 2, n): theta, the mode and the width.
    start, step
        Shape (n,): the start of the first panel and the length of a panel, in u.
    x, density
        Shape (n, panels, nodes). The density is that on a panel from -1 to 1.
    totals
        Shape (n, panels + 1): the probability below each panel boundary.
    """

    def __init__(self, family: Family, columns: np.ndarray, size: int) -> None:
        self.family, self.size, panel_count = family, size, size // len(_NODES)
        self.psi = compiled.get_cumulant_function(family, 0)(columns, compiled=True)[0]
        self.parameters = parameters = _locate_mode(family, columns)
        # A scan, as fine as the panels, restricts u to the range of non-negligible density.
        limits = np.arcsinh(2 * _MAX_ABS_T / parameters[-1, :, None])
        scan = limits * np.linspace(-1, 1, 2 * panel_count + 1)
        log_density = _evaluate_integrand(family, parameters, scan)[1]
        has_mass = log_density >= log_density.max(axis=1, keepdims=True) - _NEGLIGIBLE_LOG_RATIO
        spacing = scan[:, 1] - scan[:, 0]
        self.start = np.where(has_mass, scan, np.inf).min(axis=1) - spacing
        stop = np.where(has_mass, scan, -np.inf).max(axis=1) + spacing
        self.step = (stop - self.start) / panel_count
        positions = np.arange(panel_count)[:, None] + (_NODES + 1) / 2
        u = self.start[:, None, None] + self.step[:, None, None] * positions
        x, log_density = _evaluate_integrand(family, parameters, u)
        with np.errstate(over="ignore", under="ignore"):
            self.density = np.exp(log_density - (self.psi - np.log(self.step / 2))[:, None, None])
        self.x = np.where(self.density > 0, x, 0.0)
        self.totals = np.zeros((len(self.psi), panel_count + 1))
        self.totals[:, 1:] = np.einsum("npj,j->np", self.density, _WEIGHTS).cumsum(axis=1)

    @property
    def weights(self) -> np.ndarray:
        """The probability of each node."""
        return self.density * _WEIGHTS

    def check_accuracy(self) -> np.ndarray:
        """Return which rows are accurate; raise ValueError if one is not at the largest size."""
        total, psi = self.totals[:, -1], self.psi
        if self.size < _MAX_NODE_COUNT:
            # The last terms of the series bound the error of interpolation within a panel.
            error = abs(np.einsum("npj,cj->npc", self.density, _TO_SERIES[-2:])).max(axis=(1, 2))
            return _is_negligible(total - 1, psi, 1e-10) & _is_negligible(error, psi, 1e-7)
        if not (is_accurate := _is_negligible(total - 1, psi, 1e-6)).all():
            row = is_accurate.argmin()
            raise InputError(
                f"the density of {self.family!r} integrates to {total[row]:.7g} at theta = "
                f"{self.parameters[:-2, row].tolist()}; its log_partition is wrong, or its mass "
                "lies too near a bound of the support for floating point",
                "numerical_failure",
                family=self.family,
                theta=self.parameters[:-2, row].tolist(),
            )
        return is_accurate

    def _get_series(self, rows: np.ndarray, panels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the Legendre series of the density in one panel per site, and of its integral."""
        series = np.einsum("nj,cj->cn", self.density[rows, panels], _TO_SERIES)
        return series, legendre.legint(series, lbnd=-1)

    def compute_cdf(self, rows: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return P(X <= x)."""
        panel_count, (mode, width) = self.density.shape[1], self.parameters[-2:, rows]
        u = np.arcsinh((self.family.support.to_line(x) - mode) / width)  # type: ignore[union-attr]
        position = np.clip((u - self.start[rows]) / self.step[rows], 0, panel_count)
        panels = np.minimum(position.astype(np.intp), panel_count - 1)
        integral = self._get_series(rows, panels)[1]
        partial = legendre.legval(2 * (position - panels) - 1, integral, tensor=False)
        return (self.totals[rows, panels] + partial) / self.totals[rows, -1]

    def find_quantile(self, rows: np.ndarray, q: np.ndarray) -> np.ndarray:
        """Return the x with P(X <= x) = q, by Newton's method safeguarded by bisection."""
        target = q * self.totals[rows, -1]
        panels = _search_rows(self.totals[:, 1:], rows, target)
        series, integral = self._get_series(rows, panels)
        target -= self.totals[rows, panels]
        low, high, points = np.full(len(rows), -1.0), np.ones(len(rows)), np.zeros(len(rows))
        active = np.arange(len(rows))
        for _ in range(60):
            point = points[active]
            error = legendre.legval(point, integral[:, active], tensor=False) - target[active]
            low[active[error < 0]], high[active[error > 0]] = point[error < 0], point[error > 0]
            newton = point - error / legendre.legval(point, series[:, active], tensor=False)
            is_bracketed = (newton >= low[active]) & (newton <= high[active])
            points[active] = np.where(is_bracketed, newton, (low[active] + high[active]) / 2)
            active = active[abs(points[active] - point) > 1e-9]
            if not len(active):
                break
        u = self.start[rows] + self.step[rows] * (panels + (points + 1) / 2)
        return _evaluate_integrand(self.family, self.parameters[:, rows], u)[0]

    def compute_means(self, function: _Function) -> np.ndarray:
        """Return the mean of `function` of x in each row."""
        return (self.weights * function(self.x)).sum(axis=(1, 2)) / self.totals[:, -1]


@cache
def _get_integrand(family: Family) -> ElementwiseFunction:
    """Map (theta, mode, width, u) to x and the log density of u, up to psi."""

    def build_outputs(inputs: list[Any]) -> list[Any]:
        *theta, mode, width, u = inputs
        exp_u = pt.exp(u)
        t = mode + width * (exp_u - 1 / exp_u) / 2
        x, log_jacobian = family.support.from_line(t)  # type: ignore[union-attr]
        value = compiled.compute_dot_product(theta, family.statistics(x))
        value += family.log_base_measure(x)
        value += log_jacobian + pt.log(width * (exp_u + 1 / exp_u) / 2)
        return [x, pt.switch((abs(t) <= _MAX_ABS_T) & (value < np.inf), value, -np.inf)]

    return ElementwiseFunction(build_outputs, family.size + 3)


def _evaluate_integrand(family: Family, parameters: np.ndarray, u: np.ndarray) -> np.ndarray:
    inputs = np.empty((len(parameters) + 1, *u.shape))
    inputs[:-1], inputs[-1] = parameters.reshape(*parameters.shape, *[1] * (u.ndim - 1)), u
    return _get_integrand(family)(inputs, compiled=True)


def _locate_mode(family: Family, columns: np.ndarray) -> np.ndarray:
    """Return theta, mode and width, refining a nine-point grid until it resolves the peak."""
    size, offsets = columns.shape[1], np.arange(-4.0, 5.0)
    parameters = np.vstack([columns, np.zeros(size), np.full(size, _MAX_ABS_T / 4)])
    pending = np.arange(size)
    for _ in range(28):
        u = np.broadcast_to(np.arcsinh(offsets), (len(pending), 9))
        values = _evaluate_integrand(family, parameters[:, pending], u)[1]
        values -= np.log1p(offsets**2) / 2
        best, rows = values.argmax(axis=1), np.arange(len(pending))
        best[np.isinf(values[rows, best])] = 4
        parameters[-2, pending] += parameters[-1, pending] * offsets[best]
        adjacent = np.minimum(values[rows, abs(best - 1)], values[rows, 8 - abs(7 - best)])
        pending = pending[~(adjacent > values[rows, best] - 3)]
        if not len(pending):
            break
        parameters[-1, pending] /= 4
    return parameters

"""Check that the declarations of a family are consistent with one another."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special, stats

from automodels.compiler.elementwise import ElementwiseFunction
from automodels.families import Family, MixedState, WarpedNormal, numerical

__all__ = ["check_draws", "check_family"]

_SIGNIFICANCE = 1e-6


def check_family(
    family: Family,
    thetas: Iterable[ArrayLike] | None = None,
    draws: int = 20_000,
    random_seed: int = 0,
) -> None:
    """Raise AssertionError, naming the incorrect declaration, unless a family is consistent.

    Parameters
    ----------
    family
        The family to check.
    thetas
        Natural parameters at which the density, moments and draws are checked; by default three
        points of the domain. Add those that your application uses.
    draws
        The number of draws tested at each of them.
    random_seed
        Seeds the draws. A correct sampler fails once in about a million tests.
    """
    if thetas is None:
        offsets = np.outer([0, -0.3, 1.5], _get_inward_signs(family))
        thetas = family.polyhedron.interior_point + offsets
    _check_polyhedron(family)
    for factor, _ in family.factors:
        _check_domain(factor)
    if family.has_infimum:
        _check_infimum(family, np.random.default_rng(random_seed))
    for index, theta in enumerate(map(family.check_theta, thetas)):
        for factor, rows in family.factors:
            _check_cumulants(factor, theta[rows])
        check_draws(family, theta, draws, random_seed + index)


def check_draws(
    family: Family, theta: ArrayLike, draws: int = 20_000, random_seed: int = 0
) -> None:
    """Raise AssertionError unless draws at theta lie in the support and follow the family's CDF."""
    theta = family.check_theta(theta)
    message = f"draw is wrong at theta = {theta.tolist()}"
    try:
        x, _ = family.sample(np.repeat(theta[:, None], draws, axis=1), random_seed)
    except ValueError as error:
        raise AssertionError(f"{family!r}: {message}: {error}") from error
    _assert_valid(family, family.contains(x).all(), f"{message}: a value is outside the support")
    # The randomized probability integral transform is uniform, also with point masses.
    jitter = np.random.default_rng(random_seed).random(draws)
    uniform = family.cdf(x, theta) - jitter * family.mass(x, theta)
    pvalue = stats.kstest(uniform, "uniform", method="asymp").pvalue
    _assert_valid(family, pvalue > _SIGNIFICANCE, f"{message}: a KS test has p = {pvalue:.1g}")


def _assert_valid(family: Family, condition: bool | np.bool_, message: str) -> None:
    if not condition:
        raise AssertionError(f"{family!r}: {message}")


def _get_inward_signs(family: Family) -> np.ndarray:
    return np.array([1.0 if upper == np.inf else -1.0 for _, upper in family.polyhedron.domain])


def _evaluate_on_grid(family: Family) -> tuple[np.ndarray, np.ndarray]:
    x = np.union1d(family.support.grid(), family.atoms)
    x = x[np.isfinite(family.evaluate_statistics(x)).all(axis=0)]
    return x, family.evaluate_statistics(x)


def _check_polyhedron(family: Family) -> None:
    polyhedron, (x, statistics) = family.polyhedron, _evaluate_on_grid(family)
    rays = [
        sign * axis
        for axis, side in zip(np.eye(family.size), polyhedron.unbounded, strict=True)
        for sign, name in ((1, "up"), (-1, "down"))
        if side in (name, "both")
    ]
    generators = np.array([*polyhedron.vertices, *rays]).T
    generators = np.vstack([generators, np.arange(generators.shape[1]) < len(polyhedron.vertices)])
    for value, point in zip(x, statistics.T, strict=True):
        distance = optimize.nnls(generators, np.r_[point, 1])[1]
        is_inside = distance < 1e-9 * (1 + abs(point).max())
        _assert_valid(family, is_inside, f"B({value:g}) lies outside the polyhedron")
    if polyhedron.root:
        root, square = polyhedron.root
        sign = 1 if polyhedron.unbounded[square] == "up" else -1
        is_square = np.allclose(statistics[root] ** 2, sign * statistics[square])
        _assert_valid(family, is_square, "polyhedron.root does not name a statistic and its square")


def _check_domain(family: Family) -> None:
    """Require finite cumulants in the domain, and a log-partition that diverges at its bounds."""
    center, signs = family.polyhedron.interior_point, _get_inward_signs(family)
    for index, bounds in enumerate(family.polyhedron.domain):
        is_bounded = np.isfinite(bounds).any()
        steps = np.geomspace(1e-6, 1e2, 50) - 1 if is_bounded else np.linspace(-30, 30, 61)
        theta = np.repeat(center[:, None], len(steps), axis=1)
        theta[index] += signs[index] * steps
        psi, mean, covariance = family.cumulants(theta)
        message = f"the domain {bounds} of the parameter of {family.statistic_names[index]}"
        is_finite = all(np.isfinite(part).all() for part in (psi, mean, covariance))
        is_convex = (covariance[index, index] > -1e-9).all()
        _assert_valid(family, is_finite and is_convex, f"{message} is too wide for log_partition")
        is_steep = covariance[index, index, 0] > 1.5 * covariance[index, index, 15]
        if is_bounded:
            _assert_valid(family, is_steep, f"{message} ends before log_partition diverges")


def _check_infimum(family: Family, rng: np.random.Generator) -> None:
    shape = (family.size, 200)
    weights = rng.choice([-1, 0, 1], shape) * rng.uniform(0.5, 2, shape)
    (actual,) = ElementwiseFunction(lambda inputs: [family.infimum(inputs)], family.size)(weights)
    expected = (weights.T @ _evaluate_on_grid(family)[1]).min(axis=1)
    # The grid approaches a finite infimum, and reaches large negative values where there is none.
    is_tight = expected < np.where(actual > -np.inf, actual + 0.02, -3)
    is_valid = is_tight & (actual <= expected + 1e-9)
    index = is_valid.argmin()
    message = f"infimum is {actual[index]:g} at {weights[:, index].tolist()}"
    _assert_valid(family, is_valid.all(), f"{message}, against {expected[index]:g} on a grid")


def _discretize_density(family: Family, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return points and the probabilities that the declared density gives them."""
    if family.is_discrete:
        x = numerical.enumerate_support(family, None if family.is_finite else 2**14)[0]
        return x, family.mass(x, theta)
    if family.step:
        x = family.step * np.arange(2**14)
        return x[family.contains(x)], family.mass(x[family.contains(x)], theta)
    if family.pieces:
        x = np.array(family.pieces)
        return x, np.exp(family.logp(x, theta) - family.evaluate_base_measure(x))
    if isinstance(family, MixedState):
        count = family.n_indicators
        x, weights = _discretize_density(family.base, theta[count:])
        ratio = np.exp(family.logp(x, theta) - family.base.logp(x, theta[count:]))
        return np.r_[family.atoms, x], np.r_[family.mass(family.atoms, theta), weights * ratio]
    if isinstance(family, WarpedNormal):
        # The density jumps at each knot, so the knots are among the ends of the Gauss rules.
        mu, sigma = family.familiar(theta).values()
        ends = family.from_scores(np.union1d(mu + sigma * np.linspace(-9, 9, 400), family.scores))
        nodes, weights = special.roots_sh_legendre(8)
        x = (ends[:-1] + np.outer(nodes, np.diff(ends))).ravel()
        return x, np.outer(weights, np.diff(ends)).ravel() * np.exp(family.logp(x, theta))
    table = numerical.QuadratureTable(family, theta[:, None], 6000)
    return table.x[table.weights > 0], table.weights[table.weights > 0]


def _check_cumulants(family: Family, theta: np.ndarray) -> None:
    x, weights = _discretize_density(family, theta)
    message = f"log_partition is wrong at theta = {theta.tolist()}"
    is_normalized = abs(weights.sum() - 1) < 1e-8
    _assert_valid(family, is_normalized, f"{message}: the total mass is {weights.sum():.9g}")
    _, mean, covariance = family.cumulants(theta)
    scale = np.sqrt(abs(np.diag(covariance))) + 1e-8
    centered = (family.evaluate_statistics(x) - mean[:, None]) / scale[:, None]
    is_centered = abs(centered @ weights).max() < 1e-6
    _assert_valid(family, is_centered, f"{message}: its gradient is not the mean of the statistics")
    error = (centered * weights) @ centered.T - covariance / np.outer(scale, scale)
    _assert_valid(family, abs(error).max() < 1e-5, f"{message}: its Hessian is not the covariance")

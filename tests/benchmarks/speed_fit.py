"""Time `model.fit`, standard errors included, beside peers that give none."""

import os

import numpy as np
import pytensor.tensor as pt
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits
from timing import measure_elapsed_time, print_comparison

import automodels as am

TRUTH = {"a": 0.6, "b": 3.0, "c": [0.5, 0.5]}


def shift_neighbors(values):
    """Return the values to the right, to the left, below and above, with 0 beyond the edge."""
    padded = np.pad(values, 1)
    return padded[1:-1, 2:], padded[1:-1, :-2], padded[2:, 1:-1], padded[:-2, 1:-1]


def build_design(x):
    z = (x > 0).astype(float)
    right, left, below, above = shift_neighbors(z)
    return np.stack([np.ones_like(z), right + left, below + above], axis=-1), z


def fit_statsmodels(counts, z):
    return sm.Logit(z.ravel(), counts.reshape(-1, 3)).fit(disp=0).params[1:]


def fit_sklearn(counts, z):
    regression = LogisticRegression(alpha=0, solver="newton-cholesky")
    return regression.fit(counts.reshape(-1, 3)[:, 1:], z.ravel()).coef_[0]


def fit_with_errors(model, data, **options):
    fit = model.fit(data, **options)
    fit.stderr  # noqa: B018
    return fit.estimates.vectors


def time_four_parameters():
    model = am.positive_gaussian()
    for side, target, repeats in [(1024, 20, 7), (128, 2, 100)]:
        x = model.simulate(TRUTH, (side, side), sweeps=100, random_seed=0).values
        ours, (vector,) = measure_elapsed_time(lambda x=x: fit_with_errors(model, x), 3 * repeats)
        (theirs, slopes), peer = min(
            (
                (measure_elapsed_time(lambda x=x, run=run: run(*build_design(x)), repeats), name)
                for name, run in [("statsmodels", fit_statsmodels), ("scikit-learn", fit_sklearn)]
            ),
            key=lambda row: row[0][0],
        )
        agree = np.allclose(vector[2:], slopes, atol=2e-3)
        print_comparison(
            f"`fit`, four parameters, {side}x{side}", peer, ours, theirs, target, agree
        )


def time_many_fits():
    model = am.positive_gaussian()
    fields = model.simulate(TRUTH, (64, 64), draws=1000, sweeps=100, random_seed=0)
    ours, vectors = measure_elapsed_time(lambda: fit_with_errors(model, fields, by="draw"), 5)
    theirs, slopes = measure_elapsed_time(
        lambda: [fit_statsmodels(*build_design(x)) for x in fields.values], 2
    )
    agree = np.allclose(vectors[:, 2:], slopes, atol=1e-5)
    print_comparison(
        "`fit(by=)`, 1,000 fields of 64x64", "a statsmodels loop", ours, theirs, 20, agree
    )

    x = model.simulate(TRUTH, (25 * 65, 40 * 65), sweeps=100, random_seed=0).values

    def fit_in_loop():
        counts, z = build_design(x)
        blocks = [
            np.s_[r : r + 65, c : c + 65] for r in range(0, 1625, 65) for c in range(0, 2600, 65)
        ]
        return [fit_statsmodels(counts[block], z[block]) for block in blocks]

    ours, vectors = measure_elapsed_time(lambda: fit_with_errors(model, x, blocks=65), 5)
    theirs, slopes = measure_elapsed_time(fit_in_loop, 2)
    agree = np.allclose(vectors[:, 2:], slopes, atol=1e-5)
    print_comparison(
        "`fit(blocks=65)`, 1,000 blocks", "a statsmodels loop", ours, theirs, 20, agree
    )


def sum_neighbors(values):
    right, left, below, above = shift_neighbors(values)
    return np.column_stack([(right + left).ravel(), (below + above).ravel()])


def add_beta_potential(pm, x):
    low, high = np.log(2 * x), np.log(2 * (1 - x))
    a, b, d = pm.Flat("a", initval=5.0), pm.Flat("b", initval=5.0), pm.Flat("d", shape=2)
    p, q = (
        1 + a + pm.Data("high", sum_neighbors(high)) @ d,
        1 + b + pm.Data("low", sum_neighbors(low)) @ d,
    )
    return pm.logp(pm.Beta.dist(p, q), pm.Data("x", x.ravel())).sum()


def add_gamma_potential(pm, x):
    z = (x > 0) * 1.0
    a, b, c = pm.Flat("a"), pm.HalfFlat("b"), pm.Flat("c", shape=2)
    s = pm.Deterministic("s", pm.HalfFlat("shape") - 1)
    theta = a + pm.Data("counts", sum_neighbors(z)) @ c
    psi = pt.softplus(theta + pt.gammaln(1 + s) - (1 + s) * pt.log(b))
    totals = pm.Data("totals", [x.sum(), np.log(x[x > 0]).sum()])
    return (pm.Data("z", z.ravel()) * theta - psi).sum() - b * totals[0] + s * totals[1]


def add_ten_parameter_potential(pm, x):
    z, squares = (x > 0) * 1.0, -(x**2)
    near_z, near_squares = (
        pm.Data(name, np.column_stack([side.ravel() for side in shift_neighbors(values)]))
        for name, values in [("near_z", z), ("near_squares", squares)]
    )
    a, b = pm.Flat("a"), pm.HalfFlat("b", initval=3.0)
    c, d, d_star = (pm.Flat(name, shape=2) for name in ("c", "d", "d_star"))
    e = pm.Deterministic("e", -pm.HalfFlat("minus_e", shape=2, initval=[0.1, 0.1]))

    def combine_sides(forward, backward):
        return pt.stack([forward[0], backward[0], forward[1], backward[1]])

    first = a + near_z @ combine_sides(c, c) + near_squares @ combine_sides(d, d_star)
    second = b + near_z @ combine_sides(d_star, d) + near_squares @ combine_sides(e, e)
    psi = pt.softplus(first + pt.log(np.pi / (4 * second)) / 2)
    return (
        pm.Data("z", z.ravel()) * first + pm.Data("squares", squares.ravel()) * second - psi
    ).sum()


def time_other_families():
    import pymc as pm

    ten = TRUTH | {"d": [0.2, -0.25], "d_star": [-0.3, 0.15], "e": [-0.2, -0.2]}
    for name, model, truth, potential in [
        ("Beta", am.cooperative_beta(), {"a": 12, "b": 16, "d": [-1, -3]}, add_beta_potential),
        ("mixed Gamma", am.mixed_gamma(), TRUTH | {"s": 0.5}, add_gamma_potential),
        ("ten parameters", am.positive_gaussian(full=True), ten, add_ten_parameter_potential),
    ]:
        x = model.simulate(truth, (512, 512), sweeps=100, random_seed=0).values

        def find_map(x=x, potential=potential):
            with pm.Model():
                pm.Potential("pseudolikelihood", potential(pm, x))
                return pm.find_MAP(return_inferencedata=True, jitter=False, progressbar=False)

        ours, _ = measure_elapsed_time(lambda model=model, x=x: fit_with_errors(model, x))
        theirs, found = measure_elapsed_time(find_map, 2)
        fit = model.fit(x)
        agree = all(
            (
                abs(found.posterior[key].values.ravel() - fit.params[key].values)
                < fit.stderr[key].values
            ).all()
            for key in truth
        )
        print_comparison(f"`fit`, {name}, 512x512", "`pm.find_MAP`", ours, theirs, 3, agree)


def main():
    os.environ["AUTOMODELS_NUM_THREADS"] = "1"
    print("| Work | Beside | Ours | Theirs | Ratio | Target |\n|---|---|---|---|---|---|")
    with threadpool_limits(1):
        time_four_parameters()
        time_many_fits()
        time_other_families()


if __name__ == "__main__":
    main()

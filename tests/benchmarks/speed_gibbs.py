"""Time 100 Gibbs sweeps through `model.simulate`, whole call, beside peers and plain NumPy.

Run `python tests/benchmarks/speed_gibbs.py [part of a row's name]` on an idle machine. Each row
also checks that both samplers give the same distribution, and the run stops if they do not.
THRML is used if it is installed.
"""

import importlib.util
import itertools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from scipy import special, stats
from timing import measure_elapsed_time_within, print_comparison, print_peer_heading, run_python

import automodels as am

SWEEPS = 100
SIDE = 512
COUPLING = 1.2
STRIP_COUNT = 32
# One comparison in 10,000 exceeds this by chance, so about one whole run in 100 does.
MAX_T_SCORE = stats.t.isf(1e-4 / 2, STRIP_COUNT - 1)
rng = np.random.default_rng(0)


def time_mcising(side):
    """Return mcising's time and its last field."""
    script = Path(__file__).with_name("time_mcising.py")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "field.npy")
        arguments = map(str, (side, SWEEPS, 4 / COUPLING, path))
        return float(run_python("-m", "uv", "run", "--script", script, *arguments)), np.load(path)


def make_thrml_sampler(side):
    import jax
    import jax.numpy as jnp
    from thrml import Block, SamplingSchedule, SpinNode, sample_states
    from thrml.models import IsingEBM, IsingSamplingProgram

    nodes = [SpinNode() for _ in range(side * side)]
    index = np.arange(side * side).reshape(side, side)
    ends = [zip(index.flat, np.roll(index, 1, axis).flat, strict=True) for axis in (0, 1)]
    edges = [(nodes[i], nodes[j]) for i, j in itertools.chain(*ends)]
    parity = np.indices((side, side)).sum(axis=0) % 2
    blocks = [Block([nodes[i] for i in index[parity == color]]) for color in (0, 1)]
    model = IsingEBM(nodes, edges, jnp.zeros(len(nodes)), jnp.ones(len(edges)), COUPLING / 4)
    program = IsingSamplingProgram(model, blocks, [])
    start = [jnp.array(rng.random(len(nodes) // 2) < 0.5) for _ in blocks]
    schedule, all_blocks = SamplingSchedule(SWEEPS, 1, 1), [Block(nodes)]
    sample = jax.jit(lambda key: sample_states(key, program, schedule, start, [], all_blocks))
    return lambda: np.asarray(sample(jax.random.key(0))[0]).reshape(side, side)


def run_numpy_sweeps(lattice, start, statistics, draw):
    """Sweep strided sub-lattices of zero-padded arrays of statistics.

    `draw(at, sites)` returns new values, where `at(k, dy, dx)` is statistic k at an offset.
    """
    reach = max(lattice.reach)
    values = np.array(start)
    padded = [np.pad(statistic, reach) for statistic in statistics(values)]
    colors = list(itertools.product(range(reach + 1), repeat=2))
    for _, (row, column) in itertools.product(range(SWEEPS), colors):

        def get_statistic(k, dy, dx, row=row, column=column):
            rows = slice(reach + row + dy, reach + SIDE + dy, reach + 1)
            return padded[k][rows, reach + column + dx : reach + SIDE + dx : reach + 1]

        sites = np.s_[row :: reach + 1, column :: reach + 1]
        values[sites] = new = draw(get_statistic, sites)
        for k, statistic in enumerate(statistics(new)):
            get_statistic(k, 0, 0)[:] = statistic
    return values


def sum_neighbors(get_statistic, k):
    return (
        get_statistic(k, 0, 1)
        + get_statistic(k, 0, -1)
        + get_statistic(k, 1, 0)
        + get_statistic(k, -1, 0)
    )


def draw_bernoulli(shape=(SIDE, SIDE)):
    return rng.integers(2, size=shape, dtype=np.int8)


def numpy_autologistic(lattice, a, couplings):
    def draw(get_statistic, sites):
        logit = a[sites] if np.ndim(a) else a
        for coupling, (dy, dx) in zip(couplings, lattice.offsets, strict=True):
            logit = logit + coupling * (get_statistic(0, dy, dx) + get_statistic(0, -dy, -dx))
        return rng.random(logit.shape) < special.expit(logit)

    return lambda: run_numpy_sweeps(lattice, draw_bernoulli(), lambda z: [z], draw)


def scipy_autologistic(graph, a, c):
    adjacency, colors = graph.adjacency(), graph.compute_colors((graph.n_sites,))
    classes = [np.flatnonzero(colors == color) for color in np.unique(colors)]
    blocks = [(sites, adjacency[sites]) for sites in classes]

    def run():
        z = draw_bernoulli(graph.n_sites).astype(float)
        for _, (sites, block) in itertools.product(range(SWEEPS), blocks):
            z[sites] = rng.random(len(sites)) < special.expit(a + c * (block @ z))
        return z

    return run


def numpy_beta(a, b, d):
    def draw(get_statistic, _):
        return rng.beta(
            1 + a + d * sum_neighbors(get_statistic, 1), 1 + b + d * sum_neighbors(get_statistic, 0)
        )

    def statistics(x):
        return np.log(2 * x), np.log(2 - 2 * x)

    return lambda: run_numpy_sweeps(am.Lattice(), np.full((SIDE, SIDE), 0.5), statistics, draw)


def numpy_normal(h):
    def draw(get_statistic, _):
        mean = h * sum_neighbors(get_statistic, 0)
        return mean + rng.standard_normal(mean.shape)

    return lambda: run_numpy_sweeps(am.Lattice(), np.zeros((SIDE, SIDE)), lambda x: [x], draw)


def numpy_mixed_gamma(a, rate, power, c, d):
    def draw(get_statistic, _):
        count = sum_neighbors(get_statistic, 0)
        rates = rate + d * count
        logit = a + c * count + d * sum_neighbors(get_statistic, 1)
        logit += special.gammaln(power + 1) - (power + 1) * np.log(rates)
        is_wet = rng.random(logit.shape) < special.expit(logit)
        return is_wet * rng.standard_gamma(power + 1, logit.shape) / rates

    def statistics(x):
        return (x > 0) * 1.0, -x

    return lambda: run_numpy_sweeps(am.Lattice(), draw_bernoulli() * 1.0, statistics, draw)


def numpy_ten_parameters(a, b, beta):
    def draw(get_statistic, _):
        theta = [a, b]
        for matrix, (dy, dx) in zip(beta, [(0, 1), (1, 0)], strict=True):
            for row_index, k in itertools.product(range(2), repeat=2):
                theta[row_index] += matrix[row_index, k] * get_statistic(k, dy, dx) + matrix[
                    k, row_index
                ] * get_statistic(k, -dy, -dx)
        scale = np.sqrt(0.5 / theta[1])
        odds = np.exp(theta[0]) * scale * np.sqrt(np.pi / 2)
        is_moving = rng.random(odds.shape) * (1 + odds) > 1
        return is_moving * scale * np.abs(rng.standard_normal(odds.shape))

    def statistics(x):
        return (x > 0) * 1.0, -(x**2)

    return lambda: run_numpy_sweeps(am.Lattice(), draw_bernoulli() * 1.0, statistics, draw)


def simulate(model, parameters, shape=(SIDE, SIDE), **options):
    return lambda: model.simulate(parameters, shape=shape, sweeps=SWEEPS, random_seed=1, **options)


def on_two_threads(function):
    def run():
        os.environ["AUTOMODELS_NUM_THREADS"] = "2"
        result = function()
        os.environ["AUTOMODELS_NUM_THREADS"] = "1"
        return result

    return run


def list_comparisons():
    """Yield (work, baseline's name, target ratio, our call, a function that makes the baseline)."""
    peers = {"mcising": time_mcising} | (
        {"THRML": make_thrml_sampler} if importlib.util.find_spec("thrml") else {}
    )
    # These make the indicators a symmetric Ising field.
    four = {"a": -2 * COUPLING - np.log(np.pi / 12) / 2, "b": 3.0, "c": [COUPLING] * 2}
    models = {
        "positive Gaussian": (am.positive_gaussian(boundary="torus"), four),
        "autologistic": (am.autologistic(boundary="torus"), {"a": -2 * COUPLING, "c": four["c"]}),
    }
    for (side, target), name, peer in itertools.product([(1024, 20), (128, 8)], models, peers):
        ours = simulate(*models[name], (side, side))
        yield f"{name}, {side}x{side}", peer, target, ours, lambda p=peer, n=side: peers[p](n)

    for name, lattice in {"8 neighbours": am.Lattice(8), "radius 3": am.Lattice(radius=3)}.items():
        c = np.linspace(2, 1, len(lattice.offsets)) / len(lattice.offsets)
        ours = simulate(am.autologistic(graph=lattice), {"a": -1.5, "c": c})
        yield name, "NumPy", 5, ours, lambda g=lattice, c=c: numpy_autologistic(g, -1.5, c)

    altitude = rng.normal(size=(SIDE, SIDE))
    ours = simulate(
        am.autologistic(formula="1 + altitude"),
        {"a": [-1.0, 0.5], "c": [0.6, 0.4]},
        covariates=xr.Dataset({"altitude": (("y", "x"), altitude)}),
    )
    baseline = numpy_autologistic(am.Lattice(), altitude / 2 - 1, [0.6, 0.4])
    yield "covariate", "NumPy", 5, ours, lambda: baseline

    graph = am.Graph.nearest_neighbors(rng.random((SIDE**2, 2)), 5)
    ours = simulate(am.autologistic(graph=graph, isotropic=True), {"a": -1, "c": 0.4}, (SIDE**2,))
    yield (
        "graph, 5 nearest neighbours",
        "SciPy",
        5,
        ours,
        lambda: scipy_autologistic(graph, -1, 0.4),
    )

    beta = simulate(am.cooperative_beta(), {"a": 16.6, "b": 18.9, "d": [-4.5, -4.5]})
    yield "Beta", "NumPy", 4, beta, lambda: numpy_beta(16.6, 18.9, -4.5)

    small = simulate(am.cooperative_beta(), {"a": -0.4, "b": -0.3, "d": [-0.02, -0.02]})
    yield "Beta, shapes below 1", "NumPy", 4, small, lambda: numpy_beta(-0.4, -0.3, -0.02)

    template = [["c", "d", 0], ["d", 0, 0], [0, 0, 0]]
    model = am.AutoModel(am.MixedState(am.Gamma()), am.Lattice(), alpha=list("abp"), beta=template)
    ours = simulate(model, {"a": 0.5, "b": 3, "p": 1.5, "c": [0.4] * 2, "d": [-0.2] * 2})
    yield "mixed Gamma", "NumPy", 4, ours, lambda: numpy_mixed_gamma(0.5, 3, 1.5, 0.4, -0.2)

    model = am.AutoModel(am.Normal(), am.Lattice(), alpha=["a", "b"], beta=[["h", 0], [0, 0]])
    ours = simulate(model, {"a": 0, "b": -0.5, "h": [0.2, 0.2]})
    yield "auto-normal", "NumPy", 4, ours, lambda: numpy_normal(0.2)

    matrices = np.array([[[0.5, 0.2], [-0.3, -0.1]], [[-0.4, -0.25], [0.15, -0.05]]])
    ten = dict(zip(["c", "d", "d_star", "e"], matrices.reshape(2, 4).T, strict=True))
    ours = simulate(am.positive_gaussian(full=True), {"a": 0.6, "b": 3.0, **ten})
    yield "ten parameters", "NumPy", 4, ours, lambda: numpy_ten_parameters(0.6, 3.0, matrices)

    large = {
        "positive Gaussian": simulate(am.positive_gaussian(), four, (1024, 1024)),
        "Beta": simulate(am.cooperative_beta(), {"a": 12, "b": 16, "d": [-1, -3]}, (1024, 1024)),
    }
    for name, call in large.items():
        work = f"two threads, {name}, 1024x1024"
        yield work, "one thread", 1.7, on_two_threads(call), lambda call=call: call


def compute_disagreement(ours, theirs):
    """Return the largest t-score between two fields' means, variances and lag-1 covariances.

    The covariances are along each axis. The Monte Carlo error is from the scatter over strips.
    """
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if theirs.dtype == bool:
        ours = ours != 0
    strips = np.array([ours, theirs], float).reshape(2, STRIP_COUNT, -1, *ours.shape[1:])
    strips -= strips.mean()
    terms = [strips, strips**2]
    for axis in range(2, strips.ndim):
        along = np.moveaxis(strips, axis, -1)
        terms.append(along[..., 1:] * along[..., :-1])
    summaries = np.stack([term.reshape(2, STRIP_COUNT, -1).mean(axis=2) for term in terms])
    differences = summaries[:, 0] - summaries[:, 1]
    # The floor is for rounding error, where both fields have the same summary.
    errors = np.maximum(differences.std(axis=1, ddof=1) / np.sqrt(STRIP_COUNT), 1e-12)
    return np.abs(differences.mean(axis=1) / errors).max()


def main(only=""):
    os.environ["AUTOMODELS_NUM_THREADS"] = "1"
    print_peer_heading()
    for work, peer, target, ours, make_peer in list_comparisons():
        if only in work:
            our_time, field = measure_elapsed_time_within(ours, 2)
            their_time, their_field = (
                make_peer() if peer == "mcising" else measure_elapsed_time_within(make_peer(), 4)
            )
            agree = compute_disagreement(field, their_field) < MAX_T_SCORE
            print_comparison(f"{SWEEPS} sweeps, {work}", peer, our_time, their_time, target, agree)


if __name__ == "__main__":
    main(*sys.argv[1:])

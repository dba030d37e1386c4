"""Effective samples a second of ``sample``, beside NUTS on a hand-written per-site potential.

Run ``python tests/benchmarks/speed_sample.py [side [draws of the peer [part of a name]]]``. Both
sample the plain pseudo-posterior in one process. Ours is charged for the whole warm call. The peer
starts at the mode, with the Hessian as its mass matrix, and is charged for its kept draws alone:
the rate that a run of any length would at best approach.
"""

import sys
from functools import partial

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.blocking import DictToArrayBijection
from pymc.step_methods.hmc.quadpotential import QuadPotentialFullInv
from scipy.optimize import approx_fprime, minimize
from timing import (
    format_duration,
    measure_cpu_time,
    print_comparison,
    print_heading,
    print_peer_heading,
    print_row,
)

import automodels as am

SETTINGS = {"chains": 2, "cores": 1, "quiet": True, "random_seed": 1, "nuts_sampler": "pymc"}
PAPER = {"a": 0.6, "b": 3.0, "c": 0.5}


def neighbor_sums(name, values):
    padded = np.pad(values, 1).astype(float)
    sums = [padded[1:-1, 2:] + padded[1:-1, :-2], padded[2:, 1:-1] + padded[:-2, 1:-1]]
    return pm.Data(name, np.reshape(sums, (2, -1)), shape=(2, None))


def indicator_terms(x, magnitude_partition):
    a, c = pm.Normal("a", 0, 10), pm.Normal("c", 0, 10, shape=2)
    around = neighbor_sums("around", x > 0)
    theta = a + c[0] * around[0] + c[1] * around[1]
    is_positive = pm.Data("is_positive", (x > 0).ravel().astype(float))
    return (theta * is_positive - pt.softplus(theta + magnitude_partition)).sum()


def positive_gaussian(x):
    b = pm.HalfNormal("b", 10)
    return indicator_terms(x, pt.log(np.pi / 4 / b) / 2) - b * (x**2).sum()


def mixed_gamma(x):
    b, shape = pm.HalfNormal("b", 10), pm.HalfNormal("shape", 10)
    s = pm.Deterministic("s", shape - 1)
    terms = indicator_terms(x, pt.gammaln(shape) - shape * pt.log(b))
    return terms - b * x.sum() + s * np.log(x[x > 0]).sum()


def beta(x):
    a, b = pm.HalfNormal("a", 30), pm.HalfNormal("b", 30)
    d = pm.Deterministic("d", -pm.HalfNormal("minus_d", 5, shape=2))
    low, high = neighbor_sums("low", np.log(2 * x)), neighbor_sums("high", np.log(2 - 2 * x))
    p, q = 1 + a + d[0] * high[0] + d[1] * high[1], 1 + b + d[0] * low[0] + d[1] * low[1]
    return pm.logp(pm.Beta.dist(p, q), pm.Data("x", x.ravel())).sum()


CASES = {
    "four parameters": (am.positive_gaussian(), PAPER, positive_gaussian),
    "mixed Gamma": (am.mixed_gamma(), PAPER | {"a": 1.0, "s": 1.5}, mixed_gamma),
    "Beta": (am.cooperative_beta(), {"a": 16.6, "b": 18.9, "d": -4.5}, beta),
}


def sample_ours(model, x, **keywords):
    run = partial(model.sample, x, **SETTINGS, **keywords)
    run(draws=2, tune=2, compute_convergence_checks=False)  # Fills the caches on disk.
    return measure_cpu_time(run)


def mode_and_information(model):
    """Return the posterior's mode and minus its Hessian there, in the sampler's coordinates."""
    point = model.initial_point()
    flat = DictToArrayBijection.map({item.name: point[item.name] for item in model.value_vars})
    density = model.logp_dlogp_function(ravel_inputs=True)
    density.set_extra_values({})

    def compute_objective(vector):
        value, gradient = density(vector)
        return -value, -gradient

    def compute_information(vector):
        jacobian = approx_fprime(
            vector, lambda point_vector: compute_objective(point_vector)[1], 1e-6
        )
        return (jacobian + jacobian.T) / 2

    # A trust region steps back from where the density is 0, and find_MAP's line search does not.
    options = {
        "jac": True,
        "hess": compute_information,
        "method": "trust-ncg",
        "options": {"gtol": 0.1},
    }
    mode = minimize(compute_objective, flat.data, **options).x
    return DictToArrayBijection.rmap(flat._replace(data=mode)), compute_information(mode)


def sample_peer(potential, x, draws):
    with pm.Model() as model:
        pm.Potential("field", potential(x))
        mode, compute_information = mode_and_information(model)
        # The posterior is all but normal, so once it is whitened the step size is known too.
        mass = QuadPotentialFullInv(compute_information)
        step = pm.NUTS(potential=mass, step_scale=1.2, adapt_step_size=False)
        options = {"initvals": mode, "compute_convergence_checks": False}
        idata = pm.sample(draws, tune=5, step=step, **options, **SETTINGS)
    assert not idata.sample_stats.diverging.any()
    return idata.sample_stats.process_time_diff.sum().item(), idata


def compare(name, side, peer_draws):
    if name == "Beta":
        peer_draws //= 3  # Each of its gradients costs far more.
    model, truth, potential = CASES[name]
    x = model.simulate(truth, (side, side), sweeps=100, random_seed=1).values
    seconds, idata = sample_ours(model, x, likelihood="pseudo")
    peer_seconds, peer_idata = sample_peer(potential, x, peer_draws)
    ours, theirs = (
        az.summary(item, var_names=list(truth), round_to="none") for item in (idata, peer_idata)
    )
    agree = all(
        (
            abs(ours[column].to_numpy() - theirs[column].to_numpy())
            < 5 * np.hypot(*(item[f"mcse_{column}"].to_numpy() for item in (ours, theirs)))
        ).all()
        for column in ("mean", "sd")
    )
    costs = 1000 * seconds / ours.ess_bulk.min(), 1000 * peer_seconds / theirs.ess_bulk.min()
    gradients = peer_idata.sample_stats.n_steps.sum().item() / theirs.ess_bulk.min()
    work = f"`sample`, {name}, {side}x{side}: 1,000 effective samples"
    peer = f"per-site NUTS, {gradients:.1f} gradients for each"
    print_comparison(work, peer, *costs, 30 if name == "four parameters" else 3, agree)


def time_by_size():
    print_heading("`sample`, four parameters", "CPU time")
    model = CASES["four parameters"][0]
    for side in (128, 1024):
        x = model.simulate(PAPER, (side, side), sweeps=100, random_seed=1)
        print_row(f"{side}x{side}", format_duration(sample_ours(model, x)[0]))


if __name__ == "__main__":
    side, peer_draws, name_filter = [*sys.argv[1:], *["512", "150", ""][len(sys.argv) - 1 :]]
    time_by_size()
    print_peer_heading()
    for name in CASES:
        if name_filter in name:
            compare(name, int(side), int(peer_draws))

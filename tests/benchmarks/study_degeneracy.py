"""How often a fit to data from its own model is refused as degenerate.

Usage: python tests/benchmarks/study_degeneracy.py [fields per row]
"""

import sys
from collections import Counter

import automodels as am
from automodels.exceptions import DegeneracyError

ISING = am.autologistic(isotropic=True, boundary="torus")
SPREAD = am.autologistic(previous=[["p"]], previous_neighbors=[["q"]], isotropic=True).replace(
    beta=0
)
AUTOREGRESSION = am.AutoModel(am.Normal(), am.Lattice(), ["a", "b"], 0, previous=[["p", 0], [0, 0]])
# With four neighbours the critical coupling is 1.763.
ROWS = [
    ("positive Gaussian", am.positive_gaussian(), {"a": 0.6, "b": 3, "c": 0.5}, 12, None),
    ("auto-normal", am.autonormal(isotropic=True), {"a": 1, "b": 1, "c": 0.45}, 16, None),
    ("autologistic, rare", am.autologistic(isotropic=True), {"a": -3, "c": 1}, 16, None),
    ("autologistic, c = 1.5", ISING, {"a": -3, "c": 1.5}, 12, None),
    ("autologistic, c = 1.7", ISING, {"a": -3.4, "c": 1.7}, 16, None),
    ("autologistic, c = 1.7", ISING, {"a": -3.4, "c": 1.7}, 64, None),
    ("autologistic, c = 2", ISING, {"a": -4, "c": 2}, 32, None),
    ("epidemic", SPREAD, {"a": -4.5, "p": 5, "q": 1}, 16, 6),
    ("epidemic", SPREAD, {"a": -4.5, "p": 5, "q": 1}, 48, 6),
    ("autoregression", AUTOREGRESSION, {"a": 0.3, "b": -0.5, "p": 0.98}, 16, 6),
]


def run_trial(model, truth, side, steps, seed):
    data = model.simulate(truth, (side, side), steps=steps, random_seed=[0, seed])
    try:
        fit = model.fit(data)
        if steps:
            fit.forecast(20, draws=4, random_seed=[1, seed])
        else:
            fit.simulate(random_seed=[1, seed])
    except (DegeneracyError, am.EstimateError, am.ConvergenceError) as error:
        return type(error).__name__
    return "returned"


if __name__ == "__main__":
    trial_count = int(sys.argv[1]) if sys.argv[1:] else 200
    for name, model, truth, side, steps in ROWS:
        outcomes = Counter(
            run_trial(model, truth, side, steps, seed) for seed in range(trial_count)
        )
        print(f"{name}, {side}x{side}: {dict(outcomes)}", flush=True)

"""Time the exact posterior and the exact estimates, and print Markdown tables.

Times are CPU seconds of whole, warm calls. Run with AUTOMODELS_NUM_THREADS=1.
"""

from functools import partial

import arviz as az
import numpy as np
from timing import format_duration, measure_cpu_time, print_heading, print_row

import automodels as am

AUTOLOGISTIC = {"a": -1.2, "c": 0.6}
AUTONORMAL = {"a": 0, "b": 1, "c": 0.2}
FITS = [
    ("autonormal, 4 neighbours", am.autonormal(), AUTONORMAL, 512),
    ("autonormal, 8 neighbours", am.autonormal(neighbors=8), AUTONORMAL, 64),
    ("autologistic", am.autologistic(), AUTOLOGISTIC, 128),
    ("positive Gaussian", am.positive_gaussian(), {"a": 0.6, "b": 3, "c": 0.5}, 128),
    ("cooperative Beta", am.cooperative_beta(), {"a": 16.6, "b": 18.9, "d": -4.5}, 32),
]


def time_posteriors():
    print_heading("30x30 autologistic, c = 0.6", "Time", "Least bulk ESS", "ESS a second")
    for name, isotropic in (("one c", True), ("a c for each direction", False)):
        model, rows = am.autologistic(isotropic=isotropic), []
        for seed in range(3):
            field = model.simulate(AUTOLOGISTIC, (30, 30), random_seed=seed)
            options = {"likelihood": "exact", "random_seed": seed, "progressbar": False}
            if not seed:
                model.sample(field, draws=200, tune=50, **options)
            seconds, idata = measure_cpu_time(partial(model.sample, field, **options))
            min_ess = az.summary(idata, round_to="none").ess_bulk.min()
            rows.append((seconds, min_ess, min_ess / seconds))
        seconds, min_ess, rate = np.median(rows, axis=0)
        print_row(name, format_duration(seconds), f"{min_ess:.0f}", f"{rate:.0f}")


def time_estimates():
    print_heading("Model", "Sites", "Time", "Monte Carlo error / standard error")
    for name, model, truth, side in FITS:
        small = model.simulate(truth, (16, 16), sweeps=200, random_seed=0)
        model.fit(small, likelihood="exact", random_seed=0)
        field = model.simulate(truth, (side, side), sweeps=200, random_seed=0)
        seconds, fit = measure_cpu_time(
            partial(model.fit, field, likelihood="exact", random_seed=0)
        )
        share = (fit.monte_carlo_error / fit.stderr).to_dataarray().max().item()
        print_row(name, f"{side}x{side}", format_duration(seconds), f"{share:.1%}")


if __name__ == "__main__":
    time_posteriors()
    time_estimates()

"""Compare simulated daily rain with the Trentino record, and time 1,000 years.

Run ``python tests/benchmarks/study_weather.py [FIRST_YEAR LAST_YEAR]`` with AUTOMODELS_DATA_DIR.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import automodels as am

SEED_COUNT = 5
YEAR_LENGTH = 365


def measure_mean_run(mask):
    """Return the mean length of the runs of True along the first axis."""
    return mask.sum() / (mask[0].sum() + (mask[1:] & ~mask[:-1]).sum())


def summarize_rain(values):
    """Return the statistics of values (days, gauges); a missing day ends a spell."""
    correlations = pd.DataFrame(values).corr(min_periods=300).to_numpy()
    years = values[: len(values) - len(values) % YEAR_LENGTH].reshape(
        -1, YEAR_LENGTH, values.shape[1]
    )
    return pd.Series(
        {
            "wet fraction": np.nanmean(np.sign(values)),
            "annual total": YEAR_LENGTH * np.nanmean(values),
            "dry spell": measure_mean_run(values == 0),
            "wet spell": measure_mean_run(values > 0),
            "correlation": np.nanmean(correlations[np.tril_indices_from(correlations, -1)]),
            "annual maximum": np.nanmedian(years.max(axis=1)),
            "dry everywhere": np.mean(~(values > 0).any(axis=1)),
        }
    )


def main(first_year=None, last_year=None):
    directory = Path(os.environ["AUTOMODELS_DATA_DIR"], "rain")
    gauges = am.read_data(
        directory / "trentino_precipitation.csv", coordinates=directory / "trentino_stations.csv"
    )
    record = gauges.data.sel(time=slice(first_year, last_year))
    start = time.process_time()
    fit = am.fit_generator(record, covariates=gauges.covariates, temporal=True)
    print(f"fit: {time.process_time() - start:.1f} s")

    expected, times = summarize_rain(record.values), pd.date_range("2030", "2059-12-31")
    series = [fit.simulate(times=times, random_seed=seed).values for seed in range(SEED_COUNT)]
    masked = [np.where(record.isnull(), np.nan, values[: len(record)]) for values in series]
    table = {"record": expected}
    for name, arrays in {"complete": series, "with gaps": masked}.items():
        statistics = pd.DataFrame(map(summarize_rain, arrays))
        errors = 100 * (statistics / expected - 1)
        table |= {
            name: statistics.mean(),
            f"{name} %": errors.mean(),
            f"{name} max %": errors.abs().max(),
        }
    print(pd.DataFrame(table).round(3).to_string())
    ratios = np.nanmean(np.vstack(masked), axis=0) / record.mean("time").values
    print(f"standard deviation of the gauges' relative totals: {np.nanstd(ratios):.3f}")

    start = time.process_time()
    values = fit.simulate(times=pd.date_range("2030", "3029-12-31"), random_seed=0)
    print(f"1,000 years: {time.process_time() - start:.1f} s")
    print(f"maximum: {values.max().item():.0f}, in the record {record.max().item():.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])

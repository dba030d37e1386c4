"""New sites and filled records on the Trentino gauges, beside three classical methods.

Needs AUTOMODELS_DATA_DIR. The design was chosen on other gauges, and other years, than these.
"""

import os
import time
from pathlib import Path

import numpy as np
from scipy import optimize, special
from timing import print_heading, print_row

import automodels as am
from automodels.graphs.kriging import compute_distance_matrix, solve_kriging_weights

LEVELS = np.linspace(1, 79, 40) / 80


def fit_exponential(correlations, distances):
    """Return the matrix of the least-squares exponential function with a nugget."""
    pairs = np.triu(~np.isnan(correlations), 1)

    def compute_correlations(parameters):
        return parameters[0] * np.exp(-distances / parameters[1])

    result = optimize.least_squares(
        lambda parameters: (compute_correlations(parameters) - correlations)[pairs],
        [0.8, 100],
        bounds=([0, 1], [0.999, np.inf]),
    )
    return np.where(np.eye(len(distances)), 1, compute_correlations(result.x))


def correlate_occurrence(data):
    return np.sign(data).to_pandas().corr(min_periods=1000).to_numpy()


def krige_occurrence(data, days, sites, distances):
    matrix, values = fit_exponential(correlate_occurrence(data), distances), data.values[days]
    columns = [
        np.nansum(solve_kriging_weights(matrix, matrix[site], values >= 0) * np.sign(values), 1)
        for site in sites
    ]
    return np.clip(columns, 0, 1).T


def sample_copula(data, days, sites, distances, rng):
    """Return Gibbs draws (draws, days, sites) of a censored Gaussian field with one marginal."""
    amounts, values = np.sort(data.values[data.values >= 0]), data.values[days]
    dry_fraction = np.mean(amounts == 0)
    threshold, latent_grid = special.ndtri(dry_fraction), np.linspace(0, 0.999, 500)
    owen = special.owens_t(threshold, np.sqrt((1 - latent_grid) / (1 + latent_grid)))
    occurrence_grid = 1 - 2 * owen / (dry_fraction * (1 - dry_fraction))
    tetrachoric = np.interp(correlate_occurrence(data), occurrence_grid, latent_grid)
    precision = np.linalg.inv(fit_exponential(tetrachoric, distances))
    ranks = np.mean([amounts.searchsorted(values, side) for side in ("left", "right")], axis=0)
    state, draws = np.where(values >= 0, special.ndtri((ranks + 0.5) / (len(amounts) + 1)), 0), []
    for _ in range(700):
        for site, row in enumerate(precision):
            free = ~(values[:, site] > 0)
            mean, std = state[free, site] - state[free] @ row / row[site], row[site] ** -0.5
            mass = np.where(values[free, site] == 0, special.ndtr((threshold - mean) / std), 1)
            uniform = (mass * rng.random(len(mean))).clip(1e-300)
            state[free, site] = mean + std * special.ndtri(uniform)
        draws.append(state[:, sites])
    return amounts[(special.ndtr(draws[300:]) * (len(amounts) - 1)).astype(int)]


def format_scores(truth, dry_probability, quantiles, interval):
    """Format the Brier score, the CRPS, and the plain and randomized coverage of `interval`."""
    mask, errors = truth >= 0, truth - quantiles
    crps = 2 * (errors * (LEVELS[:, None, None] - (errors < 0))).mean(axis=0)
    is_covered = (interval[0] <= truth) & (truth <= interval[1])
    # The probability transform of a dry day is uniform between 0 and the dry probability.
    overlap = (np.clip(dry_probability, 0.05, 0.95) - 0.05) / dry_probability.clip(1e-9)
    randomized = np.where(truth == 0, overlap, is_covered)
    brier = (dry_probability - (truth == 0)) ** 2
    coverages = (f"{coverage[mask].mean():.1%}" for coverage in (is_covered, randomized))
    return f"{brier[mask].mean():.4f}", f"{crps[mask].mean():.3f}", *coverages


def study_new_sites(gauges, distances):
    sites, days = np.arange(0, gauges.data.sizes["site"], 6), slice(None, None, 20)
    data, truth = gauges.data.copy(), gauges.data.values[days][:, sites]
    data[:, sites] = np.nan
    print_heading("Method", "Brier", "CRPS", "90% coverage", "Randomized", "Fit", "Prediction")
    wet_probability = krige_occurrence(data, days, sites, distances)
    print_row("Indicator kriging", f"{np.nanmean((wet_probability - np.sign(truth)) ** 2):.4f}")
    draws = sample_copula(data, days, sites, distances, np.random.default_rng(0))
    quantiles = (np.quantile(draws, levels, axis=0) for levels in (LEVELS, [0.05, 0.95]))
    print_row("Gaussian copula", *format_scores(truth, (draws == 0).mean(axis=0), *quantiles))
    for temporal in (True, False):
        start = time.process_time()
        fit = am.fit_generator(data, covariates=gauges.covariates, temporal=temporal, quiet=True)
        middle, stations = time.process_time(), gauges.covariates.isel(site=sites)
        result = fit.predict(coordinates=stations, quantiles=[*LEVELS, 0.05, 0.95])
        durations = (f"{value:.1f} s" for value in np.diff([start, middle, time.process_time()]))
        quantiles = np.split(result.quantiles.values[:, days], [len(LEVELS)])
        scores = format_scores(truth, result.probability_zero.values[days], *quantiles)
        print_row(f"temporal={temporal}", *scores, *durations)


def fill_by_normal_ratio(values, sites, distances):
    """Average the six nearest other gauges, scaled by their totals, by inverse squared distance."""
    result, others = values.copy(), np.setdiff1d(np.arange(len(distances)), sites)
    for site in sites:
        donors = others[distances[site, others].argsort()[:6]]
        observed, neighbors = values[:, [site]], np.ma.masked_invalid(values[:, donors])
        ratios = np.ma.masked_invalid(observed + 0 * neighbors).sum(0)
        ratios /= np.ma.masked_invalid(neighbors + 0 * observed).sum(0)
        weights = distances[site, donors] ** -2
        result[:, site] = np.ma.average(neighbors * ratios, 1, weights).filled(np.nan)
    return result


def study_filling(gauges, distances):
    data, years = gauges.data.copy(), gauges.data.time.dt.year.values
    sites = np.flatnonzero(data.notnull().mean("time") > 0.9)[:30:3]
    days = np.flatnonzero((years >= 1968) & (years <= 1977))
    truth = data[days, sites]
    data[days, sites] = np.nan
    fit = am.fit_generator(data, covariates=gauges.covariates, temporal=True, quiet=True)
    results = {"Normal ratio": data.copy(data=fill_by_normal_ratio(data.values, sites, distances))}
    results |= {name: fit.fill(statistic=name) for name in ("matched", "mean", "median")}
    results["one draw"] = fit.impute(draws=1, random_seed=0).isel(draw=0, drop=True)
    print_heading("Method", "Total", "By gauge", "MAE", "RMSE", "Wet days", "Annual maximum")
    for name, result in results.items():
        filled = result[days, sites].where(truth.notnull())
        totals, errors = filled.sum("time") / truth.sum("time"), filled - truth
        maxima = [array.groupby("time.year").max().mean() for array in (filled, truth)]
        print_row(
            name,
            f"{filled.sum() / truth.sum():.3f}",
            f"{totals.min():.2f} to {totals.max():.2f}",
            f"{abs(errors).mean():.2f}",
            f"{(errors**2).mean() ** 0.5:.2f}",
            f"{(filled > 0).sum() / (truth > 0).sum():.2f}",
            f"{maxima[0] / maxima[1]:.2f}",
        )


if __name__ == "__main__":
    directory = Path(os.environ["AUTOMODELS_DATA_DIR"], "rain")
    gauges = am.read_data(
        directory / "trentino_precipitation.csv", coordinates=directory / "trentino_stations.csv"
    )
    points = np.column_stack([gauges.covariates.lon, gauges.covariates.lat])
    for study in (study_new_sites, study_filling):
        study(gauges, compute_distance_matrix(points, True))

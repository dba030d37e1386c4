"""Rounding, held-out skill, missing maps and forecasts, on real rain. Prints Markdown tables.

Usage: python tests/benchmarks/study_rain.py [STUDY ...]
Studies: rounding, rounded_roots, calibration, cells, gauges, frames, missing_regions and forecasts.
"""

import sys
from functools import cache, partial

import numpy as np
from scipy import ndimage, sparse, stats

import automodels as am
from automodels.conditionals.numeric import compute_natural_parameters
from automodels.data.rounding import allow_rounded_amounts

RADAR, GAUGES = "openmrg_rad_8d.nc", "openrainer_gauges_8d.nc"
DRAWS = 20


def table(*header):
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")


def row(*cells):
    texts = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def study_rounding():
    """Round a true Gamma to the nearest step, so that neither family is exactly right."""
    shape, rate, step = 0.6, 0.8, 0.1
    law, rng = stats.gamma(shape, scale=1 / rate), np.random.default_rng(0)
    amounts = np.round(law.rvs(10**6, rng) * (rng.random(10**6) < 0.4) / step) * step
    limits = np.array([0.15, 0.55, 2.05, 5.05])
    table("", "Shape", "Rate", *(f"P(x > {limit - step / 2:g}), if wet" for limit in limits))
    row("truth", shape, rate, *law.sf(limits) / law.sf(step / 2))
    for base in (am.Gamma(), am.RoundedGamma(step)):
        theta = am.AutoModel(am.MixedState(base)).fit(amounts).vector[1:]
        row(f"`{base!r}`", theta[1] + 1, theta[0], *1 - base.cdf(limits, theta))


def study_rounded_roots():
    """Round amounts of the continuous model's own law, so that any error is the rounding's."""
    roots = stats.truncnorm(-2, np.inf, 0.8, 0.4).rvs(10**6, np.random.default_rng(0))
    amounts = roots**4 * (np.random.default_rng(1).random(10**6) < 0.4)
    table("Step", "On the first two steps", "Model", "Total", "Top 1%")
    for step in (1e-4, 1e-2, 0.1):
        field = (np.round(amounts / step) * step).reshape(1000, 1000)
        wet = field[field > 0]
        limit = np.quantile(wet, 0.99) + step / 2
        for label, model in models(RADAR, field, times=[None]).items():
            theta = compute_natural_parameters((fit := model.fit(field)).model_data, fit.vector)[
                :, ::10
            ]
            total = model.family.mean(theta).mean() / field.mean()
            top = (1 - model.family.cdf(limit, theta)).mean() / (field > limit).mean()
            row(step, f"{(wet < 2.5 * step).mean():.1%}", label, f"{total:.2f}", f"{top:.2f}")


def study_calibration():
    """Fit half of the times, and compare the conditionals with what the other half recorded."""
    for name, limits in (
        (RADAR, (0.025, 0.505, 5.005, 20.005)),
        (GAUGES, (0.25, 0.95, 4.95, 9.95)),
    ):
        rain = load(name)[0][:: 5 if name == RADAR else 1]
        table(f"{name}, predicted over recorded", "Total", *(f"over {item}" for item in limits))
        for label, model in models(name, rain[::2], times=[None]).items():
            vector, others = model.fit(rain[::2]).vector, model.fit(rain[1::2]).model_data
            theta, amounts = compute_natural_parameters(others, vector), rain.values[1::2]
            is_known = ~np.isnan(theta[0] + amounts)
            theta, amounts = theta[:, is_known], amounts[is_known]
            ratios = [(1 - model.family.cdf(x, theta)).sum() / (amounts > x).sum() for x in limits]
            ratios.insert(0, model.family.mean(theta).sum() / amounts.sum())
            row(label, *(f"{ratio:.2f}" for ratio in ratios))


@cache
def load(name):
    """Return the rain, and each site's position; without the gauges that never report."""
    read = am.read_data(am.datasets.path(name))
    rain = read.data.load()
    if name == RADAR:
        return rain, np.indices(rain.shape[1:]).reshape(2, -1).T.astype(float)
    is_live = rain.notnull().any("time").values
    longitude, latitude = read.graph.coordinates[is_live].T
    kilometres = 111.2 * np.c_[longitude * np.cos(np.radians(latitude.mean())), latitude]
    return rain[:, is_live].drop_vars("site"), kilometres


def compute_proximity_weights(name, neighbors, lag=0):
    """Return inverse squared distances to the nearest sites; a time step counts as one cell."""
    rain, points = load(name)
    graph = graph_of(name, neighbors)
    graph = am.Graph.from_lattice(graph, rain.shape[1:]) if name == RADAR else graph
    edges = (graph.adjacency() + lag * sparse.eye_array(len(points))).tocoo()
    distances = np.hypot(np.linalg.norm(points[edges.row] - points[edges.col], axis=1), lag)
    return sparse.csr_array((np.maximum(distances, 1) ** -2, edges.coords), edges.shape)


def graph_of(name, neighbors):
    if name == RADAR:
        return am.Lattice(neighbors)
    return am.Graph.nearest_neighbors(load(name)[1], neighbors)


def compute_scores(draws, truth):
    """Return the Brier score of rain and the CRPS (2, ...), free of the bias of few draws."""
    n, wet = len(draws), (draws > 0).mean(axis=0)
    brier = (wet - (truth > 0)) ** 2 - wet * (1 - wet) / max(n - 1, 1)
    spread = np.tensordot(2 * np.arange(n) - n + 1, np.sort(draws, axis=0), 1) / max(n * n - n, 1)
    return np.where(np.isnan(truth), np.nan, [brier, abs(draws - truth).mean(axis=0) - spread])


def inverse_distance(weights, visible, hidden, truth):
    """Score the neighbours' weighted mean, and their values taken as a weighted ensemble."""
    results = np.full((2, 2, *truth.shape), np.nan)
    for column, site in enumerate(np.flatnonzero(hidden)):
        near, target = weights[[site]], truth[:, column]
        values = visible[:, near.indices]
        shares = near.data * ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            shares, values = shares / shares.sum(axis=1, keepdims=True), np.nan_to_num(values)
        apart = abs(values[:, :, None] - values[:, None])
        spread = np.einsum("ti,tj,tij->t", shares, shares, apart) / 2
        results[:, 0, :, column] = ((shares * (values > 0)).sum(axis=1) - (target > 0)) ** 2
        results[0, 1, :, column] = abs((shares * values).sum(axis=1) - target)
        results[1, 1, :, column] = (shares * abs(values - target[:, None])).sum(axis=1) - spread
    return results


def report(name, results):
    """Print mean scores on the cases that all methods cover, and their excess over the first's."""
    stacked = np.array(list(results.values()))
    is_common = ~np.isnan(stacked).any(axis=(0, 1))
    # The error of a difference comes from 16 stretches of time, within which cases are dependent.
    parts = np.array_split(np.where(is_common, stacked, 0).sum(axis=-1), 16, axis=-1)
    totals = np.array([part.sum(axis=-1) for part in parts]) / is_common.sum()
    means, errors = totals.sum(axis=0), 4 * (totals - totals[:, :1]).std(axis=0, ddof=1)
    table(f"{name}, {is_common.sum():,} cases", "Brier", "excess", "CRPS", "excess")
    for label, mean, error in zip(results, means, errors, strict=True):
        excess = [f"{gap:+.4f} ± {e:.4f}" for gap, e in zip(mean - means[0], error, strict=True)]
        row(label, mean[0], excess[0], mean[1], excess[1])


def models(name, amounts, times, neighbors=8, same_site=True):
    """Return both models of rain, with their defaults but for the graph."""
    makers = {"binned_rainfall": partial(am.binned_rainfall, amounts), "rainfall": am.rainfall}
    return {
        f"{label}(time={time})": make(
            time=time, same_site=same_site, graph=graph_of(name, neighbors)
        )
        for label, make in makers.items()
        for time in times
    }


def imputed_scores(model, seen, truth, hidden, times):
    """Fit a model to what is seen, and score its draws of the hidden sites at some times."""
    reach = 2 * ("time" in model.graph.dims)
    around = np.add.outer(times, np.arange(-reach, reach + 1))
    seen = seen[np.isin(np.arange(len(seen)), around)]
    filled = model.fit(seen).impute(draws=DRAWS, random_seed=0)
    draws = filled.sel(time=truth.time[times]).values[..., hidden]
    return compute_scores(draws, truth.values[times][:, hidden])


def baseline_scores(name, seen, truth, hidden, times):
    visible = np.pad(seen.values.reshape(len(seen), -1), [(1, 1), (0, 0)], constant_values=np.nan)
    counts = (4, 8) if name == RADAR else (4, 8, 16)
    baselines = {
        f"{n} neighbours": (compute_proximity_weights(name, n), visible[times + 1]) for n in counts
    }
    then = (
        compute_proximity_weights(name, 8, lag=1)
        if name == RADAR
        else compute_proximity_weights(name, 8) / 2
    )
    baselines["8 and the times beside"] = (
        sparse.hstack([compute_proximity_weights(name, 8), then, then], "csr"),
        np.hstack([visible[times + 1], visible[times], visible[times + 2]]),
    )
    return {
        f"inverse distance, {label}: {kind}": score
        for label, baseline in baselines.items()
        for kind, score in zip(
            ("mean", "ensemble"),
            inverse_distance(*baseline, hidden, truth.values[times][:, hidden]),
            strict=True,
        )
    }


def score_held_out(name, times, tenths, *, always=True):
    """Hide some tenths of the sites in turn: at all times, or with others at the times between.

    The models were designed mainly on other tenths, and for the radar on other maps too.
    """
    rain, results = load(name)[0], {}
    uniform_draws = np.random.default_rng(0).random(rain.shape[1:])
    for tenth in tenths:
        hidden = (10 * uniform_draws).astype(int) == tenth
        masks = np.broadcast_to(hidden, rain.shape)
        if not always:
            masks = np.random.default_rng(tenth).random(rain.shape) < 0.1
            masks[times] = hidden
        seen = rain.where(~masks)
        rivals = models(name, seen, times=["both", None], same_site=not always)
        if name == GAUGES:
            del rivals["binned_rainfall(time=both)"]  # It takes five minutes for each tenth.
        for label in [label for label in rivals if "None" in label]:
            rivals[f"{label} without neighbours"] = rivals[label].replace(beta=0)
        scores = {
            label: imputed_scores(m, seen, rain, hidden, times) for label, m in rivals.items()
        }
        for label, score in (scores | baseline_scores(name, seen, rain, hidden, times)).items():
            results.setdefault(label, []).append(score)
    title = f"{name}, hidden {'always' if always else 'at random'}"
    report(title, {label: np.concatenate(scores, axis=-1) for label, scores in results.items()})


def study_cells():
    rain = load(RADAR)[0]
    is_whole = (rain.notnull().mean(["y", "x"]) > 0.9).rolling(time=5, center=True).min().values
    times = np.arange(4, len(rain), 18)
    for always in (True, False):
        score_held_out(RADAR, times[is_whole[times] == 1], range(4, 8), always=always)


def study_gauges():
    score_held_out(GAUGES, np.arange(len(load(GAUGES)[0])), range(2, 8))


def study_frames():
    """Hide whole maps in the last four days, with the models fitted to the first four."""
    rain = load(RADAR)[0]
    half = len(rain) // 2
    rivals = models(RADAR, rain[:half], ["past", "both"], neighbors=4)
    fits = {label: model.fit(rain[:half]) for label, model in rivals.items()}
    results = {}
    for now in range(half + 2, len(rain) - 2, 48):
        window, options = rain[now - 1 : now + 2], {"draws": DRAWS // 2, "random_seed": now}
        if window.isnull().any():
            continue
        gappy = window.where(window.time != window.time[1])
        draws = {}
        for label, fit in fits.items():
            sweeps = 400 if "both" in label else None
            draws[label] = fit.impute(gappy, sweeps=sweeps, **options)[:, 1]
            if "past" in label:
                draws[f"{label}, only the map before"] = fit.forecast(data=gappy[:1], **options)
        draws["linear interpolation"] = gappy.mean("time").expand_dims("draw")
        for label, scores in draws.items():
            score = compute_scores(scores.values.reshape(len(scores), -1), window.values[1].ravel())
            results.setdefault(label, []).append(score)
    report(
        "One missing map", {label: np.stack(scores, axis=1) for label, scores in results.items()}
    )


def study_missing_regions():
    """Cut holes into ten hours of a storm, and fill them by the model and by the nearest value."""
    rain = am.read_data(am.datasets.path("test_stageiv_xyt.nc")).data[8:18].load()
    cuts = {
        "a tenth of the cells": np.random.default_rng(0).random(rain.shape) < 0.1,
        "20x20 for three hours": np.s_[4:7, 40:60, 40:60],
        "five columns on the rim, always": np.s_[..., -5:],
        "the first map": np.s_[0],
        "one map": np.s_[5],
        "three maps": np.s_[4:7],
    }
    methods = ("median", "mean", "nearest")
    table("Gap", *(f"{what}, {method}" for what in ("Error", "Total") for method in methods))
    for name, cut in cuts.items():
        gappy = rain.copy()
        gappy.values[cut] = np.nan
        fit, truth = am.rainfall(time="both").fit(gappy), rain.values[cut]
        filled = [fit.fill(statistic=item, random_seed=0).values for item in methods[:2]]
        filled.append(gappy.values[*ndimage.distance_transform_edt(gappy.isnull(), 1, False, True)])
        errors = [abs(item[cut] - truth).mean() for item in filled]
        totals = [item[cut].sum() / truth.sum() for item in filled]
        row(name, *(f"{figure:.2f}" for figure in errors + totals))


def forecast_scores(rain, training, times, model):
    fit, results = model.fit(rain[:training]), []
    for now in times:
        draws = fit.forecast(data=rain[now - 1 : now], draws=DRAWS, random_seed=now).values
        results.append(compute_scores(draws.reshape(DRAWS, -1), rain.values[now].ravel()))
    return np.stack(results, axis=1)


def study_forecasts():
    for name, every in ((RADAR, 12), (GAUGES, 4)):
        rain = load(name)[0]
        half = len(rain) // 2
        rivals = models(name, rain[:half], ["past"], neighbors=4 if name == RADAR else 8)
        times, flat = np.arange(half, len(rain), every), rain.values.reshape(len(rain), -1)
        seen = flat[:half][~np.isnan(flat[:half])]
        climate = np.quantile(seen, (np.arange(2000) + 0.5) / 2000, method="inverted_cdf")
        results = {
            **{label: forecast_scores(rain, half, times, m) for label, m in rivals.items()},
            "persistence": compute_scores(flat[times - 1][None], flat[times]),
            "climatology": np.stack(
                [compute_scores(climate[:, None], flat[now]) for now in times], axis=1
            ),
        }
        report(name, results)


if __name__ == "__main__":
    every_study = (
        study_rounding,
        study_rounded_roots,
        study_calibration,
        study_cells,
        study_gauges,
        study_frames,
        study_missing_regions,
        study_forecasts,
    )
    studies = {study.__name__.removeprefix("study_"): study for study in every_study}
    for chosen in sys.argv[1:] or studies:
        with allow_rounded_amounts():
            studies[chosen]()

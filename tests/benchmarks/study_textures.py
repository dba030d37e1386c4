"""Synthesis, recognition and segmentation on the example clips and on simulated mosaics.

Run ``python tests/benchmarks/study_textures.py [synthesis] [recognition] [segmentation]``.
"""

import sys
from functools import cache, partial
from itertools import permutations

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from timing import measure_cpu_time, print_heading, print_row

import automodels as am

# File, frames before anything intrudes, and the rows and columns that hold the texture.
CLIPS = {
    "tree": ("tree.avi", 52, np.s_[90:220, 50:220]),
    "lake": ("boats_input.mp4", 41, np.s_[128:238, 20:300]),
    "rapids": ("brink_30_320x180.mp4", 30, np.s_[108:180, 0:196]),
    "palms": ("palmtrees_loop_256.mp4", 61, np.s_[20:170, 0:256]),
    "orchard": ("cherries_30_320x180.mp4", 30, np.s_[90:180, 0:320]),
}
SIDE = 48
SIMULATED = {
    "orientation, strong": [(-2.9, 1, 3, 0), (-2.9, 1, 0, 3)],
    "orientation, weak": [(-1.4, 1, 1.2, 0.3), (-1.4, 1, 0.3, 1.2)],
    "coupling": [(0.12, 1, 0, 0), (-2.28, 1, 1.2, 1.2)],
    "share of zeros": [(-1.4, 1, 0.5, 0.5), (-0.6, 1, 0.5, 0.5)],
    "magnitude": [(-0.88, 1, 0.5, 0.5), (-0.33, 3, 0.5, 0.5)],
    "three textures": [(-2.9, 1, 3, 0), (-2.9, 1, 0, 3), (0.6, 3, 0.5, 0.5)],
}
REAL = ["tree lake", "tree rapids", "lake rapids", "lake orchard", "tree palms", "rapids orchard"]


@cache
def video(name):
    return am.read_video(am.datasets.path(CLIPS[name][0]))[: CLIPS[name][1]].load()


@cache
def load_crops():
    """The maps of each texture, with one motion setting for all."""
    settings = am.motion.shared_settings(map(video, CLIPS))
    return {
        name: am.motion.residual_flow(video(name), **settings).values[:, *window]
        for name, (_, _, window) in CLIPS.items()
    }


def study_synthesis():
    names = ["share of zeros", "correlation[horizontal]", "correlation[vertical]"]
    names += ["root correlation[4 across]", "median magnitude"]
    print_heading("Maps", *names, "Reproduces", "CPU s")
    for name in ("tree", "lake"):
        maps = am.motion.residual_flow(video(name)).values[:, *CLIPS[name][2]]
        seconds, result = measure_cpu_time(
            partial(am.textures.synthesize, maps, draws=8, random_seed=101)
        )
        table = result.comparison.loc[names].round(3)
        print_row(name, *table["data"], "", "")
        print_row("generated", *table["simulated"], result.reproduces, round(seconds))


def split_halves(maps, axis):
    """Two parts that share neither a place nor a frame."""
    first, second = np.array_split(maps, 2, axis=axis)
    return first[: len(maps) // 2 - 1], second[len(maps) // 2 + 1 :]


def patches(parts, count, rng):
    corners = [
        rng.integers(np.subtract(p.shape, (0, SIDE - 1, SIDE - 1)), size=(count, 3)) for p in parts
    ]
    cut = [
        p[t, y : y + SIDE, x : x + SIDE]
        for p, selected in zip(parts, corners, strict=True)
        for t, y, x in selected
    ]
    return np.array(cut), np.repeat(list(CLIPS), count)


def training_patches(side, rng):
    """Patches from one half, and two folds that are again apart in place and time."""
    parts = [split_halves(maps, 2)[side] for maps in load_crops().values()]
    quarters = [split_halves(part, 1 + (part.shape[2] > part.shape[1])) for part in parts]
    folds = [patches(fold, 40, rng) for fold in zip(*quarters, strict=True)]
    maps, labels = map(np.concatenate, zip(*folds, strict=True))
    first, second = np.split(np.arange(len(maps)), 2)
    return maps, labels, [(first, second), (second, first)]


def compute_histograms(maps):
    """Root frequencies in logarithmic bins, with zero apart, and root quantiles."""
    edges = [0, 1e-9, *np.geomspace(0.02, 4, 14), np.inf]
    counts = np.array([np.histogram(item, edges)[0] for item in maps])
    counts = counts / counts.sum(axis=1, keepdims=True)
    quantiles = np.nanquantile(maps, [0.1, 0.25, 0.5, 0.75, 0.9, 0.99], axis=(1, 2)).T
    return np.sqrt(np.hstack([counts, quantiles]))


def histogram_classifier(folds):
    grid = [
        {"last": [LogisticRegression(max_iter=2000)], "last__alpha": [0.01, 0.1, 1, 10]},
        {"last": [SVC()], "last__C": [1, 10, 100], "last__gamma": [0.003, 0.03, 0.3]},
        {"last": [RandomForestClassifier(random_state=0)]},
    ]
    return GridSearchCV(
        Pipeline([("scale", StandardScaler()), ("last", SVC())]),
        grid,
        cv=folds,
        error_score="raise",
    )


def study_recognition():
    print_heading("Trained on", "Test patches", "Errors", "Histogram", "Histogram, with hindsight")
    for side, name in enumerate(["left, early", "right, late"]):
        rng = np.random.default_rng(side)
        maps, labels, folds = training_patches(side, rng)
        unseen, truth = patches(
            [split_halves(m, 2)[1 - side] for m in load_crops().values()], 100, rng
        )
        seen_counts, unseen_counts = compute_histograms(maps), compute_histograms(unseen)
        search = histogram_classifier(folds).fit(seen_counts, labels)
        baselines = [
            clone(search.estimator)
            .set_params(**item)
            .fit(seen_counts, labels)
            .predict(unseen_counts)
            for item in search.cv_results_["params"]
        ]
        predictions = (
            am.textures.TextureClassifier().fit(maps, labels).predict(unseen),
            baselines[search.best_index_],
            min(baselines, key=lambda predicted: np.sum(predicted != truth)),
        )
        print_row(name, len(truth), *(np.sum(predicted != truth) for predicted in predictions))


def draw_regions(shape, count, rng):
    """A wavy border or a disc; for three regions, both."""
    y, x = np.indices(shape)
    wave = x > shape[1] * rng.uniform(0.4, 0.6) + 10 * np.sin(y / 15 + rng.uniform(0, 6))
    centre = np.multiply(shape, rng.uniform(0.42, 0.58, 2))
    disc = np.hypot(y - centre[0], x - centre[1]) < 0.36 * min(shape)
    return np.where(disc, 2, wave) if count == 3 else [wave, disc][rng.integers(2)].astype(int)


def simulated_mosaic(name, frames, rng):
    model, shape = am.positive_gaussian(), (180, 320)
    textures = [
        model.simulate({"a": a, "b": b, "c": c}, shape, draws=frames, sweeps=300, random_seed=rng)
        for a, b, *c in SIMULATED[name]
    ]
    truth = draw_regions(shape, len(textures), rng)
    return np.choose(truth, [item.values for item in textures]), truth


def real_mosaic(name, frames, rng, late=True):
    parts = [np.array_split(load_crops()[item], 2)[late] for item in name.split()]
    shape = np.min([part.shape[1:] for part in parts], axis=0)
    textures = []
    for part in parts:
        t, y, x = rng.integers(np.subtract(part.shape, (frames, *shape)) + 1)
        textures.append(part[t : t + frames, y : y + shape[0], x : x + shape[1]])
    truth = draw_regions(shape, 2, rng)
    return np.choose(truth, textures), truth


def compute_accuracy(labels, truth):
    count = truth.max() + 1
    return max(np.mean(np.take(order, labels) == truth) for order in permutations(range(count)))


def study_segmentation():
    print_heading("Mosaic", "Frames", "Mean % right", "Worst", "Mean % claimed", "CPU s")
    cases = [(simulated_mosaic, name, 1) for name in SIMULATED]
    cases += [(real_mosaic, name, frames) for frames in (1, 4) for name in REAL]
    for number, (make, name, frames) in enumerate(cases):
        results = []
        for seed in range(1000, 1003):
            maps, truth = make(name, frames, np.random.default_rng([seed, number]))
            seconds, found = measure_cpu_time(
                partial(am.textures.segment, maps, truth.max() + 1, random_seed=seed)
            )
            claimed = found.probability.max("region").mean()
            results.append(
                (100 * compute_accuracy(found.labels.values, truth), 100 * claimed, seconds)
            )
        right, claimed, seconds = np.mean(results, axis=0).round(1)
        print_row(name, frames, right, round(min(results)[0], 1), claimed, seconds)


if __name__ == "__main__":
    studies = {
        study.__name__.removeprefix("study_"): study
        for study in (study_synthesis, study_recognition, study_segmentation)
    }
    for chosen in sys.argv[1:] or studies:
        studies[chosen]()

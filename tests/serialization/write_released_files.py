"""Write format_N/files.tar.xz: files saved by a released version, and the numbers that it gave.

Run ``write_released_files.py N`` with that version first on PYTHONPATH: commit e2363e6 for format
1, and 9ac3f59 for format 2. All data is seeded noise.
"""

import json
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import automodels as am

SHAPE = (10, 12)
SITE_COUNT = 60
PREDICTION_STRIDE = 7


def get_archive_path(version):
    return Path(__file__).parent / f"format_{version}" / "files.tar.xz"


def make_ring(labels=None, **options):
    """Return a ring whose sites are adjacent to the first and second sites on each side."""
    sites = list(range(SITE_COUNT) if labels is None else labels)
    edges = [(site, sites[index - lag]) for lag in (1, 2) for index, site in enumerate(sites)]
    return am.Graph.from_edges(edges, labels=sites, **options)


def make_models():
    families = [
        am.Bernoulli(),
        am.Binomial(5),
        am.Categorical(3),
        am.Poisson(),
        am.TruncatedPoisson(6),
        am.Normal(),
        am.HalfNormal(),
        am.TruncatedNormal(),
        am.RootNormal(3),
        am.Exponential(),
        am.TruncatedExponential(2.5),
        am.Gamma(),
        am.RoundedGamma(0.1),
        am.Beta(),
        am.Binned([0.2, 1.0], step=0.1),
        am.MixedState(am.Beta(), atoms=[0, 1], mark_first_atom=True),
    ]
    classes = np.repeat(["near", "far"], SITE_COUNT)
    graphs = {
        "torus": am.Lattice(8, boundary="torus"),
        "offsets": am.Lattice(offsets={"knight": (1, 2)}, boundary="fixed"),
        "radius": am.Lattice(radius=2),
        "weights": make_ring(weights=np.linspace(1, 2, 2 * SITE_COUNT)),
        "oriented": make_ring(classes=classes, oriented=["far"]),
        "tuple_labels": make_ring([("a", index) for index in range(SITE_COUNT)]),
        "held_sites": am.Graph.from_lattice(am.Lattice(boundary="fixed"), (4, 5)),
        "isolated": am.Graph.isolated(5),
    }
    return (
        {type(family).__name__: am.AutoModel(family, am.Lattice(), beta=0) for family in families}
        | {name: am.autologistic(graph=graph) for name, graph in graphs.items()}
        | {"layers": am.gamma_gaussian(), "rainfall": am.rainfall()}
    )


def make_fits(version):
    rng = np.random.default_rng(0)
    logistic, lagged = am.autologistic(), am.autologistic(previous=[["p"]])

    def draw_labels(**coords):
        dims = [*(dim for dim in coords if dim not in ("y", "x")), "y", "x"]
        shape = [len(coords[dim]) for dim in dims[:-2]] + list(SHAPE)
        return xr.DataArray(rng.integers(2, size=shape).astype(float), coords, dims)

    values = np.maximum(rng.normal(size=(2, *SHAPE)), 0)
    yield "plain", am.positive_gaussian().fit(values)
    yield "by", am.positive_gaussian().fit(np.r_[values, 0 * values[:1]], by="field")
    yield "blocks", logistic.fit(draw_labels(member=["a", "b"]), blocks=(10, 6))
    yield "outside", logistic.fit(draw_labels(), outside=rng.random(SHAPE) < 0.1)
    yield "centered", am.autonormal().fit(rng.normal(3, size=SHAPE))
    yield "prior", logistic.fit(draw_labels(), priors={})
    yield "exact", am.autonormal().fit(rng.normal(size=SHAPE), likelihood="exact")
    yield "coding", logistic.fit(draw_labels(member=[1, 2]), likelihood="coding")
    clustered = np.kron(rng.poisson(3, (5, 6)), np.ones((2, 2)))
    yield "boundary", am.autopoisson().fit(clustered)
    pairs = xr.Dataset({"x": ("site", rng.gamma(3, size=80)), "y": ("site", rng.normal(size=80))})
    yield "layers", am.gamma_gaussian().fit(pairs)

    soil = rng.choice(["clay", "sand"], SHAPE).astype(object)
    covariates = {"soil": soil, "height": rng.normal(size=SHAPE)}
    model = am.autologistic(formula="soil + center(height)")
    yield "covariates", model.fit(draw_labels(), covariates=covariates)
    model = am.autologistic(formula="soil")
    for name, cell in {"missing_category": np.nan, "empty_category": ""}.items():
        cells = np.where(rng.random(SHAPE) < 0.2, np.array(cell, object), soil)
        yield name, model.fit(draw_labels(), covariates={"soil": cells})

    days = pd.to_datetime("2020-01-01") + pd.to_timedelta([0, 1, 2, 40, 41], "D")
    yield "previous", lagged.fit(draw_labels(time=days))
    yield "previous_zone", lagged.fit(draw_labels(time=days.tz_localize("Europe/Paris")))
    yield "previous_strings", lagged.fit(draw_labels(time=list(days.strftime("%Y-%m-%d"))))
    dates = xr.date_range("2020", periods=42, calendar="noleap", use_cftime=True)
    yield "previous_cftime", lagged.fit(draw_labels(time=dates[[0, 1, 2, 40, 41]]))
    in_time = am.autologistic(graph=am.Lattice(offsets=[(0, 0, 1), (1, 0, 0)]))
    yield "space_time", in_time.fit(draw_labels(time=days))
    yield "space_time_capitalized", in_time.fit(draw_labels(Time=days))
    yield "uneven", logistic.fit(draw_labels(y=np.r_[:5, 8:13], x=np.arange(12.0)))
    if version == 1:  # Later versions reject an unevenly spaced axis.
        yield "irregular", logistic.fit(draw_labels(x=np.cumsum(rng.random(12) + 0.1)))
    yield "descending", logistic.fit(draw_labels(y=np.arange(10)[::-1]).transpose())
    trailing_time = draw_labels(Time=days).rename(y="north", x="east")
    yield "trailing_time", logistic.fit(trailing_time.transpose("north", "east", "Time"))
    stacked = draw_labels(run=["a", "b"], year=[1, 2]).stack(member=["run", "year"])
    yield "stacked", logistic.fit(stacked)

    names = [f"s{index}" for index in range(SITE_COUNT)]
    graph = make_ring(names, classes=np.repeat(["near", "far"], SITE_COUNT))
    labels = xr.DataArray(rng.integers(2, size=(3, 60)), {"site": names[::-1]}, ("field", "site"))
    yield "graph_classes", am.autologistic(graph=graph).fit(labels)
    grid = am.Graph.from_lattice(am.Lattice(), SHAPE)
    yield "graph_gaussian", am.autonormal(graph=grid).fit(rng.normal(size=(2, 120)))
    smooth = rng.normal(size=SHAPE).cumsum(0).cumsum(1).ravel()
    yield "graph_boundary", am.autonormal(graph=grid).fit(smooth)
    points = am.Graph.nearest_neighbors(rng.random((SITE_COUNT, 2)), 3)
    yield "graph_points", am.autologistic(graph=points).fit(rng.integers(2, size=(2, 60)))


def record_numbers(fit):
    """Return the estimates, and the predictions that involve no simulation (otherwise NaN)."""
    table = fit.summary().reset_index()
    record = table[["parameter", "estimate", "stderr"]].to_dict("list")
    record |= {"method": fit.method, "site_counts": fit.n_sites.values.ravel().tolist()}
    record["is_on_boundary"] = (fit.edge != "").values.ravel().tolist()
    if "block_y" not in fit.n_sites.dims:
        first, second = (predict_means(fit, seed) for seed in (1, 2))
        record["means"] = np.where(first == second, first, np.nan).tolist()
    return record


def predict_means(fit, random_seed):
    with warnings.catch_warnings(action="ignore"):
        means = fit.predict(quantiles=[0.5], draws=20, random_seed=random_seed)["mean"]
    return means.transpose(*sorted(means.dims)).values.ravel()[::PREDICTION_STRIDE]


def write_files(directory, version):
    from automodels.cli import run

    expected = {"fits": {}}
    for name, model in make_models().items():
        am.save(directory / f"model_{name}.nc", model)
    for name, fit in make_fits(version):
        am.save(directory / f"fit_{name}.nc", fit.model, fit)
        # The release loaded a missing text cell as a category, and could not summarize that fit.
        loaded = fit if name == "missing_category" else am.load(directory / f"fit_{name}.nc").fit
        expected["fits"][name] = record_numbers(loaded)

    model, data = am.autologistic(), np.random.default_rng(1).integers(2, size=SHAPE)
    posterior = model.sample(data, draws=20, tune=50, chains=2, cores=1, random_seed=0)
    posterior["posterior"].attrs.pop("created_at")
    am.save(directory / "posterior.nc", model, posterior=posterior)
    expected["posterior"] = {name: posterior["posterior"][name].values.tolist() for name in "ac"}

    output_path = directory / "command_simulate.nc"
    assert run(["simulate", "--shape", "12x14", "--out", str(output_path)]) == 0
    fit = am.positive_gaussian().fit(am.read_data(output_path).data)
    expected["command_simulate"] = fit.vector.tolist()
    (directory / "expected.json").write_text(json.dumps(expected))


def main(version):
    (archive_path := get_archive_path(version)).parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as directory, tarfile.open(archive_path, "x:xz") as archive:
        write_files(Path(directory), version)
        header = xr.load_datatree(Path(directory, "posterior.nc"))["automodels"].attrs
        assert header["format_version"] == version
        for path in sorted(Path(directory).iterdir()):
            archive.add(path, path.name)


if __name__ == "__main__":
    main(int(sys.argv[1]))

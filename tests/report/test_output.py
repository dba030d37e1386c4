import base64
import io
import os
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import arviz_stats
import matplotlib
import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from PIL import Image

import automodels as am
from automodels.cli import run
from automodels.report.data import subsample_fields
from automodels.report.diagnostics import run_diagnostics
from automodels.report.output import build_summary
from automodels.report.page import render_page

from .helpers import make_report

NAME = "<img src=x onerror=document.title=1><b>[bold]$\\nonsense$ {{7*7}}&amp;.mp4"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def assert_name_is_text(self):
        assert NAME in self.texts
        assert f"{NAME} · automodels" in self.texts
        assert not {"b", "script", "link"} & {tag for tag, _ in self.tags}
        for _, attributes in self.tags:
            assert not {"href", "onerror"} & attributes.keys()
            assert attributes.get("src", "data:").startswith("data:")


@pytest.fixture(scope="module")
def out(tmp_path_factory, clip):
    directory = tmp_path_factory.mktemp("report")
    video = shutil.copy(clip, directory / NAME)
    before = pyplot.get_fignums(), matplotlib.rcParams.copy()
    assert run(["fit", str(video), "--out", str(directory / "out"), "--draws", "300"]) == 0
    assert (pyplot.get_fignums(), matplotlib.rcParams) == before
    return directory / "out"


def test_summary_and_posterior_contain_the_fit(out, clip, read_summary):
    assert sorted(os.listdir(out)) == ["posterior.nc", "report.html", "summary.json"]
    maps = am.motion.residual_flow(clip)
    expected, record = am.positive_gaussian().fit(maps).summary(), read_summary(out)
    idata = xr.load_datatree(out / "posterior.nc")
    posterior = arviz_stats.summary(idata, kind="stats", round_to="none")
    assert record["format_version"] == idata.attrs["format_version"] == 1
    assert record["settings"]["threshold"] == maps.attrs["threshold"]
    assert list(record["parameters"]) == list(posterior.index)
    for label, row in record["parameters"].items():
        assert [row["estimate"], row["stderr"]] == pytest.approx(list(expected.loc[label][:2]))
        assert row["posterior"]["mean"] == pytest.approx(posterior.loc[label, "mean"])
        assert abs(row["posterior"]["mean"] - row["estimate"]) < row["stderr"]


def test_every_part_of_the_report_is_present(out, read_summary):
    diagnostics = read_summary(out)["verdicts"]
    assert diagnostics["isotropy"]["outcome"] == "fails"
    for topic in ("isotropy", "stationarity", "fit"):
        assert 0 <= diagnostics[topic]["pvalue"] <= 1
        assert diagnostics[topic]["effect"]
    parsed = Page((out / "report.html").read_text("utf-8"))
    parsed.assert_name_is_text()
    assert diagnostics["simulation"]["outcome"] == "holds"
    assert diagnostics["simulation"]["effect"].keys() <= set(parsed.texts)
    images = [attributes["src"] for tag, attributes in parsed.tags if tag == "img"]
    assert len(images) == 7
    for source in images:
        assert np.ptp(Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))))


def test_report_loads_in_chromium(out, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--dump-dom",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    command = [chromium, *flags, f"--user-data-dir={tmp_path}", (out / "report.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode()
    Page(dom).assert_name_is_text()
    assert dom.count("<figure>") == 7


def test_parts_that_cannot_be_computed_give_the_reason(fields):
    graph = am.Graph.from_edges([(site, site + 1) for site in range(47)])
    data = xr.DataArray(fields[0], dims=("time", "site"), name="$\\nonsense$")
    report = make_report(am.positive_gaussian(graph=graph), data)
    diagnostics = run_diagnostics(report)
    html = render_page(report, diagnostics)
    assert "has no directions" in html
    assert "graph has no coordinates" in html
    assert "unexpected" not in html
    assert build_summary(report, diagnostics)["verdicts"]["isotropy"]["pvalue"] is None


def test_a_failure_of_the_generator_keeps_the_report(fields, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "automodels.report.data.fit_generator", lambda *_, **__: calls.append(0) / 0
    )
    report = make_report(am.positive_gaussian(), xr.DataArray(fields[0], dims=("y", "x")))
    diagnostics = run_diagnostics(report, ["Simulation"])
    html = render_page(report, diagnostics)
    assert diagnostics["Simulation"].outcome == "unknown"
    assert (html.count("Not drawn"), html.count("<figure>"), len(calls)) == (1, 5, 1)


def test_a_sample_of_fields_is_stated(fields):
    data = xr.DataArray(fields, dims=("time", "y", "x"), name="$\\nonsense$")
    report = make_report(am.positive_gaussian(), data)
    report = replace(report, sample_indices=subsample_fields(data, 2, max_size=2 * 40 * 48))
    html = render_page(report, {})
    assert "2 of the 4 fields" in html
    assert "Not drawn" not in html
    assert report.sample_fit.n_sites == 2 * 40 * 48

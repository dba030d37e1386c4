"""Every Python block of the README and the manual runs, and so does every example."""

import contextlib
import os
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[2]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if PYTHON_BLOCK.search(page.read_text(encoding="utf-8"))
]


@contextlib.contextmanager
def use_temporary_directory(source, request):
    if "datasets.path" in source:
        directory = request.getfixturevalue("data_dir")
        request.getfixturevalue("monkeypatch").setitem(
            os.environ, "AUTOMODELS_DATA_DIR", str(directory)
        )
    with contextlib.chdir(request.getfixturevalue("tmp_path")):
        yield
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs(page, request):
    blocks = PYTHON_BLOCK.findall(page.read_text(encoding="utf-8"))
    namespace = {"__name__": "__main__"}
    with use_temporary_directory("".join(blocks), request):
        for number, block in enumerate(blocks, start=1):
            exec(compile(block, f"{page.name}, block {number}", "exec"), namespace)


@pytest.mark.parametrize("script", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_draws_its_figures(script, request):
    with use_temporary_directory(script.read_text(encoding="utf-8"), request):
        runpy.run_path(str(script))["main"](quick=True)
        assert list(Path().glob("*.png"))


def test_the_readme_shows_what_its_code_prints(capsys):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    exec(PYTHON_BLOCK.search(readme)[1].partition("idata =")[0], {})
    shown = re.search(r"```text\n(.*?)```", readme, re.DOTALL)[1]
    assert capsys.readouterr().out.split() == shown.split()

import subprocess
import sys

import pytest

import automodels as am
from automodels.utils.registry import find_subclass

# Runs in a new interpreter, since a subclass of Family cannot be unregistered.
SCRIPT = """
import sys
import automodels as am
from automodels import families, graphs

families.__path__.append(f"{sys.argv[1]}/families")
graphs.__path__.append(f"{sys.argv[1]}/graphs")
path = f"{sys.argv[1]}/model.nc"
if sys.argv[2] == "save":
    am.testing.check_family(am.LoadedDie(), draws=1000)
    am.save(path, am.AutoModel(am.LoadedDie(), am.Triangle()))
else:
    model = am.load(path).model
    print(type(model.family), type(model.graph))
"""
GRAPH_MODULE = """
import numpy as np
from automodels.graphs import Neighborhood

class Triangle(Neighborhood):
    directions, n_sites = ("side",), 3

    def list_edges(self, shape):
        return [(np.arange(3), np.array([1, 2, 0]), np.ones(3))]
"""
FAMILY_MODULE = """
from automodels.families import Counts, Family, Polyhedron

class LoadedDie(Family):
    support = Counts(1, 6)
    statistic_names = ("x",)
    polyhedron = Polyhedron([[1], [6]], [None], [(-float("inf"), float("inf"))])

    def statistics(self, x):
        return [x]
"""


def test_one_new_module_defines_a_built_in_family_or_graph(tmp_path):
    for package, source in {"families": FAMILY_MODULE, "graphs": GRAPH_MODULE}.items():
        (tmp_path / package).mkdir()
        (tmp_path / package / "new.py").write_text(source)
    command = [sys.executable, "-c", SCRIPT, str(tmp_path)]
    subprocess.run([*command, "save"], check=True)
    output = subprocess.check_output([*command, "load"], text=True)
    assert "automodels.families.new.LoadedDie" in output
    assert "automodels.graphs.new.Triangle" in output


@pytest.mark.parametrize("name", ["Family", "Interval", "_OffAtomCounts", "this", "os.system"])
def test_only_public_family_classes_are_found(name):
    assert find_subclass(am.Family, name, built_in=True) is None
    assert "this" not in sys.modules


def test_a_user_class_does_not_shadow_a_built_in_one():
    _, last = (type("Exponential", (am.Exponential,), {}) for _ in range(2))
    assert find_subclass(am.Family, "Exponential", built_in=True) is am.Exponential
    assert find_subclass(am.Family, "Exponential", built_in=False) is last


def test_a_saved_graph_loads_as_the_current_definition_of_its_class(monkeypatch):
    def list_edges(self, shape):
        return []

    attributes = {"directions": (), "n_sites": 3, "list_edges": list_edges, "__module__": __name__}
    base = type("EdgelessBase", (am.Neighborhood,), attributes)
    former = type("Edgeless", (am.Neighborhood,), attributes)
    # The new definition has another base, and precedes the former one in the tree of subclasses.
    current = type("Edgeless", (base,), attributes)
    monkeypatch.setitem(globals(), "Edgeless", current)
    assert type(am.Neighborhood.from_dataset(former().to_dataset())) is current

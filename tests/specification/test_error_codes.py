"""An invalid declaration raises an error whose code and fields identify the cause."""

import pickle

import pytest

import automodels as am
from automodels.exceptions import InputError

LAYERS = {"u": am.Bernoulli(), "v": am.Bernoulli()}


@pytest.mark.parametrize(
    ("call", "code", "fields"),
    [
        (lambda: am.Lattice(boundary="wrap"), "invalid_argument", {"value": "wrap"}),
        (lambda: am.Graph([[0, 1], [2, 0]]), "invalid_graph", {"weights": (1, 2)}),
        (lambda: am.Graph([[0, 1], [1, 0]]).subgraph([0, 7]), "label_mismatch", {"extra": [7]}),
        (lambda: am.Lattice().check_shape((5,)), "shape_mismatch", {"actual": (5,)}),
        (lambda: am.MixedState(am.Gamma(), atoms=[-1]), "invalid_family", {"atoms": [-1]}),
        (lambda: am.AutoModel("normal", am.Lattice()), "invalid_type", {"name": "family"}),
        (
            lambda: am.AutoModel(am.Normal(), am.Lattice(), alpha=["a"]),
            "invalid_template",
            {"argument": "alpha", "expected": 2, "actual": 1},
        ),
        (
            lambda: am.AutoModel(LAYERS, am.Lattice(), alpha={"w": ["a"]}),
            "unknown_name",
            {"name": "w", "available": ["u", "v"]},
        ),
    ],
)
def test_error_has_a_code_and_fields_that_survive_pickling(call, code, fields):
    with pytest.raises(InputError) as caught:
        call()
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.code, str(error)) == (code, str(caught.value))
    assert {name: error.fields[name] for name in fields} == fields

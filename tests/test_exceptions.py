"""Every error has a code, and the manual lists exactly the codes of the source."""

import ast
import builtins
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import automodels as am
from automodels import exceptions

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "errors.md").read_text(encoding="utf-8")
ERROR_CLASSES = {
    name: value
    for name, value in vars(exceptions).items()
    if isinstance(value, type) and issubclass(value, am.AutoModelsError)
}


def get_name(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


@pytest.fixture(scope="module")
def modules():
    """The nodes of each module's syntax tree, by path."""
    return {
        path.relative_to(ROOT): list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        for path in sorted((ROOT / "automodels").rglob("*.py"))
    }


def find_constructors(nodes):
    """Return the error classes, and the module's subclasses and factories, with a code's index."""
    indices = dict.fromkeys(ERROR_CLASSES, 1)
    for node in nodes:
        if isinstance(node, ast.ClassDef) and indices.keys() & map(get_name, node.bases):
            indices[node.name] = 1
        elif isinstance(node, ast.FunctionDef) and get_name(node.returns) in ERROR_CLASSES:
            names = [argument.arg for argument in node.args.args]
            if "code" in names:
                indices[node.name] = names.index("code")
    return indices


@pytest.fixture(scope="module")
def code_arguments(modules):
    """The location of each construction of an error, with its argument `code` or None."""
    arguments = []
    for path, nodes in modules.items():
        indices = find_constructors(nodes)
        for node in nodes:
            if isinstance(node, ast.Call) and (name := get_name(node.func)) in indices:
                keywords = [keyword.value for keyword in node.keywords if keyword.arg == "code"]
                code = next(iter(node.args[indices[name] :] or keywords), None)
                arguments.append((f"{path}:{node.lineno}", code))
    return arguments


def test_every_code_is_a_literal_or_is_forwarded(code_arguments):
    invalid = [
        location
        for location, code in code_arguments
        if not (isinstance(code, ast.Constant) and code.value) and get_name(code) != "code"
    ]
    assert not invalid


def test_the_manual_lists_each_raised_code_once_and_no_other(code_arguments):
    raised = {code.value for _, code in code_arguments if isinstance(code, ast.Constant)}
    first_cells = re.findall(r"^\|(.*?)\|", PAGE.partition("## Codes")[2], re.MULTILINE)
    listed = re.findall(r"`(\w+)`", "".join(first_cells))
    assert not raised - set(listed), "raised, but not listed"
    assert not set(listed) - raised, "listed, but not raised"
    assert len(listed) == len(raised)


def test_no_plain_value_error_is_raised(modules):
    locations = [
        f"{path}:{node.lineno}"
        for path, nodes in modules.items()
        for node in nodes
        if (isinstance(node, ast.Call) and get_name(node.func) == "ValueError")
        or (isinstance(node, ast.Raise) and get_name(node.exc) == "ValueError")
    ]
    assert not locations


@pytest.mark.parametrize("name", sorted(ERROR_CLASSES.keys() - {"AutoModelsError"}))
def test_each_class_is_public_and_has_its_documented_base(name):
    base = re.search(rf"^\| `am\.{name}` \| `(\w+)`", PAGE, re.MULTILINE)[1]
    assert getattr(am, name).__bases__ == (am.AutoModelsError, getattr(builtins, base))
    assert f"::: automodels.{name}\n" in (ROOT / "docs" / "api.md").read_text(encoding="utf-8")


def test_an_error_keeps_its_code_and_fields_between_processes():
    with pytest.raises(am.EstimateError) as raised:
        am.autologistic().fit(np.zeros((8, 8)))
    restored = pickle.loads(pickle.dumps(raised.value))
    assert (restored.code, restored.fields["value"]) == ("constant_statistic", 0)
    assert str(restored) == str(raised.value)

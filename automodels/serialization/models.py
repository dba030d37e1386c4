"""A model as its declaration in JSON and its graph as a Dataset."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from automodels.exceptions import InputError
from automodels.families import Family
from automodels.graphs import Neighborhood
from automodels.model import AutoModel
from automodels.utils.registry import find_subclass, is_built_in


def encode_model(model: AutoModel) -> tuple[str, xr.Dataset]:
    """Return the declaration without its graph, and the graph."""
    arguments = model.declaration.to_arguments()
    graph = arguments.pop("graph")
    return json.dumps(_encode_argument(arguments)), graph.to_dataset()


def decode_model(declaration: str, graph: xr.Dataset) -> AutoModel:
    """Invert `encode_model`."""
    return AutoModel(
        graph=Neighborhood.from_dataset(graph), **_decode_argument(json.loads(declaration))
    )


def _encode_argument(value: Any) -> Any:
    if isinstance(value, Family):
        kind = type(value)
        arguments = _encode_argument(value.arguments)
        return {"family": kind.__name__, "built_in": is_built_in(kind), "arguments": arguments}
    if isinstance(value, Mapping):
        return {
            "items": [
                [_encode_argument(key), _encode_argument(item)] for key, item in value.items()
            ]
        }
    if isinstance(value, list | tuple | np.ndarray):
        return [_encode_argument(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode_argument(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_decode_argument(item) for item in value)
    if not isinstance(value, dict):
        return value
    if "items" in value:
        return {_decode_argument(key): _decode_argument(item) for key, item in value["items"]}
    if (family_class := find_subclass(Family, value["family"], value["built_in"])) is None:
        message = f"the file uses the family {value['family']!r}; define or import it first"
        raise InputError(message, "invalid_family", name=value["family"])
    return family_class(**_decode_argument(value["arguments"]))

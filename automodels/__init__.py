"""Besag auto-models: declare a conditional law and a graph, then simulate, fit and sample."""

from typing import Any

import lazy_loader

__version__ = "0.1.0"

# The public names are listed in __init__.pyi and load on first use, which keeps the import quick.
_get_declared_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    # A new module of families/ or graphs/ needs no line in the stub.
    if name not in __all__ and name[:1].isupper():
        from automodels.utils.registry import list_built_in_classes

        for base in map(_get_declared_attribute, ("Family", "Neighborhood")):
            if subclass := list_built_in_classes(base).get(name):
                return subclass
    return _get_declared_attribute(name)

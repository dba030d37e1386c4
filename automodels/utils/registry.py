"""Lookup of families and graph types by name, so that a new module needs no registration."""

import importlib
import pkgutil
import sys
from collections.abc import Iterator


def is_built_in(subclass: type) -> bool:
    """Return whether this library defines the class."""
    return subclass.__module__.startswith("automodels.")


def list_subclasses[T](base: type[T]) -> list[type[T]]:
    """Import every module of the package of `base`, and return all of its subclasses.

    Of two classes with one name, the later in the list takes precedence: a user's class follows
    the built-in ones, and one that a notebook has defined again follows its former definitions.
    """
    package = importlib.import_module(base.__module__.rpartition(".")[0])
    for module in pkgutil.iter_modules(package.__path__):
        if not module.name.startswith("_"):
            importlib.import_module(f"{package.__name__}.{module.name}")
    return sorted(_iter_subclasses(base), key=lambda cls: (not is_built_in(cls), _is_current(cls)))


def list_built_in_classes[T](base: type[T]) -> dict[str, type[T]]:
    """Return the public subclasses of `base` that this library defines, by name."""
    return {
        subclass.__name__: subclass
        for subclass in list_subclasses(base)
        if is_built_in(subclass) and not subclass.__name__.startswith("_")
    }


def find_subclass[T](base: type[T], name: str, built_in: bool) -> type[T] | None:
    """Return the built-in or user-defined subclass of `base` called `name`, or None.

    `name` is only compared and never imported, so it may come from an untrusted file.
    """
    if built_in:
        return list_built_in_classes(base).get(name)
    return {cls.__name__: cls for cls in list_subclasses(base) if not is_built_in(cls)}.get(name)


def _is_current(subclass: type) -> bool:
    """Return whether the name of the class, in its module, still refers to it."""
    return getattr(sys.modules.get(subclass.__module__), subclass.__name__, None) is subclass


def _iter_subclasses[T](base: type[T]) -> Iterator[type[T]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _iter_subclasses(subclass)

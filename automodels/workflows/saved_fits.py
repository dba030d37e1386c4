"""The options ``save`` and ``load``, by which one workflow reuses the fit of another."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import h5py

import automodels as am
from automodels.exceptions import Argument, InputError
from automodels.files.writers import stage_files
from automodels.results import Fit
from automodels.utils.reporter import log_info


def is_saved_fit(file: Any) -> bool:
    """Return whether ``file`` is the path of a file from ``am.save``."""
    if not isinstance(file, str | PathLike) or not h5py.is_hdf5(file):
        return False
    with h5py.File(file) as root:
        return isinstance(root.get("automodels"), h5py.Group)


def load_fit(path: str | Path) -> Fit:
    """Return the single fit in a file from ``am.save``."""
    if (fit := am.load(path).fit) is None:
        raise InputError(f"{path} contains a model, but no fit", "invalid_file", path=path)
    if fit.model_data.declaration.has_named_layers:
        message = f"the model in {path} has several layers, but a workflow writes one variable"
        raise InputError(message, "unsupported_model", ["use the methods of am.load(path).fit"])
    log_info(f"Loaded a fit by {fit.method}.")
    return fit


@contextmanager
def stage_fit(
    save: str | Path | None, input_paths: Iterable[Path], output_paths: Iterable[Path]
) -> Iterator[Callable[[Fit], None]]:
    """Yield a function that saves a fit, which appears at ``save`` if the workflow succeeds."""
    if save is None:
        yield lambda fit: None
        return
    path = Path(save)
    if path.resolve() in [other.resolve() for other in (*input_paths, *output_paths)]:
        message = t"{Argument('save', save)} is invalid: it is an input or another output"
        raise InputError(message, "invalid_output")
    with stage_files(path.parent, [path.name], input_paths) as staging_path:
        yield lambda fit: am.save(staging_path / path.name, fit.model, fit)
    log_info(f"Saved the generator in {path}.")

"""The fit that fills, predicts or forecasts a file: a generator, a named model or a saved fit."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import xarray as xr

from automodels.exceptions import Argument, InputError
from automodels.files.sources import Source, open_source
from automodels.files.writers import make_output_error, stage_files
from automodels.generators.selection import UNSTABLE_MESSAGE
from automodels.model import AutoModel
from automodels.presets.selection import ModelOptions, SelectedModel
from automodels.report.data import FieldIndices, fit_source_generator
from automodels.results import Fit
from automodels.utils.arguments import reject_arguments
from automodels.utils.reporter import track_progress
from automodels.workflows.options import (
    apply_step_option,
    list_input_paths,
    pop_model_options,
    select_source_model,
)
from automodels.workflows.saved_fits import load_fit, stage_fit

_MAX_FITTED_SIZE = 1 << 20


class Predictor:
    """A source, and the fits to it that the options ask for.

    Attributes
    ----------
    fit
        The saved fit, or the generator once `find_fit` has fitted it.
    requires_generator
        Whether too little data for a generator is an error, instead of selecting a named model.
    """

    def __init__(
        self,
        source: Source,
        options: ModelOptions,
        fit: Fit | None = None,
        requires_generator: bool = False,
    ) -> None:
        if options.family is None and fit is None:
            _reject_labels_and_directions(source.data)
        source.load_if_small()
        self.source, self.data, self.options = source, source.data, options
        self.fit, self.requires_generator = fit, requires_generator
        self.time_dim = source.time_dim
        if self.time_dim:
            # Without labels, the times of a subsample would count as consecutive.
            self.data = self.data.assign_coords({self.time_dim: self.data[self.time_dim]})
        self.time_count = self.data.sizes.get(self.time_dim, 1)

    def find_fit(self, temporal: bool, *, is_simulated: bool = False) -> Fit | None:
        """Return the saved fit or the generator, or None if a named model is to be fitted.

        At scattered sites, a result depends on the generator's draws only if ``is_simulated``.
        """
        if self.fit is None and not self.options.get_named_options():
            try:
                with warnings.catch_warnings():
                    if self.source.graph is not None and not is_simulated:
                        warnings.filterwarnings("ignore", re.escape(UNSTABLE_MESSAGE))
                    self.fit = fit_source_generator(self.source, temporal, self.options.formula)
            except InputError as error:
                if error.code != "insufficient_data" or self.requires_generator:
                    raise
                self.source.log_choice(t"A named model is used, since {error.message}.")
        return self.fit

    def get_covariates(self, fit: Fit | None = None) -> xr.Dataset | None:
        """Return the source's covariates for a named model, or those that ``fit`` uses."""
        if fit is None or fit is not self.fit:
            return self.source.get_covariates(self.options.formula)
        used = fit.model_data.covariates.source.variables if fit.model_data.covariates else ()
        covariates: Any = self.source.get_covariates("1")
        names = [name for name in covariates if name in used]
        return covariates[names] if names else None

    @property
    def selected(self) -> SelectedModel:
        """The named model."""
        return self._selection[0]

    def fit_model(self, model: AutoModel) -> Fit:
        """Fit ``model`` to the data, or to a subsample of its fields if it is large."""
        # A bin may be empty at the sites with a complete neighborhood, which needs the priors.
        priors: dict | None = {} if self.selected.family == "binned-rainfall" else None
        indices, covariates = self._selection[1], self.get_covariates()
        with track_progress("Fitting"), apply_step_option(self.options):
            sample, outside = self.data.isel(indices), self.source.outside
            fit = model.fit(sample, priors=priors, covariates=covariates, outside=outside)
        self.source.log_choice(
            f"{len(fit.vector)} parameters were fitted to {int(fit.n_sites):,} sites"
            + (" in a sample of the fields." if indices else ".")
        )
        return fit

    @cached_property
    def _selection(self) -> tuple[SelectedModel, FieldIndices]:
        return select_source_model(
            self.source, self.options, for_prediction=True, max_size=_MAX_FITTED_SIZE
        )


@contextmanager
def open_predictor(
    file: str | Path, out: str | Path, options: dict[str, Any], *other_inputs: Any
) -> Iterator[tuple[Predictor, Path]]:
    """Validate the outputs, read ``file``, and yield its predictor and the staged ``out``."""
    out, model_options = Path(out), pop_model_options(options)
    load, save = options.pop("load", None), options.pop("save", None)
    if out.suffix.lower() != ".nc":
        raise make_output_error(f"it is {out}, expected a file ending in .nc")
    if named := model_options.get_named_options():
        reason = t"{Argument(next(iter(named)))} selects a named model"
        reject_arguments(reason, load=load, save=save)
    if load is not None:
        previous, formula = model_options.previous or None, model_options.formula
        reject_arguments("the fit was saved", previous=previous, formula=formula, save=save)
    input_paths = list_input_paths(file, options, load, *other_inputs)
    with (
        stage_files(out.parent, [out.name], input_paths) as staging_path,
        stage_fit(save, input_paths, [out]) as save_fit,
    ):
        fit = None if load is None else load_fit(load)
        source = open_source(file, video=False, **options)
        predictor = Predictor(source, model_options, fit, requires_generator=save is not None)
        yield predictor, staging_path / out.name
        if save is not None:
            save_fit(predictor.fit or fit_source_generator(source, None, model_options.formula))


def _reject_labels_and_directions(data: xr.DataArray) -> None:
    if len(str(data.attrs.get("flag_meanings", "")).split()) > 2:
        cause, family = "has flag_meanings, so its values are labels", "am.Categorical"
    elif re.search(r"_(from|to)_direction", str(data.attrs.get("standard_name", ""))):
        cause, family = "has the standard_name of a direction", "a circular family"
    else:
        return
    raise InputError(
        f"{data.name} {cause}, which the default model would average",
        "not_a_magnitude",
        [
            f"fit an AutoModel with {family} in Python",
            t"or set {Argument('family')} to treat the values as magnitudes",
        ],
    )

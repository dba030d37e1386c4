"""`Fit`: labelled views of the estimates, with methods that delegate to prediction."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from automodels.checks.check import Check, check_fit
from automodels.estimation import summary
from automodels.prediction import imputation
from automodels.prediction.fitted import FittedModel, simulate_fit
from automodels.prediction.missing_sampler import SamplingOptions
from automodels.prediction.predict import DEFAULT_DRAWS, predict_sites
from automodels.prediction.simulate import Fields
from automodels.specification.interaction_signs import classify_interactions
from automodels.specification.parameters import VECTOR_DIM

_MAX_PRINTED_ROWS = 60


class Fit(FittedModel):
    """Estimates with their uncertainty; made by ``AutoModel.fit``.

    With ``by=`` or ``blocks=`` every result has those batch dimensions, and a field or block
    without an estimate has NaN and has an entry in ``reason``.

    Attributes
    ----------
    model
        The ``AutoModel`` that was fitted.
    method
        The name of the estimator.
    vector
        The estimates of a single fit as one array, in the order of ``summary``.
    """

    @property
    def params(self) -> xr.Dataset:
        """The estimates."""
        return self._label_parameters(self.estimates.vectors)

    @cached_property
    def stderr(self) -> xr.Dataset:
        """Standard errors; NaN for the parameters of an active constraint."""
        return self._label_parameters(
            summary.compute_standard_errors(self.model_data, self.estimates)
        )

    @cached_property
    def covariance(self) -> xr.DataArray:
        """The covariance of the estimates, along ``parameter`` and ``other_parameter``."""
        labels = list(self.model_data.structure.parameters.labels)
        pair = {VECTOR_DIM: labels, f"other_{VECTOR_DIM}": labels}
        return self._label_groups(summary.compute_covariance(self.model_data, self.estimates), pair)

    @property
    def reason(self) -> xr.DataArray:
        """Why a field or block has no estimate; the empty string where it has one."""
        return self._label_groups(self.estimates.reasons.astype(str))

    @property
    def edge(self) -> xr.DataArray:
        """The constraints of the admissible set that are active at the estimate, or ``""``."""
        return self._label_groups(
            summary.format_active_constraints(self.model_data, self.estimates)
        )

    @property
    def n_sites(self) -> xr.DataArray:
        """The number of conditionals that entered the fit."""
        return self._label_groups(self.estimates.site_counts)

    @property
    def covariates(self) -> xr.Dataset | None:
        """The variables that the formulas use, including those that a generator derived.

        Pass them to the methods of ``model``, as in ``fit.model.sample(data, covariates=...)``.
        """
        if (covariates := self.model_data.covariates) is None:
            return None
        return self.model_data.dimensions.input_order.restore_labels(
            covariates.source.copy(deep=True)
        )

    @property
    def log_likelihood(self) -> xr.DataArray:
        """The exact log-likelihood at the estimate, if a closed form or quadrature gave it."""
        return self._label_groups(self.estimates.log_likelihood)

    @property
    def monte_carlo_error(self) -> xr.Dataset:
        """The standard deviation of the estimates over seeds, which ``stderr`` includes."""
        return self._label_parameters(self.estimates.monte_carlo_error)

    def summary(self, ci_prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the estimates with standard errors and intervals.

        The intervals stay within the admissible set and cover competing maxima.

        Parameters
        ----------
        ci_prob
            The probability that an interval covers.

        Returns
        -------
        DataFrame
            Columns ``estimate``, ``stderr``, ``lower`` and ``upper``, with ArviZ's row labels. A
            column ``note`` says where there is no estimate, or one on the set's boundary.
        """
        return summary.build_summary(self.model_data, self.groups, self.estimates, ci_prob)

    def interactions(self) -> dict[str, str]:
        """Classify each interaction as cooperative, competitive, mixed or none."""
        return classify_interactions(self.model_data.structure, self.vector)

    def simulate(
        self,
        shape: Sequence[int] | None = None,
        *,
        draws: int | None = None,
        sweeps: int | None = None,
        init: Any = "random",
        covariates: Any = None,
        steps: int | None = None,
        times: Any = None,
        random_seed: Any = None,
    ) -> Fields:
        """Draw fields from the fitted model, by default on the sites of the data.

        The parameters are those of ``AutoModel.simulate``. A fit with ``by=`` or ``blocks=`` gives
        fields for each of its estimates, each with its own covariates and mask; they are NaN where
        there is no estimate or a degenerate one. New covariates for blocks have a block's shape.
        ``times`` gives the dates to simulate, in place of ``steps``.

        Raises
        ------
        DegeneracyError
            If ``sweeps`` is None and the fields are grossly unlike the data of the fit.
        ConvergenceError
            If ``sweeps`` is None and convergence could not be shown, or the estimate lies
            where no joint distribution exists.
        """
        return simulate_fit(
            self,
            shape,
            draws=draws,
            sweeps=sweeps,
            init=init,
            covariates=covariates,
            steps=steps,
            times=times,
            random_seed=random_seed,
        )

    def predict(
        self,
        data: Any = None,
        *,
        covariates: Any = None,
        coordinates: Any = None,
        quantiles: Sequence[float] | None = None,
        draws: int = DEFAULT_DRAWS,
        sweeps: int | None = None,
        random_seed: Any = None,
    ) -> xr.Dataset:
        """Return the distribution of each site given all other observed sites, at the estimates.

        A site's own value is never used, so this also serves as leave-one-out prediction. Nor
        does an undirected model with a previous field use later times here; an ordered one does.

        Parameters
        ----------
        data, covariates
            By default, those of the fit.
        coordinates
            Predict at these new sites instead: a DataFrame or Dataset with their positions and
            covariates, or a Dataset with the axes of a grid. It needs a fit of ``fit_generator``
            to scattered sites.
        quantiles
            The probabilities of the quantiles to return; by default 0.05, 0.5 and 0.95.
        draws, sweeps, random_seed
            For the simulations that average over unobserved neighbours. Elsewhere the result is
            exact.

        Returns
        -------
        Dataset
            ``probability_zero``, ``mean`` and ``quantiles`` at each site. For angles these are
            circular, and ``resultant_length`` is added. Labels have ``probability`` along
            ``category`` and ``mode`` instead of the mean and quantiles. With several families all
            have a dimension ``layer``.
        """
        options = SamplingOptions.from_arguments(draws, sweeps, random_seed)
        return predict_sites(self, data, covariates, coordinates, quantiles, options)

    def fill(
        self,
        data: Any = None,
        *,
        statistic: Literal["matched", "median", "mean"] | None = None,
        depth: int = imputation.DEFAULT_DEPTH,
        draws: int = imputation.DEFAULT_DRAWS,
        covariates: Any = None,
        sweeps: int | None = None,
        random_seed: Any = None,
    ) -> Fields:
        """Return the data with a point estimate for each missing value.

        An ordered model summarizes draws like those of ``impute``. For an undirected one each draw
        starts from the nearest observed values and takes a few Gibbs sweeps, so that even a large
        missing region follows the data around it.
        Only a few fields are simulated at a time, so a series may be of any length.

        Parameters
        ----------
        data, covariates
            By default, those of the fit.
        statistic
            ``"matched"``, the default of an ordered model and only for it, is the mean mapped to
            the histogram of the draws; it keeps totals, non-zero counts and extremes. The
            ``"median"``, otherwise the default, minimises the absolute error. The ``"mean"`` keeps
            totals, but is seldom 0. Angles get circular ones, and labels the most probable label.
        depth
            Missing sites more steps than this from every observed site, through neighbours in
            space or time, stay NaN with a warning. An ordered model fills every site.
        draws, sweeps, random_seed
            For the simulations that the statistic is taken over. By default there are 6 sweeps,
            or with a previous field or an ordered graph as many as are needed to converge.
        """
        options = SamplingOptions.from_arguments(draws, sweeps, random_seed)
        return imputation.fill_missing(self, data, covariates, statistic, depth, options)

    def impute(
        self,
        data: Any = None,
        *,
        draws: int = 100,
        posterior: Any = None,
        covariates: Any = None,
        sweeps: int | None = None,
        random_seed: Any = None,
    ) -> Fields:
        """Sample the missing values given all observed sites, at earlier and later times.

        Parameters
        ----------
        data, covariates
            By default, those of the fit.
        draws
            The number of completed copies, along a dimension ``draw``.
        posterior
            A result of ``sample``. Each copy then uses its own draw of the parameters.
        sweeps, random_seed
            As for ``AutoModel.simulate``.

        Raises
        ------
        DegeneracyError
            If ``sweeps`` is None and draws in a large missing region are grossly unlike the data.
        """
        options = SamplingOptions.from_arguments(draws, sweeps, random_seed)
        return imputation.impute_missing(self, data, covariates, posterior, options)

    def forecast(
        self,
        steps: int = 1,
        *,
        data: Any = None,
        draws: int = 100,
        posterior: Any = None,
        covariates: Any = None,
        sweeps: int | None = None,
        random_seed: Any = None,
    ) -> Fields:
        """Simulate the ``steps`` times after the data's last, for a model with a previous field.

        ``covariates`` must cover those times if they vary in time, and the data's too if ``data``
        is new. The other parameters are those of ``impute``.

        Raises
        ------
        DegeneracyError
            If the forecast leaves the range of the observed fields, and the fit errs in that
            direction on its own data. The message gives the number of steps that stay in range.
        """
        options = SamplingOptions.from_arguments(draws, sweeps, random_seed)
        return imputation.forecast_fields(self, steps, data, covariates, posterior, options)

    def check(
        self, *, simulate: bool = True, sweeps: int | None = None, random_seed: Any = None
    ) -> Check:
        """Test the conditionals, and compare summaries of simulated fields with the data.

        Of data with more than two million sites, a sample of the fields is used.

        Parameters
        ----------
        simulate
            Whether to simulate fields, which takes most of the time.
        sweeps, random_seed
            As for ``AutoModel.simulate``.
        """
        return check_fit(self, simulate=simulate, sweeps=sweeps, random_seed=random_seed)

    def __repr__(self) -> str:
        heading = f"Fit by {self.method} to {self.estimates.site_counts.sum():,} sites"
        if failure_count := np.count_nonzero(~self.estimates.is_fitted):
            heading += f"; {failure_count} of {self.groups.size} have no estimate"
        structure = self.model_data.structure
        if structure.graph.is_ordered and structure.parameters.size > _MAX_PRINTED_ROWS:
            heading += "\nThe estimates of each name; summary() lists all, with intervals:"
            table = self._describe_estimates()
        else:
            table = self.summary()
        text = table.to_string(max_rows=_MAX_PRINTED_ROWS, float_format="{:.4g}".format)
        return f"{heading}\n{text}"

    def _describe_estimates(self) -> pd.DataFrame:
        rows = {name: pd.Series(array.values.ravel()) for name, array in self.params.items()}
        statistics = ["count", "min", "median", "max"]
        return pd.DataFrame({name: row.agg(statistics) for name, row in rows.items()}).T

    def _label_parameters(self, vectors: np.ndarray) -> xr.Dataset:
        groups, parameters = self.groups, self.model_data.structure.parameters
        shaped = vectors.reshape(*groups.shape, -1).copy()
        return parameters.to_dataset(shaped, groups.dims, groups.coords)

    def _label_groups(self, values: np.ndarray, axes: dict[str, Any] | None = None) -> xr.DataArray:
        groups, axes = self.groups, axes or {}
        shaped = values.reshape(groups.shape + values.shape[1:]).copy()
        return xr.DataArray(shaped, {**groups.coords, **axes}, (*groups.dims, *axes))

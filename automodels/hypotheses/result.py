"""The result of a hypothesis test."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from automodels.utils.number_formatting import format_against

SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class HypothesisTest:
    """The result of a hypothesis test, which prints as a summary.

    For a fit with ``by=`` or ``blocks=``, `statistic`, `denominator_df` and `pvalue` are
    DataArrays, with NaN where there is no estimate.

    Attributes
    ----------
    null
        A description of the null hypothesis.
    statistic, df
        In large samples the statistic is chi-square with `df` degrees of freedom.
    denominator_df, pvalue
        The p-value comes from an F distribution instead, since the variance is estimated.
    effect
        The departure of the estimates from the hypothesis, in the parameters' units.
    fit
        The fit that was tested: that of each block for stationarity, and both for equality.
    notes
        Caveats about this result.
    """

    null: str
    statistic: Any
    df: int
    denominator_df: Any
    pvalue: Any
    effect: pd.DataFrame
    fit: Any
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        if isinstance(self.pvalue, xr.DataArray):
            total = int(self.pvalue.count())
            rejected = int((self.pvalue < SIGNIFICANCE_LEVEL).sum())
            summary = f"Rejected at the 5% level in {rejected} of the {total} fits tested."
        else:
            text = format_against(self.pvalue, SIGNIFICANCE_LEVEL)
            pvalue = f"p = {text}" if self.pvalue > 1e-15 else "p < 1e-15"
            decision = "Rejected" if self.pvalue < SIGNIFICANCE_LEVEL else "Not rejected"
            summary = (
                f"{decision} at the 5% level: {pvalue} "
                f"(statistic {self.statistic:.4g}, F distribution with {self.df} and "
                f"{self.denominator_df:.3g} degrees of freedom)."
            )
        table = self.effect.to_string(max_rows=40, float_format="{:.4g}".format)
        return "\n".join([f"Hypothesis: {self.null}.", summary, table, *self.notes])

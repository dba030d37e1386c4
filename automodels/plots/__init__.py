"""Plots of fields and fits. Each function draws on ``ax=`` or new axes, and returns the axes."""

from automodels.plots.estimates import blocks, interaction, over_time
from automodels.plots.fields import field, residuals
from automodels.plots.histograms import histogram

__all__ = ["blocks", "field", "histogram", "interaction", "over_time", "residuals"]

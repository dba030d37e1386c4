import re

import numpy as np
import xarray as xr

from automodels.files.sources import Source
from automodels.report.data import ReportData

NUMBER = r"(-?\d+(?:\.\d+)?(?:e-?\d+)?)"


def find_numbers(pattern, text):
    """Return the numbers of ``text`` at each # of ``pattern``."""
    return list(map(float, re.search(pattern.replace("#", NUMBER), text).groups()))


def make_report(model, data, family="positive-gaussian"):
    """Return a report whose posterior is the asymptotic normal distribution of the estimate."""
    fit = model.fit(data)
    draws = np.random.default_rng(0).multivariate_normal(fit.vector, fit.covariance, (2, 400))
    posterior = fit.model_data.structure.parameters.to_dataset(draws, ("chain", "draw"))
    source = Source(data, graph=None if model.graph.is_grid else model.graph)
    return ReportData(
        source, family, fit, posterior=xr.DataTree.from_dict({"posterior": posterior})
    )

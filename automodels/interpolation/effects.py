"""The long-term mean of each site, corrected for the fields in which it was observed."""

import numpy as np

_ITERATIONS = 10


def estimate_site_means(values: np.ndarray, is_multiplicative: bool = False) -> np.ndarray:
    """Fit `values` (fields, sites) by a field's effect plus, or times, a site's; return the latter.

    The iteration starts from field effects that are neutral, and stopping early shrinks them. Two
    records are thus compared in their common fields if those are many, and by their plain means if
    they are few. A site without values gets NaN.
    """
    is_observed, values = 1.0 - np.isnan(values), np.nan_to_num(values)
    site_totals, field_totals = values.sum(axis=0), values.sum(axis=1)
    site_counts, field_counts = is_observed.sum(axis=0), is_observed.sum(axis=1)
    means = _divide_totals(site_totals, site_counts)
    for _ in range(_ITERATIONS):
        if is_multiplicative:
            effects = _divide_totals(field_totals, is_observed @ means)
            means = _divide_totals(site_totals, effects @ is_observed)
        else:
            effects = _divide_totals(field_totals - is_observed @ means, field_counts)
            means = _divide_totals(site_totals - effects @ is_observed, site_counts)
    return np.where(site_counts > 0, means, np.nan)


def _divide_totals(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return totals / np.where(weights > 0, weights, np.inf)

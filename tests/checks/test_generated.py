import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import ndimage

import automodels as am
from automodels.checks.generated import compare_generated


def test_summaries_of_maps_agree_with_numpy_and_detect_missing_correlation():
    rng = np.random.default_rng(0)
    maps = ndimage.gaussian_filter(rng.normal(size=(3, 40, 50)), (0, 1, 3)).clip(0)
    maps[rng.random(maps.shape) < 0.1] = np.nan
    model = am.AutoModel(am.Hurdle(am.HalfNormal()), am.MultiscaleLattice(1), beta=0)
    comparison = compare_generated(model.fit(maps), rng)
    observed, roots = comparison.table["data"], np.cbrt(maps)
    pairs = pd.DataFrame({"left": roots[..., :-4].ravel(), "right": roots[..., 4:].ravel()})
    assert observed["root correlation[4 across]"] == pytest.approx(pairs.corr().iloc[0, 1])
    assert observed["share of zeros"] == pytest.approx((maps == 0).sum() / (maps >= 0).sum())
    assert observed["99% magnitude"] == pytest.approx(np.quantile(maps[maps > 0], 0.99))
    assert comparison.misfits["share of zeros"] < 1 < comparison.misfits["correlation[horizontal]"]
    assert not comparison.is_close


def test_summaries_of_a_series_agree_with_numpy():
    rng = np.random.default_rng(0)
    values = ndimage.gaussian_filter(rng.normal(size=(300, 3)), 1) + 280
    data = xr.DataArray(
        values, {"x": ("site", [0, 1, 3]), "y": ("site", [0, 0, 0])}, ("time", "site")
    )
    comparison = compare_generated(am.fit_generator(data, temporal=True, quiet=True), rng)
    observed, roots = comparison.table["data"], np.cbrt(values)
    for name, (first, second) in {
        "nearest site": (roots, roots[:, [1, 0, 1]]),
        "2 steps later": (roots[2:], roots[:-2]),
    }.items():
        expected = np.corrcoef(first.ravel(), second.ravel())[0, 1]
        assert observed[f"root correlation[{name}]"] == pytest.approx(expected)
    assert comparison.table["tolerance"]["median"] < values.std()

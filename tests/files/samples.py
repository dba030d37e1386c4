"""Text tables and arrays that several test modules share."""

import numpy as np
import pandas as pd
import xarray as xr

YIELDS = np.arange(12).reshape(3, 4) * 1.25 + 0.5
ROWS = [f"{x + 1},{y + 1},{YIELDS[y, x]}" for y, x in np.ndindex(3, 4)]
HEADER = "col,row,yield\n"
BODY = "\n".join(ROWS) + "\n"
PLAIN = HEADER + BODY
STATIONS = "name,lat,lon,height\nB,60,11,20\n007,60,10,10\nC,60,13,30\n"
WIDE = "date,007,B,C\n2020-01-02,0,1.5,\n2020-01-01,2,0,3\n"
PATH_GAL = "3\n10 1\n30\n30 2\n10 20\n20 1\n30\n"
RAIN = np.arange(24.0).reshape(2, 3, 4) / 4
COORDS = {"time": pd.date_range("2020", periods=2), "lat": [5.0, 4, 3], "lon": [1.0, 2, 3, 4]}
PACKED = {"dtype": "int16", "scale_factor": 0.25, "_FillValue": -32768}


def replace_cell(text):
    return PLAIN.replace(",1.75", f",{text}")


def make_rain(value):
    rain = xr.DataArray(RAIN.copy(), COORDS, name="rain")
    rain[0, 1, 2] = value
    return rain

"""Reading users' files into arrays that are ready to fit, and writing results."""

from automodels.files.base import SpatialData
from automodels.files.reader import read_data

__all__ = ["SpatialData", "read_data"]

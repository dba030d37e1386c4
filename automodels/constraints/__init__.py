"""The parameters for which a model has a joint distribution."""

from automodels.constraints.admissible_set import AdmissibleSet

__all__ = ["AdmissibleSet"]

"""The energy and the pseudo-likelihood of data as PyTensor expressions."""

from automodels.symbolic import trigamma  # noqa: F401

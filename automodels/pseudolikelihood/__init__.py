"""The log pseudo-likelihood and its derivatives, from tabulated or per-site rows."""

"""The user's arrays and covariates: validated, put in a canonical order, and read in chunks."""

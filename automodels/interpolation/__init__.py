"""Prediction and imputation at scattered sites, from the sites that are observed."""

"""Goodness-of-fit checks."""

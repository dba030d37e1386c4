"""Hypothesis tests and model comparison."""

"""Simulation, prediction, imputation and forecasts at given parameters."""

"""Batched Newton maximisation within the admissible set."""

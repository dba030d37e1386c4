"""Helpers that depend on no model: validation, linear algebra, threads and the kernel cache."""

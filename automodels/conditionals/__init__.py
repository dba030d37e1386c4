"""Natural parameters, log conditionals and the energy, in NumPy."""

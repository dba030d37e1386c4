"""The exact likelihood: closed form, quadrature or Monte Carlo."""

"""Point estimates, their covariance and their intervals."""

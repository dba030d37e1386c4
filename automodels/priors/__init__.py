"""User-specified and default priors."""

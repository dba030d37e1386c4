"""The sandwich estimate of the score variance."""

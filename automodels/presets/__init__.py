"""Named models, which are only declarations, and the selection of one from data."""

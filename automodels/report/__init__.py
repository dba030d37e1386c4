"""The report on a fit: its diagnostics, its HTML page and its JSON summary."""

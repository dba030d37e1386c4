"""Runs the command line for ``python -m automodels``."""

from automodels.cli import main

if __name__ == "__main__":
    main()

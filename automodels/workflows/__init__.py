"""One function for each command of the command line, from an input file to output files.

Every function takes the command's options as keywords, and sends its messages to the active
``Reporter``. Outputs are validated before the input is read, and are replaced only on success.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

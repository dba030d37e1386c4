"""Synthesis, recognition and segmentation of motion textures."""

import lazy_loader

# Names load on first use, so only the classifier needs scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

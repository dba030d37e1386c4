from .classifier import TextureClassifier as TextureClassifier
from .divergences import divergence as divergence
from .segmentation import segment as segment
from .synthesis import Synthesis as Synthesis
from .synthesis import synthesize as synthesize

"""Video decoding, and motion maps from pairs of frames."""

from automodels.motion.measures import camera_motion, normal_flow, optical_flow, residual_flow
from automodels.motion.settings import shared_settings
from automodels.motion.synthetic import synthetic_scene
from automodels.motion.video import read_video

__all__ = [
    "camera_motion",
    "normal_flow",
    "optical_flow",
    "read_video",
    "residual_flow",
    "shared_settings",
    "synthetic_scene",
]

"""Comparison of the units and motion settings that two arrays record in their ``attrs``."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from automodels.exceptions import InputError

type Attrs = Mapping[Any, Any]

_SHARED_SETTINGS_HINT = "measure both with **am.motion.shared_settings([first_clip, second_clip])"
_HINT_BY_ATTRIBUTE = {
    "measure": "measure both with the same function of am.motion",
    "units": "convert the values of one, and update its attrs['units']",
    "threshold": _SHARED_SETTINGS_HINT,
    "eta": _SHARED_SETTINGS_HINT,
    "threshold_mode": _SHARED_SETTINGS_HINT,
}
# Different files may need different values of these arguments, such as a scale that equalizes their
# resolutions. Each has the attribute that records its effect, and the error hint.
_PER_SOURCE_SETTINGS = {
    "scale": ("scale", "read both with the same scale="),
    "stride": ("frame_interval", "read both with the same stride="),
    "deinterlace_setting": ("deinterlaced", "read both with the same deinterlace="),
    "camera_setting": ("camera", "measure both with the same camera="),
}


def check_same_settings(first: Attrs, second: Attrs) -> None:
    """Raise a ValueError if two arrays differ in units, or in an argument that changes values.

    Properties of a clip, such as its frame rate or its detected camera motion, may differ.
    """
    hint_by_attribute = dict(_HINT_BY_ATTRIBUTE)
    if not _is_different("source", first, second):
        for name, (effect, hint) in _PER_SOURCE_SETTINGS.items():
            if _is_different(effect, first, second):
                hint_by_attribute[name] = hint
    if "source" in first and first["source"] == second.get("source"):
        hint_by_attribute["frame_interval"] = (
            "take both as consecutive frames from one result of am.read_video"
        )
    for name, hint in hint_by_attribute.items():
        if _is_different(name, first, second):
            argument = name.removesuffix("_setting")
            raise InputError(
                f"the first data has {argument}={first[name]} and the second "
                f"{argument}={second[name]}, which alone changes the parameters; {hint}",
                "incomparable_data",
                name=argument,
                values=[first[name], second[name]],
            )


def _is_different(name: str, first: Attrs, second: Attrs) -> bool:
    if name not in first or name not in second:
        return False
    if name == "frame_interval":
        # The tolerance accepts 29.97 against 30 frames per second.
        return not math.isclose(first[name], second[name], rel_tol=0.01)
    return not np.array_equal(first[name], second[name])

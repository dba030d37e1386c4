"""Third-party data for the examples: read from a local directory, or downloaded on first use."""

import os
from pathlib import Path
from typing import NamedTuple

from automodels.exceptions import InputError

__all__ = ["credit", "names", "path"]


class _File(NamedTuple):
    directory: str
    credit: str
    # Only openly licensed files have a source: repository, commit and directory.
    source: str | None = None
    sha256: str | None = None


_HOST = "https://raw.githubusercontent.com"
_HOPPE = "hhoppe/data/cd020f423e5a2d128c87b2a72bbbe361df2b2067"
_AGRIDAT = "cran/agridat/6807cd2f74d7c053077203474c2f2992d1904414/data"
_STARS = "cran/stars/39cff6d04001a53c0f31d488634e555245beef5e/inst/nc"
_OPENMRG = "OpenSenseAction/opensense_example_data/e7bcf2c7507661019610f174b233619b03ef5071/OpenMRG"
_FILES = {
    "tree.avi": _File("video", "Foliage through a window. OpenCV sample data."),
    "boats_input.mp4": _File("video", "Waves on a lake. Maker and licence unknown."),
    "brink_30_320x180.mp4": _File(
        "video",
        "Rapids between rocks. Hugues Hoppe, CC0.",
        _HOPPE,
        "3c6204026b4df849a724966fa55214f0870c69fc105a799446815e9aa0a3a76d",
    ),
    "palmtrees_loop_256.mp4": _File(
        "video",
        "Palms in wind. Hugues Hoppe, CC0.",
        _HOPPE,
        "e0d5bfabdb5007bc1a8942b8cc4893ca12f3ebd82409e0d9fa35fce3e50fe985",
    ),
    "cherries_30_320x180.mp4": _File(
        "video",
        "An orchard from a moving camera. Hugues Hoppe, CC0.",
        _HOPPE,
        "95aed09c2539a4635094db00e54ae9fa6f2941875abf411c2ddc579bccb9023d",
    ),
    "test_stageiv_xyt.nc": _File(
        "rain",
        "Hourly Stage IV rain. US NWS/NCEP, freely available; via the R package stars.",
        _STARS,
        "51952a496e69e2f0cf36fa14947adac6db4a78bb8b9c4dd146e15636aee89586",
    ),
    "openmrg_rad_8d.nc": _File(
        "rain",
        "OpenMRG radar rain. SMHI, CC BY-SA 4.0, https://doi.org/10.5281/zenodo.6673750.",
        _OPENMRG,
        "b0715622d407f379dc58970d831390ec6ecbe5bc3eab32f8d48ad2305d508a6b",
    ),
    "openrainer_gauges_8d.nc": _File(
        "rain", "OpenRainER gauges. ARPAE-SIMC; the file states no licence."
    ),
    "besag.endive.txt": _File(
        "lattice",
        "Footrot in endive. Besag, via the R package agridat (MIT).",
        _AGRIDAT,
        "73f9c8c2f82dc34c7759fd135ab860ec1090d946aefbb60636c385db4aa18a94",
    ),
    "mercer.wheat.uniformity.txt": _File(
        "lattice",
        "Wheat yields. Mercer and Hall (1911), via the R package agridat (MIT).",
        _AGRIDAT,
        "bff10b656531363960a70144e9d7395c7c004d75eacac64193b680684d8b7925",
    ),
    "beall.webworms.txt": _File(
        "lattice",
        "Webworm counts. Beall (1940), via the R package agridat (MIT).",
        _AGRIDAT,
        "f7272cf0d4f54f6634c699d4b4949f25fab1f1b1cae7da65a0bcc6c0ec590c2b",
    ),
    "nydata.csv": _File(
        "lattice", "Leukaemia in New York tracts. Waller and Gotway, via spData (CC0)."
    ),
    "NY_nb.gal": _File(
        "lattice", "Neighbours of New York tracts. Waller and Gotway, via spData (CC0)."
    ),
}


def names() -> tuple[str, ...]:
    """Return the names of the known files."""
    return tuple(_FILES)


def credit(name: str) -> str:
    """Return the description, the authors and the licence of a file."""
    return _get_file(name).credit


def path(name: str) -> Path:
    """Return the local path of a file, downloading it if needed.

    The directory ``AUTOMODELS_DATA_DIR`` is searched first: its subdirectory ``video``, ``rain`` or
    ``lattice``, then the directory itself. Otherwise an openly licensed file is fetched from a
    pinned URL into the user's cache, and checked against its SHA-256.

    Raises
    ------
    FileNotFoundError
        If the file is not in that directory and cannot be downloaded.
    """
    file = _get_file(name)
    if directory := os.environ.get("AUTOMODELS_DATA_DIR"):
        for candidate in (Path(directory, file.directory, name), Path(directory, name)):
            if candidate.is_file():
                return candidate.resolve()
    hint = f"put a copy at {file.directory}/{name} in the directory AUTOMODELS_DATA_DIR"
    if file.source is None:
        raise FileNotFoundError(f"{name} is not offered for download; {hint}")
    import pooch

    url = f"{_HOST}/{file.source}/{name}"
    cache = pooch.os_cache("automodels") / "datasets"
    try:
        return Path(pooch.retrieve(url, f"sha256:{file.sha256}", fname=name, path=cache))
    except (OSError, ValueError) as error:
        cause = type(error).__name__ if isinstance(error, OSError) else "its checksum is wrong"
        raise FileNotFoundError(f"could not fetch {url} ({cause}); {hint}") from error


def _get_file(name: str) -> _File:
    if name not in _FILES:
        message = f"there is no data set {name!r}; choose from {', '.join(_FILES)}"
        raise InputError(message, "unknown_name", name=name, available=list(_FILES))
    return _FILES[name]

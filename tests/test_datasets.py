import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pooch
import pytest

from automodels import datasets


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """A file on a loopback server, which replaces the real host."""
    file = tmp_path / "host" / "source" / "plots.txt"
    file.parent.mkdir(parents=True)
    file.write_bytes(b"plots")
    entry = datasets._File("lattice", "Made up.", "source", hashlib.sha256(b"plots").hexdigest())
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "host")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(datasets, "_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setitem(datasets._FILES, "plots.txt", entry)
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("AUTOMODELS_DATA_DIR", str(tmp_path / "data"))
        yield file
        server.shutdown()


def test_a_download_is_cached_and_the_data_directory_has_priority(served_file, tmp_path):
    assert datasets.path("plots.txt").read_bytes() == b"plots"
    served_file.unlink()
    assert datasets.path("plots.txt").read_bytes() == b"plots"
    local = tmp_path / "data" / "lattice" / "plots.txt"
    local.parent.mkdir(parents=True)
    local.write_bytes(b"local")
    assert datasets.path("plots.txt").read_bytes() == b"local"


def test_a_failed_download_leaves_no_file(served_file, tmp_path):
    served_file.write_bytes(b"altered")
    with pytest.raises(FileNotFoundError, match="checksum"):
        datasets.path("plots.txt")
    served_file.unlink()
    with pytest.raises(FileNotFoundError, match="AUTOMODELS_DATA_DIR"):
        datasets.path("plots.txt")
    assert not list((tmp_path / "cache" / "datasets").iterdir())


@pytest.mark.usefixtures("served_file")
def test_unknown_and_unlicensed_files():
    with pytest.raises(FileNotFoundError, match="not offered for download"):
        datasets.path("tree.avi")
    with pytest.raises(ValueError, match="choose from tree.avi"):
        datasets.path("../secret")
    assert "CC BY-SA" in datasets.credit("openmrg_rad_8d.nc")


def test_checksums_match_the_local_copies(data_dir):
    for name in datasets.names():
        file = datasets._FILES[name]
        digest = hashlib.sha256((data_dir / file.directory / name).read_bytes()).hexdigest()
        assert file.sha256 == (digest if file.source else None)

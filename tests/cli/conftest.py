import json
from typing import NamedTuple

import av
import numpy as np
import pytest

import automodels as am
from automodels.cli import run

TRUE_PARAMS = {"a": -0.4, "b": 3.0, "c": [0.8, 0.2]}


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    def read_estimate(self, label):
        """Return the printed estimate and standard error of a parameter."""
        words = next(w for w in map(str.split, self.out.splitlines()) if w[:1] == [label])
        return float(words[1]), float(words[2])

    def assert_error(self, *causes):
        assert self.status != 0
        assert self.err.startswith("error: ")
        assert self.err.count("\n") == 1
        assert "unexpected" not in self.err
        for cause in causes:
            assert cause in self.err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AUTOMODELS_TRACEBACK", raising=False)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run_command(*arguments):
        return CommandResult(run(list(map(str, arguments))), *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def write_video():
    def encode_frames(path, frames, **options):
        with av.open(str(path), "w", options=options) as container:
            stream = container.add_stream("libx264", rate=25, options={"crf": "8"})
            stream.cctx.height, stream.cctx.width = frames.shape[1:]
            for frame in np.asarray(frames, np.uint8):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
            container.mux(stream.encode())
        return path

    return encode_frames


@pytest.fixture(scope="session")
def clip(tmp_path_factory, write_video):
    frames = am.motion.synthetic_scene(12, (64, 80))
    return write_video(tmp_path_factory.mktemp("clip") / "clip.mp4", frames, movflags="faststart")


@pytest.fixture(scope="session")
def fields():
    return (
        am.positive_gaussian()
        .simulate(TRUE_PARAMS, (40, 48), draws=4, sweeps=30, random_seed=1)
        .values
    )


@pytest.fixture(scope="session")
def read_summary():
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON")

    return lambda directory: json.loads(
        (directory / "summary.json").read_text(), parse_constant=reject_constant
    )

import av
import numpy as np
import xarray as xr
from dask.distributed import Client

import automodels as am


def test_a_cluster_gives_the_estimates_of_one_process(tmp_path):
    frames = am.motion.synthetic_scene(n_frames=9, shape=(64, 96), random_seed=0)
    with av.open(tmp_path / "clip.avi", "w") as container:
        stream = container.add_stream("ffv1", 25, width=96, height=64, pix_fmt="gray")
        for frame in frames.values.astype(np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())
    video, model = am.read_video(tmp_path / "clip.avi"), am.positive_gaussian()
    alone = am.motion.residual_flow(video).load()

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with Client(n_workers=2, **options):
        shared = am.motion.residual_flow(video.chunk(time=3))
        assert shared.chunks
        for by in (None, "time"):
            xr.testing.assert_allclose(model.fit(shared, by).params, model.fit(alone, by).params)

"""The paper's experiments on isotropy (Tables 1 and 2) and stationarity (Tables 3 and 4).

These are not the authors' videos, so the numbers differ from theirs. The palms and the rapids are
by Hugues Hoppe (CC0).
"""

import matplotlib.pyplot as plt

import automodels as am

CLIPS = {"palms": "palmtrees_loop_256.mp4", "rapids": "brink_30_320x180.mp4"}


def main(quick=False):
    model = am.positive_gaussian()
    figure, axes = plt.subplots(2, 3, figsize=(14, 6.5), layout="constrained")
    for (frame_ax, motion_ax, block_ax), (name, file) in zip(axes, CLIPS.items(), strict=True):
        video = am.read_video(am.datasets.path(file))[: 4 if quick else 30]
        motion = am.motion.residual_flow(video, camera="static").load()
        print(f"\n{name}", model.fit(motion), sep="\n")
        print(am.positive_gaussian(isotropic=True).fit(motion))
        print(am.isotropy_test(model, motion))
        stationarity = am.stationarity_test(model, motion, blocks=60)
        print(stationarity)
        print(stationarity.fit.summary()["estimate"].unstack("parameter").round(2).to_string())

        frame_ax.imshow(video[0], cmap="gray")
        frame_ax.set_title(name)
        am.plots.field(motion[1], ax=motion_ax).set_title("motion (white is zero)")
        am.plots.blocks(stationarity.fit, "b", ax=block_ax).set_title("b in each block")
    figure.savefig("motion_experiments.png")


if __name__ == "__main__":
    main()

"""Figures 5 to 8 of Bouthemy, Hardouin, Piriou and Yao (2006), and their replicate study."""

import matplotlib.pyplot as plt
import pandas as pd

import automodels as am

PANELS = {
    "5a": (0.6, 3, 0.5, 0.5),
    "5b": (0.6, 0.5, 0.5, 0.5),
    "6a": (2.9, 1, 1.5, 1.5),
    "6b": (-2.9, 1, 1.5, 1.5),
    "7a": (-2.9, 1, 1.6, 1.6),
    "7b": (-2.9, 1, 3, 3),
    "8a": (-2.9, 1, 3, 0),
    "8b": (-2.9, 1, 0, 3),
}
PUBLISHED = {
    "published mean": [0.6177, 2.9971, 0.4945, 0.4960],
    "published sd": [0.1502, 0.0807, 0.0828, 0.0896],
}


def main(quick=False):
    model = am.positive_gaussian()
    figure, axes = plt.subplots(2, 4, figsize=(13, 7.8), layout="constrained")
    for ax, (name, (a, b, *c)) in zip(axes.T.flat, PANELS.items(), strict=True):
        field = model.simulate({"a": a, "b": b, "c": c}, (128, 128), sweeps=100, random_seed=0)
        # As in the paper, Figure 5 shows the values, and the others only where they are not zero.
        ax.imshow(
            field if name < "6" else field > 0, cmap="Greys", vmin=0, vmax=3 if name < "6" else 1
        )
        ax.set(xticks=[], yticks=[], xlabel=f"{float((field == 0).mean()):.2%} zeros")
        ax.set_title(f"Fig. {name}: a={a}, b={b}, c={c}", fontsize=10)
    figure.savefig("paper_figures.png")

    truth = {"a": 0.6, "b": 3, "c": [0.5, 0.5]}
    fields = model.simulate(truth, (64, 64), draws=20 if quick else 200, sweeps=100, random_seed=1)
    estimates = model.fit(fields, by="draw").summary()["estimate"].groupby("parameter")
    table = pd.DataFrame({"mean": estimates.mean(), "sd": estimates.std()}).assign(**PUBLISHED)
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()

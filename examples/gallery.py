"""One field from each of four models: the picture in the README."""

import matplotlib.pyplot as plt

import automodels as am

FIELDS = {
    "positive_gaussian": (am.positive_gaussian(), {"a": -1.5, "b": 3, "c": [1.8, 0.4]}),
    "mixed_gamma": (am.mixed_gamma(neighbors=8), {"a": -2.05, "b": 2, "s": 0.5, "c": 0.8}),
    "autologistic": (am.autologistic(), {"a": -3.4, "c": 1.7}),
    "autonormal": (am.autonormal(), {"a": 0, "b": 0.5, "c": [0.12, 0.375]}),
}


def main(quick=False):
    figure, axes = plt.subplots(1, 4, figsize=(12, 2.8), layout="constrained")
    for ax, (name, (model, params)) in zip(axes, FIELDS.items(), strict=True):
        field = model.simulate(params, (80, 80), sweeps=20 if quick else 1000, random_seed=1)
        am.plots.field(field, label="", ax=ax)
        ax.set(title=f"am.{name}()", xticks=[], yticks=[], xlabel="", ylabel="")
    figure.savefig("fields.png", dpi=80)


if __name__ == "__main__":
    main()

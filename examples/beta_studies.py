"""The two replicate studies of cooperative Beta models in Hardouin and Yao's slides."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import automodels as am

# The slides print -1.4725 for -4.4725, and their second table repeats four sds of the first.
STUDIES = {
    4: (
        {"a": 16.6, "b": 18.9, "d": [-4.5, -4.5]},
        [16.6004, 19.0062, -4.4725, -4.5093],
        [0.5847, 0.5872, 0.2742, 0.3153],
    ),
    8: (
        {"a": 12, "b": 16, "d": [-1, -3, -0.5, -2]},
        [12.0353, 16.0319, -0.9803, -3.0295, -0.5263, -1.9818],
        [np.nan, np.nan, np.nan, np.nan, 0.2362, 0.2602],
    ),
}


def main(quick=False):
    draws, sweeps = (3, 30) if quick else (100, 600)
    figure, axes = plt.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
    for ax, (neighbors, (truth, means, deviations)) in zip(axes, STUDIES.items(), strict=True):
        model = am.cooperative_beta(neighbors=neighbors)
        fields = model.simulate(truth, (64, 64), draws=draws, sweeps=sweeps, random_seed=neighbors)
        summary = model.fit(fields, by="draw").summary()
        estimates = summary["estimate"].groupby("parameter", sort=False)
        table = pd.DataFrame({"mean": estimates.mean(), "sd": estimates.std()})
        table["truth"] = np.hstack(list(truth.values()))
        table["published mean"], table["published sd"] = means, deviations
        print(f"{neighbors} neighbours", table.round(3).to_string(), sep="\n")
        am.plots.field(fields[0], atom=None, ax=ax).set_title(f"{neighbors} neighbours")
    figure.savefig("beta_studies.png")


if __name__ == "__main__":
    main()

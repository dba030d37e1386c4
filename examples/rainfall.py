"""Hourly radar rain: hide part of a map, predict it, and compare. Saves rainfall.png."""

import matplotlib.pyplot as plt
import numpy as np

import automodels as am


def main(quick=False):
    rain = am.read_data(am.datasets.path("test_stageiv_xyt.nc")).data
    rain = rain[::4] if quick else rain
    hour = rain.sizes["time"] // 2
    hidden = np.random.default_rng(0).random(rain.shape[1:]) < 0.2

    fit = am.rainfall().fit(rain.where(~hidden))
    print(fit)
    truth = rain[hour]
    visible = truth.where(~hidden)
    median = fit.fill(visible, draws=20 if quick else 100, random_seed=0)
    probability = 1 - fit.predict(visible, random_seed=0).probability_zero
    probability = probability.where(hidden, truth > 0)
    print(f"Mean error at the hidden cells: {abs(median - truth).values[hidden].mean():.2f} mm")

    figure, axes = plt.subplots(1, 4, figsize=(14, 4.2), layout="constrained")
    amounts = {"Radar": truth, "A fifth hidden": visible, "Predicted median": median}
    for ax, (title, field) in zip(axes, amounts.items(), strict=False):
        am.plots.field(field, vmax=truth.quantile(0.995).item(), label="mm", ax=ax)
        ax.set_title(title)
    am.plots.field(
        probability, atom=None, cmap="Blues", vmin=0, vmax=1, label="probability", ax=axes[3]
    )
    axes[3].set_title("Chance of rain")
    for ax in axes:
        ax.invert_yaxis()  # Row 0 of this file is its southern edge.
    figure.savefig("rainfall.png", dpi=120)
    plt.close(figure)


if __name__ == "__main__":
    main()

"""The slides' pair: x is Gamma given y, and y is Gaussian given x."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import automodels as am

TRUTH = {"a1": 2, "a2": 2, "a3": 0.5, "a4": -1.5, "b11": 0.6, "b12": 0.5, "b21": -0.4, "b22": 0.4}


def main(quick=False):
    model = am.gamma_gaussian()
    print(model)
    pairs = model.simulate(TRUTH, draws=2000 if quick else 20_000, random_seed=0)
    fit = model.fit(pairs)
    print(fit.summary().assign(truth=pd.Series(TRUTH)).round(3).to_string())

    n_nodes = 8 if quick else 50
    x, y = np.linspace(0.02, 5, n_nodes), np.linspace(-2.5, 2.5, n_nodes)
    energy = [[model.energy({"x": [u], "y": [v]}, fit.params) for u in x] for v in y]
    figure, ax = plt.subplots(layout="constrained")
    ax.plot(pairs.x[:3000], pairs.y[:3000], ".", markersize=2, alpha=0.5)
    ax.contour(x, y, np.exp(energy), colors="black", linewidths=0.8)
    ax.set(xlabel="x", ylabel="y", title="Simulated pairs, and contours of the fitted density")
    figure.savefig("gamma_gaussian.png")


if __name__ == "__main__":
    main()

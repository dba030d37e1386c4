"""Footrot in Besag's endive field: a centred autologistic model. Saves endive.png."""

import matplotlib.pyplot as plt

import automodels as am


def main(quick=False):
    plants = am.read_data(am.datasets.path("besag.endive.txt"))
    model = am.autologistic(formula="0 + col + row", centered=True, isotropic=True)
    fit = model.fit(plants.data, covariates=plants.covariates)
    print(fit)
    print(fit.check(simulate=not quick, random_seed=0))

    panels = {
        "Diseased plants": plants.data,
        "Chance of disease, given the other plants": fit.predict()["mean"],
        "A field drawn from the fit": fit.simulate(random_seed=0),
    }
    figure, axes = plt.subplots(3, figsize=(12, 4.8), sharex=True, layout="constrained")
    for ax, (title, field) in zip(axes, panels.items(), strict=True):
        am.plots.field(field, vmin=0, vmax=1, label="chance", colorbar=ax is axes[1], ax=ax)
        ax.set_title(title)
    figure.savefig("endive.png", dpi=120)
    plt.close(figure)


if __name__ == "__main__":
    main()

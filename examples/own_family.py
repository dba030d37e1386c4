"""A family that the package lacks: zero, or Rayleigh. Declared, simulated, fitted and sampled."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pytensor.tensor as pt

import automodels as am


class Rayleigh(am.Family):
    """The density 2 theta x exp(-theta x^2) on x > 0."""

    support = am.Interval(0, np.inf)
    statistic_names = ("-x^2",)
    polyhedron = am.Polyhedron(vertices=[[0]], unbounded=["down"], domain=[(0, np.inf)])

    def statistics(self, x):
        return [-(x**2)]

    def log_base_measure(self, x):
        return pt.log(x)

    def log_partition(self, theta):
        return -pt.log(2 * theta[0])


def main(quick=False):
    am.testing.check_family(Rayleigh())
    # A negative d makes a site larger beside non-zero neighbours.
    model = am.AutoModel(
        am.MixedState(Rayleigh()), am.Lattice(), ["a", "b"], [["c", "d"], ["d", 0]], isotropic=True
    )
    print(model)
    side = 24 if quick else 64
    truth = {"a": -0.5, "b": 2, "c": 0.4, "d": -0.2}
    field = model.simulate(truth, (side, side), sweeps=10 if quick else 100, random_seed=0)
    fit = model.fit(field)
    print(fit)
    idata = model.sample(field, draws=100 if quick else 1000, chains=2, random_seed=0, quiet=True)
    print(az.summary(idata))

    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    am.plots.field(field, ax=axes[0])
    am.plots.histogram(fit, ax=axes[1])
    figure.savefig("own_family.png")


if __name__ == "__main__":
    main()

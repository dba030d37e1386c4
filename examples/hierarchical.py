"""One set of parameters for each block of a motion map, drawn from a common law."""

import arviz as az
import matplotlib.pyplot as plt
import pymc as pm

import automodels as am

SIDE = 30


def main(quick=False):
    video = am.motion.synthetic_scene(shape=(60, 90) if quick else (120, 180))
    motion = am.motion.residual_flow(video, camera="static", threshold=0.2).isel(time=0)
    model = am.positive_gaussian()
    separate, pooled = model.fit(motion, blocks=SIDE), model.fit(motion)

    blocks = ("block_y", "block_x")
    coords = {dim: separate.params[dim].values for dim in blocks}
    with pm.Model(coords=coords | {"parameter": list(pooled.summary().index)}):
        # The hierarchy lives in free space, where every value maps to admissible parameters.
        start = model.admissibility.unconstrain_values(pooled.vector)
        mean = pm.Normal("mean", start, 2, dims="parameter")
        spread = pm.HalfNormal("spread", 0.5, dims="parameter")
        deviation = pm.Normal("deviation", dims=(*blocks, "parameter"))
        params = model.admissible_variables(mean + spread * deviation, dims=blocks)
        model.potential("motion", motion, params, blocks=SIDE)
        draws = 200 if quick else 1000
        idata = pm.sample(
            draws, tune=draws, chains=2, target_accept=0.95, random_seed=1, quiet=True
        )

    print(az.summary(idata, var_names=["mean", "spread"]))
    print("Divergences:", int(idata.sample_stats.diverging.sum()))

    unpooled = separate.params.c.sel(direction="horizontal")
    shrunk = idata.posterior.c.sel(direction="horizontal").mean(["chain", "draw"])
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.2), layout="constrained")
    for axis, c, title in zip(
        axes, (unpooled, shrunk), ("Each block alone", "Partly pooled"), strict=True
    ):
        c.plot(ax=axis, vmin=unpooled.min(), vmax=unpooled.max(), yincrease=False)
        axis.set(title=f"{title}: c[horizontal]", aspect="equal")
    figure.savefig("hierarchical.png")
    plt.close(figure)
    return idata


if __name__ == "__main__":
    main()

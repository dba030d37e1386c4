"""Bias and coverage of the estimates when sites are unobserved. Prints a Markdown table."""

import numpy as np

import automodels as am

FIELDS, SIDE, AT_ONCE = 500, 256, 50
PATTERNS = ("25% at random", "one hole, 128 by 128")


def make_missing_mask(pattern, shape, rng):
    if pattern == PATTERNS[0]:
        return rng.random(shape) < 0.25
    mask = np.zeros(shape, bool)
    mask[:, 40:168, 80:208] = True
    return mask


def run_study(neighbors, rng):
    model = am.mixed_gamma(neighbors=neighbors, isotropic=True)
    truth = {"a": -0.5, "b": 2.0, "s": 0.5, "c": 2 / neighbors}
    fits = {pattern: [] for pattern in PATTERNS}
    for _ in range(FIELDS // AT_ONCE):
        fields = model.simulate(truth, (SIDE, SIDE), draws=AT_ONCE, random_seed=rng)
        for pattern, tables in fits.items():
            fit = model.fit(fields.where(~make_missing_mask(pattern, fields.shape, rng)), by="draw")
            tables.append((fit.summary(), fit.n_sites.mean().item()))
    for pattern, tables in fits.items():
        cells = []
        for name, value in truth.items():
            rows = np.vstack(
                [
                    table.xs(name, level="parameter")[["estimate", "lower", "upper"]]
                    for table, _ in tables
                ]
            )
            estimate, lower, upper = rows.T
            error = estimate.std(ddof=1) / np.sqrt(FIELDS)
            covered = np.mean((lower <= value) & (value <= upper))
            cells.append(f"{estimate.mean() - value:+.4f} ± {error:.4f}, {covered:.1%}")
        used = np.mean([count for _, count in tables])
        print(f"| {neighbors} | {pattern} | {used:,.0f} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print("Each cell: bias ± its Monte Carlo error, and the coverage of 95% intervals.\n")
    print("| Neighbours | Gaps | Sites used | a | b | s | c |\n" + "|---" * 7 + "|")
    for neighbors in (4, 8):
        run_study(neighbors, np.random.default_rng(neighbors))

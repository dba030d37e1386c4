"""The error of the estimate against the side of the lattice.

Run ``python tests/benchmarks/study_consistency.py``.
"""

import numpy as np
from study_fields import PAPER, from_model, print_table

import automodels as am

FIELDS, AT_ONCE = 500, 10
SIDES = (32, 64, 128, 256, 512, 1024)

if __name__ == "__main__":
    model, rng = am.positive_gaussian(), np.random.default_rng(4)
    errors, rows = [], []
    for side in SIDES:
        batches = (
            from_model(model, PAPER, (side, side), 40, AT_ONCE, rng)
            for _ in range(FIELDS // AT_ONCE)
        )
        tables = [model.fit(batch, by="draw").summary() for batch in batches]
        estimates, stderr = (
            np.concatenate([table[column] for table in tables]).reshape(FIELDS, -1)
            for column in ("estimate", "stderr")
        )
        misses = estimates - [PAPER[name] for name in "abcc"]
        errors.append(np.sqrt(np.mean(misses**2, axis=0)))
        covered = 100 * np.mean(np.abs(misses) < 1.96 * stderr)
        rows.append([side, *(f"{error:.4f}" for error in errors[-1]), f"{covered:.1f}"])
    slopes = np.polyfit(np.log(SIDES), np.log(errors), 1)[0]
    rows.append(["log-log slope", *(f"{slope:.2f}" for slope in slopes), ""])
    print_table(["Side", "a", "b", "c[horizontal]", "c[vertical]", "Coverage (%)"], rows)

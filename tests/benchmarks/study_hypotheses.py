"""How often the tests reject true hypotheses at the 5% level, and what they say of real clips.

Run ``python tests/benchmarks/study_hypotheses.py [model | foreign | clips]``. The clips are
looked for in ``AUTOMODELS_DATA_DIR``.
"""

import sys
from functools import partial

import numpy as np
from study_fields import (
    NEAR_CRITICAL,
    PAPER,
    TEN,
    foreign_cases,
    from_model,
    positive_part,
    print_table,
)

import automodels as am

FIELDS = 1000
SEED = 3


def count_rejections(model, fields, blocks):
    pvalues, before = [], None
    for field in fields:
        isotropy = am.isotropy_test(model, field)
        # Each field is compared with the one before it.
        equality = (
            np.nan if before is None else am.equality_test(model, before, isotropy.fit).pvalue
        )
        stationarity = am.stationarity_test(model, field, blocks=blocks)
        pvalues.append([isotropy.pvalue, stationarity.pvalue, equality])
        before = isotropy.fit
    rates = np.sum(np.less(pvalues, 0.05), axis=0) / np.isfinite(pvalues).sum(axis=0)
    return [f"{100 * rate:.1f}" for rate in rates]


def model_rows():
    four, eight = am.positive_gaussian(), am.positive_gaussian(neighbors=8)
    cases = {
        "weak": (four, PAPER, 130, 65, 100),
        "weak, many blocks": (four, PAPER, 256, 32, 50),
        "near-critical": (four, NEAR_CRITICAL, 130, 65, 3000),
        "8 neighbours": (eight, PAPER | {"a": -0.6, "c": [0.4, 0.4, 0.2, 0.2]}, 130, 65, 100),
        "10 parameters, e = 0 on the edge": (
            am.positive_gaussian(full=True), TEN | {"e": 0.0}, 64, 32, 50,
        ),
    }  # fmt: skip
    for name, (model, truth, side, blocks, sweeps) in cases.items():
        fields = from_model(model, truth, (side, side), sweeps, FIELDS, SEED)
        yield name, side, blocks, *count_rejections(model, fields.values, blocks)


def foreign_rows():
    cases = [(name, draw_one, 2) for name, draw_one in foreign_cases(130).items()]
    cases.append(("smooth noise, scale 1, many blocks", partial(positive_part, 1, 390), 6))
    for name, draw_one, across in cases:
        rng = np.random.default_rng(SEED)
        side = draw_one(rng).shape[-1]
        fields, blocks = (draw_one(rng) for _ in range(FIELDS)), side // across
        yield name, side, blocks, *count_rejections(am.positive_gaussian(), fields, blocks)


def clip_rows():
    clips = {
        "lake, water": ("boats_input.mp4", np.s_[:20, 128:238, 20:300], 55),
        "tree, foliage": ("tree.avi", np.s_[:20, 90:220, 50:220], 55),
        "rapids between rocks": ("brink_30_320x180.mp4", np.s_[:20], 65),
    }
    model = am.positive_gaussian()
    for name, (file, crop, blocks) in clips.items():
        video = am.read_video(am.datasets.path(file))[:21]
        flow = am.motion.residual_flow(video, camera="static")[crop].load()
        isotropy, stationarity = (
            am.isotropy_test(model, flow),
            am.stationarity_test(model, flow, blocks),
        )
        difference = "{:.2f} ± {:.2f}".format(*isotropy.effect.iloc[0])
        yield name, blocks, difference, f"{isotropy.pvalue:.1g}", f"{stationarity.pvalue:.1g}"


if __name__ == "__main__":
    kinds = sys.argv[1:] or ["model", "foreign", "clips"]
    header = ["Side", "Block", "Isotropy", "Stationarity", "Equality"]
    if "model" in kinds:
        print_table(["Positive Gaussian", *header], model_rows())
    if "foreign" in kinds:
        print_table(["Data", *header], foreign_rows())
    if "clips" in kinds:
        header = ["Clip", "Block", "c[horizontal] - c[vertical]", "Isotropy p", "Stationarity p"]
        print_table(header, clip_rows())

"""The burn-in estimate."""

import numpy as np
import pytest
from scipy import stats

from automodels.exceptions import ConvergenceError
from automodels.families import Binomial, Normal
from automodels.graphs import Lattice
from automodels.simulation.convergence import estimate_burn_in


def test_burn_in_suffices_when_the_mean_lies_beyond_both_starts(helpers):
    h, mean = 0.245, 1000
    alpha = [mean * (1 - 4 * h), -0.5]
    law = helpers.make_law(Normal(), Lattice(boundary="torus"), (32, 32), alpha, [h, h])
    fields, record = helpers.draw_seeded(law, 20, init="empty")
    assert record["method"] == "verified gibbs"
    helpers.assert_mean(fields[0].mean(axis=(1, 2)), mean)


def test_one_slow_draw_among_many_sets_the_length(helpers):
    alpha = np.zeros((2, 200, 1))
    alpha[1] = -50
    alpha[:, 123, 0] = 1, -0.5
    law = helpers.make_law(Normal(), Lattice(), (1, 2), alpha, [0.99, 0])
    sums = helpers.draw_seeded(law, 200, init="empty")[0][0].sum(axis=(1, 2))
    assert stats.norm.cdf(sums[123], 200, np.sqrt(200)) > helpers.significance_level


@pytest.mark.parametrize(
    ("logit", "coupling", "shape", "named"),
    [
        (-11.0, 3.0, (24, 24), "the mean of x is .* from the empty start and .* the full start"),
        (-16.0, 16.0, (1, 2), "the mean of x"),
        # The two chequerboards have the same sufficient statistics.
        (12.0, -3.0, (24, 24), "the overlap of x"),
    ],
)
def test_a_chain_that_cannot_mix_raises(helpers, monkeypatch, logit, coupling, shape, named):
    monkeypatch.setattr("automodels.simulation.convergence._STEP_LIMITS", (256, 256))
    law = helpers.make_law(Binomial(2), Lattice(), shape, logit, [coupling, coupling])
    with pytest.raises(ConvergenceError, match=f"after 256 steps: {named}.*pass sweeps=N"):
        helpers.draw_seeded(law, 1, init=np.zeros((1, 1, *shape)))


def test_the_length_doubles_until_the_test_passes_or_the_limit_is_reached():
    step_counts = []

    def advance_and_test(steps):
        step_counts.append(steps)
        return "too short" if sum(step_counts) < 100 else None

    assert estimate_burn_in(advance_and_test, 16, 128) == 128
    assert step_counts == [16, 32, 64]
    step_counts.clear()
    with pytest.raises(ConvergenceError) as info:
        estimate_burn_in(advance_and_test, 16, 127)
    assert info.value.code == "burn_in_limit"
    assert info.value.fields == {"steps": 64, "evidence": "too short"}

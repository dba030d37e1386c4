"""The constrained maximizer, against SciPy's SLSQP."""

import numpy as np
from scipy import optimize

import automodels as am
from automodels.data.model_data import prepare_data
from automodels.optimization.constrained import project_vectors


def test_projections_agree_with_slsqp():
    # On a torus the admissible set of (a, b, c1, c2) is the cone b > |c1| + |c2|.
    model = am.autonormal(boundary="torus", centered=False)
    admissible_set = prepare_data(model.declaration, np.eye(8)).admissible_set
    cone = optimize.LinearConstraint([[0, 1, s, t] for s in (1, -1) for t in (1, -1)], lb=0)
    rng = np.random.default_rng(0)
    targets, roots = rng.normal([0, 1.5, 0, 0], size=(20, 4)), rng.normal(size=(20, 4, 8))
    metrics = roots @ roots.mT
    result = project_vectors(admissible_set, targets, metrics, np.zeros(20, bool))
    is_outside = targets[:, 1] < np.abs(targets[:, 2:]).sum(axis=1)
    assert 3 < is_outside.sum() < 17
    np.testing.assert_array_equal(result.is_active.any(axis=1), is_outside)
    for vector, target, metric in zip(result.vectors, targets, metrics, strict=True):
        expected = optimize.minimize(
            lambda v, target=target, metric=metric: (v - target) @ metric @ (v - target),
            [0, 1, 0, 0],
            constraints=cone,
            tol=1e-12,
        )
        np.testing.assert_allclose(vector, expected.x, atol=1e-5)
        assert admissible_set.is_admissible(vector)

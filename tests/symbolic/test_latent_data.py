"""A pseudo-likelihood is not a prior, so its data may not depend on a latent variable."""

import numpy as np
import pymc as pm
import pytest

import automodels as am

MODEL = am.autologistic(isotropic=True)
LABELS = np.random.default_rng(0).integers(2, size=(6, 6))
PARAMS = {"a": -0.5, "c": 0.25}


def test_a_latent_field_is_rejected_and_its_energy_is_not():
    with pm.Model():
        latent = pm.Bernoulli("z", 0.5, shape=LABELS.shape)
        thresholded = pm.Normal("cutoff") < LABELS
    for data, name in [(latent, "z"), (1 - latent.T, "z"), (thresholded, "cutoff")]:
        with pytest.raises(ValueError, match=f"unobserved random variable '{name}'"):
            MODEL.log_pseudolikelihood(data, PARAMS)
    energy = MODEL.energy(latent, PARAMS).eval({latent: LABELS}, mode="FAST_COMPILE")
    assert energy == pytest.approx(MODEL.energy(LABELS, PARAMS))


def build_custom_distribution(observed):
    with pm.Model() as model:
        pm.CustomDist(
            "z",
            pm.Normal("a") + np.zeros(LABELS.shape),
            logp=lambda value, a: MODEL.log_pseudolikelihood(value, PARAMS | {"a": a}),
            signature="(m,n)->(m,n)",
            observed=observed,
        )
        return model.logp()


def test_a_custom_distribution_must_be_observed():
    build_custom_distribution(LABELS)
    with pytest.raises(ValueError, match="unobserved random variable 'z'"):
        build_custom_distribution(None)


def test_observed_variables_and_minibatches_are_data():
    with pm.Model() as model:
        observed = pm.Bernoulli("z", pm.Beta("p", 1, 1), observed=LABELS)
        pm.Potential("term", MODEL.log_pseudolikelihood(observed, PARAMS))
    actual = model.potentiallogp.eval(mode="FAST_COMPILE")
    assert actual == pytest.approx(MODEL.log_pseudolikelihood(LABELS, PARAMS))
    batch = pm.Minibatch(np.stack([LABELS] * 4), batch_size=2)
    total = MODEL.log_pseudolikelihood(batch, PARAMS).eval(mode="FAST_COMPILE")
    assert total == pytest.approx(2 * actual)

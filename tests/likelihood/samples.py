"""Parameters that the tests of several estimators share."""

GAMMA_GAUSSIAN_PARAMS = {
    "a1": 2,
    "a2": 2,
    "a3": 0.5,
    "a4": -1.5,
    "b11": 0.6,
    "b12": 0.5,
    "b21": -0.4,
    "b22": 0.4,
}

"""NumPy ops inside compiled graphs: the graphs are cached on disk, and the ops are not."""

import gc
import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.core import event

import automodels as am
from automodels.compiler.numpy_op import NumPyOp
from automodels.symbolic.row_likelihood import MIN_KERNEL_ROWS, SummedLogPartition


class Scale(NumPyOp):
    def __init__(self, factor):
        self.factor = factor

    def get_output_types(self, *inputs):
        return [inputs[0].type]

    def compute_outputs(self, *inputs):
        return [self.factor * inputs[0]]


def test_cached_code_never_runs_another_op():
    x = pt.dvector()
    double, triple = (pytensor.function([x], Scale(factor)(x), mode="NUMBA") for factor in (2, 3))
    assert [double([1.0]), triple([1.0]), pickle.loads(pickle.dumps(double))([1.0])] == [2, 3, 2]


def test_an_op_outlives_an_equal_op_that_was_registered_first():
    def compile_sum():
        matrix = pt.dmatrix()
        total, _ = SummedLogPartition(am.Binomial(7))(matrix, np.ones((1, 2)), np.ones(2))
        return pytensor.function([matrix], total, mode="NUMBA")

    first, second = compile_sum(), compile_sum()
    del first
    gc.collect()
    np.testing.assert_allclose(second([[0.0]]), 14 * np.log(2))


def test_sampling_many_rows_again_compiles_nothing():
    model, rng = am.autonormal(isotropic=True), np.random.default_rng(0)
    first, second = rng.normal(size=(2, 50, 50))
    assert first.size >= MIN_KERNEL_ROWS
    options = {"draws": 20, "tune": 20, "chains": 2, "random_seed": 1, "quiet": True}
    options["compute_convergence_checks"] = False
    model.sample(first, cores=1, **options)
    with event.install_recorder("numba:compile") as compilations:
        sequential = model.sample(second, cores=1, **options)
    assert not compilations.buffer
    forked = model.sample(second, cores=2, **options)
    np.testing.assert_allclose(forked.posterior.c, sequential.posterior.c)

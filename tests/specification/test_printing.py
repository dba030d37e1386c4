import numpy as np

import automodels as am

MIXED = am.MixedState(am.HalfNormal())


def test_text_and_latex_contain_all_sections():
    text = str(am.positive_gaussian(full=True))
    assert "j->i} d[ij] 1{x_j != 0}" in text
    for heading in ("Conditionals", "Energy", "Admissible if", "Parameters", "Default priors"):
        assert heading in text
    latex = am.gamma_gaussian(neighbors=4)._repr_latex_()
    assert r"\theta_{i,4}" in latex
    assert latex.count("{") == latex.count("}")


def test_the_printed_energy_has_a_base_measure_where_it_varies():
    class Tilted(am.Exponential):
        def log_base_measure(self, x):
            return -x

    class Halved(am.Exponential):
        def log_base_measure(self, x):
            return 0 * x - np.log(2)

    def prints_base_measure(family):
        return "log h" in str(am.AutoModel(family, am.Lattice()))

    assert "Q = sum_i [a x_i + log h(x_i)]" in str(am.autopoisson())
    assert r"\log h(x_i)" in am.autopoisson()._repr_latex_()
    varying = [am.Binomial(3), am.RootNormal(2), am.MixedState(am.RootNormal(2)), Tilted()]
    assert all(map(prints_base_measure, varying))
    assert not any(
        map(prints_base_measure, [am.Bernoulli(), am.Binomial(1), am.Beta(), MIXED, Halved()])
    )

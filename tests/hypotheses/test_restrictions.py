import numpy as np
import pytest

from automodels import linear_test


@pytest.mark.parametrize(
    ("text", "matrix", "values"),
    [
        ("c[horizontal] = c[vertical]", [0, 0, 1, -1], 0),
        ("-a + 2*b - 1e-1 == c[vertical] / 4", [-1, 2, 0, -0.25], 0.1),
        ("c[horizontal] = c[vertical] = .5", [[0, 0, 1, 0], [0, 0, 0, 1]], 0.5),
        ("c = 0.5; c[horizontal] = c[vertical]", [[0, 0, 1, 0], [0, 0, 0, 1]], 0.5),
        (["a = 1", "2 b = 6"], [[1, 0, 0, 0], [0, 1, 0, 0]], [1, 3]),
    ],
)
def test_text_and_matrix_agree(fit, text, matrix, values):
    by_text, by_matrix = linear_test(fit, text), linear_test(fit, matrix, values)
    assert by_text.df == by_matrix.df
    assert by_text.statistic == pytest.approx(by_matrix.statistic)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("c[up] = 0", r"cannot parse 'c\[up\] = 0'.*c\[horizontal\]"),
        ("a * b = 1", "cannot parse"),
        ("a > 0", "cannot parse"),
        ("a / 0 = 1", "cannot parse"),
        ("a =", "cannot parse"),
        ("", "cannot parse"),
        ("a - b", "without '='"),
        ("a = 1, a = 2", "contradict"),
        ("a = a", "nothing to test"),
        ("a = 1e999", "finite"),
        ([1, 2], "one column for each"),
        ([1, np.nan, 0, 0], "finite"),
        ({"a": 1}, "text, or a matrix"),
    ],
)
def test_invalid_hypotheses_are_rejected(fit, hypothesis, message):
    with pytest.raises(ValueError, match=message):
        linear_test(fit, hypothesis)

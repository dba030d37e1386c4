import pytest

from automodels.utils.threads import get_thread_count, run_threaded


def test_nested_threaded_calls_keep_their_order(monkeypatch):
    monkeypatch.setenv("AUTOMODELS_NUM_THREADS", "2")
    results = run_threaded(lambda n: run_threaded(pow, [(n, 2), (n, 3)]), [(2,), (3,), (4,)])
    assert results == [[4, 8], [9, 27], [16, 64]]


@pytest.mark.parametrize("text", ["0", "two"])
def test_an_invalid_thread_count_is_rejected(monkeypatch, text):
    monkeypatch.setenv("AUTOMODELS_NUM_THREADS", text)
    with pytest.raises(ValueError, match="AUTOMODELS_NUM_THREADS"):
        get_thread_count()

import pytest

from benchmarks.result_cache import ResultCache


def test_interrupted_benchmark_keeps_finished_measurements(tmp_path):
    def raise_interrupt():
        raise KeyboardInterrupt

    ResultCache("speed", tmp_path).measure("first", lambda: {"rate": 1})
    with pytest.raises(KeyboardInterrupt):
        ResultCache("speed", tmp_path).measure("second", raise_interrupt)
    assert ResultCache("speed", tmp_path).measure("first", lambda: {"rate": 9}) == {"rate": 1}
    assert ResultCache("speed", tmp_path).measure("second", lambda: {"rate": 2}) == {"rate": 2}

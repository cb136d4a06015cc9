import pytest

from benchmarks.regression import compare_figures, compute_training_figures, require_imports_from
from tests.helpers import ROOT, posix_only


def test_training_figures_separate_startup_updates_and_acting(tmp_path):
    rows = ["length,updates,seconds", "1000,2000,12", "1000,5000,15", "1000,5100,16", "1000,5101,16.25"]
    (file := tmp_path / "episodes.csv").write_text("\n".join(rows))
    assert list(compute_training_figures(file).values()) == [10, 1000, 4000]


def test_only_a_median_cost_above_the_tolerance_is_a_regression():
    names = "slower, s", "faster, s", "fewer per second", "more per second", "one outlier, s"
    current = [dict(zip(names, (13, 5, 7, 20, seconds), strict=True)) for seconds in (11, 99, 10)]
    assert compare_figures([dict.fromkeys(names, 10)], current, 0.2)[1] == ["slower, s", "fewer per second"]


@posix_only
def test_tree_without_the_package_is_rejected(tmp_path):
    require_imports_from(ROOT)
    with pytest.raises(RuntimeError, match=r"instead of the package|No module named 'lit_rl'"):
        require_imports_from(tmp_path)

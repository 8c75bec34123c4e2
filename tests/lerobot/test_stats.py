import numpy as np
import pytest

from handloom.lerobot import stats
from handloom.lerobot.stats import ColumnStats, pooled


@pytest.mark.parametrize("seed", range(4))
def test_statistics_are_those_of_the_valid_rows(tmp_path, seed):
    rng = np.random.default_rng(seed)
    values, valid = 1e6 + rng.normal(0, 1e-3, (900, 4)), rng.random((900, 2)) > 0.3
    bounds = np.array([0, 1, 300, 900])
    column = ColumnStats((4,), tmp_path)
    for rows in np.split(np.arange(900), bounds[1:-1]):
        column.add(values[rows], valid[rows])
    overall, masked = column.overall(), np.where(valid.repeat(2, 1), values, np.nan)
    for name, function in {"min": np.nanmin, "mean": np.nanmean, "std": np.nanstd, "q50": np.nanmedian}.items():
        assert overall[name] == pytest.approx(function(masked, 0), rel=0, abs=1e-8)
    assert column.by_episode(2, np.array([100, 500]), overall)["std"][1] == pytest.approx(
        np.nanstd(masked[400:], 0), rel=1e-5
    )


def test_quantiles_are_over_all_rows_and_not_an_average_of_parts(tmp_path):
    column = ColumnStats((1,), tmp_path)
    column.add(np.linspace(0, 1, 900))
    column.add(np.linspace(50, 60, 100))
    overall = column.overall()
    assert overall["q99"] == pytest.approx(59, abs=0.05)
    assert pooled(column.by_episode(0, np.array([800, 100]), overall))["std"] == pytest.approx(
        column.overall(range(1))["std"]
    )


def test_beyond_the_memory_bound_quantiles_stay_near_their_rank(tmp_path, monkeypatch):
    monkeypatch.setattr(stats, "MAX_SORTED_VALUES", 1 << 18)
    column = ColumnStats((1,), tmp_path)
    for part in np.split(np.linspace(0, 1, 2_000_000), 20):
        column.add(part)
    overall = column.overall()
    # The product's sample is 64 times as large, so its error is an eighth of this.
    assert [overall[name][0] for name in stats.QUANTILES] == pytest.approx(list(stats.QUANTILES.values()), abs=0.003)


def test_a_value_that_is_never_valid_has_finite_statistics(tmp_path):
    column = ColumnStats((2,), tmp_path)
    column.add(np.full((5, 2), 0.25), np.tile([True, False], (5, 1)))
    assert {name: value.tolist() for name, value in column.overall().items() if name in ("mean", "std", "q01")} == {
        "mean": [0.25, 0.25],
        "std": [0, 0],
        "q01": [0.25, 0.25],
    }

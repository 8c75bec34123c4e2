import numpy as np
import pytest

from handloom.errors import HandloomError
from handloom.lerobot.normalise import Normaliser, delta_stats
from handloom.lerobot.read import Reader
from handloom.lerobot.stats import ColumnStats
from tests.datasets import STATE, make_dataset
from tests.footage import columns, meta


def fitted(values):
    stats = ColumnStats(values.shape[1:], None)
    stats.add(values)
    return Normaliser.from_stats(stats.overall())


@pytest.mark.parametrize("seed", range(4))
def test_it_maps_the_quantiles_to_one_and_back(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(rng.normal(0, 1e3, 5), rng.uniform(0.01, 9, 5), (2000, 5))
    normaliser = fitted(values)
    assert np.quantile(normaliser(values), [0.01, 0.99], 0) == pytest.approx(np.repeat([[-1], [1]], 5, 1))
    assert normaliser.undo(normaliser(values)) == pytest.approx(values)


def test_a_constant_stays_small_and_comes_back_and_a_rare_value_is_no_constant():
    values = np.column_stack([np.full(500, 0.297), np.arange(500) == 7]).astype(np.float32)
    normaliser = fitted(values)
    assert normaliser(np.array([[0.3, 1], [0.297, 0]], np.float32)).tolist() == [[0, 1], [0, -1]]
    assert normaliser.undo(np.array([0.8, 1], np.float32)) == pytest.approx([0.297, 1])


def test_deltas_get_statistics_of_their_own(tmp_path):
    def small(episode, columns, _):
        for name in (STATE, "action"):
            columns[name] = 1.57 + 0.001 * columns[name]

    root = make_dataset(tmp_path / "a", lengths=(200,), cameras=(), edit=small)
    stored = columns(root)
    deltas = np.concatenate([stored["action"][step:] - stored[STATE][: 200 - step] for step in range(8)])
    stats = delta_stats(Reader(root), 8)
    assert stats["q99"] == pytest.approx(np.quantile(deltas, 0.99, 0), rel=1e-4)
    Normaliser.from_stats(stats).require_fit(deltas, "action")
    with pytest.raises(HandloomError, match="statistics of the deltas"):
        Normaliser.from_stats(meta(root, "stats.json")["action"]).require_fit(deltas, "action")

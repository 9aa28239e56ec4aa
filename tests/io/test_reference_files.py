import numpy as np
import pytest

from retroq.exact.solve import solve
from retroq.io.read import read


@pytest.mark.parametrize(
    ("name", "gamma", "value"),
    [("riverswim.csv", 0.95, 6137.931464), ("machine-replacement.csv", 0.9, -5.338297)],
)
def test_models(reference_data, name, gamma, value):
    assert solve(read(reference_data / name, gamma=gamma)).v[0] == pytest.approx(value, abs=1e-6)


def test_stacked_models_are_refused(reference_data):
    with pytest.raises(ValueError, match="state 0, action 0: the probabilities sum to 100"):
        read(reference_data / "riverswim-100-stacked.csv", gamma=0.9)


def test_tic_tac_toe(reference_data):
    path = reference_data / "tictactoe.csv.gz"
    with pytest.raises(ValueError, match="870 next states have no logged action"):
        read(path, gamma=1)
    log = read(path, gamma=1, ends="terminal")
    assert (len(log), log.last.sum(), log.terminated.sum()) == (406_541, 100_000, 100_000)
    assert log.has_episodes
    counts, v = log.counts(), np.zeros(log.n_states)
    for _ in range(5):
        later = counts.times * v[counts.successors] * ~counts.terminated
        q = counts.per_pair(counts.reward_sums + later) / np.maximum(counts.visits, 1)
        v = np.where(counts.visits > 0, q, -1).max(axis=1)
    assert v[log.states.index(".........")] == pytest.approx(0.973392, abs=1e-6)


def test_bus_engines(reference_data):
    log = read(reference_data / "bus-engines.csv", gamma=0.9999, episode="bus_id")
    assert len(read(reference_data / "bus-engines.csv", gamma=0.9999)) == 4292
    assert (len(log), log.last.sum(), log.terminated.sum()) == (4292, 37, 0)
    assert log.counts().visits[:, 1].sum() == 33

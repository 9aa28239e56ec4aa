import json

import gymnasium as gym
import pytest

from retroq.io.log import Log
from retroq.io.read import read
from retroq.problems.labels import plain

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Make a local data set, and note its transitions by hand."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def record(name, data_format="hdf5"):
        env = minari.DataCollector(gym.make(name, max_episode_steps=4), data_format=data_format)
        env.action_space.seed(0)
        seen = []
        for seed in range(6):
            state, end = env.reset(seed=seed)[0], ""
            while not end:
                action = env.action_space.sample()
                after, reward, terminated, truncated, _ = env.step(action)
                end = "end" if terminated else "cut" if truncated else ""
                seen.append(plain((state, action, reward, None if terminated else after, end)))
                state = after
        return env.create_dataset("toy/walk-v0"), seen

    return record


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
@pytest.mark.parametrize("name", ["FrozenLake-v1", "Blackjack-v1", "CartPole-v1"])
def test_a_data_set_gives_the_transitions_that_happened(record, rows, tmp_path, name, data_format):
    dataset, seen = record(name, data_format)
    for source in (dataset, "minari:toy/walk-v0", tmp_path / "toy" / "walk-v0"):
        assert rows(read(source, gamma=0.9)) == seen
    assert rows(Log.from_minari("toy/walk-v0", gamma=0.9)) == seen


def test_what_cannot_be_read(record):
    with pytest.raises(ValueError, match="not on this computer"):
        read("minari:toy/absent-v0", gamma=0.9)
    with pytest.raises(ValueError, match="continuous actions"):
        read(record("Pendulum-v1")[0], gamma=0.9)


def test_a_data_set_never_gets_to_build_an_env(record, tmp_path):
    record("FrozenLake-v1")
    path = tmp_path / "toy" / "walk-v0" / "data" / "metadata.json"
    metadata = json.loads(path.read_text())
    del metadata["observation_space"]
    path.write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="does not describe its spaces"):
        read("minari:toy/walk-v0", gamma=0.9)

import json
from collections import OrderedDict

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import retroq as rq
from retroq.io.log import Log
from retroq.io.read import read
from retroq.problems.labels import plain

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Make a local data set, and note its transitions as they happen."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def record(name, data_format="hdf5", episodes=6):
        env = gym.make(name, max_episode_steps=4) if isinstance(name, str) else name
        env = minari.DataCollector(env, data_format=data_format)
        env.action_space.seed(0)
        seen = []
        for seed in range(episodes):
            state, end = env.reset(seed=seed)[0], ""
            while not end:
                action = env.action_space.sample()
                after, reward, terminated, truncated, _ = env.step(action)
                end = "end" if terminated else "cut" if truncated else ""
                seen.append(plain((state, action, reward, None if terminated else after, end)))
                state = after
        return env.create_dataset("toy/walk-v0"), seen

    return record


@pytest.mark.parametrize(
    ("name", "data_format"),
    [("FrozenLake-v1", "parquet"), ("Blackjack-v1", "arrow"), ("CartPole-v1", "hdf5")],
)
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


class Signal(gym.Env):
    """Pays for the action that the part `z` shows. Its keys are not in alphabetical order."""

    observation_space = spaces.Dict(OrderedDict(z=spaces.Discrete(2), a=spaces.Discrete(2)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.z = int(self.np_random.integers(2))
        return {"a": 1 - self.z, "z": self.z}, {}

    def step(self, action):
        return {"a": 0, "z": 0}, float(action == self.z), True, False, {}


def test_the_space_orders_the_parts_of_a_dict(record):
    log = read(record(Signal(), episodes=16)[0], gamma=0.9)
    paid = log.reward == 1
    assert np.array_equal(log.observations[log.state[paid], 0], log.action[paid])
    run = rq.learn(log)
    assert [run.act({"a": 1 - z, "z": z}) for z in (0, 1)] == [0, 1]
    assert run.act((1, 0)) == 1
    assert rq.assess(run, Signal(), 0.9).estimate.value == 1


@pytest.mark.parametrize("data_format", ["hdf5", "parquet"])
def test_an_episode_that_lost_steps_is_named(record, tmp_path, data_format):
    record("CartPole-v1", data_format)
    data = tmp_path / "toy" / "walk-v0" / "data"
    if data_format == "parquet":
        (part,) = (data / "2").glob("*.parquet")
        parquet = pytest.importorskip("pyarrow.parquet")
        parquet.write_table(parquet.read_table(part).slice(1), part)
    else:
        with pytest.importorskip("h5py").File(data / "main_data.hdf5", "r+") as file:
            for key in ("observations", "actions", "rewards", "terminations", "truncations"):
                shorter = file["episode_2"].pop(key)[1:]
                file["episode_2"][key] = shorter
    with pytest.raises(ValueError, match="episode 2: it should hold 4 steps, but has 3"):
        read("minari:toy/walk-v0", gamma=0.9)

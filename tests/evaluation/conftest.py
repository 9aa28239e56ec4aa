import numpy as np
import pytest

from retroq.io.log import Log
from retroq.problems.labels import Labels


@pytest.fixture(scope="session")
def log_of():
    """Make a log from rows (state, action, reward, next state), where None ends the episode."""

    def make(rows, gamma, actions=None):
        state, action, reward, after = zip(*rows, strict=True)
        ended = np.array([x is None for x in after])
        state, action = np.array(state, np.int32), np.array(action, np.int32)
        after = np.array([x or 0 for x in after], np.int32)
        last = ended | (after != np.append(state[1:], -1))
        states = Labels(range(max(state.max(), after.max()) + 1))
        actions = Labels(actions or range(action.max() + 1))
        reward = np.array(reward, float)
        return Log(state, action, reward, after, ended, last, states, actions, float(gamma))

    return make

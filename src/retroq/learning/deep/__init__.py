"""Q-learning with a network.

The compiled loop acts, stores and picks what to replay, as it does for every method. In place of
updating, it queues each batch, and JAX takes a full queue in one call while the loop goes on.
"""

from retroq.functions.architectures import require_jax
from retroq.learning.learner import Learner
from retroq.learning.settings import Settings
from retroq.problems.problem import Problem


def new_learner(method: str, problem: Problem, settings: Settings, seed: int) -> Learner:
    require_jax()
    from retroq.learning.deep.learner import NetworkLearner

    return NetworkLearner(method, problem, settings, seed)

"""Q-learning with a network.

The compiled loop acts, stores and picks what to replay, as it does for every method. In place of
updating, it queues each batch, and JAX takes a full queue in one call while the loop goes on.
"""

from retroq.functions.architectures import require_jax
from retroq.learning.configuration import Configuration
from retroq.learning.learner import Learner


def new_learner(c: Configuration, seed: int) -> Learner:
    require_jax()
    from retroq.learning.deep.learner import NetworkLearner

    return NetworkLearner(c, seed)

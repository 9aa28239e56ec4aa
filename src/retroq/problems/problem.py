"""What the four kinds of problem have in common."""

import hashlib
from typing import TypeAlias

import numpy as np

from retroq.problems.env import LiveEnv
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP
from retroq.problems.simulator import Simulator

Problem: TypeAlias = MDP | LogData | Simulator | LiveEnv


def identity(problem: Problem) -> str:
    """A hash that tells problems apart, so that a run never resumes on another."""
    digest = hashlib.sha256(repr((len(problem.states or ()), len(problem.actions))).encode())
    if isinstance(problem, MDP):
        names = [
            "offsets",
            "successors",
            "probabilities",
            "expected_rewards",
            "terminated",
            "start",
        ]
    elif isinstance(problem, LogData):
        names = ["state", "action", "reward", "next_state", "terminated", "last"]
    else:
        names = []
        digest.update(repr((problem.name, problem.space)).encode())
    for name in names:
        digest.update(np.ascontiguousarray(getattr(problem, name)).data)
    return digest.hexdigest()[:16]

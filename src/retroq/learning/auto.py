"""What `method="auto"` stands for."""

from retroq.learning.representations import is_continuous
from retroq.learning.settings import Settings, described
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP
from retroq.problems.problem import Problem
from retroq.problems.simulator import Simulator

_FOR_LOOPS = {"step_size", "period", "period_growth", "average", "initial", "exploration"}


def choose(problem: Problem, settings: Settings, certifying: bool) -> str:
    """For a table, counts hold all that the data say, so no replay can beat planning on them.

    A setting that only the loop has is taken as a wish for the loop.
    """
    given = settings.given
    if "network" in given:
        return "replay"
    default = "own" if hasattr(problem, "features") or is_continuous(problem) else "table"
    features = given.get("features", default)
    is_table = isinstance(features, str) and features == "table"
    if any(described()[name].group == "Replay" for name in given):
        return "ebu" if "diffusion" in given else "prioritized" if "priority" in given else "rer"
    iid = given.get("sampling", getattr(problem, "sampling", None)) == "iid"
    if given.keys() & _FOR_LOOPS:
        return "periodic" if iid else "rer"
    if isinstance(problem, LogData):
        return "cautious" if is_table else "fitted"
    is_generative = isinstance(problem, MDP | Simulator) and given.get("sampling") != "trajectory"
    if is_table and certifying and is_generative and "distribution" not in given:
        return "directed"
    if is_table:
        return "empirical" if iid else "optimistic"
    return "periodic" if iid else "rer"

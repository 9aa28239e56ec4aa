"""The methods by name. Their code is imported only when one is used."""

from importlib import import_module
from typing import TYPE_CHECKING

from retroq.checks import choice

if TYPE_CHECKING:
    from retroq.learning.learner import Learner
    from retroq.learning.settings import Settings
    from retroq.problems.problem import Problem


LOOP = "composed:LoopLearner"
METHODS = {
    "auto": "",
    **dict.fromkeys(("q", "periodic", "rer", "replay", "forward", "prioritized", "ebu"), LOOP),
    "optimistic": "planners.optimistic:Explorer",
    "empirical": "planners.planner:Planner",
    "cautious": "planners.planner:Planner",
    "directed": "planners.directed:Directed",
    "fitted": "planners.fitted:Fitted",
    "double": "baselines.double:Double",
    "phased": "baselines.phased:Phased",
    "delayed": "baselines.delayed:Delayed",
    "primal-dual": "baselines.primal_dual:PrimalDual",
    "variance-reduced": "baselines.variance_reduced:VarianceReduced",
}
"""The `module:name`, in this folder, of a callable (method, problem, settings, seed) -> Learner."""


def new_learner(
    method: str, problem: "Problem", settings: "Settings", seed: int, certifying: bool
) -> "Learner":
    from retroq.learning.auto import choose

    if choice("method", method, METHODS) == "auto":
        method = choose(problem, settings, certifying)
    is_deep = "network" in settings.given and METHODS[method] == LOOP
    module, name = ("deep:new_learner" if is_deep else METHODS[method]).split(":")
    build = getattr(import_module(f"retroq.learning.{module}"), name)
    learner = build(method, problem, settings, seed)
    learner.method = method
    return learner

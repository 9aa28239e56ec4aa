"""What a comparison runs and how it ranks, as plain data, and what resuming may change in it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retroq.api.resuming import continued, digest
from retroq.checks import choice, count, number
from retroq.evaluation.evaluator import Evaluator
from retroq.experiments.results import JobResults
from retroq.experiments.variants import Variant, variants_of
from retroq.learning.methods import Method
from retroq.problems.env import LiveEnv
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP
from retroq.problems.policies import uniform
from retroq.problems.problem import Problem, identity

SEEDS = 20
MOST_JOBS = 1_000_000
FIRST_TUNING_SEED = 1_000_000
"""Settings are picked on seeds from here on, which no scoring seed can reach."""
OWN_ARGUMENTS = ("methods", "grid", "seeds", "steps", "measure", "threshold", "points", "episodes")
_NEAR = 0.05


@dataclass(frozen=True)
class Design:
    name: str
    kind: str
    """model, log, simulator or env."""
    gamma: float
    identity: str
    variants: Sequence[Variant]
    seeds: int
    eval_steps: Sequence[int]
    """The steps at which each job is measured."""
    measures: Sequence[str]
    """Those that this problem has, the one that ranks first."""
    threshold: float | None
    optimal_value: float | None
    episodes: int | None
    request: Mapping[str, Any]
    source: Mapping[str, Any]

    @property
    def measure(self) -> str:
        return self.measures[0]

    @property
    def scoring_seeds(self) -> range:
        return range(self.seeds)

    @property
    def tuning_seeds(self) -> range:
        return range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + self.seeds)

    @property
    def families(self) -> list[list[int]]:
        """The indices of each method's variants."""
        found: dict[str, list[int]] = {}
        for index, variant in enumerate(self.variants):
            found.setdefault(variant.name, []).append(index)
        return list(found.values())

    @property
    def tuned(self) -> list[int]:
        return [index for family in self.families if len(family) > 1 for index in family]

    @property
    def n_finalists(self) -> int:
        """One for each method. A lone method's best setting meets its second best."""
        return max(len(self.families), min(len(self.variants), 2))

    @property
    def n_jobs(self) -> int:
        return (len(self.tuned) + self.n_finalists) * self.seeds


def designed(
    evaluator: Evaluator, request: Mapping[str, Any], source: Mapping[str, Any]
) -> tuple[Design, list[Method]]:
    """The design, and the method of each of its variants."""
    problem, seeds = evaluator.problem, count("seeds", request.get("seeds", SEEDS), high=MOST_JOBS)
    common = {name: value for name, value in request.items() if name not in OWN_ARGUMENTS}
    found = variants_of(problem, request.get("methods"), request.get("grid", {}), common)
    variants, methods = [variant for variant, _ in found], [method for _, method in found]
    best_q, optimal = evaluator.reference_q, evaluator.optimal_value
    measures = ["gap"] * (optimal is not None) + ["value"] + ["error"] * (best_q is not None)
    measures.insert(0, choice("measure", request.get("measure", measures[0]), measures))
    episodes = request.get("episodes")
    if episodes is not None and isinstance(problem, MDP | LogData):
        raise ValueError(f"episodes would have no effect: a {evaluator.kind} is not played")
    design = Design(
        problem.name,
        evaluator.kind,
        problem.gamma,
        identity(problem),
        variants,
        seeds,
        _eval_steps(problem, variants, request.get("steps"), request.get("points")),
        list(dict.fromkeys(measures)),
        _threshold(evaluator, measures[0], request.get("threshold")),
        optimal,
        episodes if episodes is None else count("episodes", episodes, 2),
        request,
        source,
    )
    if design.n_jobs > MOST_JOBS:
        raise ValueError(f"that makes {design.n_jobs:,} jobs, and the limit is {MOST_JOBS:,}")
    return design, methods


def _eval_steps(problem: Problem, variants: list[Variant], steps: Any, points: Any) -> list[int]:
    """Even where each point costs episodes, and otherwise even on a logarithmic scale."""
    steps = None if steps is None else count("steps", steps)
    points = None if points is None else count("points", points, high=1000)
    if isinstance(problem, LogData) and all(variant.one_pass for variant in variants):
        return [len(problem)]
    steps = steps or min(variant.default_steps for variant in variants)
    if isinstance(problem, MDP | LogData):
        pairs = problem.n_states * problem.n_actions
        points = points or int(np.clip(steps // max(8000, 3 * pairs), 10, 30))
        places = np.geomspace(steps, min(steps / 100, max(1000, pairs)), points)
    else:
        places = np.linspace(steps, 0, points or 10, endpoint=False)
    digits = 2 if len(places) <= 30 else 4
    rounded = {int(float(f"{place:.{digits}g}")) for place in places[1:]}
    return [*sorted(point for point in rounded if 0 < point < steps), steps]


def _threshold(evaluator: Evaluator, measure: str, given: Any) -> float | None:
    problem, optimal = evaluator.problem, evaluator.optimal_value
    if given is not None:
        if isinstance(problem, LogData) and measure == "value":
            raise ValueError("a log is scored at the end only: a threshold needs measure='error'")
        return number("threshold", given, -np.inf if measure == "value" else 0)
    if isinstance(problem, LiveEnv):
        passing = problem.env.spec and problem.env.spec.reward_threshold
        return None if passing is None else float(passing)
    if not isinstance(problem, MDP) or optimal is None or measure == "error":
        return None
    scales = [scale for scale in (abs(optimal), optimal - _random_value(evaluator)) if scale > 0]
    gap = float(f"{_NEAR * min(scales):.3g}") if 0 < min(scales, default=0) < np.inf else 0.0
    return gap if measure == "gap" else optimal - gap


def _random_value(evaluator: Evaluator) -> float:
    """Where every policy earns nearly as much as the best, 5% of the optimum would be no test."""
    try:
        return evaluator.value(uniform(evaluator.problem.available))
    except ValueError:
        return -np.inf


def request_to_resume(earlier: Design, request: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier request, with whatever is given now. `reusable` checks what that changes."""
    before = dict(earlier.request)
    if request.get("measure", earlier.measure) != earlier.measure:
        before.pop("threshold", None)  # It was a level of the earlier measure.
    return continued(before, request, "comparison", request, {})


def reusable(earlier: Design, design: Design, outcomes: JobResults) -> JobResults:
    """The earlier jobs, if they are this design's. Seeds may be added, and the ranking changed."""
    if (earlier.identity, earlier.source.get("env_args")) != (
        design.identity,
        design.source.get("env_args", earlier.source.get("env_args")),
    ):
        raise ValueError(f"the comparison to resume was made on another problem than {design.name}")
    before, now = _terms(earlier), _terms(design)
    for name, value in before.items():
        if value != now[name]:
            had = f"{name}={value}" if name in ("gamma", "steps") else f"other {name}"
            raise ValueError(f"the comparison to resume has {had}: leave that as it was")
    if design.seeds < earlier.seeds:
        raise ValueError(f"the comparison to resume has {earlier.seeds} seeds: keep or raise that")
    return outcomes.without_failures()


def _terms(design: Design) -> dict[str, Any]:
    return {
        "gamma": design.gamma,
        "steps": design.eval_steps[-1],
        "points": list(design.eval_steps),
        "episodes": design.episodes,
        "methods or settings": [
            (variant.label, variant.method, {k: digest(v) for k, v in variant.settings.items()})
            for variant in design.variants
        ],
        "defaults, from another version of RetroQ": [v.taken for v in design.variants],
    }

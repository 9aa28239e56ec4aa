"""What a comparison runs and how it ranks, as plain data, and what resuming may change in it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from retroq.arrays import Floats
from retroq.checks import choice, count, number
from retroq.exact.empirical import empirical_plan
from retroq.exact.evaluate import evaluate, where_reachable
from retroq.exact.solve import solve, start_value
from retroq.experiments.results import JobResults
from retroq.experiments.variants import Variant, variants_of
from retroq.io.records import Unsaved, encode
from retroq.learning.representations import is_continuous
from retroq.problems.env import LiveEnv
from retroq.problems.log import LogData
from retroq.problems.mdp import MDP
from retroq.problems.policies import uniform
from retroq.problems.problem import Problem, identity
from retroq.run import ProblemInfo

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
    marks: Sequence[int]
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
    problem: Problem, request: Mapping[str, Any], source: Mapping[str, Any]
) -> tuple[Design, Floats | None]:
    """The design, and the Q against which errors are measured if there is one."""
    seeds = count("seeds", request.get("seeds", SEEDS), high=MOST_JOBS)
    common = {name: value for name, value in request.items() if name not in OWN_ARGUMENTS}
    variants = variants_of(problem, request.get("methods"), request.get("grid", {}), common)
    best_q, optimal = _optimum(problem)
    measures = ["gap"] * (optimal is not None) + ["value"] + ["error"] * (best_q is not None)
    measures.insert(0, choice("measure", request.get("measure", measures[0]), measures))
    subject, episodes = ProblemInfo.of(problem), request.get("episodes")
    if episodes is not None and isinstance(problem, MDP | LogData):
        raise ValueError(f"episodes would have no effect: a {subject.kind} is not played")
    design = Design(
        problem.name,
        subject.kind,
        problem.gamma,
        identity(problem),
        variants,
        seeds,
        _marks(problem, variants, request.get("steps"), request.get("points")),
        list(dict.fromkeys(measures)),
        _threshold(problem, measures[0], request.get("threshold"), optimal),
        optimal,
        episodes if episodes is None else count("episodes", episodes, 2),
        request,
        source,
    )
    if design.n_jobs > MOST_JOBS:
        raise ValueError(f"that makes {design.n_jobs:,} jobs, and the limit is {MOST_JOBS:,}")
    return design, best_q


def _optimum(problem: Problem) -> tuple[Floats | None, float | None]:
    """A log has only the Q that its counts lead to, and so no optimal value."""
    try:
        if isinstance(problem, MDP):
            best = solve(problem)
            return where_reachable(problem, best.q), best.value
        if isinstance(problem, LogData) and not is_continuous(problem):
            return empirical_plan(problem.counts(), problem.gamma).q, None
    except ValueError:  # The optimum is not finite. Policies can still be compared by value.
        pass
    return None, None


def _marks(problem: Problem, variants: list[Variant], steps: Any, points: Any) -> list[int]:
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
    return [*sorted(mark for mark in rounded if 0 < mark < steps), steps]


def _threshold(problem: Problem, measure: str, given: Any, optimal: float | None) -> float | None:
    if given is not None:
        if isinstance(problem, LogData) and measure == "value":
            raise ValueError("a log is scored at the end only: a threshold needs measure='error'")
        return number("threshold", given, -np.inf if measure == "value" else 0)
    if isinstance(problem, LiveEnv):
        passing = problem.env.spec and problem.env.spec.reward_threshold
        return None if passing is None else float(passing)
    if not isinstance(problem, MDP) or optimal is None or measure == "error":
        return None
    scales = [scale for scale in (abs(optimal), optimal - _random_value(problem)) if scale > 0]
    gap = float(f"{_NEAR * min(scales):.3g}") if 0 < min(scales, default=0) < np.inf else 0.0
    return gap if measure == "gap" else optimal - gap


def _random_value(mdp: MDP) -> float:
    """Where every policy earns nearly as much as the best, 5% of the optimum would be no test."""
    chances = uniform(mdp.available)
    try:
        return start_value(mdp, evaluate(mdp, chances))
    except ValueError:
        return -np.inf


def continued(earlier: Design, request: Mapping[str, Any]) -> dict[str, Any]:
    """The earlier request, with whatever is given now."""
    merged = {**earlier.request, **request}
    if request.get("measure", earlier.measure) != earlier.measure and "threshold" not in request:
        merged.pop("threshold", None)  # It was a level of the earlier measure.
    for name, value in merged.items():
        if _is_unsaved(value):
            raise ValueError(f"the comparison to resume had your own function in {name}: give it")
    return merged


def _is_unsaved(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return any(map(_is_unsaved, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, Unsaved)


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
        "steps": design.marks[-1],
        "points": list(design.marks),
        "episodes": design.episodes,
        "methods or settings": [
            (variant.label, variant.method, {k: _digest(v) for k, v in variant.settings.items()})
            for variant in design.variants
        ],
        "defaults, from another version of RetroQ": [v.taken for v in design.variants],
    }


def _digest(value: Any) -> Any:
    """The same for a value and for what loading it gives."""
    arrays: dict[str, Any] = {}
    encoded = encode(value, arrays)
    return encoded, [hashlib.sha256(array.tobytes()).digest() for array in arrays.values()]

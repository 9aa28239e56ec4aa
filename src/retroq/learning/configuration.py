"""From a method and the user's settings to every setting of a run, before anything is built.

No default depends on the number of steps, so a run can be extended.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from retroq.evaluation.generalising import generalises, is_noiseless_motion
from retroq.learning.methods import METHODS, Method, imported, named, parameters
from retroq.learning.representations import Representation
from retroq.learning.settings import Computed, checked, group, growth_rate
from retroq.problems.problem import Problem, is_continuous, kind_of

_CAPACITY = 100_000
_CACHED_FEATURES = 10_000_000  # The default buffer keeps no more than so many,
_BUFFER_BYTES = 2**30  # and for a network no more than this.
_MOST_NEXT_ACTIONS = 2**16
_FOR_THE_LOOP = {"step_size", "period", "period_growth", "average", "initial", "exploration"}


class Configuration:
    """`settings` has each one that applies, defaults included. `ignored` names the other given."""

    def __init__(
        self, problem: Problem, method: Any, given: Mapping[str, Any], certifying: bool = False
    ) -> None:
        self.problem, self.kind = problem, kind_of(problem)
        chosen = named(method)
        own = chosen.own_settings if chosen else {}
        self.given = checked(given, own)
        self.method: Method = chosen or METHODS[self._auto(certifying)]
        self.settings: dict[str, Any] = {}
        takes, defaults = self.method.settings, self._declared_defaults(own)
        for name, rule in {**_RULES, **dict.fromkeys(own, _Rule())}.items():
            if name in takes and rule.applies(self):
                value = self.given.get(name, defaults.get(name, rule.default))
                value = value.function(self) if isinstance(value, Computed) else value
                self.settings |= {} if value is None else {name: value}
                if name == "features":  # Later defaults build the Q-function.
                    self._check_features()
        self.ignored = [name for name in self.given if name not in self.settings]
        self._check()

    def __getitem__(self, name: str) -> Any:
        """A setting, or None where it does not apply."""
        return self.settings.get(name)

    def build(self, part: Any, **provided: Any) -> Any:
        """A part, with each of its parameters filled by name."""
        part, known = imported(part), {"gamma": self.problem.gamma} | self.settings | provided
        for name, default in parameters(part).items():
            if name not in known and default is inspect.Parameter.empty:
                raise ValueError(f"{part.__name__} asks for {name!r}, which does not apply here")
        return part(**{name: known[name] for name in parameters(part) if name in known})

    @property
    def has_network(self) -> bool:
        return "network" in self.settings

    @property
    def has_columns(self) -> bool:
        """Whether Q is a regression on the columns of a log's states."""
        return _has("columns")(self)

    @property
    def is_generative(self) -> bool:
        """Whether the problem can be asked about any pair."""
        return self.kind in ("model", "simulator") and self.problem.states is not None

    @property
    def one_pass(self) -> bool:
        """Whether the method reads a whole log at once, and so takes no steps."""
        return self.method.plans and self.kind == "log"

    @property
    def acts(self) -> bool:
        """Whether the learner chooses the actions."""
        return self["sampling"] != "iid" and self.kind != "log"

    @cached_property
    def is_continuous(self) -> bool:
        return is_continuous(self.problem)

    @cached_property
    def representation(self) -> Representation:
        return Representation(self.problem, self.settings)

    @cached_property
    def compiled_steps(self) -> bool:
        """Whether drawing a transition stays out of Python."""
        if self.kind != "simulator":
            return self.kind != "env"
        return bool(imported("samplers.jitted:runs_compiled")(self.problem))

    @property
    def releases_gil(self) -> bool:
        calls_features = self.problem.states is None and callable(self["features"])
        return self.compiled_steps and not (self.has_network or calls_features)

    @property
    def default_steps(self) -> int:
        problem: Any = self.problem
        if self.has_network or self.has_columns or not self.compiled_steps:
            return 200_000
        size = 5 * len(problem) if self.kind == "log" else 100 * self._pairs
        steps = 10**6 if problem.states is None else min(max(size, 10**7), 10**9)
        if self.method.learner is None and (features := self.representation.features):
            return max(10**6, steps // max(features.widest, 1))
        return min(round(steps * self.method.length), 10**9)

    @cached_property
    def regime(self) -> str:
        """The kind of Q-function, which decides most defaults.

        network; approximate (features that cannot be expected to hold Q*); shared (given features
        by which pairs share weights); or tabular (one weight for each pair).
        """
        if self.has_network:
            return "network"
        if self.representation.conditioning is None or self.problem.states is None:
            return "approximate"
        features = self.representation.features
        return "tabular" if features is None or features.widest <= 1 else "shared"

    @property
    def first_period(self) -> int:
        """The length of the first period, where they grow."""
        if self.regime != "shared":
            return {"network": 32, "approximate": 1000, "tabular": self._pairs}[self.regime]
        # A frozen target is then safe only if a period is long enough to fit it.
        shared: Any = self.representation
        weights = shared.features.n_weights
        return min(round(20 * weights * shared.conditioning), max(weights, 5000))

    @property
    def _pairs(self) -> int:
        return len(self.problem.states or ()) * len(self.problem.actions)

    def _declared_defaults(self, own: Mapping[str, Any]) -> dict[str, Any]:
        declared = {**own, **self.method.defaults}
        plain = {name: x for name, x in declared.items() if not isinstance(x, Computed)}
        return declared | checked(plain, own)

    def _auto(self, certifying: bool) -> str:
        """For a table, counts hold all that the data say, so no replay beats planning on them.

        A setting that only the loop has is taken as a wish for the loop.
        """
        given = self.given
        if "network" in given:
            return "replay"
        if self.kind == "log" and _wants_columns(self):
            return "fitted"
        features = given.get("features", _usual_features(self))
        is_table = isinstance(features, str) and features == "table"
        if given.keys() & set(group("Replay")):
            asked = (m for m in METHODS.values() if m.order and set(given) <= m.settings)
            return next(asked, METHODS["rer"]).name
        iid = given.get("sampling", getattr(self.problem, "sampling", None)) == "iid"
        if given.keys() & _FOR_THE_LOOP or (not is_table and self.kind != "log"):
            return "periodic" if iid else "rer"
        if self.kind == "log":
            return "cautious" if is_table else "fitted"
        can_direct = self.is_generative and given.get("sampling") != "trajectory"
        if certifying and can_direct and "distribution" not in given:
            return "directed"
        return "empirical" if iid else "optimistic"

    def _check_features(self) -> None:
        if self.has_columns and not (self.method.name == "fitted" and _columns_of(self)):
            raise ValueError("features='columns' needs method 'fitted', and a log that was read")
        if not self.method.tabular:
            return
        name, features = self.method.name, self["features"]
        if not isinstance(features, str) or features != "table":
            raise ValueError(f"method {name!r} learns a table: leave features out")
        if self.is_continuous:
            raise ValueError(
                f"method {name!r} learns a table, and {self.problem.name} has too many states for "
                "one. Use auto, q, periodic or a replay method, with features or a network"
            )

    def _check(self) -> None:
        method, problem = self.method, self.problem
        if method.generative and (self["sampling"] != "iid" or not self.is_generative):
            raise ValueError(
                f"method {method.name!r} chooses the pairs to sample, so it needs sampling='iid' "
                "and a model, or a simulator with finite states"
            )
        if self["sampling"] == "iid" and not (self.is_generative or self.kind == "log"):
            raise ValueError(
                f"sampling='iid' needs a model, or a simulator with finite states: {problem.name} "
                "cannot be put in a state of our choice"
            )
        if method.on_policy and not self.acts:
            raise ValueError(
                f"method {method.name!r} is on-policy, so it must choose its own actions: it "
                "cannot learn from a log or from i.i.d. samples"
            )
        if method.on_policy and len(problem.actions) > _MOST_NEXT_ACTIONS:
            raise ValueError(f"an on-policy method takes up to {_MOST_NEXT_ACTIONS:,} actions")
        for name in ("replay_ratio", "learn_every", "gap", "reuse") if self["replays"] else ():
            if name in self.given:
                raise ValueError(f"replays counts windows for each episode: leave out {name}")
        if self["capacity"] and self["capacity"] < max(self["window"], self["learn_every"] or 0):
            raise ValueError(
                f"capacity ({self['capacity']}) must hold a whole window and learn_every steps"
            )
        if self.has_network and isinstance(self["step_size"], str):
            raise ValueError("a network's step_size is a number, or (β, λ) for β/(λ+t)")


def _usual_features(c: Configuration) -> Any:
    return getattr(c.problem, "features", "tiles" if c.is_continuous else "table")


def _wants_columns(c: Configuration) -> bool:
    """Any setting besides these two is taken as a wish for another Q-function."""
    log: Any = c.problem
    features = c.given.get("features", "columns")
    if c.given.keys() - {"features", "depth"} or not isinstance(features, str):
        return False
    if features != "columns" or not _columns_of(c):
        return False
    return bool(c.given) or (generalises(log) and not is_noiseless_motion(log))


def _features(c: Configuration) -> Any:
    if c.method.name == "fitted" and _wants_columns(c):
        return "columns"
    return "table" if c.method.tabular else _usual_features(c)


def _columns_of(c: Configuration) -> Any:
    return getattr(c.problem, "columns", ())


def _initial(c: Configuration) -> Any:
    problem: Any = c.problem
    return problem.initial_weights if c["features"] is getattr(problem, "features", ()) else 0.0


def _sampling(c: Configuration) -> str:
    return "iid" if c.method.generative else getattr(c.problem, "sampling", "trajectory")


def _horizon(c: Configuration) -> int:
    """Long enough to reach any state, and for the discount to leave nothing of what follows."""
    problem: Any = c.problem
    if problem.time_limit:
        return problem.time_limit
    starts_anywhere = c.kind == "model" and problem.gamma < 1 and problem.start.all()
    far = 0 if starts_anywhere else 2 * len(problem.states or ())
    late = 1000 if problem.gamma == 1 else max(100, round(10 / (1 - problem.gamma)))
    return max(far, late, 10_000 * (c.kind == "env"))  # An env may end episodes by its own rule.


def _exploration(c: Configuration) -> list[float]:
    if c.regime == "network":  # With finite states, as in a table, each pair has to be tried.
        return [1.0, 0.02 if c.problem.states is None else 0.3, 10_000]
    if c.regime == "tabular":
        return [1.0, 0.3, max(200_000, 100 * c.first_period)]
    # Features that miss part of Q* diverge on data far from the policy's own.
    return [0.5, 0.02 if c.regime == "approximate" else 0.05, 20_000]


def _step_size(c: Configuration) -> Any:
    if c.has_network:  # A user's model may lack the LayerNorm that makes larger steps safe.
        return 1e-3 if callable(c["network"]) else 3e-3
    return "normalised" if c.regime == "approximate" else "rescaled"


def _period(c: Configuration) -> Any:
    replays = c.method.order is not None
    if "period_growth" in c.given or c.regime == "shared":
        return "growing"
    if c.regime == "tabular":
        return min(c.first_period, 10_000) if replays else "growing"
    # The built-in features learn fastest with an online target, on data that follow the policy.
    online = replays and isinstance(c["features"], str) and c.kind != "log"
    return 1 if online else c.first_period


def _replay_ratio(c: Configuration) -> float:
    return 1.0 if not c["reuse"] else 0.25 if c.has_network else 4.0


def _capacity(c: Configuration) -> int:
    capacity, every, gap = _CAPACITY, c["learn_every"] or 0, c["gap"]
    if c.has_network and (space := getattr(c.problem, "space", None)):
        capacity = min(capacity, max(1000, _BUFFER_BYTES // (space.size * space.dtype.itemsize)))
    elif c.regime == "approximate" and c.representation.map:
        capacity = min(capacity, _CACHED_FEATURES // c.representation.map.width)
    if gap:  # So that the buffer reaches as far back as without one.
        capacity = capacity * every // (every + gap)
    return max(c["window"], every, 1 if c["reuse"] is False else capacity)


class _Rule(NamedTuple):
    default: Any = None
    applies: Callable[[Configuration], Any] = lambda c: True


def _has(features: str) -> Callable[[Configuration], bool]:
    return lambda c: isinstance(c["features"], str) and c["features"] == features


def _with_network(default: Any = None) -> _Rule:
    return _Rule(default, lambda c: c.has_network)


def _in_rounds(default: Any) -> _Rule:
    return _Rule(default, lambda c: not c["replays"])


_RULES = {
    "network": _Rule(),
    "features": _Rule(
        Computed(_features),
        lambda c: not c.has_network,
    ),
    "depth": _Rule(None, _has("columns")),
    "tilings": _Rule(None, _has("tiles")),
    "tiles": _Rule(None, _has("tiles")),
    "fourier_order": _Rule(None, _has("fourier")),
    "dimension": _Rule(None, lambda c: callable(c["features"])),
    "active": _Rule(None, lambda c: callable(c["features"])),
    "initial": _Rule(
        Computed(_initial),
        lambda c: not (c.has_network or c.has_columns or (c.method.plans and _has("table")(c))),
    ),
    "sampling": _Rule(Computed(_sampling), lambda c: not c.one_pass),
    "distribution": _Rule(
        Computed(lambda c: getattr(c.problem, "distribution", None)),
        lambda c: c["sampling"] == "iid" and c.kind != "log",
    ),
    "horizon": _Rule(Computed(_horizon), lambda c: c.acts and getattr(c.problem, "can_cut", True)),
    "exploration": _Rule(Computed(_exploration), lambda c: c.acts),
    "record": _Rule(),
    "step_size": _Rule(Computed(_step_size)),
    "period": _Rule(Computed(_period)),
    "period_growth": _Rule(
        # Slow enough for γ^k, the error inherited, to fall well before the noise does.
        Computed(lambda c: growth_rate(c.problem.gamma, 1 / 3)),
        lambda c: c["period"] == "growing" or "period_growth" in c.given,
    ),
    "average": _Rule(
        False, lambda c: not c.has_network and (c["period"] != 1 or c["period_growth"])
    ),
    "tolerance": _Rule(),
    "window": _Rule(Computed(lambda c: min(16, c.given.get("capacity", 16)))),
    "replays": _Rule(),
    "learn_every": _in_rounds(Computed(lambda c: c["window"])),
    "gap": _in_rounds(0),
    "reuse": _in_rounds(True),
    "replay_ratio": _in_rounds(Computed(_replay_ratio)),
    "capacity": _Rule(Computed(_capacity)),
    "diffusion": _Rule(),
    "priority": _Rule(),
    "batch": _Rule(64, lambda c: c.has_network and c.method.order),
    "optimiser": _with_network("adam"),
    "double": _with_network(True),
    "huber": _with_network(),
    "persistence": _Rule(
        Computed(lambda c: 1 if c.method.on_policy else 8),
        lambda c: c.has_network and c.acts and isinstance(c.method.exploration, str),
    ),
    "rescale": _with_network(True),
    "smoothing": _with_network(0.1),
}
"""Each setting's usual default, and where it applies. A rule may read the settings above it."""

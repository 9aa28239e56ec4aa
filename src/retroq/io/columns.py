"""Which column plays which role."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from retroq.checks import choice
from retroq.reports.commands import shell_join

Columns: TypeAlias = Mapping[str, str | Sequence[str] | None]
Roles: TypeAlias = dict[str, list[int]]

# The usual names of each role, without case and punctuation. The first beats the others.
NAMES = {
    "state": "state s obs observation idstatefrom statefrom fromstate from currentstate stateid "
    "idstate states observations",
    "action": "action a act idaction actionid actions",
    "reward": "reward r rew rewards",
    "next_state": "nextstate sp sprime snext nexts ns s2 nextobs nextobservation obsnext "
    "idstateto stateto tostate to newstate statenext statenew successor next nextstateid "
    "nextstates nextobservations",
    "probability": "probability p prob pr proba probs probabilities transitionprobability "
    "transitionprob chance",
    "propensity": "propensity pscore propensityscore propensities actionprob actionprobability "
    "loggingprob loggingprobability behaviourprob behaviorprob",
    "terminated": "terminated terminal isterminal isterminated termination terminations terminals",
    "truncated": "truncated istruncated truncation truncations timeout timeouts",
    "done": "done isdone dones",
    "episode": "episode episodeid idepisode ep episodes episodeindex episodenumber trajectory "
    "trajectoryid traj trajid",
    "step": "step t timestep stepid stepindex stepnumber",
}
IN_PARTS = ("state", "action", "next_state", "episode", "unit")
# Columns with no role that may still say when a row happened, from the coarsest to the finest.
TIME_NAMES = ("year", "quarter", "month", "week", "period", "date", "day", "hour", "time")
TIME_NAMES_EXACT = ("datetime", "timestamp", "ts")
_STEMS = {
    "state": r"(?:state|obs|observation)",
    "action": r"(?:action)",
    "next_state": r"next[\W_]?(?:state|obs|observation)",
}
COST = re.compile(
    r"(?i)(?!.*(profit|gain|neg)).*(?<![a-z])(costs?|loss(es)?|penalt(y|ies))(?![a-z])"
)
CLOCK = re.compile(
    r"(?i)(?!.*(left|remain))"
    r".*(date|time(stamp)?|hour|day|week|month|quarter|year|period|_at|\bts)(?![a-z])"
)
UNIT_ID = re.compile(
    r"(?i:.*(customer|client|user|account|member|subscriber|patient|subject|participant|person|"
    r"student|player|agent|unit|machine|device|vehicle|session|game|run|trial|env)"
    r"(\W|_|id|no|number|key)*$|(.*[\W_])?(uu)?id$)|.*[a-z](Id|ID)$"
)
ROW_NUMBER = re.compile(r"(unnamed\d*|index|row(id|number)?|)$")
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*$")


class MissingRoles(ValueError):
    """No column plays a required role. `found` has the names of the columns that play others."""

    def __init__(self, message: str, found: Mapping[str, list[str]] | None = None) -> None:
        super().__init__(message)
        self.found = found or {}


@dataclass(frozen=True)
class Layout:
    """The roles that a kind of file has, and the user's own names for them."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    given: Mapping[str, list[str]]

    @classmethod
    def of_problem(cls, columns: Columns | None = None, episode: str | None = None) -> "Layout":
        if columns is not None and not isinstance(columns, Mapping):
            raise ValueError(f"columns must map roles to column names, not {columns!r}")
        given = {}
        for spelled, names in (columns or {}).items():
            role = choice("role of a column", _ROLES.get(key(str(spelled)), spelled), NAMES)
            listed = names if isinstance(names, list | tuple) else [] if names is None else [names]
            given[role] = [str(name) for name in listed if name != ""]
            if len(given[role]) > 1 and role not in IN_PARTS:
                raise ValueError(f"{role} takes one column, not {len(given[role])}")
        if episode is not None and given.setdefault("episode", [str(episode)]) != [str(episode)]:
            raise ValueError("--episode and --column episode= name different columns")
        required = ("state", "action", "reward")
        return cls(required, tuple(role for role in NAMES if role not in required), given)

    def score(self, header: Sequence[str]) -> int:
        """How many of the required roles a row of cells names, which marks it as the header."""
        keys = set(map(key, header))
        named = sum(
            any(key(name) in keys for name in self.given.get(role, NAMES[role].split()))
            or bool(_parts(role, header))
            for role in self.required
        )
        # Among numbers, a cell such as `a` is a label.
        return 0 if named < len(self.required) and is_headless(header) else named

    def named(self, header: Sequence[str]) -> tuple[int, int]:
        """The score, and how many of the user's own names a header has."""
        given = {key(name) for names in self.given.values() for name in names}
        return self.score(header), len(given.intersection(map(key, header)))

    def rank(self, cells: Sequence[str], width: int) -> tuple[int, bool]:
        """How like the header a row is. A title leaves most of the table's width empty."""
        return self.score(cells), 2 * sum(map(bool, cells)) > width

    def match(self, header: Sequence[str], source: str) -> Roles:
        """The positions of each role's columns, and of those that may be a `clock` or a `unit`."""
        roles = {
            role: [position_of(name, header, source) for name in names]
            for role, names in self.given.items()
        }
        shared = set(roles.get("state", ())) & set(roles.get("step", ()))
        taken = [i for role in roles for i in roles[role] if role != "step" or i not in shared]
        if twice := [header[position] for position in taken if taken.count(position) > 1]:
            raise ValueError(f"{source}: the column {twice[0]!r} is given two roles")
        free = ["" if position in taken else name for position, name in enumerate(header)]
        for role in (*self.required, *self.optional):
            if role not in roles:
                roles[role] = _usual(role, free, source)
        if "next_state" in self.optional and "next_state" not in self.given:
            state = [header[position] for position in roles["state"]]
            roles["next_state"] = _successors(state, free) or roles["next_state"]
        if missing := [role for role in self.required if not roles[role]]:
            advice = f". Name yours with --column {missing[0]}=NAME"
            if missing[0] == "reward" and len(costs := list(filter(COST.match, free))) == 1:
                advice = f". {_as_cost(costs[0])}"
            raise MissingRoles(
                f"{source} has no {' or '.join(missing)} column: {_its_columns(header)}"
                f"{advice if 'reward' in self.required else ''}",
                {role: [header[i] for i in positions] for role, positions in roles.items()},
            )
        roles = {role: positions for role, positions in roles.items() if positions}
        is_log = "probability" not in roles or "next_state" not in roles
        if "episode" in self.optional and (is_log or roles.keys() & {"episode", "propensity"}):
            roles |= self._context(header, roles)
        return roles

    def _context(self, header: Sequence[str], roles: Roles) -> Roles:
        """The unnamed columns that show a log's order or its episodes, where it needs them."""
        used = {position for positions in roles.values() for position in positions}
        free = {i: name.strip() for i, name in enumerate(header) if i not in used}
        clocks = [i for i, name in free.items() if CLOCK.match(name)]
        clocks.sort(key=lambda i: key(free[i]) not in TIME_NAMES + TIME_NAMES_EXACT)
        found = {}
        ordered = "episode" in roles or "next_state" not in roles
        settled = "step" in roles and ("terminated" in roles or "done" in roles)
        if ordered and not settled and self.given.get("step") != []:
            found["clock"] = clocks[:4]
        if "episode" not in roles and "episode" not in self.given:
            others = [i for i in free if i not in clocks and not ROW_NUMBER.match(key(free[i]))]
            leading = [i for i in others if i < roles["state"][0]]
            found["unit"] = [i for i in others if UNIT_ID.match(free[i])][:2] or leading[:1]
        return {role: positions for role, positions in found.items() if positions}

    def negates(self, column: str) -> bool:
        """Whether the reward was named as this column with a minus before it."""
        (name,) = self.given.get("reward") or [""]
        return name.strip().startswith(("-", "−")) and name.strip() != column.strip()

    def notes(self, header: Sequence[str], roles: Roles) -> list[str]:
        used = {i for role, positions in roles.items() if role in NAMES for i in positions}
        unused = [name for i, name in enumerate(header) if i not in used and name.strip()]
        said = [f"Columns not used: {listing(unused, 8)}."] if unused else []
        for name in (header[i] for i in roles.get("reward", ())):
            if COST.match(name) and not self.negates(name):
                said.append(f"The policy seeks the highest {name!r}. {_as_cost(name)}.")
        return said


def _as_cost(name: str) -> str:
    flag = shell_join([f"reward=-{name}"])
    return f"Rewards are maximised, so to keep {name!r} low say --column {flag}"


def key(name: str) -> str:
    """A column's name without case, punctuation or a unit in brackets. s' is `sprime`."""
    name = re.sub(r"(?<=\w)['′’]\s*$", "prime", re.sub(r"(?<=\S)\s+[(\[].*[)\]]\s*$", "", name))
    return re.sub(r"[\W_]", "", name.casefold())


_ROLES = {name: role for role, names in NAMES.items() for name in names.split()}


def listing(values: Sequence[object], most: int = 3) -> str:
    """The first few values, for a message."""
    shown = [
        text if len(text := repr(value)) <= 60 else text[:57] + "..." for value in values[:most]
    ]
    return ", ".join(shown) + (", ..." if len(values) > most else "")


def position_of(name: str, header: Sequence[str], source: str) -> int:
    found = [i for i, other in enumerate(header) if other.strip() == name.strip()]
    found = found or [i for i, other in enumerate(header) if key(other) == key(name) != ""]
    if len(found) != 1:
        raise ValueError(
            f"{source} has {len(found) or 'no'} column{'s' * bool(found)} named {name!r}: "
            f"{_its_columns(header)}"
        )
    return found[0]


def is_headless(header: Sequence[str]) -> bool:
    return any(map(_NUMBER.match, header))


def _its_columns(header: Sequence[str]) -> str:
    if is_headless(header):
        return (
            f"the header seems to be missing, since the names would be {listing(header, 12)}. "
            "Add a first line that names the columns, such as state,action,reward,next_state"
        )
    return f"its columns are {listing(header, 12)}"


def _usual(role: str, header: Sequence[str], source: str) -> list[int]:
    names, keys = NAMES[role].split(), list(map(key, header))
    found = [i for i, name in enumerate(keys) if name == names[0]]
    found = found or [i for i, name in enumerate(keys) if name in names]
    if len(found) > 1:
        raise ValueError(
            f"{source}: the {role} could be any of the columns "
            f"{listing([header[i] for i in found])}. "
            f"Rename the others, or choose one with --column {role}=NAME"
        )
    return found or _parts(role, header)


def _parts(role: str, header: Sequence[str]) -> list[int]:
    """Columns such as state_0, state_1 or obs_x, obs_y; numbered ones in their order."""
    if role not in _STEMS:
        return []
    pattern = re.compile(rf"\s*{_STEMS[role]}(?:[\W_]*(\d{{1,9}})\W*|[\W_]+([a-z]))\s*", re.I)
    found = {i: match for i, name in enumerate(header) if (match := pattern.fullmatch(name))}
    return sorted(found, key=lambda i: (int(found[i][1] or 0), (found[i][2] or "").lower()))


def _successors(state: Sequence[str], header: Sequence[str]) -> list[int]:
    """The columns named after the state's: next_x or x_next for x."""
    keys = {key(name): i for i, name in enumerate(header)}
    for pattern in ("next{}", "{}next", "{}prime"):
        wanted = [pattern.format(key(name)) for name in state]
        if all(name in keys for name in wanted):
            found = [i for name in wanted for i, other in enumerate(header) if key(other) == name]
            return found if len(found) == len(wanted) else []
    return []

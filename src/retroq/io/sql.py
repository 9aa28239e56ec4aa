"""A policy's description as one SELECT, in the SQL that SQLite and DuckDB share.

The action is a single expression with subqueries. So its intermediate columns neither reach the
result nor collide with the user's, and every row of `states` gives exactly one row.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from retroq.problems.columns import date_text
from retroq.problems.labels import text

_CHAIN = 64
"""Longer sums and conjunctions are bracketed, since an expression's depth is limited."""
_WORST = "-1e308"


def select(policy: Mapping[str, Any]) -> str:
    actions = _literals(policy["actions"])
    if policy["type"] == "table":
        action = _lookup(policy, actions)
    else:
        query = _Query(policy, actions)
        action = query.tree() if policy["type"] == "tree" else query.best()
    # DuckDB turns a subquery into a join, which may shuffle the rows.
    return f"SELECT states.*, {action} AS action\nFROM states\nORDER BY ROW_NUMBER() OVER ()"


def _quoted(word: str, mark: str = "'") -> str:
    if "\0" in word:
        raise ValueError(f"SQL cannot hold the NUL character in {word!r}")
    return mark + word.replace(mark, 2 * mark) + mark


def _name(column: str) -> str:
    return _quoted(column, '"')


def _real(number: float) -> str:
    """With an exponent, without which DuckDB reads a DECIMAL."""
    digits = repr(float(number))
    return digits if "e" in digits else f"{digits}e0"


def _are_numbers(labels: Sequence[Any]) -> bool:
    return all(isinstance(x, float) or (isinstance(x, int) and abs(x) <= 2**53) for x in labels)


def _literals(labels: Sequence[Any]) -> list[str]:
    """All of one type. A tuple is its text, as in policy.csv."""
    if all(isinstance(label, int) and abs(label) < 2**63 for label in labels):
        return [str(label).upper() for label in labels]
    return [_real(x) for x in labels] if _are_numbers(labels) else [*map(_text, labels)]


def _text(label: Any) -> str:
    return _quoted(text(label))


def _chain(operator: str, parts: Sequence[str]) -> str:
    if len(parts) <= _CHAIN:
        return operator.join(parts)
    groups = (parts[first : first + _CHAIN] for first in range(0, len(parts), _CHAIN))
    return _chain(operator, [f"({operator.join(group)})" for group in groups])


def _input(column: str, kind: str, levels: Sequence[Any] = ()) -> str:
    """A cell as a double, a text or an ISO date, whatever its type. NaN and '' are NULL."""
    cell = f"states.{_name(column)}"
    word = f"CAST({cell} AS TEXT)"
    if kind == "date":
        return f"NULLIF(SUBSTR({word}, 1, 10), '')"
    if kind == "text" and any(re.fullmatch(r"-?\d+", str(level)) for level in levels):
        return (  # Codes may be stored as floats, where 3.0 is the code 3.
            f"CASE WHEN LOWER(TYPEOF({cell})) NOT IN ('real', 'float', 'double') "
            f"THEN NULLIF({word}, '') WHEN {word} LIKE '%.0' THEN REPLACE({word}, '.0', '') "
            f"ELSE NULLIF({word}, 'nan') END"
        )
    if kind == "text":
        return f"NULLIF({word}, '')"
    truths = f"WHEN LOWER({word}) = 'true' THEN 1 WHEN LOWER({word}) = 'false' THEN 0 "
    return (
        f"CASE {truths * (kind == 'bool')}WHEN LOWER({word}) NOT IN ('', 'nan', '-nan') "
        f"THEN CAST({cell} AS DOUBLE) END"
    )


def _lookup(policy: Mapping[str, Any], actions: list[str]) -> str:
    """A list of states for each action. SQLite indexes those of IN, but not a correlated table."""
    default = "NULL" if policy["default"] is None else actions[policy["default"]]
    if not (rows := [row for row in policy["table"] if row[-1] != policy["default"]]):
        return default
    keys, inputs = [], []
    for place, (column, kind) in enumerate(policy["columns"].items()):
        cells = [row[place] for row in rows]
        if kind == "label":
            kind = "number" if _are_numbers(cells) else "text"
        literal: Any = _real if kind in ("number", "bool") else _text
        missing = _WORST if literal is _real else "''"  # NULL is equal to nothing.
        keys.append([missing if cell is None else literal(cell) for cell in cells])
        inputs.append(f"COALESCE({_input(column, kind, cells)}, {missing})")
    lists: dict[int, list[str]] = {}
    for key, row in zip(zip(*keys, strict=True), rows, strict=True):
        lists.setdefault(row[-1], []).append(f"({', '.join(key)})")
    state = ",\n    ".join(inputs)
    lines = [
        f"\n  WHEN ({state}) IN (VALUES\n    "
        + ",\n    ".join(lists[action])
        + f"\n  ) THEN {actions[action]}"
        for action in sorted(lists)
    ]
    return f"CASE{''.join(lines)}\n  ELSE {default}\nEND"


def _expit(odds: str) -> str:
    return f"CASE WHEN {odds} < -709 THEN 0e0 ELSE 1e0 / (1e0 + EXP(-({odds}))) END"


def _leaves(node: Any) -> int:
    return 1 if isinstance(node, int) else _leaves(node["then"]) + _leaves(node["else"])


class _Query:
    """A policy on columns. Inputs and factors are noted as the expressions come to need them."""

    def __init__(self, policy: Mapping[str, Any], actions: list[str]) -> None:
        self.policy, self.actions = policy, actions
        self.levels: dict[str, list[Any]] = {}
        self.factors: dict[str, str] = {}
        self.sums: dict[str, str] = {}

    def tree(self) -> str:
        return self._over(self._case(self.policy["tree"], "  "), [])

    def best(self) -> str:
        """The first action of the highest score."""
        if self.policy["type"] == "usual":
            scores = {a: self._sum("odds", a) for a in range(len(self.actions))}
            layers: list[dict[str, str]] = []
        else:
            scores, layers = self._greedy()
        *earlier, last = order = list(scores)
        if not earlier:
            return self.actions[last]
        lines = [
            f"\n    WHEN {_chain(' AND ', [f'{scores[a]} >= {scores[b]}' for b in order[i + 1 :]])}"
            f" THEN {self.actions[a]}"
            for i, a in enumerate(earlier)
        ]
        case = f"CASE{''.join(lines)}\n    ELSE {self.actions[last]}\n  END"
        factors = {name: expression for expression, name in self.factors.items()}
        return self._over(case, [*layers, self.sums, factors])

    def _greedy(self) -> tuple[dict[int, str], list[dict[str, str]]]:
        policy, floor = self.policy, self.policy["floor"]
        weights = np.array(policy["odds"]["weights"])
        always, never = _certain_support(policy["odds"]["terms"], weights, floor)
        candidates = np.flatnonzero(~never).tolist() or [0]
        values = {f"q{a}": self._q(a) for a in candidates}
        if always[candidates].all():
            return {a: f"q{a}" for a in candidates}, [values]
        doubtful = [a for a in candidates if not always[a]]
        if len(weights) == 2 and (weights[0] == -weights[1]).all() and floor < 1:
            least = _real(np.log(floor / (1 - floor)))  # The two chances add up to 1 already.
            values |= {f"p{a}": self._sum("odds", a) for a in doubtful}
            tests = {a: f"p{a} >= {least}" for a in doubtful}
        else:
            chances = {f"p{a}": _expit(self._sum("odds", a)) for a in range(len(weights))}
            values, total = values | chances, _chain(" + ", list(chances))
            tests = {a: f"p{a} / NULLIF({total}, 0) >= {_real(floor)}" for a in doubtful}
        scores = {f"score{a}": f"q{a}" for a in candidates} | {
            f"score{a}": f"CASE WHEN {test} THEN q{a} ELSE {_WORST} END"
            for a, test in tests.items()
        }
        return {a: f"score{a}" for a in candidates}, [scores, values]

    def _q(self, action: int) -> str:
        reward, discount = self._sum("reward", action), _real(self.policy["gamma"])
        if not self.policy["onward"]:
            return reward
        if self.policy["ending"]:
            discount += " * " + _expit("-" + self._sum("ending", action))
        return f"{reward} + {discount} * {self._sum('onward', action)}"

    def _sum(self, name: str, action: int) -> str:
        """Every action adds the same terms in the same order, so that equal sums stay equal."""
        form = self.policy[name]
        drops_zeros = len(form["terms"]) <= _CHAIN
        products = [
            " * ".join([_real(weight), *map(self._factor, term)]) if weight else "0e0"
            for term, weight in zip(form["terms"], form["weights"][action], strict=True)
            if weight or not drops_zeros
        ]
        self.sums[f"{name}{action}"] = _chain(" + ", products) or "0e0"
        return f"{name}{action}"

    def _factor(self, factor: Mapping[str, Any]) -> str:
        if factor["kind"] != "ramp":
            expression = f"CASE WHEN {self._condition(factor)} THEN 1e0 ELSE 0e0 END"
        else:
            low, high, x = factor["low"], factor["high"], self._column(factor)
            if self.policy["columns"][factor["column"]] == "date":
                spans = "1, 4", "6, 2", "9, 2"
                year, month, day = (f"CAST(SUBSTR({x}, {span}) AS INTEGER)" for span in spans)
                x = f"(372 * {year} + 31 * ({month} - 1) + {day} - 1)"
            usual = min(max((factor["fill"] - low) / (high - low), 0.0), 1.0)
            expression = (
                f"CASE WHEN {x} <= {_real(low)} THEN 0e0 WHEN {x} >= {_real(high)} THEN 1e0 "
                f"ELSE COALESCE(({x} - {_real(low)}) / {_real(high - low)}, {_real(usual)}) END"
            )
        return self.factors.setdefault(expression, f"f{len(self.factors)}")

    def _column(self, factor: Mapping[str, Any]) -> str:
        self.levels.setdefault(factor["column"], []).append(factor.get("value"))
        return _name(factor["column"])

    def _condition(self, factor: Mapping[str, Any], holds: bool = True) -> str:
        """True where the factor is `holds`, and elsewhere false or NULL."""
        x, kind, value = self._column(factor), factor["kind"], factor.get("value")
        holds = holds == (kind in ("missing", "is", "above"))
        if kind in ("missing", "present"):
            return f"{x} IS NULL" if holds else f"{x} IS NOT NULL"
        if kind in ("is", "is not"):
            test, if_missing = f"{x} {'=' if holds else '<>'} {_text(value)}", not holds
        else:
            is_date = self.policy["columns"][factor["column"]] == "date"
            threshold = _quoted(date_text(factor["value"])) if is_date else _real(factor["value"])
            test = f"{x} {'>' if holds else '<='} {threshold}"
            if_missing = (factor["fill"] > value) == holds
        return f"{test} OR {x} IS NULL" if if_missing else test

    def _case(self, node: Any, margin: str) -> str:
        """Only the smaller branch is nested, since SQLite's parser allows little depth."""
        lines, inner = [], margin + "  "
        while not isinstance(node, int):
            holds = _leaves(node["then"]) <= _leaves(node["else"])
            branch = self._case(node["then" if holds else "else"], inner)
            lines.append(f"\n{inner}WHEN {self._condition(node['if'], holds)} THEN {branch}")
            node = node["else" if holds else "then"]
        action = self.actions[node]
        return f"CASE{''.join(lines)}\n{inner}ELSE {action}\n{margin}END" if lines else action

    def _over(self, action: str, layers: list[dict[str, str]]) -> str:
        """Each layer selects from the next, and the last from the inputs."""
        kinds = self.policy["columns"]
        inputs = {_name(x): _input(x, kinds[x], levels) for x, levels in self.levels.items()}
        layers = [layer for layer in (*layers, inputs) if layer]
        lines = ["(", f"  SELECT {action}"]
        for layer in layers:
            # DISTINCT keeps SQLite from inlining a column wherever it is used, at great cost.
            reused = layer is not inputs
            lines.append("  FROM (SELECT" + " DISTINCT" * reused)
            lines.append(",\n".join(f"    {value} AS {name}" for name, value in layer.items()))
        lines += [f"  ) AS layer{place}" for place in range(len(layers))]
        return "\n".join([*lines, ")"]) if layers else action


def _certain_support(terms: Sequence[Any], weights: Any, floor: float) -> tuple[Any, Any]:
    """The actions that are supported in every state, and in none. Every term lies in [0, 1]."""
    from scipy.special import expit

    varies = np.array(list(map(bool, terms)))
    constant, slopes = weights[:, ~varies].sum(axis=1), weights[:, varies]
    low, high = (expit(constant + end(slopes, 0).sum(axis=1)) for end in (np.minimum, np.maximum))
    others = 1 - np.eye(len(weights))
    always = low > (floor + 1e-9) * (low + others @ high)
    never = high < (floor - 1e-9) * (high + others @ low)
    return always | (floor <= 0), never

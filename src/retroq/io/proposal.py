"""A guess at the roles of a table's columns, as a command for the user to check."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from retroq.io import column_kinds, numerals
from retroq.io.columns import CLOCK, COST, ROW_NUMBER, UNIT_ID, Layout, is_headless, key
from retroq.io.table import FLAGS, are_flags
from retroq.reports.commands import python_call, shell_join

# Words in a column's name, with the likeliest first.
_WORDS = {
    "propensity": "propensity pscore chance prob probability",
    "terminated": "terminated churned churn ended died dead death cancelled canceled left failed "
    "closed exited finished terminal done",
    "action": "action treatment treated treat arm offer decision intervention variant policy "
    "dose choice promotion promo campaign discount assignment assigned group segment price",
    "reward": "reward profit margin payoff outcome gain revenue benefit return cost loss penalty "
    "sales spend conversion converted click clicked response result value score",
}
_ORDER = ("state", "next_state", "step", "action", "reward", *FLAGS, "probability", "propensity")


def proposal(
    path: str | None,
    head: pl.DataFrame,
    layout: Layout,
    found: Mapping[str, list[str]],
    gamma: float | None,
    ends: str | None,
) -> str:
    """The end of a message. `found` has the roles that were given, or have their usual names."""
    if is_headless(head.columns) or head.width < 3 or head.is_empty():
        return ""
    roles = _guess(head, layout, found)
    for role in layout.required:
        roles[role] = roles[role] or ["NAME"]
    chains = any(roles.get(role) for role in ("episode", "next_state", *FLAGS))
    if gamma is None:
        gamma = 0.9 if chains else 0
    marked = any(roles.get(role) for role in ("terminated", "done", "next_state", "probability"))
    ends = ends or ("early" if gamma and roles.get("episode") and not marked else None)
    if any(COST.match(name) for name in roles["reward"]) and "reward" not in layout.given:
        roles["reward"] = [f"-{name}" for name in roles["reward"]]
    roles |= layout.given
    named = {
        role: roles[role]
        for role in ("episode", *_ORDER)
        if role in layout.given or roles[role] not in ([], found[role])
    }
    episode = named.pop("episode")[0] if len(named.get("episode", ())) == 1 else None
    if path is None:
        columns = {role: names[0] if len(names) == 1 else names for role, names in named.items()}
        given: dict[str, Any] = {"gamma": gamma, "episode": episode, "columns": columns}
        arguments = [item for item in (given | {"ends": ends}).items() if item[1] is not None]
        command = python_call("load", {}, arguments).replace("problem", "frame", 1)
    else:
        words = ["retroq", "learn", f"./{path}" if path.startswith("-") else path]
        words += ["--gamma", f"{gamma:.15g}", *(["--episode", episode] if episode else [])]
        for role, names in named.items():
            words += ["--column", f"{role}={','.join(names)}"]
        command = shell_join([*words, *(["--ends", ends] if ends else [])])
    return (
        ".\nThis is a guess at the roles. Check it, and keep in the state only what was known "
        f"before the action:\n  {command}"
    )


def _guess(head: pl.DataFrame, layout: Layout, found: Mapping[str, list[str]]) -> dict[str, Any]:
    roles = {role: list(names) for role, names in found.items()}
    if not roles["next_state"] and "probability" not in layout.given:
        roles["probability"] = []  # With no next state, this is no model.
    taken = {name for names in roles.values() for name in names}
    free = {
        column.name: column_kinds.without_strays(column.cast(pl.String))
        for column in head
        if column.name not in taken
        and not ROW_NUMBER.match(key(column.name))
        and not (column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary, pl.Duration))
    }

    def choose(role: str, names: Iterable[str]) -> None:
        if not roles[role] and role not in layout.given and (name := next(iter(names), None)):
            roles[role] = [name]
            del free[name]

    def called(role: str) -> list[str]:
        words = {name: re.findall(r"[a-z]+", _spaced(name)) for name in free}
        return [name for word in _WORDS[role].split() for name in free if word in words[name]]

    def numbers(name: str) -> pl.Series:
        text = free[name].head(1000).drop_nulls()
        values = numerals.formatted(text, numerals.mark_of([text]) or ".")
        return pl.Series(values if len(text) else [float("nan")])

    def is_chance(name: str) -> bool:
        return bool(numbers(name).is_between(0, 1, closed="right").all())

    choose("propensity", filter(is_chance, called("propensity")))
    if not roles["done"]:
        choose("terminated", (name for name in called("terminated") if are_flags(free[name])))
    choose("action", (name for name in called("action") if 1 < free[name].n_unique() <= 100))
    choose("reward", (name for name in called("reward") if numbers(name).is_finite().all()))
    ids = [n for n in free if UNIT_ID.match(n) and free[n].n_unique() > min(20, len(head) / 200)]
    # The first rows of a large table may all be of one period, and show no unit twice.
    periods = [name for name in free if CLOCK.match(name) and free[name].n_unique() == 1]
    choose("episode", (name for name in ids if periods or free[name].is_duplicated().any()))
    if roles["episode"]:
        unit = head[roles["episode"][0]]
        rising = (n for n in free if CLOCK.match(n) and _tells_apart(unit, free[n]))
        choose("step", sorted(rising, key=len))
    choose("reward", (name for name in reversed(free) if numbers(name).is_finite().all()))
    choose("action", (name for name in reversed(free) if 1 < free[name].n_unique() <= 20))
    later = [name for name in free if re.search(r"\bnext\b", _spaced(name))]
    unique = [n for n in free if not numbers(n).is_finite().any() and free[n].is_unique().all()]
    unique = unique if len(head) > 100 else []
    roles["state"] = roles["state"] or [name for name in free if name not in ids + later + unique]
    return roles


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()


def _tells_apart(unit: pl.Series, times: pl.Series) -> bool:
    return pl.DataFrame({"unit": unit, "time": times}).n_unique() > 0.95 * len(unit)

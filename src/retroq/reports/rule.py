"""A decision tree as nested conditions on the user's columns."""

from typing import Any, NamedTuple

from retroq.functions.policy_tree import Split, Tree
from retroq.functions.terms import Factor
from retroq.problems.columns import Column, date_text
from retroq.problems.labels import brief
from retroq.run import RunData

_LONGEST = 200


class Line(NamedTuple):
    depth: int
    condition: str
    action: str | None = None
    """None where the lines below decide."""
    share: float | None = None
    """Of the logged rows."""


def tree_of(run: RunData) -> Tree | None:
    return getattr(run.learned.function, "tree", None)


def rule_of(run: RunData) -> list[Line]:
    """Every condition is worded so that a missing cell fails it."""
    if (tree := tree_of(run)) is None:
        return []
    shares = iter(run.profile.leaves if run.profile else ())

    def branch(node: Tree, depth: int, condition: str) -> list[Line]:
        if not isinstance(node, Split):
            return [Line(depth, condition, brief(run.actions[node], _LONGEST), next(shares, None))]
        if condition == "Otherwise":
            return split(node, depth, "Otherwise, if")
        return [Line(depth, condition), *split(node, depth + 1, "If")]

    def split(node: Split, depth: int, opening: str) -> list[Line]:
        flipped = _holds_if_missing(node.condition)
        factor = node.condition.negated() if flipped else node.condition
        said = f"{opening} {_condition(factor, run.problem.columns[factor.column])}"
        conditions = ("Otherwise", said) if flipped else (said, "Otherwise")
        yes, no = branch(node.yes, depth, conditions[0]), branch(node.no, depth, conditions[1])
        return no + yes if flipped else yes + no

    return split(tree, 0, "If") if isinstance(tree, Split) else branch(tree, 0, "Always")


def _holds_if_missing(factor: Factor) -> bool:
    if factor.kind in ("above", "at most"):
        return bool(factor.fill > factor.low) == (factor.kind == "above")
    return factor.kind in ("missing", "is not")


def _condition(factor: Factor, column: Column) -> str:
    name, is_above = brief(column.name, _LONGEST), factor.kind == "above"
    if factor.kind == "present":
        return f"{name} is known"
    if factor.kind == "is":
        return f'{name} is "{brief(factor.low, _LONGEST)}"'
    if column.dtype == "bool" and 0 <= factor.low < 1:
        return f"{name} is {cell_text(is_above, column)}"
    relation = ("on or before", "after")[is_above] if column.kind == "date" else factor.kind
    return f"{name} is {relation} {cell_text(factor.low, column)}"


def cell_text(value: Any, column: Column) -> str:
    """A value as the user's table would have it. A number is never rounded."""
    if column.kind != "number":
        return date_text(value) if column.kind == "date" else brief(value)
    if column.dtype == "bool":
        return "yes" if value else "no"
    return repr(float(value) + 0.0).removesuffix(".0")

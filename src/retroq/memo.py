"""Keeping what was worked out about an object for as long as the object lasts."""

from collections.abc import Callable
from functools import wraps
from typing import TypeVar

Owner = TypeVar("Owner")
Result = TypeVar("Result")


def once_each(function: Callable[[Owner], Result]) -> Callable[[Owner], Result]:
    """As `cached_property`, for a function that the object's own class must not import."""
    key = f"{function.__module__}.{function.__name__}"

    @wraps(function)
    def kept(owner: Owner) -> Result:
        if key not in vars(owner):
            vars(owner)[key] = function(owner)
        return vars(owner)[key]

    return kept

"""Going on with a run or a comparison as it began."""

import hashlib
from collections.abc import Collection, Mapping
from typing import Any

from retroq.io.records import Unsaved, encode


def continued(
    earlier: Mapping[str, Any],
    given: Mapping[str, Any],
    what: str,
    may_change: Collection[str],
    implied: Mapping[str, Any],
) -> dict[str, Any]:
    """The earlier request, with what is given now. `implied` has the defaults that it took.

    No file holds a user's code, so that must be given again, and is trusted to be the same.
    """
    before, merged = {**implied, **earlier}, dict(earlier)
    for name, value in given.items():
        was = before.get(name)
        if name in may_change or (name in before and _has_code(value) and _has_code(was)):
            merged[name] = value
        elif digest(value) not in (digest(was), digest(implied.get(name))):
            raise ValueError(f"the {what} to resume has {name}={was!r}: leave it so")
    for name, value in merged.items():
        if _contains(value, lambda item: isinstance(item, Unsaved)):
            raise ValueError(f"the {what} to resume used your own code as {name}: give it again")
    return merged


def digest(value: Any) -> Any:
    """The same for equal values, also after one of them was saved and loaded."""
    arrays: dict[str, Any] = {}
    is_small = getattr(value, "size", 0) < 10_000 and not hasattr(value, "tocsr")
    encoded = encode(value.tolist() if is_small and hasattr(value, "tolist") else value, arrays)
    return encoded, [hashlib.sha256(array.tobytes()).digest() for array in arrays.values()]


def _has_code(value: Any) -> bool:
    return _contains(value, lambda item: encode(item, {}) == encode(Unsaved(), {}))


def _contains(value: Any, test: Any) -> bool:
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return any(_contains(item, test) for item in items)
    return bool(test(value))

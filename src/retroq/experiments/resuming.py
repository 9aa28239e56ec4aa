"""Checking that a comparison goes on as it began."""

import hashlib
from collections.abc import Mapping
from typing import Any

from retroq.experiments.design import Design
from retroq.experiments.results import JobResults
from retroq.io.records import Unsaved, encode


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

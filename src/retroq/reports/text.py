"""Numbers, settings and rows as text, and records as plain JSON."""

import math
import textwrap
from typing import Any

import numpy as np

Facts = list[tuple[str, str]]
_COLUMNS = 110


def figure(value: float, digits: int = 6) -> str:
    return f"{value:,.0f}" if 10**digits <= abs(value) < 1e15 else f"{value + 0.0:.{digits}g}"


def shown(value: Any) -> str:
    """A setting, briefly."""
    if isinstance(value, float):
        return figure(value)
    if isinstance(value, list | tuple) and len(value) <= 8:
        return ",".join(map(shown, value))
    if isinstance(value, str | int):
        return str(value)
    return "(function)" if callable(value) or not np.ndim(value) else "(array)"


def aligned(rows: Facts) -> str:
    width = max(len(name) for name, _ in rows)
    return "\n".join(wrapped(f"{name:<{width}}  {value}", width + 2) for name, value in rows)


def wrapped(line: str, indent: int = 0) -> str:
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(line, _COLUMNS, subsequent_indent=" " * indent, **options)


def strict(value: Any) -> Any:
    """Plain JSON, which has no infinity: that becomes text."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else repr(value)
    return value if value is None or isinstance(value, str | int) else shown(value)


def sentence(reason: object) -> str:
    """An error's message as a note."""
    said = str(reason)
    return f"{said[0].upper()}{said[1:]}."

"""The random generators that an env can reach, by which to tell whether it draws anything."""

import gc
import json
import random
from collections import deque
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

_LIBRARIES = ("builtins", "abc", "typing", "gymnasium", "numpy", "numba", "scipy", "retroq")
_MOST_OBJECTS, _LARGEST_CONTAINER = 5_000, 1_000


def generator_states(root: Any) -> list[str]:
    """The state of the global generators, and of those in the attributes and code of `root`."""
    states: list[Any] = [random.getstate(), np.random.get_state()]
    queue, seen = deque([root]), {id(root): root}
    while queue and len(seen) < _MOST_OBJECTS:
        item = queue.popleft()
        if isinstance(item, np.random.Generator):
            states.append(item.bit_generator.state)
        elif isinstance(item, np.random.RandomState):
            states.append(item.get_state(legacy=False))
        elif type(item) is random.Random:
            states.append(item.getstate())
        else:
            new = {id(part): part for part in _parts(item) if id(part) not in seen}
            seen |= new
            queue += new.values()
    return [json.dumps(state, default=np.ndarray.tolist) for state in states]


def _parts(item: Any) -> list[Any]:
    if isinstance(item, type | FunctionType) and str(item.__module__).split(".")[0] in _LIBRARIES:
        return []
    if isinstance(item, FunctionType):
        named = map(item.__globals__.get, item.__code__.co_names)
        return [item.__closure__, item.__defaults__, *named]
    parts = [] if isinstance(item, ModuleType) else gc.get_referents(item)
    return parts if len(parts) <= _LARGEST_CONTAINER else []

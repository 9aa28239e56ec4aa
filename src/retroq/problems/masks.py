"""Action masks, from each place where envs put them."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from retroq.arrays import Bools
from retroq.problems.env import layers
from retroq.problems.labels import Labels
from retroq.problems.spaces import Space

METHOD = "action_masks"
"""The method that SB3-contrib's MaskablePPO calls."""
INFO_KEYS = ("action_mask", "admissible_actions")
_CACHE_BYTES = 2**20


def method_owner(env: Any) -> Any:
    """The outermost wrapper or env that has `action_masks`, or None."""
    has = (layer for layer in layers(env) if hasattr(type(layer), METHOD) or METHOD in vars(layer))
    return next(has, None)


def mask_method(env: Any) -> Callable[[], Any] | None:
    """A function that gives the env's `action_masks`, be that a method or an attribute."""
    owner = method_owner(env)
    return None if owner is None else partial(_ask, owner)


def _ask(owner: Any) -> Any:
    found = getattr(owner, METHOD)
    return found() if callable(found) else found


class MaskReader:
    """Checks masks, and keeps the actions that every mask of a step allows."""

    def __init__(self, name: str, actions: Labels, space: Space | None = None) -> None:
        self.name, self.actions, self.shape = name, actions, (len(actions),)
        self.key = space.mask_key(len(actions)) if space else None
        """Of the mask in a Dict observation."""
        self._dtype: Any = None
        self._checked: dict[bytes, Bools] = {}
        """Masks of that dtype, by their bytes. Looking one up is cheaper than checking it."""

    def read(self, observation: Any, info: Mapping[str, Any] | None, asked: Any) -> Bools | None:
        """`asked` is what `action_masks()` gave. None stands for no mask."""
        mask = None if asked is None else self._checked_mask(asked, "action_masks()")
        if info:
            if (given := info.get("action_mask")) is not None:
                given = self._checked_mask(given, "info['action_mask']")
                mask = given if mask is None else mask & given
            if (given := info.get("admissible_actions")) is not None:
                mask = _both(mask, self._listed(given))
        if self.key and isinstance(observation, Mapping) and self.key in observation:
            given = observation[self.key]
            mask = _both(mask, self._checked_mask(given, f"observation[{self.key!r}]"))
        return mask

    def _checked_mask(self, given: Any, source: str) -> Bools:
        try:
            values = np.asarray(given)
        except ValueError:
            values = np.empty(0)
        if values.shape == self.shape:
            dtype = values.dtype
            if dtype is self._dtype and (known := self._checked.get(values.tobytes())) is not None:
                return known
            if dtype.kind == "b":
                return values
            if dtype.kind in "iuf" and not np.count_nonzero(values != (mask := values != 0)):
                if dtype is not self._dtype or len(self._checked) * values.nbytes > _CACHE_BYTES:
                    self._dtype, self._checked = dtype, {}
                self._checked[values.tobytes()] = mask
                return mask
        raise ValueError(
            f"{source} of {self.name} must be an action mask, with True or False (1 or 0) for "
            f"each of the {len(self.actions)} actions, not {given!r}"
        )

    def _listed(self, given: Any) -> Bools:
        mask, actions = np.zeros(self.shape, bool), self.actions.values
        try:
            for action in given.tolist() if isinstance(given, np.ndarray) else given:
                if isinstance(action, bool | np.bool_):
                    raise TypeError
                mask[actions.index(action)] = True
        except (TypeError, ValueError):
            raise ValueError(
                f"info['admissible_actions'] of {self.name} must list actions from {actions[0]} "
                f"to {actions[-1]}, not {given!r}"
            ) from None
        return mask


def _both(first: Bools | None, second: Bools) -> Bools:
    return second if first is None else first & second

"""One step of experience."""

from typing import Any, NamedTuple

import numpy as np

from retroq.compiled import inlined, part, signed

# How a transition ends. A cut-off episode still bootstraps; a terminated one does not.
# One that is paused goes on, but not in the next transition, which is another sub-env's.
CONTINUES, TERMINATED, CUT_OFF, BROKEN, PAUSED = range(5)
STORED = np.dtype(
    {
        "names": ["reward", "state", "action", "next_state", "ending", "next_action"],
        "formats": ["f8", "u4", "u4", "u4", "u2", "u2"],
    }
)


@part
class Transition(NamedTuple):
    """States are always indices: of a label, or of the slot that holds an observation."""

    state: int
    action: int
    reward: float
    next_state: int
    ending: int
    next_action: int
    """Known only to an on-policy method."""


@inlined
def unpack(record: Any) -> Transition:
    return Transition(
        signed(record["state"]),
        signed(record["action"]),
        record["reward"],
        signed(record["next_state"]),
        signed(record["ending"]),
        signed(record["next_action"]),
    )


@inlined
def pack(record: Any, step: Transition) -> None:
    record["state"], record["action"], record["reward"] = step.state, step.action, step.reward
    record["next_state"], record["ending"] = step.next_state, step.ending
    record["next_action"] = step.next_action

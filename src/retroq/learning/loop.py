"""The one learning loop. A method is a choice of its parts."""

from typing import Any

from retroq.compiled import inlined, kernel
from retroq.learning.parts.transition import BROKEN


@inlined
def iterate(stream: Any, actor: Any, learner: Any, steps: int) -> int:
    """Draw and learn from up to so many transitions, and return how many.

    A learner ends the call early by returning True, so that Ctrl-C is heard during a long replay.
    If the stream breaks after n transitions, the result is ~n, which is negative.
    """
    for done in range(steps):
        step = stream.draw(actor)
        if step.ending == BROKEN:
            return ~done
        if learner.learn(step):
            return done + 1
    return steps


run = kernel(iterate)

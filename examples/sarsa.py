"""SARSA as a method of your own: one update rule, which then runs wherever RetroQ's methods do."""

from typing import NamedTuple

import retroq as rq


@rq.part
class Sarsa(NamedTuple):
    def td_target(self, step, discount, q):
        return step.reward + discount * q.value(step.next_state, step.next_action)


sarsa = rq.Method("sarsa", update=Sarsa, on_policy=True)

# On a table. While it explores, SARSA keeps away from the cliff, and Q-learning walks along it.
for method in (sarsa, "q"):
    run = rq.learn("CliffWalking-v1", method, exploration=0.1, steps=10**6)
    print(f"{run.method}: {run.curve['mean_return'][-1]:.0f} an episode while exploring")

# With tiles on a live env.
print(rq.learn("CartPole-v1", sarsa, features="tiles", steps=5000).estimate.value)

# Beside Q-learning, in two worker processes.
print(rq.compare("Blackjack-v1", [sarsa, "q"], seeds=2, steps=2000, points=1, workers=2).verdict)

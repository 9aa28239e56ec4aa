"""Step sizes. `weight` is a transition's importance weight, which is 1 without priorities."""

from typing import Any, NamedTuple

from retroq.compiled import part


@part
class Constant(NamedTuple):
    """η."""

    eta: float

    def size_at(self, q: Any, state: int, action: int, t: int, weight: float) -> float:
        return self.eta * weight


@part
class Normalised(NamedTuple):
    """η over the largest ‖φ‖², so that the scale of the features does not matter."""

    eta: float

    def size_at(self, q: Any, state: int, action: int, t: int, weight: float) -> float:
        return self.eta * weight / q.largest_norm()


@part
class Clocked(NamedTuple):
    """β/(λ + t), where t counts the updates of this period."""

    beta: float
    offset: float

    def size_at(self, q: Any, state: int, action: int, t: int, weight: float) -> float:
        return weight * self.beta / (self.offset + t)


@part
class PerVisit(NamedTuple):
    """H/(H + n) after n visits, which averages over roughly the last 1/H of them."""

    memory: float

    def size_at(self, q: Any, state: int, action: int, t: int, weight: float) -> float:
        share = self.memory * weight
        return share / ((share + q.visit(state, action, weight)) * q.largest_norm())


@part
class Polynomial(NamedTuple):
    """(1 + n)^−ω after n visits (Even-Dar and Mansour, 2003)."""

    power: float

    def size_at(self, q: Any, state: int, action: int, t: int, weight: float) -> float:
        return weight * (1 + q.visit(state, action, weight)) ** -self.power / q.largest_norm()

"""The families on which the learner and the estimator may be tuned."""

import numpy as np

from .family import Family, among, either, labels, persist, sigmoid, softmax


class Thresholds(Family):
    """Gym members who may leave. Each offer works only past a threshold. Mixed columns."""

    name = "thresholds"
    state = ("visits", "distance", "plan", "student", "joined", "rating")
    actions = ("nothing", "voucher", "trainer")
    gamma, episodes, periods, spread, propensity = 0.85, 2_500, 10, 4.0, True

    def start(self, n, rng):
        return {
            "visits": rng.gamma(3, 2, n),
            "distance": rng.lognormal(1.2, 0.7, n),
            "plan": labels(["basic", "plus", "family", ""], n, rng, [0.45, 0.3, 0.2, 0.05]),
            "student": rng.random(n) < 0.25,
            "joined": np.datetime64("2019-01-01") + rng.integers(0, 1_800, n),
            "rating": np.where(rng.random(n) < 0.3, np.nan, rng.integers(1, 6, n)),
        }

    def practice(self, units):
        return softmax(1.0, -0.4 + 0.6 * units["student"], -1.2 + 0.1 * units["visits"].clip(0, 12))

    def reward(self, units, action):
        return 25 + 12 * among(units["plan"], "plus", "family") - np.array([0, 5, 8])[action]

    def hazard(self, units, action):
        idle, far = units["visits"] < 4, units["distance"] > 6
        risk = -3.2 + 1.9 * idle + 1.3 * far + 0.4 * np.isnan(units["rating"])
        risk -= 0.4 * (units["joined"] < np.datetime64("2021-01-01"))
        return sigmoid(risk - 1.8 * (action == 1) * far - 1.8 * (action == 2) * idle)

    def move(self, units, action, rng):
        return {"visits": 0.7 * units["visits"] + rng.gamma(1, 1.8, len(action))}

    def reference(self, units):
        return np.select([units["visits"] < 4, units["distance"] > 6], [2, 1], 0)


class NoiseColumns(Family):
    """Advertising builds awareness, which sells where demand is high. 50 columns are noise."""

    name = "noise-columns"
    noise = tuple(f"x{i}" for i in range(50))
    state = (*noise[:20], "awareness", *noise[20:], "demand")
    actions = (0, 1)
    gamma, episodes, periods, spread, rollouts = 0.8, 1_000, 10, 3.0, 6_000

    def start(self, n, rng):
        return {name: rng.normal(size=n) for name in self.state}

    def practice(self, units):
        return either(sigmoid(-0.3 - 0.5 * np.tanh(units["awareness"])))

    def reward(self, units, action):
        return 5 + units["awareness"] * 3 * sigmoid(2 * units["demand"]) - 2 * action

    def move(self, units, action, rng):
        # Ten of the noise columns move, and the rest are fixed for a unit.
        moved = {name: persist(units[name], 0.5, rng) for name in self.noise[:10]}
        awareness = 0.6 * units["awareness"] + 0.9 * action + rng.normal(-0.3, 0.5, len(action))
        return moved | {"awareness": awareness, "demand": persist(units["demand"], 0.9, rng)}

    def reference(self, units):
        return units["demand"] > 0


class RareOutcome(Family):
    """A randomised mailing with one decision a row. About 3% of those mailed buy."""

    name = "rare-outcome"
    state = ("recency", "spend", "channel", "new")
    actions = ("none", "catalogue", "coupon")
    gamma, episodes, periods, propensity, rollouts = 0, 20_000, 1, True, 60_000

    def start(self, n, rng):
        return {
            "recency": rng.integers(1, 13, n),
            "spend": rng.lognormal(4.5, 1, n),
            "channel": labels(["web", "phone", "shop"], n, rng, [0.5, 0.2, 0.3]),
            "new": rng.random(n) < 0.4,
        }

    def practice(self, units):
        return np.tile([0.4, 0.3, 0.3], (len(units["t"]), 1))

    def reward(self, units, action):
        odds = -3.4 - 0.08 * units["recency"] + 0.3 * (np.log(units["spend"]) - 4.5)
        web = among(units["channel"], "web")
        catalogue, coupon = np.where(web, -0.3, 0.7), np.where(web, 0.6, -0.1) + 0.2 * units["new"]
        return sigmoid(odds + (action == 1) * catalogue + (action == 2) * coupon)

    def outcome(self, units, action, rng):
        return (rng.random(len(action)) < self.reward(units, action)).astype(int)

    def reference(self, units):
        return np.where(among(units["channel"], "web"), 2, 1)


class SmallTable(Family):
    """Pumps with 12 discrete states, maintenance costs and an open horizon. Steps are dates."""

    name = "small-table"
    state = ("grade", "duty")
    actions = ("run", "service", "replace")
    gamma, episodes, periods, spread, costs, step = 0.9, 300, 40, 6.0, True, "week"

    def start(self, n, rng):
        return {"grade": rng.integers(0, 4, n), "duty": labels(["light", "heavy"], n, rng)}

    def clock(self, units):
        return np.datetime64("2024-01-01") + 7 * units["t"]

    def practice(self, units):
        return softmax(2.0, -0.2 + 0.1 * units["grade"], -1 + 0.5 * units["grade"])

    def reward(self, units, action):
        running = np.array([2, 3, 6, 12, 22, 40])[units["grade"]]
        return -np.choose(action, [running, 9 + 0.5 * running, 45]).astype(float)

    def move(self, units, action, rng):
        grade = np.choose(action, [units["grade"], np.maximum(units["grade"] - 1, 0), 0])
        wears = rng.random(len(action)) < np.where(among(units["duty"], "heavy"), 0.5, 0.25)
        return {"grade": np.minimum(grade + wears, 5)}

    def reference(self, units):
        return np.array([0, 1, 1, 1, 2, 2])[units["grade"]]


class NoEffect(Family):
    """Account managers call the accounts that are doing well, and their calls change nothing."""

    name = "no-effect"
    state = ("activity", "seats", "sector", "trial")
    actions = ("wait", "email", "call")
    gamma, episodes, periods, spread, rollouts = 0.85, 1_200, 10, 5.0, 2_000

    def start(self, n, rng):
        return {
            "activity": rng.normal(size=n),
            "seats": 1 + rng.poisson(rng.gamma(2, 6, n)),
            "sector": labels([f"sector {i}" for i in range(12)], n, rng),
            "trial": rng.random(n) < 0.2,
        }

    def practice(self, units):
        activity = units["activity"].clip(-2, 2)
        return softmax(0.4, 0.5 * units["trial"], -0.2 + 0.7 * activity)

    def reward(self, units, action):
        return 3 * np.sqrt(units["seats"]) * np.exp(0.35 * units["activity"])

    def hazard(self, units, action):
        return sigmoid(-3 - 0.7 * units["activity"] + units["trial"])

    def move(self, units, action, rng):
        return {"activity": persist(units["activity"], 0.8, rng)}

    def reference(self, units):
        return np.zeros(len(units["t"]))


class HiddenConfounding(Family):
    """Nurses treat the patients who look ill that day, which only the logged propensity shows.

    Looking ill is independent from day to day, so the logged state is still Markov. Without
    weights, treatment seems to do harm.
    """

    name = "hidden-confounding"
    state = ("score", "age")
    actions = ("observe", "treat")
    gamma, episodes, periods, spread, propensity = 0.8, 1_500, 8, 1.5, True

    def start(self, n, rng):
        return {
            "score": rng.normal(size=n),
            "age": rng.integers(30, 90, n),
            "ill": rng.random(n) < 0.4,
        }

    def practice(self, units):
        return either(np.where(units["ill"], 0.85, 0.15))

    def reward(self, units, action):
        benefit = 0.6 - 0.05 * (units["age"] - 60)
        return 8 + units["score"] - 4 * units["ill"] + action * benefit

    def move(self, units, action, rng):
        score = persist(units["score"], 0.7, rng) + 0.15 * action - 0.3 * units["ill"]
        return {"score": score, "ill": rng.random(len(action)) < 0.4}

    def reference(self, units):
        return units["age"] < 78


class Habit(Family):
    """Randomised promotions raise this period's sales, and build an unlogged habit of waiting."""

    name = "habit"
    state = ("income", "interest")
    actions = ("full price", "promotion")
    gamma, episodes, periods, spread, propensity, holds = 0.85, 1_200, 12, 2.0, True, False

    def start(self, n, rng):
        return {
            "income": rng.lognormal(10.5, 0.4, n),
            "interest": rng.normal(size=n),
            "habit": rng.beta(2, 4, n),
        }

    def practice(self, units):
        return either(np.full(len(units["t"]), 0.35))

    def reward(self, units, action):
        return 10 + units["interest"] + units["income"] / 4e4 + 1.5 * action - 5 * units["habit"]

    def move(self, units, action, rng):
        habit = 0.7 * units["habit"] + 0.3 * action
        return {"interest": persist(units["interest"], 0.6, rng), "habit": habit}

    def reference(self, units):
        return np.zeros(len(units["t"]))


class NoClock(Family):
    """Contracts of exactly six periods, with no clock in the state. Training pays only early."""

    name = "no-clock"
    state = ("skill", "remote")
    actions = ("work", "train")
    gamma, episodes, periods, spread, finite, holds = 0.95, 2_000, 6, 2.0, True, False

    def start(self, n, rng):
        return {"skill": rng.normal(size=n), "remote": rng.random(n) < 0.5}

    def practice(self, units):
        return either(np.where(units["remote"], 0.25, 0.45))

    def reward(self, units, action):
        return 8 + 4 * np.tanh(units["skill"] / 2) - 2.5 * action

    def move(self, units, action, rng):
        return {"skill": units["skill"] + 0.9 * action + rng.normal(0, 0.3, len(action))}

    def reference(self, units):
        return units["skill"] < 0.3


FAMILIES = [
    Thresholds(),
    NoiseColumns(),
    RareOutcome(),
    SmallTable(),
    NoEffect(),
    HiddenConfounding(),
    Habit(),
    NoClock(),
]

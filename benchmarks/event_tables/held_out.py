"""The families that are kept out of all tuning. Run them only on a finished design."""

import numpy as np

from .family import Family, among, either, labels, persist, sigmoid, softmax


class Interactions(Family):
    """Greenhouses. Each action's effect is a product of two columns, and has no main effect."""

    name = "interactions"
    state = ("heat", "humidity", "growth", "crop", "shaded", "acidity")
    actions = ("leave", "mist", "vent", "feed")
    gamma, episodes, periods, spread = 0.8, 900, 16, 2.5

    def start(self, n, rng):
        return {name: rng.normal(size=n) for name in ("heat", "humidity", "growth")} | {
            "crop": labels(["tomato", "pepper", "basil", "lettuce"], n, rng),
            "shaded": rng.random(n) < 0.5,
            "acidity": np.where(rng.random(n) < 0.15, np.nan, rng.normal(6.5, 0.4, n)),
        }

    def practice(self, units):
        return softmax(0.5, 0.5 * np.tanh(units["heat"]), 0.5 * np.tanh(units["humidity"]), -0.1)

    def effects(self, units):
        climate = np.tanh(units["heat"] * units["humidity"])
        feeding = np.where(among(units["crop"], "tomato", "pepper") ^ units["shaded"], 0.4, -0.4)
        return np.array([0 * climate, -0.8 * climate, 0.8 * climate, feeding])

    def reward(self, units, action):
        return 6 + 2 * units["growth"] - 0.3 * (action > 0)

    def move(self, units, action, rng):
        return {
            "heat": persist(units["heat"], 0.5, rng),
            "humidity": persist(units["humidity"], 0.5, rng),
            "growth": persist(units["growth"], 0.6, rng) + np.choose(action, self.effects(units)),
        }

    def reference(self, units):
        return (self.effects(units) - np.array([[0], [0.1], [0.1], [0.1]])).argmax(axis=0)


class HeavyTails(Family):
    """Insured fleets, with costs. Claims are Pareto with index 2.5, and sizes are log-normal."""

    name = "heavy-tails"
    state = ("vehicles", "risk", "county")
    actions = ("renew", "inspect")
    gamma, episodes, periods, costs, propensity = 0.85, 1_800, 10, True, True

    def start(self, n, rng):
        shares = 1 / np.arange(1, 41)
        return {
            "vehicles": np.ceil(rng.lognormal(1.5, 0.9, n)).astype(int),
            "risk": rng.normal(size=n),
            "county": labels([f"county {i}" for i in range(40)], n, rng, shares / shares.sum()),
        }

    def practice(self, units):
        return either(0.15 + 0.3 * sigmoid(2 * units["risk"]))

    def claims(self, units):
        """The chance of a claim, and its mean size."""
        return sigmoid(-1 + units["risk"]), 4.0 * units["vehicles"]

    def reward(self, units, action):
        chance, size = self.claims(units)
        return -chance * size - 7 * action

    def outcome(self, units, action, rng):
        chance, size = self.claims(units)
        claim = size * 0.6 * (1 + rng.pareto(2.5, len(action)))
        return -claim * (rng.random(len(action)) < chance) - 7 * action

    def hazard(self, units, action):
        return 0.04

    def move(self, units, action, rng):
        return {"risk": persist(units["risk"], 0.75, rng) - 0.7 * action}

    def reference(self, units):
        return units["vehicles"] * sigmoid(units["risk"]) > 3.5


class Observational(Family):
    """One decision a row. Loan officers choose terms from the columns; no propensity is logged."""

    name = "observational"
    state = ("income", "debt", "score", "purpose", "owner", "applied", "years")
    actions = ("standard", "flexible")
    gamma, episodes, periods, rollouts = 0, 8_000, 1, 60_000

    def start(self, n, rng):
        means, quality = rng.normal(size=(2, n))
        return {
            "income": np.exp(10.6 + 0.5 * means),
            "debt": rng.beta(2, 4, n),
            "score": np.where(rng.random(n) < 0.12, np.nan, 660 + 30 * means + 50 * quality),
            "purpose": labels(["car", "home", "study", "other", ""], n, rng),
            "owner": rng.random(n) < sigmoid(means),
            "applied": np.datetime64("2023-01-01") + rng.integers(0, 700, n),
            "years": rng.poisson(6, n),
        }

    def standing(self, units):
        credit = np.nan_to_num((units["score"] - 660) / 60, nan=-1)
        return np.tanh(credit) + np.log(units["income"] / 4e4) - 6 * (units["debt"] - 0.33) ** 2

    def practice(self, units):
        return either(0.06 + 0.88 * sigmoid(1.6 * self.standing(units) + 0.5 * units["owner"]))

    def effect(self, units):
        study = among(units["purpose"], "study")
        return 120 * (units["debt"] - 0.38) + 18 * study - 8 * self.standing(units)

    def reward(self, units, action):
        return 100 + 45 * self.standing(units) + 15 * units["owner"] + action * self.effect(units)

    def outcome(self, units, action, rng):
        return self.reward(units, action) + rng.normal(0, 25 + 60 * units["debt"])

    def reference(self, units):
        return self.effect(units) > 0


class Stages(Family):
    """Three lines of therapy, with the stage in the state, γ = 1, and survival as the reward."""

    name = "stages"
    state = ("stage", "tumour", "toxicity", "marker")
    actions = (0, 10, 20)
    gamma, episodes, periods, finite, propensity, step = 1, 4_000, 3, True, True, "visit"
    rollouts = 40_000

    def start(self, n, rng):
        return {
            "stage": np.ones(n, int),
            "tumour": rng.lognormal(0.8, 0.45, n),
            "toxicity": rng.gamma(2, 0.25, n),
            "marker": rng.random(n) < 0.45,
        }

    def practice(self, units):
        return softmax(0.4 * np.minimum(units["toxicity"], 2), 0.6, 0.25 * (units["stage"] - 1))

    def after(self, units, action):
        shrinkage = np.where(units["marker"], 0.55, 0.1) * action
        return units["tumour"] * np.exp(0.15 - shrinkage), 0.7 * units["toxicity"] + 0.4 * action

    def hazard(self, units, action):
        return sigmoid(-4.5 + 1.3 * self.after(units, action)[1])

    def reward(self, units, action):
        tumour, toxicity = self.after(units, action)
        return (units["stage"] == 3) * sigmoid(2.2 - 0.6 * tumour - 0.9 * toxicity)

    def outcome(self, units, action, rng):
        return (rng.random(len(action)) < self.reward(units, action)).astype(float)

    def move(self, units, action, rng):
        tumour, toxicity = self.after(units, action) * rng.lognormal(0, 0.15, (2, len(action)))
        return {"stage": units["stage"] + 1, "tumour": tumour, "toxicity": toxicity}

    def reference(self, units):
        dose = np.select([units["tumour"] > 2, units["tumour"] > 1.2], [2, 1], 0)
        return np.where(units["marker"], dose, (units["stage"] == 1) & (units["tumour"] > 2))


class NearDeterministic(Family):
    """Stock control with costs. A nearly optimal reorder rule is followed on 96% of days."""

    name = "near-deterministic"
    state = ("stock", "forecast")
    actions = ("hold", "pallet", "truck")
    gamma, episodes, periods, spread, costs, propensity = 0.9, 250, 60, 2.0, True, True

    def start(self, n, rng):
        return {"stock": rng.uniform(0, 30, n), "forecast": rng.lognormal(1.6, 0.3, n)}

    def practice(self, units):
        return 0.02 + 0.94 * np.eye(3)[(units["stock"] < 1.8 * units["forecast"]).astype(int)]

    def supply(self, units, action):
        return np.minimum(units["stock"] + np.array([0, 12, 30])[action], 50)

    def reward(self, units, action):
        # Demand is exponential, with the forecast as its mean.
        supply, mean = self.supply(units, action), units["forecast"]
        return -(np.array([0, 8, 13])[action] + 0.3 * supply + 4 * mean * np.exp(-supply / mean))

    def move(self, units, action, rng):
        demand = units["forecast"] * rng.exponential(size=len(action))
        level = persist((np.log(units["forecast"]) - 1.6) / 0.3, 0.8, rng)
        stock = np.maximum(self.supply(units, action) - demand, 0)
        return {"stock": stock, "forecast": np.exp(1.6 + 0.3 * level)}

    def reference(self, units):
        return units["stock"] < 1.2 * units["forecast"]


class OpenHorizon(Family):
    """Few turbines, each watched for long, at γ = 0.95. They start new, and most rows are not."""

    name = "open-horizon"
    state = ("vibration", "hours", "site", "oil")
    actions = ("run", "derate", "overhaul")
    gamma, episodes, periods, spread, costs = 0.95, 80, 150, 3.0, True
    rollouts = 4_000

    def start(self, n, rng):
        return {
            "vibration": rng.gamma(2, 0.15, n),
            "hours": np.zeros(n, int),
            "site": labels(["coast", "ridge", "plain"], n, rng),
            "oil": self.sample(n, rng),
        }

    def sample(self, n, rng):
        return np.where(rng.random(n) < 0.6, np.nan, rng.normal(46, 3, n))

    def practice(self, units):
        return softmax(2.0, 1.0, -1 + 0.35 * np.minimum(units["vibration"], 8))

    def reward(self, units, action):
        damage = 1.2 * np.minimum(units["vibration"], 8) ** 2
        return -np.choose(action, [damage, 4 + 0.6 * damage, 35])

    def move(self, units, action, rng):
        n, renewed = len(action), action == 2
        rate = np.where(among(units["site"], "coast"), 0.4, 0.25) * np.where(action == 1, 0.4, 1)
        vibration = np.where(renewed, 0.1, units["vibration"]) + rate * rng.exponential(size=n)
        hours = np.where(renewed, 0, units["hours"] + 168)
        return {"vibration": vibration, "hours": hours, "oil": self.sample(n, rng)}

    def reference(self, units):
        return 2 * (units["vibration"] > 2.5)


class Binned(Family):
    """Debtors' arrears move slowly, and are logged only as one of five bands."""

    name = "binned"
    state = ("band", "employed")
    actions = ("letter", "plan")
    gamma, episodes, periods, spread, holds = 0.9, 1_200, 14, 2.0, False

    def start(self, n, rng):
        return self.banded(rng.normal(0.6, 1.2, n)) | {"employed": rng.random(n) < 0.7}

    def banded(self, arrears):
        return {"arrears": arrears, "band": np.digitize(arrears, [-1.5, -0.5, 0.5, 1.5])}

    def practice(self, units):
        return either(0.15 + 0.1 * units["band"])

    def reward(self, units, action):
        return 10 - 2.5 * np.logaddexp(0, 2 * units["arrears"]) - 2.5 * action

    def move(self, units, action, rng):
        relief = np.where(units["employed"], 0.35, 0.15) * action
        return self.banded(0.96 * units["arrears"] - relief + rng.normal(0.08, 0.15, len(action)))

    def reference(self, units):
        return units["band"] >= np.where(units["employed"], 2, 3)


class Drift(Family):
    """Users join over 30 weeks, during which notifications stop working. Steps are calendar weeks.

    The truth is what a policy deployed now would gain: rewards stay as in the log's last week.
    """

    name = "drift"
    state = ("engagement", "platform")
    actions = ("quiet", "notify")
    gamma, episodes, periods, spread, holds, step = 0.8, 1_500, 10, 2.0, False, "week"
    last = 38

    def start(self, n, rng):
        return {
            "engagement": rng.normal(size=n),
            "platform": labels(["ios", "android", "web"], n, rng),
            "entry": rng.integers(0, 30, n),
        }

    def deployed(self, units):
        return units | {"entry": np.full(len(units["t"]), self.last)}

    def clock(self, units):
        return np.minimum(units["entry"] + units["t"], self.last)

    def practice(self, units):
        return either(np.where(among(units["platform"], "web"), 0.25, 0.5))

    def reward(self, units, action):
        late = self.clock(units) / self.last
        effect = 1.3 - 1.8 * late - 0.6 * units["engagement"]
        return 5 + 1.2 * late + units["engagement"] + action * effect

    def move(self, units, action, rng):
        return {"engagement": persist(units["engagement"], 0.7, rng)}

    def reference(self, units):
        return units["engagement"] < -0.83


FAMILIES = [
    Interactions(),
    HeavyTails(),
    Observational(),
    Stages(),
    NearDeterministic(),
    OpenHorizon(),
    Binned(),
    Drift(),
]

"""The record of `retroq bounds`, in words."""

import math
import textwrap
from decimal import Decimal
from typing import Any

from retroq.reports.text import aligned, figure

Record = dict[str, Any]
_BASES = {
    "exact": "by the exact contraction",
    "rarest pairs": "as estimated from the rarest pairs",
    "bound": "by the bound, which is cautious",
}


def as_text(record: Record) -> str:
    blocks = [f"{record['problem']}, gamma={record['gamma']}"] if record["problem"] else []
    for name, describe in (("periodic", _periodic), ("replay", _replay), ("advice", _advice)):
        if record[name]:
            title, rows = describe(record[name])
            blocks.append(f"{title}\n{textwrap.indent(aligned(rows), '  ')}")
    return "\n\n".join(blocks + [textwrap.fill(note, 100) for note in record["notes"]])


def large(count: int) -> str:
    """A whole number of any size, also beyond the floats."""
    return f"{count:,}" if count < 10**9 else f"{Decimal(count):.2e}"


def _periodic(bounds: Record) -> tuple[str, list[tuple[str, str]]]:
    def needs(plan: Record) -> str:
        samples, periods, period = (large(plan[name]) for name in ("samples", "periods", "period"))
        return f"{samples} samples: {periods} periods of {period}"

    epsilon, (beta, offset) = figure(bounds["epsilon"]), map(figure, bounds["step_size"])
    given = f"{large(bounds['pairs'])} pairs, rewards within ±{figure(bounds['reward_bound'])}"
    rows = [
        ("Given", f"{given}, gamma={bounds['gamma']}"),
        ("Step size", f"{beta}/({offset} + t), with t from 0 in each period"),
        (f"Q within {epsilon}", f"{needs(bounds['q'])} (Theorem 3)"),
        (f"Policy within {epsilon}", f"{needs(bounds['policy'])} (Theorem 5)"),
        ("", "These are worst cases: `retroq learn --epsilon` proves a gap from far fewer."),
    ]
    if orders := bounds["log10_orders"]:
        listed = (f"{name} 10^{figure(round(power, 1))}" for name, power in orders.items())
        rows += [("Table 1's orders", "with no constants, so not counts of samples:")]
        rows += [("", line) for line in textwrap.wrap(", ".join(listed), 76)]
    return "Periodic Q-learning on independent samples (errors are expectations)", rows


def _replay(bounds: Record) -> tuple[str, list[tuple[str, str]]]:
    agarwal = "no bound" if bounds["agarwal"] is None else figure(bounds["agarwal"], 4)
    others = f"closed form: {figure(bounds['closed_form'], 4)}; Agarwal et al.: {agarwal}"
    rows = [("Constant C", f"{figure(bounds['constant'], 4)} ({others})")]
    if (kappa := bounds["kappa"]) is not None:
        meaning = "the steps between sightings of the rarest pair or direction"
        rows.insert(0, ("kappa", f"{figure(kappa, 4)}: {meaning}"))
        rows.append(("One window removes", _removed(bounds["bound"], bounds["exact"])))
    if exploration := bounds.get("exploration"):
        random = f"random actions {figure(100 * exploration)}% of the time, else optimal ones"
        rows.insert(0, ("Behaviour", "random actions" if exploration == 1 else random))
    settings = f"step size {figure(bounds['step_size'], 4)} and window {bounds['window']:,}"
    return f"Reverse replay with {settings}", rows


def _removed(bound: float, exact: float | None) -> str:
    def share(left: float) -> str:
        return f"{figure(100 * (1 - left), 3)}%" if left < 1 - 1e-12 else "under 1e-10%"

    known = "" if exact is None else f", and {share(exact)} by the exact calculation"
    return f"{share(bound)} of the squared bias by the bound{known}"


def _advice(advice: Record) -> tuple[str, list[tuple[str, str]]]:
    flags = (
        f"--step-size {advice['step_size']:.4g} --window {advice['window']} --gap {advice['gap']}"
    )
    basis = _BASES[advice["basis"]]
    halving = advice["halving_steps"]
    steps = large(math.ceil(halving)) if math.isfinite(halving) else "endless"
    noise = f"targets vary by up to {figure(advice['noise'], 3)}"
    rows = [
        ("Settings", f"--method rer --no-reuse {flags}"),
        ("Noise in each Q", f"at most {figure(advice['floor'], 3)}, root mean square ({noise})"),
        ("Bias halves in", f"{steps} steps, {basis}"),
    ]
    return "Advice for fitting one frozen target under this behaviour", rows

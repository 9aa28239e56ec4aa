"""Runs on disk. `run.json` is written last and names the file of arrays that belongs to it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from retroq.checks import choice
from retroq.evaluation.certificate import Certificate
from retroq.evaluation.estimate import Estimate
from retroq.functions.learned import Learned
from retroq.io.folders import check_free, replacing_result
from retroq.io.log import save_log
from retroq.io.records import opened, write_record
from retroq.io.writing import write_csv
from retroq.problems.grid import Grid
from retroq.problems.log import LogData
from retroq.problems.spaces import Space
from retroq.reports.markup import document
from retroq.reports.page import report_of, title_of
from retroq.run import Checkpoint, Known, ProblemInfo, RunData

_PLAIN = (
    "method",
    "settings",
    "request",
    "source",
    "seed",
    "steps",
    "updates",
    "seconds",
    "stopped",
)
_FINDINGS = ("value", "optimal_value", "curve", "evidence")
_FUNCTIONS = ("projection", "network")


def save(run: RunData, folder: str | os.PathLike[str], overwrite: bool) -> None:
    path = check_free(folder, overwrite)
    record = _record(run)
    with replacing_result(path, last="run.json") as draft:
        if run.policy is not None:
            write_csv(draft / "policy.csv", policy_table(run))
        if run.curve:
            write_csv(draft / "curve.csv", run.curve)
        if run.findings.log is not None:
            save_log(run.findings.log, draft / "log.csv")
        if not _is_bare(run):
            page = document(title_of(run), report_of(run))
            (draft / "report.html").write_text(page, encoding="utf-8")
        write_record(draft / "run.json", record, "arrays")


def _is_bare(run: RunData) -> bool:
    """Whether this is a checkpoint on the way, of whose policy nothing has been worked out."""
    return run.value is None and not (run.estimate or run.certificate or run.notes)


def policy_table(run: RunData) -> dict[str, Any]:
    """One row for each state. `value` is the learner's own figure for the action."""
    assert run.policy is not None and run.q is not None and run.states is not None
    values = np.take_along_axis(run.q, run.policy[:, None], axis=1)[:, 0]
    labels = [*run.actions, None]
    return {
        "state": run.states,
        "action": [labels[action] for action in run.policy.tolist()],
        "value": np.where(run.policy < 0, np.nan, values),
        **run.evidence,
    }


def _record(run: RunData) -> dict[str, Any]:
    problem, learned, findings = run.problem, run.learned, run.findings
    function = learned.function and (learned.function.kind, *learned.function.saved())
    log = findings.log
    return {
        **{name: getattr(run, name) for name in _PLAIN},
        **{name: getattr(findings, name) for name in _FINDINGS},
        "notes": run.notes,
        "estimate": run.estimate and asdict(run.estimate),
        "certificate": run.certificate and asdict(run.certificate),
        "problem": {
            **vars(problem),
            "space": problem.space and problem.space.to_json(),
            "grid": problem.grid and asdict(problem.grid),
        },
        "q": learned.q,
        "policy": learned.policy,
        "weights": None if function else learned.weights,
        "function": function,
        "checkpoint": findings.checkpoint,
        "log": None
        if log is None
        else {name: getattr(log, name) for name in LogData.__annotations__},
    }


def read_run(folder: str | os.PathLike[str], function: Callable[..., Any] | None) -> RunData:
    path = Path(folder).expanduser()
    path = path.parent if path.name == "run.json" else path
    if not (path / "run.json").is_file():
        raise ValueError(f"{path} holds no saved run: there is no run.json in it")
    with opened(path / "run.json") as record:
        return _run(record, function)


def _run(record: Mapping[str, Any], own: Callable[..., Any] | None) -> RunData:
    about = record["problem"]
    if grid := about["grid"]:
        grid = Grid(tuple(grid["rows"]), grid["cells"], tuple(grid["arrows"]))
    problem = ProblemInfo(
        **about | {"space": about["space"] and Space.from_json(about["space"]), "grid": grid}
    )
    function, weights = None, record["weights"]
    if record["function"]:
        kind, description, arrays = record["function"]
        module = import_module(f"retroq.functions.{choice('function', kind, _FUNCTIONS)}")
        function = module.load(description, arrays, problem.actions, own)
        weights = function.weights
    if certificate := record["certificate"]:
        certificate = Certificate(
            **certificate | {"assumptions": tuple(certificate["assumptions"])}
        )
    findings = Known(
        **{name: record[name] for name in _FINDINGS},
        notes=tuple(record["notes"]),
        estimate=record["estimate"] and Estimate(**record["estimate"]),
        certificate=certificate,
        checkpoint=record["checkpoint"] and Checkpoint(*record["checkpoint"]),
        log=record["log"] and LogData(**record["log"] | {"notes": tuple(record["log"]["notes"])}),
    )
    learned = Learned(record["q"], record["policy"], function, weights)
    return RunData(problem, learned, findings, **{name: record[name] for name in _PLAIN})

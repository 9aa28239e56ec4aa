"""Results go to standard output, and progress to standard error."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from retroq.api.run import Run

_QUIET_SECONDS = 5.0


def print_json(record: Any) -> None:
    print(json.dumps(record, indent=2, allow_nan=False))


def show(run: "Run", as_json: bool) -> None:
    from retroq.reports import summary

    if as_json:
        print_json(summary.as_json(run))
    else:
        print(summary.as_text(run))


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yields `update(done, total)`: a bar on a terminal, and elsewhere a line now and then."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def report(done: int, total: int) -> None:
            nonlocal last
            if time.monotonic() - last >= _QUIET_SECONDS:
                say(f"{done:,} of {total:,} {unit}")
                last = time.monotonic()

        yield report
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Preparing (a first run compiles)", total=None)
        yield lambda done, total: bar.update(
            task, completed=done, total=total, description=f"{done:,} {unit}"
        )

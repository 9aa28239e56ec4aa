"""Finished jobs on disk: one line for each batch, which is only ever appended."""

import base64
import json
import os
import time
import zlib
from pathlib import Path

import numpy as np

from retroq.experiments.results import COLUMNS, Finished, JobResults, Trouble

_SYNC_SECONDS = 1.0


def line_of(finished: Finished) -> bytes:
    """It opens with a line break, so that it never continues a line that was cut short."""
    record = {
        "variant": finished.variant,
        "seeds": list(finished.seeds),
        "troubles": list(finished.troubles.items()),
    }
    rows = base64.b64encode(finished.rows.astype("<f8").tobytes())
    body = json.dumps(record).encode() + b"\t" + rows
    return b"\n%08x\t%b" % (zlib.crc32(body), body)


def read(path: Path) -> JobResults:
    """A line that a kill or a full disk cut short fails its checksum, and its jobs are not done."""
    outcomes = JobResults()
    with open(path, "rb") as file:
        for line in file:
            checksum, _, body = line.rstrip(b"\r\n").partition(b"\t")
            if body and checksum == b"%08x" % zlib.crc32(body):
                outcomes.add(_parsed(body))
    return outcomes


def _parsed(body: bytes) -> Finished:
    described, numbers = body.split(b"\t")
    record, rows = json.loads(described), np.frombuffer(base64.b64decode(numbers), "<f8")
    troubles = {seed: Trouble(*trouble) for seed, trouble in record["troubles"]}
    shape = len(record["seeds"]), -1, len(COLUMNS)
    return Finished(record["variant"], record["seeds"], rows.reshape(shape), troubles)


class Journal:
    def __init__(self, path: Path) -> None:
        self.file = open(path, "ab")  # noqa: SIM115
        self.synced = time.monotonic()

    def append(self, finished: Finished) -> None:
        """A kill then loses nothing, and a power cut only what came since the last sync."""
        self.file.write(line_of(finished))
        self.file.flush()
        if time.monotonic() - self.synced > _SYNC_SECONDS:
            os.fsync(self.file.fileno())
            self.synced = time.monotonic()

    def close(self) -> None:
        with self.file:
            os.fsync(self.file.fileno())

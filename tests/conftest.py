import gc
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import retroq as rq

gc.set_threshold(100_000)  # As the command does: the libraries hold many objects, and no garbage.
settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference_data():
    """Models and logs made by other people, which are kept outside the project."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data are not beside this checkout")
    return folder


AWKWARD = ["<script>alert(1)</script>", "=1+1", "$\\frac{$", '"><img src=x>', "007"]


@pytest.fixture(scope="session")
def grid_run():
    return rq.learn("grid", "q", steps=50_000, env_args={"slip": 0.1})


@pytest.fixture(scope="session")
def awkward_run():
    """From a log whose every label would do harm if it were run."""
    states = AWKWARD * 12
    actions = ["<b>", "$x_$", "<b>"] * 20
    rewards = [float(i % 7) for i in range(60)]
    log = rq.Log.from_arrays(
        states, actions, rewards, states[1:] + states[:1], gamma=0.9, name="<i>$\\oops$ &amp;"
    )
    return rq.learn(log, reward_range=(0, 6))


@pytest.fixture(scope="session")
def browse(tmp_path_factory):
    """The document that Chromium builds from a page."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path_factory.mktemp('profile')}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]

    def dump(page):
        command = [program, *flags, "--dump-dom", page.as_uri()]
        return subprocess.run(command, capture_output=True, timeout=120, check=True).stdout.decode()

    return dump

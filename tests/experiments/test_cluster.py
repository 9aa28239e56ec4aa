import itertools
import os
import shutil
import signal
import subprocess
import threading

import gymnasium as gym
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import retroq as rq

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            host="127.0.0.1",  # For the scheduler and for every worker.
            scheduler_port=0,
            dashboard_address=None,
            n_workers=2,
            threads_per_worker=1,
            processes=True,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_worker_that_is_killed_changes_nothing(client):
    terms = {"seeds": 150, "steps": 100_000, "grid": {"step_size": [0.1, 0.5]}}
    plugins, killed = client.run(lambda dask_worker: set(dask_worker.plugins)), []

    def kill(done, total):
        if not killed and done > 4:
            processing = client.processing()
            busiest = max(processing, key=lambda worker: len(processing[worker]))
            killed.append((client.run(os.getpid, workers=[busiest])[busiest], done))
            os.kill(killed[0][0], getattr(signal, "SIGKILL", signal.SIGTERM))

    away = rq.compare("FrozenLake-v1", ["q"], cluster=client, progress=kill, **terms)
    here = rq.compare("FrozenLake-v1", ["q"], **terms)
    untimed = pl.exclude("seconds")
    assert_frame_equal(away.curves.select(untimed), here.curves.select(untimed), check_exact=True)
    ((victim, done),) = killed
    client.wait_for_workers(2, timeout=120)
    assert done < len(away.table) and victim not in client.run(os.getpid).values()
    left = client.run(lambda dask_worker: set(dask_worker.plugins))
    assert list(left.values()) == list(plugins.values())


def test_an_address_serves_and_the_problem_reaches_each_worker_once(client, tmp_path):
    class Step:
        def __call__(self, state, action, rng):
            return 0, float(action), True

        def __getstate__(self):
            return {"folder": str(tmp_path)}

        def __setstate__(self, state):
            with open(os.path.join(state["folder"], str(os.getpid())), "a") as file:
                file.write("x")

    problem = rq.Simulator(Step(), states=1, actions=2, gamma=0.9)
    address = client.scheduler.address
    found = rq.compare(problem, ["q"], seeds=40, steps=50, episodes=2, cluster=address)
    assert found.table["value"].to_list() == [1.0] * 40
    assert {file.read_text() for file in tmp_path.iterdir()} == {"x"}


def test_a_worker_runs_the_env_that_was_given_and_does_not_preallocate_a_gpu(client):
    class Dial(gym.Env, gym.utils.EzPickle):
        observation_space = action_space = gym.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            self.turned = action
            return 0, self.rate * action, True, False, {}

    dial = Dial()
    dial.rate = 3
    env = gym.wrappers.TransformReward(dial, lambda reward: reward + 40 * dial.turned)
    found = rq.compare(env, ["q"], seeds=4, steps=50, episodes=2, cluster=client)
    assert found.table["value"].to_list() == [43] * 4 and not found.notes
    assert "false" in client.run(os.getenv, "XLA_PYTHON_CLIENT_PREALLOCATE").values()
    dial.lock = threading.Lock()
    with pytest.warns(UserWarning, match="so it runs here"):
        found = rq.compare(env, ["q"], seeds=1, steps=50, episodes=2, cluster=client)
    assert found.table["value"].to_list() == [43]


def test_a_cluster_with_tls_serves_and_listens_on_its_own_address_only(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("OpenSSL makes the certificate")
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=dask -keyout key -out cert"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    roles = itertools.product(("client", "scheduler", "worker"), ("key", "cert"))
    files = {f"tls_{role}_{kind}": str(tmp_path / kind) for role, kind in roles}
    security = distributed.Security(
        require_encryption=True, tls_ca_file=str(tmp_path / "cert"), **files
    )
    psutil = pytest.importorskip("psutil")
    with distributed.LocalCluster(
        host="127.0.0.1",
        protocol="tls",
        security=security,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        n_workers=1,
        processes=False,
    ) as cluster:
        assert rq.compare("chain", ["q"], seeds=2, steps=50, cluster=cluster).finished
        sockets = psutil.Process().net_connections()
        assert {s.laddr.ip for s in sockets if s.status == "LISTEN"} == {"127.0.0.1"}


def test_a_cluster_must_be_named_in_full():
    with pytest.raises(ValueError, match="must be a Dask client"):
        rq.compare("chain", ["q"], steps=10, cluster=True)
    with pytest.raises(ValueError, match="must be a Dask client"):
        rq.compare("chain", ["q"], steps=10, cluster="")

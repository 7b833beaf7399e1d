"""Clusters on loopback whose workers are wrong, stalled, slow or long-lived."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet
import pytest
from typer.testing import CliRunner

import jaxacf
from jaxacf.batch.cluster import ClusterError, open_runner
from jaxacf.cli.app import app

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.slow

STUDY = """
import numpy as np
import jaxacf

def model(length):
    return jaxacf.GaussianModel(lambda p: p["level"] * np.ones(length), lambda p: 1.0)

def estimator(x):
    from offsets import OFFSET
    return {"level": x.mean() + OFFSET}
"""
CONFIG = """experiment = "own_model"
[settings]
model = "study:model"
estimator = "study:estimator"
parameters.level = 1
draws = 20
"""


class Cluster:
    def __init__(self, home):
        self.home, self.processes = home, []
        self.scheduler = self.start("scheduler", "--port=0")
        self.client = distributed.Client(scheduler_file=str(home / "s.json"), set_as_default=False)
        self.address = self.client.scheduler.address

    def start(self, *role):
        shared = "--scheduler-file=s.json --host=127.0.0.1 --dashboard-address=127.0.0.1:0"
        command = [sys.executable, "-m", "dask", *role, "--no-dashboard", *shared.split()]
        self.processes.append(subprocess.Popen(command, cwd=self.home))
        return self.processes[-1]

    def add_worker(self, setup="import sys", memory="0"):
        count = len(self.client.nthreads())
        options = "--nthreads=1", "--no-nanny", f"--memory-limit={memory}", f"--preload={setup}\n"
        worker = self.start("worker", *options)
        self.client.wait_for_workers(count + 1, timeout=60)
        return worker


@pytest.fixture
def cluster(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(Path(jaxacf.__file__).parents[1]))
    monkeypatch.setattr("jaxacf.batch.cluster._POLL_SECONDS", 0.2)
    monkeypatch.setattr("jaxacf.batch.cluster._STALL_SECONDS", 2)
    monkeypatch.setattr("jaxacf.batch.cluster._CONNECT_SECONDS", 3)
    made = Cluster(tmp_path_factory.mktemp("cluster"))
    yield made
    made.client.close()
    for process in made.processes:
        process.kill()
        process.wait()


def sweep(config, cluster):
    return CliRunner().invoke(app, f"sweep {config} -o out --scheduler {cluster.address}")


@pytest.mark.parametrize(
    ("setup", "cause"),
    [
        ("import jaxacf; jaxacf.__version__ = '0.1.0'", "has jaxacf 0.1.0, but this is"),
        ("import sys; sys.modules['jaxacf'] = None", "has no jaxacf"),
    ],
)
def test_a_worker_with_another_jaxacf_is_refused_whenever_it_joins(cluster, setup, cause):
    cluster.add_worker()
    with open_runner(1, cluster.address) as runner:
        assert list(runner.in_order(abs, [-1])) == [1]
        cluster.add_worker(setup)
        with pytest.raises(ClusterError, match=cause):
            list(runner.in_order(time.sleep, [0.2] * 50))
    result = sweep("crlb_echo_path", cluster)
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("victim", "sent", "cause"),
    [
        ("worker", signal.SIGKILL, "has no worker"),
        ("scheduler", signal.SIGKILL, "no longer answers"),
        ("scheduler", signal.SIGSTOP, "no longer answers"),
    ],
)
def test_a_lost_process_is_reported(cluster, victim, sent, cause):
    processes = {"worker": cluster.add_worker(), "scheduler": cluster.scheduler}
    cluster.client.close()
    with open_runner(1, cluster.address) as runner:
        outcome = runner.executor.submit(time.sleep, 60)
        processes[victim].send_signal(sent)
        with pytest.raises(ClusterError, match=cause):
            outcome.result()


def test_a_long_task_is_left_alone_but_a_paused_worker_is_reported(cluster):
    cluster.add_worker(memory="4GB")
    with open_runner(1, cluster.address) as runner:
        long = runner.executor.submit(time.sleep, 5)
        while not cluster.client.call_stack():
            time.sleep(0.05)
        cluster.client.run(
            lambda dask_worker: setattr(dask_worker.memory_manager, "memory_limit", 1)
        )
        assert long.result() is None
        with pytest.raises(ClusterError, match="--memory-limit 0"):
            runner.executor.submit(abs, -1).result()
    assert "--memory-limit 0" in sweep("crlb_echo_path", cluster).stderr


def test_a_worker_that_outlives_a_sweep_runs_the_current_code(cluster):
    cluster.add_worker()
    biases = []
    for place, offset in [("one", 0), ("one", 1), ("two", 2)]:
        Path(place).mkdir(exist_ok=True)
        if not Path(place, "c.toml").exists():
            Path(place, "c.toml").write_text(CONFIG)
            Path(place, "study.py").write_text(STUDY)
        Path(place, "offsets.py").write_text(f"OFFSET = {offset}")
        assert "(0 failed) and reused 0" in sweep(f"{place}/c.toml", cluster).stdout
        assert "reused 1" in sweep(f"{place}/c.toml", cluster).stdout
        biases += pyarrow.parquet.read_table("out/results.parquet")["bias"].to_pylist()
    assert [bias - biases[0] for bias in biases] == pytest.approx([0, 1, 2])

"""Clusters that are missing, broken or empty, and the one that autopar starts by itself."""

import contextlib
import dataclasses
import threading

import dask.config
import numpy as np
import pytest

from autopar import ClusterError, autopar
from tests.support.clusters import (
    QUIET_LOOPBACK,
    client_of,
    distributed,
    regions_of,
    running_kernels,
    wait_until,
)

BRIEF_PATIENCE = {"distributed.comm.timeouts.connect": "0.3s"}
RATES = np.linspace(3.6, 4.0, 64)


def sweep(rates, steps):
    out = np.empty(len(rates))
    for k in range(len(rates)):
        x = 0.3
        for _ in range(steps):
            x = rates[k] * x * (1 - x)
        out[k] = x
    return out


on_cluster = autopar(sweep, target="cluster", parallel="always")


def test_a_configured_scheduler_that_has_stopped_is_named():
    with distributed.LocalCluster(n_workers=0, **QUIET_LOOPBACK) as cluster:
        address = cluster.scheduler_address
    settings = {"scheduler-address": address, **BRIEF_PATIENCE}
    with dask.config.set(settings), pytest.raises(ClusterError) as raised:
        on_cluster(RATES, 10)
    assert f"scheduler at {address} cannot be reached" in str(raised.value)


def test_a_scheduler_that_stops_during_a_call():
    with contextlib.ExitStack() as stack, client_of(n_workers=0) as client:
        scheduler = client.cluster.scheduler

        def stop():
            wait_until(lambda: len(scheduler.tasks) > 1)
            client.cluster.sync(scheduler.close)

        stopper = threading.Thread(target=stop)
        stopper.start()
        with pytest.raises(ClusterError, match=r"scheduler at .*127\.0\.0\.1.* cannot be reached"):
            on_cluster(RATES, 10)
        stopper.join()
        stack.enter_context(dask.config.set(BRIEF_PATIENCE))  # closing tries to reconnect


def test_with_no_worker_the_host_does_the_tasks(monkeypatch):
    monkeypatch.setattr("autopar.targets.cluster.client.SECONDS_WITHOUT_WORKERS", 0.1)
    decorated = autopar(sweep, target="cluster", parallel="always", threads=3)
    with client_of(n_workers=0) as client:
        assert np.array_equal(decorated(RATES, 10), sweep(RATES, 10))
        wait_until(lambda: not client.cluster.scheduler.tasks)
    assert "no worker finished" in regions_of(decorated)[0]["reason"]


@pytest.mark.parametrize(
    ("error", "is_fatal"),
    [
        (distributed.KilledWorker("task", None, 3), False),
        (MemoryError(), False),
        (ModuleNotFoundError("No module named 'autopar'"), True),
    ],
    ids=["killed", "memory", "not installed"],
)
def test_a_task_that_the_cluster_cannot_do(error, is_fatal, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(distributed.KilledWorker, "__str__", lambda _: "killed")
    monkeypatch.setattr("autopar.targets.cluster.on_worker._steps_of", fail)
    with client_of(n_workers=1, processes=False, protocol="tcp://"):
        if is_fatal:
            with pytest.raises(ClusterError, match=r"same version of autopar.*No module named"):
                on_cluster(RATES, 10)
        else:
            assert np.array_equal(on_cluster(RATES, 10), sweep(RATES, 10))
    assert not running_kernels()


@pytest.mark.parametrize(
    ("change", "message"),
    [({"fingerprint": "0"}, "another version of autopar"), ({"numpy_version": "1.0"}, "NumPy")],
    ids=["autopar", "numpy"],
)
def test_a_worker_with_other_versions_refuses(change, message):
    from autopar.targets.cluster import on_worker

    code = dataclasses.replace(on_worker.PortableKernel.of("", []), **change)
    with pytest.raises(ClusterError, match=message):
        on_worker.run("launch", code, on_worker.Task(0, range(1), 0, [], [], [], [], []))


def test_a_call_from_a_task_runs_on_that_worker():
    decorated = autopar(sweep, target="cluster", parallel="always", threads=5)
    with client_of(n_workers=1, processes=False, protocol="tcp://") as client:
        CALLED_BY_TASK.append(decorated)
        assert np.array_equal(client.submit(call_it).result(), sweep(RATES, 10))
    assert "on a cluster already" in regions_of(decorated)[0]["reason"]


CALLED_BY_TASK = []


def call_it():
    return CALLED_BY_TASK[-1](RATES, 10)


PROGRAM = """
import random, sys
from autopar import ClusterError, autopar, explain

@autopar(target="cluster", parallel="always")
def total(n):
    return sum(k % 7 for k in range(n))
"""


def test_without_dask_the_error_names_the_extra(sandbox):
    script = """
sys.modules["distributed"] = None
try:
    total(1000)
except ClusterError as error:
    print(error)
"""
    assert "pip install '.[cluster]'" in sandbox.output(PROGRAM + script)


def test_the_local_cluster_needs_no_main_guard_listens_on_loopback_and_stops(sandbox):
    import psutil

    script = """
import psutil, distributed, autopar.targets.cluster.client
autopar.targets.cluster.client.default_threads = lambda: 1
state = random.getstate()
print(total(100_000), explain(total).to_dict()["regions"][0]["target"], state == random.getstate())
family = [psutil.Process(), *psutil.Process().children(recursive=True)]
sockets = [s for process in family for s in process.net_connections() if s.status == "LISTEN"]
print(len(sockets) >= 3, {s.laddr.ip for s in sockets})
print(*(process.pid for process in family))
"""
    result, listening, pids = sandbox.output(PROGRAM + script).splitlines()
    assert result == f"{sum(k % 7 for k in range(100_000))} cluster True"
    assert listening == "True {'127.0.0.1'}"

    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(is_alive(int(pid)) for pid in pids.split()))

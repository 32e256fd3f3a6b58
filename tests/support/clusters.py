"""Real Dask clusters on loopback, and a record of what autopar sends to them."""

import contextlib
import logging
import pickle
import time
from collections import defaultdict

import pytest

from autopar import explain

distributed = pytest.importorskip("distributed")

QUIET_LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "threads_per_worker": 1,
    "silence_logs": logging.CRITICAL,
}


@contextlib.contextmanager
def client_of(**settings):
    with (
        distributed.LocalCluster(**QUIET_LOOPBACK | settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def record_traffic(monkeypatch):
    """From now on, the pickled size of each thing submitted, by its sort."""
    from autopar.targets.cluster.client import Connection

    sizes, submit = defaultdict(list), Connection.submit

    def noting(link, name, function, *arguments, **how):
        own = [thing for thing in arguments if not isinstance(thing, distributed.Future)]
        sizes[name].append(len(pickle.dumps(own)))
        return submit(link, name, function, *arguments, **how)

    monkeypatch.setattr(Connection, "submit", noting)
    return sizes


def regions_of(decorated):
    return explain(decorated).to_dict()["regions"]


def targets_of(decorated):
    return {region["target"] for region in regions_of(decorated)}


def running_kernels():
    """To be run on a worker."""
    from autopar.targets.cluster import on_worker

    return len(on_worker._running)


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def assert_nothing_is_left(client):
    assert not any(client.run(running_kernels).values())
    wait_until(lambda: not client.cluster.scheduler.tasks)

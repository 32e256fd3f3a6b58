"""Calls of `@independent` functions on the workers of a cluster."""

import hashlib
import os
import signal
import threading

import pytest

from autopar import ClusterError, independent
from tests.support.cluster_programs import on_cluster
from tests.support.clusters import (
    assert_nothing_is_left,
    targets_of,
)

pytestmark = pytest.mark.usefixtures("client")


@independent
def digest(word, rounds):
    """Plain Python that stays so. It tells which process made it."""
    for _ in range(rounds):
        word = hashlib.sha256(str(word).encode()).hexdigest()
    return word, os.getpid()


def digests(words):
    return [digest(word, 3) for word in words]


@independent
def fatal(number, log):
    """Kills the worker that meets the number 5."""
    with open(log, "a") as file:
        print(number, file=file)
    if number == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    return hex(number)


def test_independent_calls_run_on_the_workers(client):
    decorated = on_cluster(digests)
    got, want = decorated(range(40)), digests(range(40))
    assert [word for word, _ in got] == [word for word, _ in want]
    assert {pid for _, pid in got} <= set(client.run(os.getpid).values())
    assert "cluster" in targets_of(decorated)
    assert_nothing_is_left(client)


def test_what_an_independent_call_prints_is_shown_in_its_turn(capsys):
    @independent
    def loud(number):
        print("call", number)
        return os.getpid()

    def each(count):
        return [loud(number) for number in range(count)]

    assert os.getpid() not in on_cluster(each)(6)
    assert capsys.readouterr().out == "".join(f"call {number}\n" for number in range(6))


def test_an_argument_that_cannot_be_pickled_is_a_clear_error():
    with pytest.raises(TypeError, match=r"digest cannot be sent to the cluster.*lock"):
        on_cluster(digests)([threading.Lock(), threading.Lock()])


def test_an_independent_call_is_not_made_again_when_its_worker_is_lost(client, tmp_path):
    def names(count, log):
        made = []
        for number in range(count):
            try:
                made.append(fatal(number, log))
            except ClusterError as error:
                made.append(str(error))
        return made

    log = tmp_path / "calls"
    made = on_cluster(names)(12, str(log))
    assert "not made a second time" in made[5]
    assert all(text == hex(number) or "was lost" in text for number, text in enumerate(made))
    calls = log.read_text().split()
    assert "5" in calls and len(calls) == len(set(calls))
    client.wait_for_workers(2)

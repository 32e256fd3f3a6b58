"""Marked calls go to other processes only on a proof or by leave, and none is made twice."""

import calendar
import errno
import hashlib
import io
import json
import logging
import math
import operator
import os
import pickle
import random
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import BrokenExecutor
from contextlib import redirect_stdout
from types import SimpleNamespace

import numpy as np
import pytest

from autopar import autopar, explain, independent
from autopar.analysis.concurrency.purity import Proof, Unproved
from autopar.overlap import dispatcher

TAGS = {"red", "green", "blue", "cyan", "black", "white", "grey"}
HOME = os.getpid()


@pytest.fixture(autouse=True)
def _as_if_the_gil_were_held(monkeypatch):
    """Takes the place of the measurement, so that even quick calls go to processes if they may."""
    start = dispatcher.Dispatcher.__init__

    def measured(self, *arguments):
        start(self, *arguments)
        self._is_measured = self._wants_processes = True

    monkeypatch.setattr(dispatcher.Dispatcher, "__init__", measured)


def each(callee, items):
    outcomes = []
    for item in items:
        try:
            outcomes.append(callee(item))
        except Exception as error:
            outcomes.append(error)
    return outcomes


def overlapped(callee, items, **mark):
    """The value or error of each call, and the report on the loop."""
    decorated = autopar(each, threads=2, parallel="always")
    outcomes = decorated(independent(callee, **mark), items)
    return outcomes, explain(decorated).to_dict()["regions"][0]


def in_workers(callee, items):
    outcomes, report = overlapped(callee, items, processes=True)
    assert "processes" in report["pattern"], report
    return outcomes


def first_week(k):
    return calendar.monthcalendar(2024, 5)[0]


def tags_in_order(k):
    return [tag.title() for tag in TAGS]


def writes_bytes(k):
    return sys.stdout.buffer.write(b"")


@pytest.mark.parametrize("callee", [first_week, tags_in_order, writes_bytes])
def test_calls_that_need_this_process_stay_in_it(callee, monkeypatch):
    monkeypatch.setattr(calendar.c, "firstweekday", calendar.SUNDAY)
    outcomes, report = overlapped(callee, range(6))
    assert outcomes == each(callee, range(6))
    assert "processes=True would pay" in report["reason"]


def fingerprint(pair):
    seen = set()
    for word in pair[1].split():
        if word not in TAGS and word not in seen:
            seen.add(word)
    digest = hashlib.sha256(pair[1].encode()).hexdigest()
    return pair, len(seen), digest, math.sqrt(pair[0]) * math.pi


def test_pure_calls_need_no_leave():
    pairs = [(k - 1, f"red {k} and {k} blue") for k in range(8)]
    outcomes, report = overlapped(fingerprint, pairs)
    assert "processes" in report["pattern"]
    assert repr(outcomes) == repr(each(fingerprint, pairs))
    assert all(outcome[0] is pair for outcome, pair in zip(outcomes[1:], pairs[1:], strict=True))
    assert "digest" in list(traceback.walk_tb(outcomes[0].__traceback__))[-1][0].f_locals


def test_a_pure_result_that_pickling_would_change_is_made_here():
    def lazy(k):
        return (hex(j).title() for j in range(k))

    assert [list(g) for g in overlapped(lazy, range(4))[0]] == [list(lazy(k)) for k in range(4)]


@pytest.mark.parametrize("is_rebound", [False, True])
def test_pure_calls_see_a_flag_that_another_thread_sets(is_rebound, monkeypatch):
    flag, send = [False], dispatcher.Dispatcher._post

    def waits(k):
        while not flag[0]:
            hex(k).title()
        return k

    def send_and_set(*arguments, **keywords):
        nonlocal flag
        flag = flag.copy() if is_rebound else flag
        flag[0] = True
        return send(*arguments, **keywords)

    monkeypatch.setattr(dispatcher.Dispatcher, "_post", send_and_set)
    assert overlapped(waits, range(4))[0] == [0, 1, 2, 3]


def catches_everything(k):
    try:
        return k
    except Exception:
        return None


def keeps_a_set(k):
    seen = {k}
    other = seen
    return list(other)


@pytest.mark.parametrize(
    "callee",
    [
        lambda k: hash(k),
        lambda k: print(k),
        lambda k: json.dumps(k),
        lambda k: time.time(),
        lambda k: k.__class__,
        lambda k: getattr(k, k),
        lambda k: list({k, "a"}),
        lambda k: list(map(set, k)),
        lambda k: list(k.keys() & k),
        lambda k: max(k.keys(), k.keys()),
        lambda k: TAGS.add(k),
        lambda k: k is HOME,
        lambda k: math.nan,
        lambda k, make=set: make(k),
        lambda k, len=list: len({k}),
        lambda k: first_week(k),
        catches_everything,
        keeps_a_set,
    ],
)
def test_the_proof_refuses_what_may_differ_between_processes(callee):
    with pytest.raises(Unproved):
        Proof().check([callee])


def test_the_proof_looks_at_arguments_and_at_patched_modules(monkeypatch):
    Proof().check([fingerprint, [(1, "a"), {"b": [2.0, None]}], math.sqrt])
    for argument in ([{"a"}], {"a": [math.nan]}, np.ones(2), io.StringIO()):
        with pytest.raises(Unproved):
            Proof().check([fingerprint, argument])
    for name, value in [("sqrt", math.exp), ("pi", 3.0)]:
        with monkeypatch.context() as patch, pytest.raises(Unproved, match=name):
            patch.setattr(math, name, value)
            Proof().check([fingerprint])


class Rejected(Exception):
    def __init__(self, number, why):
        super().__init__(f"{number}: {why}")
        self.number, self.lock = number, threading.Lock()


class Missing(FileNotFoundError):
    def __init__(self, path):
        super().__init__(errno.ENOENT, "nothing at", path)


def rejects(k):
    try:
        {}[k]
    except KeyError as cause:
        error = Rejected(k, "bad address")
        error.add_note("while sending")
        raise error from cause


def raises_variously(k):
    if k == 0:
        raise Missing("there")
    if k == 1:
        raise ExceptionGroup("several", [Missing("here"), ValueError(k)])
    return [lambda: json.loads("{"), lambda: b"\xff".decode(), lambda: os.close(-1)][k - 2]()


def logged(action, log):
    def call(k):
        with open(log, "a") as file:
            print(k, file=file)
        return action(k)

    return call


def calls_in(log):
    return sorted(map(int, log.read_text().split()))


def test_an_error_that_pickle_would_lose_arrives_whole(tmp_path):
    error = in_workers(logged(rejects, tmp_path / "log"), range(5))[3]
    assert calls_in(tmp_path / "log") == [0, 1, 2, 3, 4]
    assert type(error) is Rejected and error.args == ("3: bad address",)
    assert (error.number, error.__notes__) == (3, ["while sending"])
    assert error.__cause__ is error.__context__ and error.__cause__.args == (3,)
    assert traceback.extract_tb(error.__cause__.__traceback__)[-1].line == "{}[k]"


def test_errors_keep_the_fields_of_their_builtin_classes():
    def shown(errors):
        fields = ("errno", "filename", "pos", "start", "exceptions")
        return [
            (type(e), str(e), e.args[:1], [repr(getattr(e, f, 0)) for f in fields]) for e in errors
        ]

    assert shown(in_workers(raises_variously, range(5))) == shown(each(raises_variously, range(5)))


def test_a_result_that_cannot_be_pickled_is_that_calls_error(tmp_path):
    call = logged(lambda k: threading.Lock() if k == 1 else k, tmp_path / "log")
    outcomes = in_workers(call, range(5))
    assert isinstance(outcomes.pop(1), pickle.PicklingError) and outcomes == [0, 2, 3, 4]
    assert calls_in(tmp_path / "log") == [0, 1, 2, 3, 4]


def test_a_call_is_not_made_again_when_its_worker_dies(tmp_path):
    call = logged(lambda k: os._exit(1) if k == 1 and os.getpid() != HOME else k, tmp_path / "log")
    outcomes, calls = in_workers(call, range(40)), calls_in(tmp_path / "log")
    assert isinstance(outcomes[1], BrokenExecutor)
    assert all(got == k or isinstance(got, BrokenExecutor) for k, got in enumerate(outcomes))
    assert 1 in calls and len(calls) == len(set(calls))


def change(things):
    cells, table, row, record, rng = things
    np.put(cells, 1, 7)
    list.append(row, table.pop("old"))
    vars(record).update(seen=cells[::-1])
    return rng.random(), os.getpid()


def test_what_a_worker_changes_is_written_back():
    def make():
        return [
            (np.zeros(3), {"old": k, "kept": 0}, [0], SimpleNamespace(), np.random.default_rng(k))
            for k in range(3)
        ]

    got, want = make(), make()
    outcomes = in_workers(lambda things: operator.call(change, things), got)
    assert outcomes[0][1] != HOME
    assert [value for value, _ in outcomes] == [value for value, _ in each(change, want)]
    assert repr([things[:4] for things in got]) == repr([things[:4] for things in want])
    assert all(np.shares_memory(things[0], things[3].seen) for things in got)
    assert [things[4].random() for things in got] == [things[4].random() for things in want]


def test_a_draw_that_is_seen_only_in_a_worker_is_warned_of():
    state = random.getstate()
    with pytest.warns(RuntimeWarning, match="random stream"):
        in_workers(lambda k: eval("__import__('random').random()"), range(2))
    assert random.getstate() == state


def speaks(k):
    logging.getLogger("speaks").warning("call %d", k)
    print("text", k, sys.stdout.encoding, flush=True)
    sys.stdout.buffer.write(b"bytes\n")
    print("\N{EURO SIGN}" * (k == 2))


def test_workers_write_to_the_streams_of_the_caller(caplog):
    def observe(run):
        caplog.clear()
        with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "latin-1")) as stream:
            outcomes = run(speaks, range(4))
        stream.flush()
        return repr(outcomes), stream.buffer.getvalue(), caplog.messages

    assert observe(in_workers) == observe(each)


SEEDED = """
import os, time
from autopar import autopar, independent

@independent(processes=True)
def salted(k):
    end = time.thread_time() + 0.05
    while time.thread_time() < end:
        pass
    return hash("word"), os.getpid()

os.environ["PYTHONHASHSEED"] = "2"
run = autopar(lambda: [salted(k) for k in range(16)], threads=2, parallel="always")
hashes, homes = zip(*run())
print(set(hashes) == {hash("word")}, len(set(homes)) > 1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps the first environment")
def test_workers_get_the_hash_seed_that_the_caller_started_with(tmp_path):
    (tmp_path / "seeded.py").write_text(SEEDED)
    command, environment = [sys.executable, "seeded.py"], os.environ | {"PYTHONHASHSEED": "1"}
    assert subprocess.check_output(command, env=environment, cwd=tmp_path) == b"True True\n"


def test_the_leave_is_a_flag():
    with pytest.raises(TypeError, match="True or False"):
        independent(processes=4)

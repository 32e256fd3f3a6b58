"""Rare branches that cannot be compiled: CPython runs the iterations that take them."""

import asyncio
import json
import logging
import sys

import numpy as np
import pytest

from autopar import autopar, explain
from autopar.api.decorator import program_of
from tests.support.agreement import assert_same, kernel_calls


def exits_of(report):
    loops = (loop for region in report["regions"] for loop in region["loops"])
    return [each["cause"]["text"] for loop in loops for each in loop["exits"]]


def iterations_in_kernels(decorated):
    return sum(site.iterations for site in program_of(decorated).sites if site.start.is_head)


def report_now_and_then(log, step, total):
    if step % 700:
        return
    log.append(json.dumps([step, total]))


def reporting(u, steps, log):
    total, frames = 0.0, 0
    for step in range(steps):
        u[1:-1] += 0.1 * (u[2:] + u[:-2] - 2 * u[1:-1])
        total += float(u[3])
        if step % 500 == 0 or step == steps - 1:
            frames += 1
            u[0] = len(json.dumps(total))
            print(json.dumps({"step": step, "u": u[:3].tolist()}))
        report_now_and_then(log, step, total)
        u[-1] += frames
    return total, frames, step


def test_a_loop_that_reports_on_a_schedule_runs_in_kernels_between():
    report = assert_same(reporting, lambda: (np.arange(9.0), 2000, []), expect="compiled")
    assert exits_of(report) == ["json.dumps(total)", "json.dumps([step, total])"]

    decorated = autopar(parallel="always")(reporting)
    decorated(np.arange(9.0), 2000, [])
    assert iterations_in_kernels(decorated) > 1900
    text = " ".join(str(explain(decorated)).split())
    assert "exits to CPython for the iterations that reach line" in text


def adaptive(u, end, log):
    t, due = 0.0, 0.0
    while t < end:
        dt = 0.01 / (1 + abs(u[0]))
        u *= 1 - dt
        t += dt
        if t > due:
            log.append(json.dumps([t, float(u[0])]))
            due += 1.0
            if due > 5:
                raise ValueError(due)
    return t


@pytest.mark.parametrize("end", [4.5, 9.0], ids=["ends", "raises in the branch"])
def test_a_branch_that_the_data_decide(end):
    report = assert_same(adaptive, lambda: (np.arange(1.0, 9.0), end, []), expect="compiled")
    assert exits_of(report) == ["json.dumps([t, float(u[0])])"]


def switched(xs, verbose, log):
    total = 0
    for x in xs:
        total += x
        if verbose:
            log.append(json.dumps(int(total)))
    return total


def test_a_flag_that_is_off_is_a_guard():
    decorated, xs = autopar(parallel="always")(switched), np.arange(50)
    for verbose, calls in [(True, 0), (False, 1), (True, 1), (False, 2)]:
        ours, theirs = [], []
        assert decorated(xs, verbose, ours) == switched(xs, verbose, theirs)
        assert (ours, kernel_calls(decorated)) == (theirs, calls)


def often(xs, log):
    total = 0
    for i in range(len(xs)):
        total += xs[i]
        if i % 2 == 0:
            log.append(json.dumps(i))
    return total


def on_either_arm(xs, log):
    for x in xs:
        if x > 3:
            log.append(json.dumps(1))
        else:
            log.append(json.dumps(2))


@pytest.mark.parametrize("fn", [often, on_either_arm])
def test_a_branch_that_is_plainly_frequent_is_no_exit(fn):
    (region,) = assert_same(fn, lambda: (np.arange(50), []), expect="same")["regions"]
    assert (region["target"], region["code"]) == ("python", "opaque-call")


def two_loops(xs, limit, log):
    for i in range(len(xs)):
        xs[i] += 1
    for i in range(len(xs)):
        xs[i] *= 2
        if xs[i] > limit:
            log.append(json.dumps(i))


def test_an_exit_that_is_always_taken_costs_few_kernels_and_spares_the_loop_before():
    decorated, ours, theirs = autopar(parallel="always")(two_loops), [], []
    for _ in range(6):
        xs, plain = np.arange(3000), np.arange(3000)
        decorated(xs, -1, ours)
        two_loops(plain, -1, theirs)
        assert (xs.tolist(), ours) == (plain.tolist(), theirs)
    made = [each for site in program_of(decorated).sites for each in site.specialisations]
    assert sum(each.kernel.calls for each in made if each.kernel) < 100
    assert kernel_calls(decorated) == 3


class Spy:
    """Stands for a library's function that looks at its caller's variables."""

    def __init__(self, seen):
        self.seen = seen

    def __getattr__(self, name):
        return lambda: self.seen.append(
            vars(sys)["_get" + "frame"](1).__getattribute__(LOCALS)[name]
        )


LOCALS = "f_" + "locals"


def spied_on(xs, spy):
    for i in range(len(xs)):
        if i % 100 == 99:
            spy.late()
        late = xs[i] * 2
        xs[i] = late


def test_the_branch_finds_the_variables_of_the_iteration_before():
    seen, decorated = [], autopar(parallel="always")(spied_on)
    decorated(np.arange(400), Spy(seen))
    assert seen == [196, 396, 596, 796]
    assert kernel_calls(decorated, at_heads=True)


def logged(xs, logger):
    total = 0
    for i, x in enumerate(xs):
        total += x
        if not i % 100:
            logger.info("at %d: %d", i, total)
    return total


def test_logging_at_an_enabled_level(caplog):
    decorated, logger = autopar(parallel="always")(logged), logging.getLogger("side exits")
    with caplog.at_level(logging.INFO):
        assert decorated(np.arange(350), logger) == logged(np.arange(350), logger)
    assert caplog.messages[:4] == caplog.messages[4:]
    assert kernel_calls(decorated, at_heads=True)


def drawing(rng, history, log):
    walk, best = 0.0, None
    for step, size in enumerate([1.0, 0.5] * 400):
        walk += size * rng.normal()
        history.append(walk)
        print(step % 3)
        if best is None or walk > best:
            best = walk
        if step & 127 == 5:
            log.append(json.dumps([rng.random(), best, len(history)]))
            history.clear()
            walk = 0
            if step > 600:
                break
            continue
        history.append(size)
    else:
        log.append("ended")
    return walk, best, step, size


def handling(rng, history, log):
    errors = 0
    for step in range(900):
        try:
            history.append(7 // (step % 300))
            if step % 200 == 199:
                log.append(json.loads("{" * (step > 500) + "1"))
        except (ZeroDivisionError, ValueError):
            errors += 1
    return errors


def inside_an_inner_loop(rng, history, log):
    grid = rng.random((300, 8))
    out = np.zeros_like(grid)
    for y in range(len(grid)):
        for x in range(8):
            out[y, x] = grid[y, x] * 2
            if grid[y, x] > 0.998:
                log.append(json.dumps([y, x, out.sum()]))
                grid[y + 1 :] *= 0.9999
    return out


async def awaiting(rng, history, log):
    total = 0
    for step in range(500):
        total += step
        if step % 100 == 0:
            await asyncio.sleep(0)
            log.append(total)
    return total


@pytest.mark.parametrize("fn", [drawing, handling, inside_an_inner_loop, awaiting])
def test_the_branch_sees_and_changes_true_state(fn):
    report = assert_same(fn, lambda: (np.random.default_rng(3), [], []), expect="compiled")
    assert exits_of(report)

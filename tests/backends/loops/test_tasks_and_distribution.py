"""Parallelism from serial loops: several as tasks, or one distributed into several."""

import math

from autopar.analysis.dependence.query import Dependences
from autopar.backends.loops.distribute import distribute
from autopar.backends.loops.task_parallel import group_tasks
from autopar.backends.schedule.loop_kinds import LoopKind
from tests.support.lowering import floats, loops
from tests.support.passes import changed_by, is_left_alone


def two_recurrences(n, x, y):
    for _ in range(n):
        x = 3.7 * x * (1 - x)
    for _ in range(n + 1):
        y = 3.9 * y * (1 - y)
    return x, y


def one_after_the_other(n, x, y):
    for _ in range(n):
        x = 3.7 * x * (1 - x)
    for _ in range(n + 1):
        y = x * y * (1 - y)
    return y


def two_maps(a, b):
    a *= 2
    b *= 3


def test_serial_loops_of_one_color_become_tasks():
    _, after = changed_by(group_tasks, two_recurrences, 999, 0.3, 0.4)
    tasks, *inside = loops(after)
    assert (tasks.plan, tasks.stop.value) == (LoopKind.TASKS, 2)
    assert loops(tasks) == inside and len(inside) == 2


def test_loops_of_two_colors_are_not_tasks():
    assert is_left_alone(group_tasks, one_after_the_other, 999, 0.3, 0.4)


def test_loops_that_can_use_every_thread_are_not_tasks():
    assert is_left_alone(group_tasks, two_maps, floats(), floats())


def map_and_recurrence(a, out):
    x = 0.5
    for i in range(len(a)):
        out[i] = math.atan(a[i]) * math.atan(2 * a[i])
        x = a[i] * x * (1 - x)
    return x


def one_cycle(a):
    x = 0.5
    for i in range(len(a)):
        y = math.atan(a[i] * x)
        x = y * x * (1 - x)
    return x


def test_distribution_frees_the_statements_that_are_on_no_cycle():
    _, after = changed_by(distribute, map_and_recurrence, floats(), floats(), split=True)
    windows, *parts = loops(after)
    assert windows.plan is LoopKind.WINDOWS
    assert sorted(Dependences(after).verdict(part).is_free for part in parts) == [False, True]


def test_a_loop_is_distributed_only_on_request():
    assert is_left_alone(distribute, map_and_recurrence, floats(), floats())


def test_a_dependence_cycle_is_not_cut():
    assert is_left_alone(distribute, one_cycle, floats(), split=True)

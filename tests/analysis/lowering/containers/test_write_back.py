"""A region writes back only what it wrote, and notices when that would lose another's update."""

import random
import sys
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pytest

from autopar import autopar
from autopar.analysis.host import commits
from autopar.analysis.lowering.python.region import RegionLowering
from tests.support.agreement import assert_native


class Thing:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Cell(Thing):
    alive = age = 0


@dataclass
class Bucket:
    count: int = 0


def tallies(counts, n):
    for i in range(n):
        counts[i * i % 5] = counts.get(i * i % 5, 0) + 1


def retires(table, n):
    for i in range(n):
        if i % 3 == 0:
            table.pop(i, None)
        if i % 6 == 0:
            table[i] = -i


def groups(table, n):
    for i in range(n):
        table[i % 3].append(i)


def adds_members(seen, n):
    for i in range(n):
        seen.add(i)


def bumps(values, n):
    for i in range(n):
        values[i] += 1


def zeroes(values, n):
    for i in range(n):
        values[i] = 0


def bumps_rows(rows, n):
    for i in range(n):
        rows[i][0] += 1


def stores_pairs(results, n):
    for i in range(n):
        results[i] = (i, i * i)


def appends(log, n):
    for i in range(n):
        log.append(i)


def extends_from_its_end(values, n):
    for _ in range(n):
        values.append(values[-1] + 1)


def consumes(queue, n):
    total = 0
    for _ in range(n):
        total += queue.popleft()
    return total


def ages(things, n):
    for i in range(n):
        things[i].age += 1


def resets(things, n):
    for i in range(n):
        things[i].age = 0


def counts_up(thing, n):
    for i in range(n):
        thing.total += i
        thing.state = 0
        if i < 0:
            thing.error = i


def sets_options(options, n):
    for i in range(n):
        options["total"] += i
        if i < 0:
            options["error"] = i


def plainly(thing):
    """Its state, with the order of keys and attributes."""
    if isinstance(thing, Thing | Bucket):
        return list(vars(thing).items())
    if isinstance(thing, list | tuple | deque | np.ndarray):
        return list(map(plainly, thing))
    return sorted(thing) if isinstance(thing, set) else repr(thing)


INTERFERENCES, IS_EARLY = [], [True]


def validate_and_interfere(validate, is_early):
    """Another thread may get a turn just before a validation, or just after."""
    assert validate(), "a conflict with nobody"
    if INTERFERENCES:
        exec(*INTERFERENCES.pop())
    with suppress(Exception):
        return not is_early or validate()
    return False


class Abandoned(BaseException):
    pass


@contextmanager
def committing(validate):
    try:
        with commits.guarded(partial(validate_and_interfere, validate, IS_EARLY[0])):
            yield
    except commits.CommitConflict:
        raise Abandoned from None


@pytest.fixture(autouse=True)
def validating(monkeypatch):
    run = RegionLowering.run

    def instrumented(self):
        lowered = run(self)
        for k, outcome in enumerate(lowered.outcomes):
            test = " and ".join(f"({source})" for source in outcome.validations) or "True"
            line = f"with {lowered.inputs.constant(committing)}(lambda: {test}):"
            lines = [line, *(f"    {line}" for line in outcome.lines)]
            lowered.outcomes[k] = replace(outcome, lines=lines)
        return lowered

    monkeypatch.setattr(RegionLowering, "run", instrumented)
    # The test runner's own thread would have each commit guarded a second time.
    monkeypatch.setattr("autopar.jit.transactions.contention.survey", lambda: (0, False))


def interfere(function, target, statement, is_early):
    """Runs the statement between kernel and write-back, as another thread might."""
    INTERFERENCES[:], IS_EARLY[:] = [(statement, {"x": target})], [is_early]
    autopar(parallel="always")(function)(target, 4)
    assert not INTERFERENCES, "no kernel ran"


def numbered():
    return {k: k for k in range(8)}


def rows():
    return [[k] * (1 + k % 2) for k in range(8)]


def things():
    return [Thing(age=0) for _ in range(8)]


def arrays():
    return [np.zeros(2) for _ in range(8)]


def thing():
    return Thing(total=0, state=0, error=0)


def lists_by_key():
    return defaultdict(list, {0: [1], 1: [2, 3], 7: [4]})


@pytest.mark.parametrize(
    ("function", "make", "statement"),
    [
        (tallies, numbered, "x[99] = 1; x[7] = -7; del x[6]"),
        (tallies, lambda: Counter(numbered()), "x[7] += 1"),
        (retires, numbered, "x[1] = -1"),
        (groups, lists_by_key, "x[7].append(5)"),
        (adds_members, lambda: {9}, "x.remove(9); x.add(8)"),
        (bumps, lambda: [0] * 8, "x[7] = 5; x.append(6)"),
        (bumps, lambda: deque([0] * 8), "x[7] = 5"),
        (zeroes, lambda: [0] * 8, "x[0] = x[7] = 5"),
        (bumps_rows, rows, "x[1][1] = 9; x[0].append(3); x[7][0] = 9"),
        (bumps_rows, arrays, "x[0][1] = x[7][0] = 9"),
        (stores_pairs, lambda: [None] * 8, "x[7] = (1, 2)"),
        (appends, lambda: [9], "x.append(8)"),
        (appends, lambda: deque([9]), "x.append(8)"),
        (appends, lambda: deque([7, 9], 5), "x.append(8)"),
        (consumes, lambda: deque(range(8)), "x.append(8)"),
        (ages, things, "x[7].age = 5"),
        (resets, things, "x[0].age = x[7].age = 5"),
        (counts_up, thing, "x.state = x.error = 5"),
        (sets_options, lambda: {"total": 0, "error": 0}, "x['error'] = x['new'] = 5"),
    ],
)
def test_what_another_wrote_meanwhile_counts_as_written_before(function, make, statement):
    expected, target = make(), make()
    exec(statement, {"x": expected})
    function(expected, 4)
    interfere(function, target, statement, is_early=True)
    assert plainly(target) == plainly(expected)


@pytest.mark.parametrize(
    ("function", "make", "statement"),
    [
        (tallies, numbered, "x[1] += 1"),
        (tallies, lambda: {0: 0}, "x[4] = 1"),
        (retires, numbered, "del x[3]"),
        (groups, lists_by_key, "x[1].append(5)"),
        (adds_members, lambda: {9}, "x.add(2)"),
        (bumps, lambda: [0] * 8, "x[3] += 1"),
        (zeroes, lambda: [0] * 8, "del x[2:]"),
        (bumps_rows, rows, "x[3][0] += 1"),
        (bumps_rows, arrays, "x[3][0] += 1"),
        (extends_from_its_end, lambda: [1], "x.append(8)"),
        (consumes, lambda: deque(range(8)), "x.popleft()"),
        (ages, things, "x[3].age += 1"),
        (counts_up, thing, "x.total += 1"),
        (sets_options, lambda: {"total": 0, "error": 0}, "x['total'] += 1"),
    ],
)
@pytest.mark.parametrize("is_early", [True, False])
def test_an_update_that_would_be_lost_is_noticed(function, make, statement, is_early):
    is_early |= make is arrays  # whose elements are not compared again
    expected, target = make(), make()
    exec(statement, {"x": expected})
    with pytest.raises(Abandoned):
        interfere(function, target, statement, is_early)
    assert plainly(target) == plainly(expected)


def shuffles_a_deque(queue, moves):
    for k in range(len(moves)):
        move = moves[k]
        if move == 0:
            queue.append(k)
        elif move == 1:
            queue.appendleft(k)
        elif move == 2 and queue:
            queue.pop()
        elif move == 3 and queue:
            queue.popleft()
        elif move == 4 and queue:
            queue[k % len(queue)] = k


def shuffles_a_dict(table, moves):
    for k in range(len(moves)):
        key = (k * 7 + moves[k]) % 50
        if moves[k] < 2:
            table[key] = k
        elif moves[k] < 4:
            table.pop(key, 0)
        elif k == 101:
            table.clear()


def shuffles_rows(table, moves):
    for k in range(len(moves)):
        row, move = table[k * 7 % len(table)], moves[k]
        if move < 2:
            row.append(k)
        elif move == 2 and row:
            row.pop()
        elif move == 3 and row:
            row[0] = k
        elif move == 4:
            table[0], table[k % len(table)] = table[k % len(table)], table[0]


def shuffles_a_list(values, moves):
    for k in range(len(moves)):
        if moves[k] < 2:
            values.insert(k % (len(values) + 1), k)
        elif moves[k] < 4 and values:
            values.pop()


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (shuffles_a_deque, lambda n: deque(range(n))),
        (shuffles_a_deque, lambda n: deque(range(n), 20)),
        (shuffles_a_dict, lambda n: dict.fromkeys(range(n), 0)),
        (shuffles_rows, lambda n: [[k] * (1 + k % 3) for k in range(n + 1)]),
        (shuffles_a_list, lambda n: list(range(4 * n))),
    ],
)
def test_random_changes_are_written_back(function, make):
    compiled, chance = autopar(parallel="always", strict=True)(function), random.Random(0)
    for _ in range(300):
        size, kinds = chance.randrange(1, 60), chance.sample(range(5), chance.randrange(1, 6))
        moves = np.array(chance.choices(kinds, k=chance.choice([2, 5, 40, 400])))
        expected, target = make(size), make(size)
        function(expected, moves), compiled(target, moves)
        assert plainly(target) == plainly(expected)


def test_a_loop_over_a_dict_goes_on_when_its_values_are_assigned():
    scores = dict.fromkeys(range(-9, 9), 0)
    del scores[-9], scores[-8]
    keys = iter(scores)
    assert next(keys) == -7
    autopar(parallel="always", strict=True)(tallies)(scores, 100)
    assert list(keys) == list(range(-6, 9))


@pytest.mark.parametrize(("moves", "goes_on"), [([4, 4], True), ([0, 2], False), ([5, 5], True)])
def test_a_loop_over_a_deque_ends_only_if_it_is_resized(moves, goes_on):
    queue = deque([7, 8, 9])
    items = iter(queue)
    autopar(parallel="always", strict=True)(shuffles_a_deque)(queue, np.array(moves))
    if goes_on:
        assert list(items) == list(queue)
    else:
        with pytest.raises(RuntimeError):
            next(items)


def scans(stats, n):
    for i in range(n):
        if i % 7 == 5:
            stats.last_hit = i
        if i < 0:
            stats.never = i
        stats.last_seen = i


def steps(cells, n):
    for k in range(len(cells)):
        if k % 3 == 0:
            cells[k].age += 0
        if k % 4:
            cells[k].alive = k % 2
        if k % 3 == 1:
            cells[k].age = n


@pytest.mark.parametrize(
    ("function", "make"), [(scans, Thing), (steps, lambda: [Cell() for _ in range(200)])]
)
def test_attributes_are_made_as_they_are_assigned(function, make):
    expected, target = make(), make()
    function(expected, 50)
    autopar(parallel="always", strict=True)(function)(target, 50)
    assert plainly(target) == plainly(expected)


def notes_the_last(stats, values):
    for value in values:
        stats.last = value
        stats.square = value * value


def fills_buckets(buckets, n):
    for i in range(n):
        buckets[i * i % 7].count += 1


def marks(flags, places):
    for place in places:
        flags[place] = True


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (notes_the_last, lambda: (Thing(), np.arange(5000))),
        (notes_the_last, lambda: (Thing(last=0, square=0), np.arange(5000))),
        (fills_buckets, lambda: ([Bucket() for _ in range(7)], 5000)),
        (marks, lambda: ([False] * 300, np.arange(5000) ** 2 % 300)),
        (steps, lambda: ([Cell() for _ in range(500)], 3)),
    ],
)
def test_keeping_track_leaves_loops_parallel(function, make):
    assert_native(function, make, expect="parallel")


def sharing_a_dict(*kinds):
    made, state = [kind() for kind in kinds], {"age": 0}
    for each in made:
        each.__dict__ = state
    return made


def ages_both(first, second, n):
    for _ in range(n):
        first.age += 1
        second.age += 2


def ages_by_name(first, table, n):
    for _ in range(n):
        first.age += 1
        table["age"] += 2


def ages_all_by_name(many, table, n):
    for k in range(n):
        many[k % 2].age += table["age"] + 1


SCALE = 1


def rescales(table, n):
    total = 0
    for i in range(n):
        table["SCALE"] = i
        total += SCALE
    table["SCALE"] = 1
    return total


def test_two_objects_that_share_a_dict_are_compiled_as_one():
    assert_native(ages_both, lambda: (*sharing_a_dict(Thing, Thing), 100))


@pytest.mark.parametrize(
    ("function", "apart", "shared"),
    [
        (ages_both, lambda: things()[:2], lambda: sharing_a_dict(Thing, Thing)),
        (ages_both, lambda: (Thing(age=0), Cell(age=0)), lambda: sharing_a_dict(Thing, Cell)),
        (ages, lambda: [things()], lambda: [sharing_a_dict(*[Thing] * 8)]),
        (ages, lambda: [things() + things()], lambda: [sharing_a_dict(*[Thing] * 300)]),
        (ages_by_name, lambda: (Thing(age=0), {"age": 0}), lambda: (t := Thing(age=0), vars(t))),
        (ages_all_by_name, lambda: (things(), {"age": 0}), lambda: (t := things(), vars(t[0]))),
    ],
)
def test_a_shared_dict_is_noticed_at_any_call(function, apart, shared):
    compiled = autopar(parallel="always")(function)
    for make in (apart, shared):
        expected, given = make(), make()
        function(*expected, 8), compiled(*given, 8)
        assert plainly(given) == plainly(expected)


def test_the_modules_own_dict_is_noticed_at_any_call():
    compiled = autopar(parallel="always")(rescales)
    assert compiled({"SCALE": 1}, 100) == 100
    assert compiled(globals(), 100) == 4950


def churns(stacks, own, n):
    for i in range(n):
        stacks[own].append(i)
        if i % 3:
            stacks[own].pop()


def test_threads_may_resize_their_own_rows_of_one_list(monkeypatch):
    monkeypatch.undo()
    compiled = autopar(parallel="always")(churns)
    expected, stacks = ([[k] * (1 + k % 5) for k in range(2000)] for _ in range(2))

    def work(function, rows, own):
        for _ in range(12):
            function(rows, own, 30)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(partial(work, compiled, stacks), range(3)))
    finally:
        sys.setswitchinterval(interval)
    for own in range(3):
        work(churns, expected, own)
    assert stacks == expected

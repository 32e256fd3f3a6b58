"""Loops that are entered at their heads: in slices, and around iterations that need CPython."""

import io
import itertools
import math
import random
from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest
from compare import difference
from tqdm import tqdm

from autopar import autopar
from autopar.api.decorator import program_of
from tests.support.agreement import kernel_calls, observe


def sliced(fn, make_args, least=2, **options):
    """Asserts agreement, and that kernels ran at least so many slices."""
    want, fast = observe(fn, make_args), autopar(parallel="always", **options)(fn)
    for call in ("first call", "second call"):
        found = difference(want, observe(fast, make_args), 0, call)
        assert not found, found
    assert kernel_calls(fast, at_heads=True) >= least
    return fast


def over_anything(items, out):
    count = 0
    for item in items:
        out[count % len(out)] += item
        count += 1
    return count, item


@pytest.mark.parametrize(
    "items",
    [
        range(5000, -700, -3),
        list(range(3000)),
        np.arange(3000.0),
        dict.fromkeys(range(3000)),
        set(range(0, 9000, 3)),
        bytes(range(200)) * 20,
    ],
    ids=lambda items: type(items).__name__,
)
def test_each_kind_of_iterable(items, short_slices):
    sliced(over_anything, lambda: (items, np.zeros(7)))


def enumerated(xs, ys, out):
    for k, (x, y) in enumerate(zip(xs, reversed(ys), strict=False), 3):
        out[k % 7] += x * y


def by_items(xs, ys, out):
    table = dict(zip(xs, ys, strict=False))
    str(table)
    for key, value in table.items():
        out[key % 7] += value


def by_pairs(xs, ys, out):
    for i, j in itertools.product(range(60), range(50)):
        out[(i * j) % 7] += xs[i] * ys[j]


def with_a_counter(xs, ys, out):
    for k in itertools.count(5, 2):
        if k >= len(xs):
            return k
        out[k % 7] += xs[k]


def with_else(xs, ys, out):
    for k in range(len(xs)):
        out[k % 7] += xs[k]
        if k == ys[0]:
            break
    else:
        k = -1
    return k


def counted_while(xs, ys, out):
    k = 0
    while k < len(xs):
        out[k % 7] += xs[k]
        k += 1
    return k


def uncounted_while(xs, ys, out):
    k = 1
    while k:
        k = (k * 5 + 3) % 4096
        if k % 3:
            continue
        out[k % 7] += k
    return k


def while_it_grows(xs, ys, out):
    for x in xs:
        out[x % 7] += 1
        if x % 2 and len(xs) < 9000:
            xs.append(x // 2)


def in_a_helper(xs, ys, out):
    return counted_while(xs, ys, out) + 1


@pytest.mark.parametrize(
    "fn",
    [
        *(enumerated, by_items, by_pairs, with_a_counter, with_else),
        *(counted_while, uncounted_while, while_it_grows, in_a_helper),
    ],
)
def test_each_form_of_loop(fn, short_slices, monkeypatch):
    # A `while` loop is sliced once it has been seen to take long.
    monkeypatch.setattr("autopar.jit.transactions.time_slicing._FIRST_PACE", 50.0)
    sliced(fn, lambda: (list(range(4000)), [9000 - k for k in range(3500)], np.zeros(7)))


def test_a_break_skips_else(short_slices):
    sliced(with_else, lambda: (list(range(4000)), [2500], np.zeros(7)))


def shared_iterator(xs, out):
    rest = iter(xs)
    for k, x in enumerate(rest):
        out[k % 7] += x
        if k == 2000:
            break
    return next(rest)


def test_an_iterator_that_has_another_user_keeps_its_place(short_slices):
    sliced(shared_iterator, lambda: (list(range(4000)), np.zeros(7)), least=0)


def with_a_bar(xs, out, file):
    for k, x in enumerate(tqdm(xs, file=file)):
        out[k % 7] += x


def test_a_progress_bar_counts_the_slices(short_slices):
    fast, out, shown = autopar(parallel="always")(with_a_bar), np.zeros(7), io.StringIO()
    fast(np.ones(4000), out, shown)
    assert out.sum() == 4000
    assert "4000/4000" in shown.getvalue().split("\r")[-1]
    assert kernel_calls(fast, at_heads=True) > 1


def process(job, values, rng):
    for k, value in enumerate(values):
        job.roots[k] = math.sqrt(value) + rng.random()
        job.results.append(k * value)
        job.latest[k % 5] = value
        job.done += 1
        if k % 1000 == 0:
            print("at", k)


@pytest.mark.parametrize("failing", [0, 1, 2345, 4999])
def test_a_caller_finds_all_that_was_done_before_an_error(failing):
    def arguments():
        values = np.ones(5000)
        values[failing] = -1
        job = SimpleNamespace(roots=np.zeros(5000), results=[], latest={0: 0.0}, done=0)
        return job, values, random.Random(1)

    sliced(process, arguments, least=failing > 0)


def roots_in_place(a):
    for i in range(len(a)):
        a[i] = math.sqrt(a[i]) + 1


def test_a_parallel_loop_commits_only_what_comes_before_the_error():
    def arguments():
        a = np.full(400_000, 9.0)
        a[[150_000, 300_000]] = -1
        return (a,)

    sliced(roots_in_place, arguments, least=1, threads=3)


def residues(values, queue):
    total = 0
    for value in values:
        total += value * value % 1009  # past 64 bits for a few
        queue.append(total)
    return total


def test_an_iteration_that_needs_cpython_costs_that_iteration():
    values = [1 << 40 if k % 20_000 == 7 else k for k in range(100_000)]
    fast = sliced(residues, lambda: (values, deque(maxlen=3)))
    heads = [
        v for site in program_of(fast).sites if site.start.is_head for v in site.specialisations
    ]
    assert 0 < sum(specialisation.python_calls for specialisation in heads) <= 2 * 5


def factorial_digits(n, out):
    product = 1
    for k in range(1, n):
        product *= k
        out[k] = product % 10_007
    return product


def test_a_loop_whose_numbers_stay_large_is_left_to_cpython():
    sliced(factorial_digits, lambda: (300, np.zeros(300, int)), least=1)


def nested(grid, steps):
    for step in range(steps):
        for i in range(len(grid)):
            grid[i] = math.sqrt(grid[i] - step)
    return step


def test_an_error_in_an_inner_loop():
    sliced(nested, lambda: (np.linspace(9e9, 1e4, 3000), 6))


def sums_of_rows(rows, totals):
    for row in rows:
        total = 0.0
        for x in row:
            total += x
        totals.append(total)
        yield total


def test_a_generator_function_is_not_disturbed(short_slices):
    sliced(sums_of_rows, lambda: (np.ones((5, 900)), []), least=0)


def running_total(a, seen):
    total = 0.0
    for x in a:
        total += x
        seen.append(1)
    return total


def test_regrouped_sums_do_not_depend_on_the_clock(short_slices):
    a = np.random.default_rng(0).random(20_000)
    totals = set()
    for threads in (1, 2, 3):
        fast = autopar(parallel="always", exact=False, threads=threads)(running_total)
        totals.update(fast(a, []) for _ in range(3))
        assert kernel_calls(fast, at_heads=True) > 3
    assert len(totals) == 1


def keeping_a_history(n, path):
    state = np.zeros(2)
    for i in range(n):
        state = state / 2 + i
        path.append(state)


def changing_the_last_state(n, path):
    state = np.zeros(2)
    for i in range(n):
        state = state / 2 + i
        path.append(state)
    state[0] = -1


def test_a_history_is_kept_across_slices(short_slices):
    sliced(keeping_a_history, lambda: (3000, []))
    sliced(changing_the_last_state, lambda: (3000, []), least=0)


def outgrows_now_and_then(items):
    total = 0
    for item in items:
        total = (total * 31 + (item << 60 if item % 50 == 9 else item)) % 1009
    return total


def test_another_thread_may_open_the_loop_while_a_failure_is_handled(monkeypatch):
    fast, items = autopar(outgrows_now_and_then, parallel="always"), list(range(500))
    head = next(site for site in program_of(fast).sites if site.start.is_head)
    opened = []
    monkeypatch.setattr(head.pace, "note_run", lambda *_: opened.append(head.open([])))
    assert fast(items) == outgrows_now_and_then(items)
    assert opened

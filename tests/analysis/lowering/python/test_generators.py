"""Generators, iterators in variables, and functions as values."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest

from tests.support.agreement import assert_same


def numbers(n=40):
    return np.random.default_rng(0).normal(size=n)


def squares(n):
    for i in range(n):
        yield i * i


def pairs_below(n):
    for i in range(n):
        for j in range(i):
            if (i + j) % 3:
                yield i, j


def collatz(n):
    yield n
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        yield n


def framed(x):
    yield -1
    yield from x
    if len(x) > 100:
        return
    yield from (v * 0.5 for v in squares(3))


def fibonacci():
    a, b = 0, 1
    while True:
        yield a
        a, b = b, a + b


def total_of(items):
    return sum(items)


def summed(x):
    return sum(x[i] * x[j] for i, j in pairs_below(len(x)))


def numbered(x):
    out = np.zeros(len(x))
    for k, square in enumerate(squares(len(x))):
        out[k] = square * x[k]
    return out, k, square


def longest_chain(x):
    return max(sum(1 for _ in collatz(n)) for n in range(1, len(x)))


def nested_in_itself(x):
    return [a - b for a in squares(len(x)) for b in squares(a % 7)]


def kept_and_passed(x):
    positive = (v for v in x if v > 0)
    roots = map(math.sqrt, positive)
    return total_of(roots)


def inner_generator(x):
    def scaled(factor):
        for v in x:
            yield v * factor

    return list(scaled(len(x)))


def folded(x):
    add = functools.partial(operator.add, 1.0)
    top = functools.reduce(lambda a, b: max(a, b), map(add, filter(None, x)))
    return top, functools.reduce(operator.xor, range(len(x))), functools.reduce(min, x, 7)


def zipped(x):
    products = (a * b for a, b in zip(map(abs, x), (v + 1 for v in x), strict=True))
    return np.fromiter(products, float), np.fromiter(squares(len(x)), np.int32, count=7)


def peeled(x):
    items = iter(x)
    first = next(items)
    return [gap for v in items if (gap := v - first) > 0]


@pytest.mark.parametrize(
    "fn",
    [
        zipped,
        peeled,
        numbered,
        longest_chain,
        nested_in_itself,
        inner_generator,
        folded,
    ],
)
def test_parallel(fn):
    assert_same(fn, lambda: (numbers(),))


@pytest.mark.parametrize("fn", [summed, kept_and_passed])
def test_float_sums_are_parallel_if_they_may_be_regrouped(fn):
    assert_same(fn, lambda: (numbers(),), exact=False)


def several_yields(x):
    seen, skipped = [], 0
    for v in framed(x):
        if v < -1.5:
            skipped += 1
            continue
        if v > 1.9:
            break
        seen.append(v)
    else:
        skipped = -skipped
    return seen, skipped, v


def endless(x):
    even = itertools.takewhile(lambda f: f < 10**6, (f for f in fibonacci() if f % 2 == 0))
    return sum(even), list(itertools.islice(fibonacci(), 3, len(x), 4))


def marking(x):
    for i in range(len(x)):
        x[i] = i
        yield i


def takes_no_more_than_cpython(x):
    y, z = x.copy(), x.copy()
    first = [i + j for i, j in zip(marking(x), range(5))]  # noqa: B905
    second = [i + j for i, j in zip(range(5), squares(len(x)))]  # noqa: B905
    return first, second, sum(itertools.islice(marking(y), 7)), next(marking(z)), y, z


@pytest.mark.parametrize("fn", [several_yields, endless, takes_no_more_than_cpython])
def test_in_order(fn):
    assert_same(fn, lambda: (numbers(),), expect="compiled", exact=True)


def used_twice(n):
    items = squares(n)
    return sum(items), sum(items)


def used_in_a_loop(n):
    items, total = iter(range(n)), 0
    for _ in range(3):
        for item in items:
            total += item
    return total


def shared_by_two_names(n):
    first = second = squares(n)
    return sum(first) + sum(second)


def lengthened_meanwhile(n):
    items = [k for k in range(n)]
    numbered = enumerate(items)
    items.append(5)
    return sum(k * item for k, item in numbered)


def bound_moved_by_the_consumer(n):
    def below():
        k = 0
        while k < n:
            yield k
            k += 1

    total = 0
    for k in below():
        n -= 1
        total += k
    return total


def carried_by_a_walrus(n):
    total = 0
    running = [total := total + k for k in range(n)]
    return running, total, [(t := t + j) for i in range(n) if (t := i) for j in range(n)]


@pytest.mark.parametrize(
    "fn",
    [
        carried_by_a_walrus,
        used_twice,
        used_in_a_loop,
        shared_by_two_names,
        lengthened_meanwhile,
        bound_moved_by_the_consumer,
    ],
)
def test_an_iterator_keeps_its_state(fn):
    assert_same(fn, lambda: (20,), expect="same")


def reciprocals(n):
    for k in range(n):
        yield 1 / (k - 7)


def fails_in_the_generator(n):
    return sum(reciprocals(n))


def reduces_nothing(n):
    return functools.reduce(operator.add, (k for k in range(n) if k < 0))


@pytest.mark.parametrize("fn", [fails_in_the_generator, reduces_nothing])
def test_errors(fn):
    assert_same(fn, lambda: (20,), expect="compiled")


async def blocks(x, size):
    for start in range(0, len(x), size):
        yield x[start : start + size]


async def energy(block):
    return (block * block).sum()


async def energies(x):
    total = 0.0
    async for block in blocks(x, 5):
        total += block[0]
    return total, [await energy(block) async for block in blocks(x, 7) if len(block) == 7]


async def sums_an_async_generator(x):
    return sum(await energy(x) for _ in range(3))


def test_async_generators():
    report = assert_same(energies, lambda: (numbers(),))
    assert {region["target"] for region in report["regions"]} == {"cpu"}
    assert_same(sums_an_async_generator, lambda: (numbers(),), expect="same")


class Walk:
    def __init__(self):
        self.position = 0

    def __iter__(self):
        for step in range(30):
            self.position += step
            yield self.position

    def __contains__(self, item):
        return True


def test_an_object_that_iterates_by_a_generator():
    assert_same(lambda walk: sum(v % 7 for v in walk), lambda: (Walk(),), expect="compiled")
    assert_same(lambda walk: [k in walk for k in range(9)], lambda: (Walk(),), expect="same")


class Scaling:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x, *rest, offset=0.0):
        return self.factor * x + sum(rest) + offset


def applied(rows, function, settings):
    out = np.zeros(len(rows))
    for i, row in enumerate(rows):
        head, *middle, last = row
        out[i] = function(*row, **settings) + head * last + middle[0] + len(middle)
    return out


@pytest.mark.parametrize(
    "function",
    [Scaling(2.0), functools.partial(Scaling(3), 1.5, offset=4)],
    ids=["object", "partial"],
)
def test_stars_and_callable_objects(function):
    assert_same(applied, lambda: (numbers().reshape(10, 4), function, {"offset": 0.5}))


def weighted(v, /, scale=1, **options):
    return v * scale + options["v"] + options.get("bias", 0) + len(options)


def forwarded(*arguments, **keywords):
    return weighted(*arguments, **keywords)


def test_keywords_are_forwarded():
    assert_same(lambda x: [forwarded(v, scale=2, v=v) for v in x], lambda: (numbers(),))


def slices_of(x, width):
    return [x[start : start + width, 1] for start in range(0, len(x), 3) if start != 6]


def scored(x):
    windows = slices_of(x, 5)
    windows[0][4] = 9
    return [window.max() + len(window) for window in windows], len(windows)


def test_a_list_of_slices_shares_its_array():
    assert_same(scored, lambda: (numbers().reshape(20, 2),))
    assert_same(scored, lambda: (numbers().reshape(40, 1),), expect="same")
    assert_same(slices_of, lambda: (numbers().reshape(20, 2), 4), expect="same")


def test_a_wrong_keyword():
    assert_same(applied, lambda: (np.ones((5, 4)), Scaling(2), {"x": 1}), expect="same")

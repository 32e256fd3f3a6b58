"""Functions that call themselves."""

import cmath
import math

import numpy as np
import pytest

from autopar import autopar
from tests.support.agreement import assert_same


def fib(n):
    if n < 2:
        return n
    return fib(n - 1) + fib(n - 2)


def ackermann(m, n):
    if m == 0:
        return n + 1
    if n == 0:
        return ackermann(m - 1, 1)
    return ackermann(m - 1, ackermann(m, n - 1))


def gcd(a, b):
    return a if b == 0 else gcd(b, a % b)


def coprime_pairs(n):
    return sum(1 for k in range(1, n) if gcd(n, k) == 1)


def first_coprime(values, n):
    for k in range(len(values)):
        if gcd(int(values[k]), n) == 1:
            return k
    return None


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def female(n):
    return 1 if n == 0 else n - male(female(n - 1))


def male(n):
    return 0 if n == 0 else n - female(male(n - 1))


def find(values, wanted, lo, hi):
    if lo >= hi:
        return None
    middle = (lo + hi) // 2
    if values[middle] == wanted:
        return middle
    if values[middle] < wanted:
        return find(values, wanted, middle + 1, hi)
    return find(values, wanted, lo, middle)


def completions(n, placed):
    if len(placed) == n:
        return 1
    ways = 0
    for column in range(n):
        if all(c != column and abs(c - column) != len(placed) - r for r, c in enumerate(placed)):
            placed.append(column)
            ways += completions(n, placed)
            placed.pop()
    return ways


def queens(n):
    return sum(completions(n, [first]) for first in range(n))


def bit_queens(n, row=0, columns=0, left=0, right=0):
    if row == n:
        return 1
    ways = 0
    for column in range(n):
        bit = 1 << column
        if not (columns | left | right) & bit:
            ways += bit_queens(n, row + 1, columns | bit, (left | bit) << 1, (right | bit) >> 1)
    return ways


def flood(grid, row, column):
    if not (0 <= row < grid.shape[0] and 0 <= column < grid.shape[1]) or grid[row, column] != 1:
        return 0
    grid[row, column] = 2
    steps = ((1, 0), (-1, 0), (0, 1), (0, -1))
    return 1 + sum(flood(grid, row + down, column + across) for down, across in steps)


def islands(grid):
    sizes = []
    for row in range(grid.shape[0]):
        for column in range(grid.shape[1]):
            if grid[row, column] == 1:
                sizes.append(flood(grid, row, column))
    return sizes


def area(f, a, b, tolerance):
    middle = (a + b) / 2
    coarse = (f(a) + f(b)) * (b - a) / 2
    fine = (f(a) + 2 * f(middle) + f(b)) * (b - a) / 4
    if abs(fine - coarse) < tolerance:
        return fine
    return area(f, a, middle, tolerance) + area(f, middle, b, tolerance)


def area_of_root(tolerance):
    return area(lambda x: math.sqrt(x), 0, 1, tolerance)


def subtree_sum(weights, left, right, node):
    total = weights[node]
    if left[node] >= 0:
        total += subtree_sum(weights, left, right, left[node])
    if right[node] >= 0:
        total += subtree_sum(weights, left, right, right[node])
    return total


def tree(n=2000):
    children = np.arange(1, 2 * n + 1).reshape(n, 2)
    children[children >= n] = -1
    return numbers(n), children[:, 0].copy(), children[:, 1].copy(), 0


def merged(left, right):
    out = np.empty(len(left) + len(right), left.dtype)
    i = j = 0
    for k in range(len(out)):
        if j == len(right) or (i < len(left) and left[i] <= right[j]):
            out[k] = left[i]
            i += 1
        else:
            out[k] = right[j]
            j += 1
    return out


def merge_sorted(values):
    if len(values) <= 1:
        return values
    middle = len(values) // 2
    return merged(merge_sorted(values[:middle]), merge_sorted(values[middle:]))


def sorted_list(items):
    if len(items) <= 1:
        return items
    pivot = items[0]
    smaller = sorted_list([item for item in items[1:] if item < pivot])
    larger = sorted_list([item for item in items[1:] if item >= pivot])
    return [*smaller, pivot, *larger]


def partition(values, lo, hi):
    pivot, place = values[hi], lo
    for k in range(lo, hi):
        if values[k] < pivot:
            values[place], values[k] = values[k], values[place]
            place += 1
    values[place], values[hi] = values[hi], values[place]
    return place


def quicksort(values, lo, hi):
    if lo < hi:
        place = partition(values, lo, hi)
        quicksort(values, lo, place - 1)
        quicksort(values, place + 1, hi)


def quicksort_views(values):
    if len(values) > 1:
        place = partition(values, 0, len(values) - 1)
        quicksort_views(values[:place])
        quicksort_views(values[place + 1 :])


def merge_sort(values, spare, lo, hi):
    if hi - lo > 1:
        middle = (lo + hi) // 2
        merge_sort(values, spare, lo, middle)
        merge_sort(values, spare, middle, hi)
        spare[lo:hi] = merged(values[lo:middle], values[middle:hi])
        values[lo:hi] = spare[lo:hi]


def fft(x):
    n = len(x)
    if n == 1:
        return x.copy()
    even, odd = fft(x[::2]), fft(x[1::2])
    out = np.empty(n, np.complex128)
    for k in range(n // 2):
        turned = cmath.exp(-2j * math.pi * k / n) * odd[k]
        out[k], out[k + n // 2] = even[k] + turned, even[k] - turned
    return out


async def extremes(values, lo, hi):
    if hi - lo == 1:
        return values[lo], values[lo]
    least, most = await extremes(values, lo, (lo + hi) // 2)
    low, high = await extremes(values, (lo + hi) // 2, hi)
    return min(least, low), max(most, high)


def halving(n):
    return 1 if n == 0 else halving(n - 1) / 2 + halving(n // 2)


def paths(rows, columns):
    def count(row, column):
        if row == rows or column == columns:
            return 1
        return count(row + 1, column) + count(row, column + 1)

    return count(0, 0)


def subsets_within(weights, limit):
    count, best = 0, None
    chosen = [False] * len(weights)

    def choose(first, total):
        nonlocal count, best
        count += 1
        best = total if best is None else max(best, total)
        for k in range(first, len(weights)):
            if not chosen[k] and total + weights[k] <= limit:
                chosen[k] = True
                choose(k + 1, total + weights[k])
                chosen[k] = False

    choose(0, 0)
    return count, best


def steps_taken(n):
    k = 0

    def leap():
        nonlocal k
        k += k % 3

    steps = 0
    while k < n:
        leap()
        k += 1
        steps += 1
    return steps, k


class Lattice:
    def __init__(self, size):
        self.size = size

    def walks(self, place, steps):
        if steps == 0:
            return int(place == 0)
        return self.walks((place + 1) % self.size, steps - 1) + self.walks(place - 1, steps - 1)

    def visit(self, steps):
        self.size += 1
        for _ in range(steps):
            self.visit(steps - 1)


LATTICE = Lattice(5)


def numbers(n=1500):
    return np.random.default_rng(0).normal(size=n)


PARALLEL = [
    (fib, lambda: (17,)),
    (bit_queens, lambda: (7,)),
    (area_of_root, lambda: (1e-9,)),
    (subtree_sum, tree),
    (merge_sorted, lambda: (numbers(),)),
    (sorted_list, lambda: (numbers().tolist(),)),
    (quicksort, lambda: (numbers(), 0, 1499)),
    (quicksort, lambda: (numbers().tolist(), 0, 1499)),
    (quicksort_views, lambda: (numbers(),)),
    (merge_sort, lambda: (numbers(), np.zeros(1500), 0, 1500)),
    (fft, lambda: (numbers(512) + 0j,)),
    (extremes, lambda: (numbers(), 0, 1500)),
    (halving, lambda: (60,)),
    (paths, lambda: (7, 6)),
    (LATTICE.walks.__func__, lambda: (LATTICE, 0, 10)),
]
SERIAL = [
    (ackermann, lambda: (2, 30), "one call needs what another returns or assigns"),
    (gcd, lambda: (832040, 514229), "at most one more"),
    (is_even, lambda: (801,), "at most one more"),
    (female, lambda: (25,), "another recursive function"),
    (find, lambda: (np.arange(0, 900, 3), 301, 0, 300), "at most one more"),
    (subsets_within, lambda: (abs(numbers(12)), 3), "one call may write"),
    (Lattice.visit, lambda: (Lattice(0), 5), "another returns or assigns"),
    (steps_taken, lambda: (500,), ""),
    (islands, lambda: ((numbers(900).reshape(30, 30) > 0).astype(np.int8),), ""),
]


@pytest.mark.parametrize(("function", "make"), PARALLEL, ids=[row[0].__name__ for row in PARALLEL])
def test_independent_calls_run_in_parallel(function, make):
    report = assert_same(function, make, threads=3)
    assert any(r["parallel"] and "tree recursion" in r["pattern"] for r in report["regions"])
    assert not any(region["python_calls"] for region in report["regions"])


@pytest.mark.parametrize(("function", "make", "why"), SERIAL, ids=[r[0].__name__ for r in SERIAL])
def test_dependent_calls_compile(function, make, why):
    report = assert_same(function, make, expect="compiled", threads=3)
    assert not any(r["parallel"] and "recursion" in r["pattern"] for r in report["regions"])
    assert any(why in loop["reason"] for region in report["regions"] for loop in region["loops"])


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (coprime_pairs, (3000,)),
        (queens, (6,)),
        (first_coprime, (np.r_[np.arange(0, 4000, 2), 7, 0], 8)),
    ],
)
def test_a_recursive_helper_leaves_its_loop_parallel(function, arguments):
    report = assert_same(function, lambda: arguments, threads=3)
    assert any(r["parallel"] and "recursion" not in r["pattern"] for r in report["regions"])
    assert {region["target"] for region in report["regions"]} == {"cpu"}


def test_the_bits_do_not_depend_on_the_threads():
    signal = numbers(4096) + 0j
    results = [autopar(lambda x: fft(x), threads=threads)(signal) for threads in (1, 2, 5)]
    assert all(np.array_equal(result, results[0]) for result in results)


def test_exact_keeps_the_threads():
    assert_same(subtree_sum, tree, exact=True, threads=3)

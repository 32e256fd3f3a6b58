"""Set algebra, wherever the order of its result does not matter."""

import pytest

from tests.support.agreement import assert_native, assert_same


def neighbours():
    return [{(k * j) % 7 for j in range(k % 5)} for k in range(12)]


def operators(sets):
    out = []
    for a in sets:
        for b in sets:
            sizes = len(a & b), len(a | b), len(a - b), len(a ^ b)
            out.append((sizes, a == b, a != b, a < b, a >= b, a.isdisjoint(b)))
    return out


def methods(allowed, n):
    out = []
    for i in range(n):
        mine = {i % 4, i % 3}
        out.append(sorted(allowed & mine))
        out.append(sorted(allowed.intersection([i % 2, 3, 5, 6])))
        out.append([mine.issubset(range(3)), len(mine.union(allowed))])
    return out


def test_operators_on_the_sets_in_a_list():
    assert_native(operators, lambda: (neighbours(),))


def test_the_member_that_cpython_keeps_is_kept():
    assert_native(methods, lambda: (frozenset({1.0, 3.0, 4.0}), 13))


def in_place(first, second):
    alias, total = first, 0
    for _ in range(3):
        first |= second
        total += len(alias)
    return total


def by_order(first, second):
    out = []
    for _ in range(3):
        out.extend(first | second)
    return out, first - second


def frozen(first, second):
    total = 0
    for i in range(3):
        both = first & second
        total += isinstance(both, set)
        both.add(i)
    return total


def typed(first, second):
    return [isinstance(first & second, set) for _ in range(3)]


@pytest.mark.parametrize("kind", [set, frozenset])
@pytest.mark.parametrize("function", [in_place, by_order, frozen, typed])
def test_what_cannot_be_mirrored_is_left_alone(function, kind):
    assert_same(function, lambda: (kind({64, 8, 3, 16}), {0, 8, 32, 128}), expect="same")

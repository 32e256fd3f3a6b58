"""Set algebra, wherever the order of its result does not matter."""

import pytest

from autopar import autopar
from tests.support.agreement import assert_native, assert_same, kernel_calls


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


def triangles(adjacent, weights):
    found = []
    for u, near in adjacent.items():
        links = sum(len(near & adjacent[v]) for v in near)
        found.append((links, len(near ^ adjacent[0]), weights[u].get(f"k{u * 3}", -1)))
    return found


@pytest.mark.parametrize("is_even", [False, True])
def test_inner_sets_and_dicts_may_be_of_any_size(is_even):
    sizes = [200 if is_even else k * k % 190 for k in range(211)]
    adjacent = {k: {(k + 7 * j) % 211 for j in range(size)} for k, size in enumerate(sizes)}
    weights = [{f"k{j}": j / 2 for j in range(size)} for size in sizes]
    assert_native(triangles, lambda: (adjacent, weights))


def running(sets):
    out = []
    for k, given in enumerate(sets):
        seen = {9, k}
        seen |= given
        other = set(seen)
        other ^= {k % 7, 9}
        other &= sets[k - 1]
        seen -= other
        out.append(sorted(seen))
    return out


def test_sets_are_changed_in_place_where_their_order_is_not_used():
    assert_native(running, lambda: (neighbours(),))


def churned(given, n):
    made = set()
    for i in range(n):
        given.discard(i * 8 % 96)
        given.add(i * 24 % 200)
        made.add(i * 32)
        if i % 3:
            made.remove(i * 32)
    return made


def test_a_set_from_which_members_are_removed_is_left_in_cpythons_order():
    decorated = autopar(parallel="always")(churned)
    ours, theirs = (set(range(0, 96, 4)) for _ in range(2))
    assert list(decorated(ours, 90)) == list(churned(theirs, 90))
    assert list(ours) == list(theirs)
    assert kernel_calls(decorated) == 1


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

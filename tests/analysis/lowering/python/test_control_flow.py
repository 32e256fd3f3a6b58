"""Loops, jumps, closures and lists, and what they leave in variables."""

import numpy as np
import pytest

from tests.support.agreement import assert_same


def search_with_else(a):
    for i, x in enumerate(a, 1):
        for j in range(i):
            if a[j] + x == 7:
                break
        else:
            continue
        break
    else:
        i = j = None
    return i, j


def counted_while(a):
    i, total = 0, 0
    while i <= len(a) - 1 and total < 50:
        i += 2
        if i == 4:
            continue
        total += a[i - 2]
    else:
        total = -total
    return i, total


def late_binding(a):
    k = 1

    def scaled(x, offset=k):
        return x * k + offset

    total = 0
    for x in a:
        total += scaled(x)
        k += 1
    return total, k


def generator_sees_the_loop(a):
    k = 1
    for y in (x + k for x in a):
        k = y
    return k


def comprehension_hides_its_variable(a):
    x = -1
    squares = [x * x for x in a if x % 2]
    return x, squares, [(x, y) for x in range(3) for y in range(x)]


def two_names_for_a_list(a):
    evens = odds = []
    for x in a:
        (evens if x % 2 == 0 else odds).append(x)
    evens += [0]
    return evens, odds, evens is odds, odds.pop(), odds[::-2]


def text_of_an_array_that_then_changes(a):
    for i in range(len(a)):
        a[i] += 1
    before = f"{a[:2]}"
    for i in range(len(a)):
        a[i] += 1
    return before


def text_of_a_list_that_then_grows(a):
    items = [x for x in range(2)]
    before = f"{items}"
    for x in a:
        items.append(int(x))
    return before, items


def swapped_buffers(a):
    old, new = a, np.zeros_like(a)
    for _ in range(len(a) + 1):
        for i in range(len(a)):
            new[i] = old[i - 1] + 1
        old, new = new, old
    return old, new, old is a


def bump(a):
    a[0] += 10
    return 1


def operands_in_order(a):
    total = 0
    for _ in range(len(a)):
        total += a[0] + bump(a) + a[0]
        a[0] += bump(a)
        total += ((a * 2) + bump(a)).sum()
    return total


def walrus_and_chains(a):
    i = hits = 0
    while i < len(a) and (y := a[i] * 2) < 9:
        hits += 0 < y <= 4 != i
        i += 1
    return i, hits, (i and y) or None


def iterator_in_a_dict(a):
    state = {"pairs": zip(a, a, strict=True)}
    return [x for x, _ in state["pairs"]], [x for x, _ in state["pairs"]]


def iterator_as_a_default(a):
    def rest(items=reversed(a)):  # noqa: B008
        return sum(items)

    return rest(), rest()


@pytest.mark.parametrize(
    "fn",
    [
        search_with_else,
        counted_while,
        late_binding,
        generator_sees_the_loop,
        comprehension_hides_its_variable,
        two_names_for_a_list,
        text_of_an_array_that_then_changes,
        text_of_a_list_that_then_grows,
        swapped_buffers,
        operands_in_order,
        walrus_and_chains,
    ],
)
def test_compiles_and_agrees(fn):
    assert_same(fn, lambda: (np.arange(7),), expect="compiled")
    assert_same(fn, lambda: (np.arange(0),), expect="same")


@pytest.mark.parametrize("fn", [iterator_in_a_dict, iterator_as_a_default])
def test_an_iterator_is_used_up_once(fn):
    assert_same(fn, lambda: (np.arange(7),), expect="same")


def appends_then_describes(out, a):
    for x in a:
        out.append(x)
    return f"{out}"


def appends_to_both(first, second, a):
    for x in a:
        first.append(x)
        second.append(-x)
    return len(first)


def test_text_of_a_list_from_outside():
    assert_same(appends_then_describes, lambda: ([], np.arange(3)), expect="compiled")


def test_one_list_given_twice():
    assert_same(appends_to_both, lambda: (*[[]] * 2, np.arange(3)), expect="same")


def last_values(a, n):
    for i in range(n):
        always = a[i] * 2
        for j in range(3):
            inner = a[: j + 1] + always
        if a[i] > 0.5:
            sometimes = i
    return always, inner, sometimes


@pytest.mark.parametrize("n", [0, 1, 2, 50])
def test_variables_that_a_loop_assigns_first(n):
    expect = "compiled" if n > 1 else "same"
    assert_same(last_values, lambda: (np.arange(50) % 3 * 0.6, n), expect=expect)

"""Code with dicts and sets either compiles whole, or is left alone without building kernels."""

from autopar import autopar, explain
from tests.support.agreement import assert_native, assert_same


def count_words(text):
    counts = {}
    for word in text.splitlines():
        counts[word] = counts.get(word, 0) + 1
    return counts


def test_a_lone_lookup_in_an_opaque_loop_gets_no_kernel():
    text = "\n".join(str(k % 50) for k in range(500))
    decorated = autopar(count_words)
    assert decorated(text) == count_words(text)
    assert {region["target"] for region in explain(decorated).to_dict()["regions"]} == {"python"}


def arrangements(n):
    used = set()

    def extend(length):
        if length == n:
            return 1
        total = 0
        for k in range(n):
            if k not in used and k != length:
                used.add(k)
                total += extend(length + 1)
                used.remove(k)
        return total

    return extend(0)


def test_a_set_that_only_an_inner_function_sees_is_not_handed_back():
    assert_native(arrangements, lambda: (5,))


def tally_through_a_closure(n):
    total = 0

    def add_all():
        nonlocal total
        for k in range(n):
            total += k

    autopar(parallel="always")(add_all)()
    return total


def test_the_cells_of_an_outer_function_are_still_assigned():
    assert tally_through_a_closure(10) == 45


def last_of_each(sets):
    total = 0
    for items in sets:
        for item in reversed(items):
            total += item
    return total


def test_a_set_cannot_be_reversed():
    assert_same(last_of_each, lambda: ([{1, 2}],), expect="same")

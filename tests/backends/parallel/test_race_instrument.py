"""The race detector's instrumentation watches the accesses that could race, and no others."""

from autopar.backends.parallel.race_instrument import watch
from tests.support.lowering import floats, loops, lower


def shifted(a, b):
    for i in range(1, len(a)):
        own = b * 2
        a[i] = a[i - 1] + own[i]


def test_only_shared_memory_that_the_loop_writes_is_watched():
    program = lower(shifted, floats(), floats())
    watched = watch(program, {loops(program)[0].span.number}, 0)
    assert [(site.name, site.writes) for site in watched.sites] == [("a", False), ("a", True)]


def test_a_loop_that_is_not_named_is_not_watched():
    assert not watch(lower(shifted, floats(), floats()), set(), 0).sites

"""Calls made in CPython reach private clones of the user's helpers."""

import asyncio
import functools

import pytest

from autopar.api.decorator import autopar, program_of
from autopar.jit.call_site import PATIENCE
from tests.support.fake_sites import Declining, Quitting, decorating_with

load = decorating_with(Declining)

HELPERS = """
def call(f, *args): return f(*args)
def square(x, power=2): return x ** power
def cube(x, power=2): return x ** (power + 1)
def adder(k): return lambda x: x + k
class Meter:
    def read(self, x): return x * x
    @classmethod
    def make(cls, x): return cls.__name__ * x
"""


def entered(fast):
    """The functions whose sites were entered, each with whether it was under a handler."""
    starts = [site.start for site in program_of(fast).sites if site.offers]
    return {(start.source.code.co_name, start.handled) for start in starts}


def test_functions_methods_and_closures_are_followed_without_patching(load):
    module = load(HELPERS)
    before, code = dict(vars(module)), module.square.__code__
    fast = autopar(module.call)
    assert fast(module.square, 3) == 9
    assert fast(module.Meter().read, 4) == 16
    assert fast(module.Meter.make, 2) == "MeterMeter"
    assert [fast(module.adder(k), 1) for k in (1, 2)] == [2, 3]
    assert {name for name, _ in entered(fast)} == {"call", "square", "read", "make", "<lambda>"}
    assert vars(module) == before
    assert module.square.__code__ is code
    assert {site.rewritten.root_function for site in program_of(fast).sites} == {module.call}


def test_changes_to_a_helper_are_noticed(load):
    module = load(HELPERS)
    fast = autopar(module.call)
    assert fast(module.square, 2) == 4
    module.square.__defaults__ = (3,)
    assert fast(module.square, 2) == 8
    module.square.__code__ = module.cube.__code__
    assert fast(module.square, 2) == 16
    module.square.__qualname__ = "renamed"
    with pytest.raises(TypeError, match=r"renamed\(\) missing"):
        fast(module.square)


def test_libraries_and_decorated_functions_are_left_alone(load):
    module = load(HELPERS)
    fast, other = autopar(module.call), autopar(module.square)
    assert fast(functools.reduce, max, [1, 2]) == 2
    assert fast(functools.cmp_to_key, max)
    assert fast(other, 3) == 9
    assert entered(fast) == {("call", False)}
    assert entered(other) == {("square", False)}


def test_a_clone_knows_whether_a_handler_is_watching(load):
    module = load("""
        def inner(x): return x * x
        def guarded(x): return inner(x)
        def listed(x): return x * x
        async def awaited(x): return x * x
        def lazy(x): yield x * x + x
        async def f(x):
            items = lazy(x)
            try:
                guarded(x), next(items)
            finally:
                squares = [listed(v) for v in (x,)]
            return squares, await awaited(x)
    """)
    fast = autopar(module.f)
    assert asyncio.run(fast(3)) == ([9], 9)
    assert {pair for pair in entered(fast) if pair[0] != "f"} == {
        *(("guarded", True), ("inner", True), ("lazy", True)),
        *(("listed", False), ("awaited", False)),
    }


RECURSIVE = """
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
def f(n): return fib(n)
"""


def test_recursion_shares_one_clone_and_stays_live_while_its_regions_do(load):
    module = load(RECURSIVE)
    fast = autopar(module.f)
    assert fast(15) == 610
    names = [site.start.source.code.co_name for site in program_of(fast).sites]
    assert names == ["f", "fib"]
    assert len(program_of(fast).sites[1].offers) == 1973


def test_recursive_helpers_with_no_live_region_go_quiet(load):
    module = load(RECURSIVE, Quitting)
    fast = autopar(module.f)
    assert {fast(3) for _ in range(PATIENCE)} == {2}
    assert fast.__code__ is module.f.__code__

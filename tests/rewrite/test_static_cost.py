"""The guess by which `autopar run` tells hot code from cold before running it."""

import ast
import functools
import gc
import inspect
from types import SimpleNamespace

import numpy as np
import pytest

from autopar.analysis.common.static_attrs import static_attribute
from autopar.rewrite.hotness import HotnessCounter
from autopar.rewrite.static_cost import HUGE, steps_in

HOT = 300_000


def looping(n):
    return [k for k in range(n)]


class Touchy:
    @property
    def n(self):
        raise AssertionError("the user's code was run")

    def __len__(self):
        return self.n


@pytest.mark.parametrize(
    ("text", "small", "large"),
    [
        ("for i in range(v): pass", 10, 10**6),
        ("for i in range(v):\n  for j in range(i): pass", 10, 1000),
        ("n = 2 ** v\nx = sum(k for k in range(n))", 4, 20),
        ("for row in v:\n  for x in row: pass", [[0.5]], [[0.5] * 1000] * 1000),
        ("for i in range(v['n']): pass", {"n": 1, "m": 10**9}, {"n": 10**6}),
        ("for i in range(v.n): pass", SimpleNamespace(n=1), SimpleNamespace(n=10**6)),
        ("for i in range(100): v = v * 2 + 1", np.ones(9), np.ones(10**6)),
        ("a = np.zeros((v, v))\nfor i in range(100): a += 1", 9, 1000),
        ("t = 0\nwhile t < 1: t += v", 0.1, 1e-7),
        ("for i in range(v):\n  n = 10**15\n  while n: n //= 2", 10, 10**5),
        ("for i in range(v): looping(5)", 10, 1000),
    ],
)
def test_the_guess_follows_the_sizes(text, small, large):
    statements, namespace = ast.parse(text).body, {"np": np, "looping": looping}
    cold, hot = (steps_in(statements, {"v": v}, namespace, HUGE) for v in (small, large))
    assert cold < HOT / 10
    assert hot > HOT


@pytest.mark.parametrize(
    "text", ["for x in v: pass", "for x in range(v.n): pass", "[x for x in f()]"]
)
def test_what_only_the_users_code_could_tell_is_unknown(text):
    statements = ast.parse(text).body
    assert steps_in(statements, {"v": Touchy()}, {}, HUGE) > HOT
    assert steps_in(statements, {"v": Touchy()}, {}, 1) < 10


def test_a_larger_input_is_estimated_at_once():
    warmth = HotnessCounter()
    assert sum(warmth.wants_estimate([3, "word"]) for _ in range(1000)) < 20
    assert warmth.wants_estimate([3000, "word"])


def test_looking_at_an_attribute_finds_what_inspect_does():
    class Varied:
        shared = 1
        computed = property(lambda self: 1 / 0)
        cached = functools.cached_property(lambda self: 1 / 0)
        fixed = staticmethod(len)

        def method(self): ...
        def hidden(self): ...

    thing = Varied()
    thing.own, thing.hidden = 2, 3
    assert (static_attribute(thing, "own", None), static_attribute(thing, "hidden", None)) == (2, 3)
    assert static_attribute(thing, "method", None) is Varied.method
    assert not any(type(held) is dict for held in gc.get_referents(thing))
    for owner in thing, Varied, np, 1j:
        for name in "shared", "computed", "cached", "fixed", "method", "absent", "real", "pi":
            assert static_attribute(owner, name, 0) is inspect.getattr_static(owner, name, 0)

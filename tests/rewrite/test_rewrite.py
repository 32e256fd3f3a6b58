"""Rewritten code does what the plain code does, whatever its sites decide."""

import asyncio
import copy
import gc
import random
import traceback
import weakref

import pytest

from autopar.analysis.source.regions import STOP, UNBOUND
from autopar.api.decorator import autopar, program_of
from autopar.base.errors import CompilerFault
from tests.support.fake_sites import Declining, Interpreting, Quitting, decorating_with

load = decorating_with(Declining)
every_site = pytest.mark.parametrize("sites", [Declining, Interpreting, Quitting])


@every_site
def test_methods_keep_super_private_names_and_qualnames(load, sites):
    module = load(
        """
        opaque = id
        class Base:
            def apply(self, x): return x + 1
        class Derived(Base):
            __bias = 10
            def apply(self, x, /, *rest, scale=2, **extra):
                "Documented."
                def __inner(): return x
                class Local: pass
                total = super().apply(x)
                for __v in rest:
                    total += __v * scale + self.__bias
                plain, followed = (opaque(v) for v in rest), (self.f() for v in rest)
                names = [item.__qualname__ for item in (__inner, Local, plain, followed)]
                return total, names, __inner.__code__
        """,
        sites,
    )
    fast = autopar(module.Derived.apply)
    result, expected = fast(module.Derived(), 1, 2, 3), module.Derived().apply(1, 2, 3)
    assert result == expected
    assert result[2] is expected[2]


@every_site
def test_locals_shows_the_users_names_only_and_in_order(load, sites):
    module = load(
        """
        def f(x, seen):
            try:
                for i in x:
                    z = i * 2
                    seen.append(list(locals()))
                    if i == 2:
                        return a * z
                    a = z * z
            finally:
                seen.append(dict(locals(), seen=None))
        """,
        sites,
    )
    plain, fast = [], []
    assert autopar(module.f)([1, 2], fast) == module.f([1, 2], plain)
    assert fast == plain


def test_an_unbound_input_is_passed_as_such(load):
    module = load("""
        def make(bind):
            def f(x):
                if x:
                    y = 1
                return x * y * cell, print(x * cell + 1)
            if bind:
                cell = 5
            return f
    """)
    fast = autopar(module.make(False))
    with pytest.raises(UnboundLocalError, match="'y'"):
        fast(0)
    assert autopar(module.make(True))(2) == (10, None)
    statement, *_, expression = program_of(fast).sites
    assert statement.offers == [
        {"cell": UNBOUND, "x": 0, "y": UNBOUND},
        {"cell": 5, "x": 2, "y": 1},
    ]
    assert expression.offers == [{"cell": 5, "x": 2}]


def test_an_error_from_a_site_has_the_statements_line_and_a_clean_frame(load):
    class Failing(Declining):
        def enter(self, *inputs):
            raise KeyError

    module = load("def f(x):\n    if x: y = 1\n    for i in x:\n        x += y\n", Failing)
    with pytest.raises(KeyError) as raised:
        autopar(module.f)([])
    frame, line = list(traceback.walk_tb(raised.tb))[1]
    assert (line, frame.f_code.co_name, dict(frame.f_locals)) == (3, "f", {"x": []})


def test_tracebacks_are_unchanged(load):
    module = load("""
        class Chain:
            def fine(self): return self
            def fail(self, x): return [1 // v for v in x]
        def f(x):
            return (Chain()
                .fine()
                .fail(x))
    """)

    def trace(function):
        with pytest.raises(ZeroDivisionError) as raised:
            function([0])
        return traceback.format_tb(raised.tb)[1:]

    assert trace(autopar(module.f)) == trace(module.f)


def test_a_result_is_not_kept_alive(load):
    class Value:
        pass

    class Making(Declining):
        def enter(self, *inputs):
            return {STOP: self.start.first, "y": Value()} if self.start.first == 0 else None

    module = load(
        "def f(x, ref):\n    y = x * x\n    r = ref(y)\n    y = 0\n    return r()", Making
    )
    assert autopar(module.f)(1, weakref.ref) is None


@pytest.mark.parametrize("declines", [False, True])
def test_a_window_with_an_await_may_suspend(load, declines):
    class Suspending(Declining):
        async def _later(self):
            await asyncio.sleep(0)
            return None if declines else {STOP: self.start.first, "y": "region"}

        def enter(self, *inputs):
            return self._later()

    module = load(
        "async def f(g):\n    dict = None\n    y = await g(0, 'plain')\n    return y", Suspending
    )
    assert asyncio.run(autopar(module.f)(asyncio.sleep)) == ("plain" if declines else "region")


@every_site
def test_generators_and_declarations_in_loops(load, sites):
    module = load(
        """
        async def stream(x):
            for v in x:
                global total
                total = v * v
                yield total
                if v * v > 3:
                    return
        async def collect(items): return [item async for item in items]
        """,
        sites,
    )
    assert asyncio.run(module.collect(autopar(module.stream)([1, 2, 3]))) == [1, 4]
    assert module.total == 4


def offered_to(fast):
    return [site for site in program_of(fast).sites if not site.start.is_head]


def test_a_quiet_loop_body_is_skipped_and_a_quiet_function_gets_its_code_back(load):
    module = load("def f(x, y):\n    for v in x:\n        v = v * v\n    if y: y = y * y", Quitting)
    fast = autopar(module.f)
    fast(range(50), 0)
    assert [len(site.offers) for site in offered_to(fast)] == [1, 1, 1, 0]
    assert fast.__code__ is not module.f.__code__
    fast([], 1)
    assert fast.__code__ is module.f.__code__
    assert program_of(fast).function is module.f


def test_constants_pickle_to_plain_behaviour(load):
    module = load("def g(v): return v\ndef f(x):\n    for v in x: x = g(v * v + v)\n    return x")
    fast = autopar(module.f)
    sites = offered_to(fast)
    fast.__code__ = fast.__code__.replace(co_consts=copy.deepcopy(fast.__code__.co_consts))
    assert fast([3]) == 12
    assert not any(site.offers for site in sites)


def test_a_fault_gives_one_warning_and_the_plain_function(load):
    module = load("def f(x):\n    return x * x", sites=lambda start, rewritten: 1 / 0)
    with pytest.warns(CompilerFault, match="ZeroDivisionError") as seen:
        first, second = autopar(module.f), autopar(module.f)
    assert (len(seen), first(3), second(4), program_of(first).sites) == (1, 9, 16, [])


def test_sites_do_not_keep_a_closures_values(load, monkeypatch):
    monkeypatch.setattr(Declining, "enter", lambda *_: None)
    module = load("""
        class Big: pass
        def make(big):
            def helper(x, unused=big): return x * x, big
            return lambda x: helper(x)[0] * x
    """)
    big = module.Big()
    watch = weakref.ref(big)
    assert autopar(module.make(big))(2) == 8
    del big
    gc.collect()
    assert watch() is None


def random_block(rng, depth, in_loop):
    def name():
        return rng.choice("abcde")

    def value():
        return rng.choice([f"({name()} * {name()} + 1) % 7", f"{name()} - p", "p * 2", "p + 1"])

    def block(in_loop=in_loop):
        return ["    " + line for line in random_block(rng, depth - 1, in_loop)]

    def loop_else():
        return ["else:", *block()] if rng.random() < 0.3 else []

    simple = [lambda: [f"{name()} = {value()}"]] * 8 + [
        lambda: [f"{name()} += {value()}"],
        lambda: [f"opaque({value()})"],
        lambda: [f"opaque({name()})"],
        lambda: [f"{name()} = sum(v * {name()} for v in range(3)) % 5"],
        lambda: [f"{name()} = p % 2 and ({name()} := {value()})"],
        lambda: [rng.choice([f"del {name()}", f"return {value()}", "raise KeyError", "pass"])],
        lambda: [rng.choice(["break", "continue"]) if in_loop else "pass"],
    ]
    compound = [
        lambda: [f"if ({value()}) % 2:", *block(), "else:", *block()],
        lambda: [f"if {name()} > 2:", *block()],
        lambda: [f"for {name()} in range(p % 4):", *block(True), *loop_else()],
        lambda: ["while opaque(0) % 3:", *block(True), *loop_else()],
        lambda: ["try:", *block(), "except (KeyError, NameError):", *block(), *loop_else()],
        lambda: ["try:", *block(), "finally:", *block(False)],
        lambda: ["with suppress(KeyError, NameError):", *block()],
        lambda: ["match p % 3:", "  case 0:", *block(), f"  case {name()} if p > 2:", *block()],
    ]
    choices = simple + compound if depth else simple
    return [line for _ in range(rng.randint(1, 4)) for line in rng.choice(choices)()]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(150))
def test_random_programs_agree_when_regions_drop_every_invisible_name(load, seed):
    rng = random.Random(seed)

    class Erratic(Interpreting):
        def extent(self):
            return rng.randint(0, super().extent())

        def enter(self, *inputs):
            try:
                return self.run(inputs)
            except (KeyError, NameError):
                return None  # these programs' regions have no effects, so CPython can replay them

    body = ["a = b = c = d = p", "if p > 1: e = p", *random_block(rng, 3, False), "return a, b"]
    module = load("\n    ".join(["from contextlib import suppress\ndef f(p):", *body]), Erratic)

    def observe(function, p):
        log = []
        module.opaque = lambda value: log.append(value) or len(log) * (len(log) < 50)
        try:
            return function(p), log
        except (KeyError, NameError) as error:
            return repr(error), log

    fast = autopar(module.f)
    for p in list(range(6)) * 3:
        assert observe(fast, p) == observe(module.f, p)

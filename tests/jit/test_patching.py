"""Classes, defaults and libraries that are changed between calls, and files mapped twice."""

import abc
import collections
import dataclasses
import enum
import mmap
import random
import subprocess
import sys
import types
from multiprocessing import shared_memory

import numpy as np
import pytest

from autopar import autopar, explain
from autopar.analysis.host import class_guards


def compiled(fn):
    """Decorations of one code object share their specialisations, so this takes a copy."""
    copy = types.FunctionType(fn.__code__.replace(), fn.__globals__, closure=fn.__closure__)
    return autopar(parallel="always", threads=3)(copy)


def native_calls(fn):
    return sum(region["calls"] for region in explain(fn).to_dict()["regions"])


def result(fn, arguments):
    try:
        return repr(fn(*arguments))
    except Exception as error:
        return repr(error)


def assert_change_is_seen(scenario):
    """A scenario gives a function, a maker of its arguments, and a change to its result."""
    seen = []
    for decorate in (lambda f: f, compiled):
        fn, make, change = scenario()
        fn = decorate(fn)
        before = [result(fn, make()), result(fn, make())]
        assert not seen or native_calls(fn) >= 2
        change()
        seen.append([*before, result(fn, make()), result(fn, make())])
    assert seen[0][0] != seen[0][-1]
    assert seen[1] == seen[0]


def boxes():
    class Base:
        def __init__(self, size=3):
            self.size = size

        def __add__(self, other):
            return self.size + other

        def twice(self):
            return 2 * self.size

        @classmethod
        def unit(cls):
            return 1

        @property
        def half(self):
            return self.size // 2

    class Box(Base):
        pass

    return Base, Box


def use_of(box, other, i):
    total = box
    total += i
    found = total + box.twice() + box.unit() + box.half + box.size + (box == other)
    return found + (7 if box else 0)


def given(box, other, _kind, _all):
    s = 0
    for i in range(50):
        s += use_of(box, other, i)
    return s


def listed(_box, _other, _kind, boxes):
    s = 0
    for i in range(1, len(boxes)):
        s += use_of(boxes[i], boxes[i - 1], i)
    return s


def made(_box, _other, kind, _all):
    s = 0
    for i in range(50):
        box = kind(i)
        s += box.twice() + box.unit() + box.half + box.size + (7 if box else 0)
    return s


PATCHES = {
    "__len__": lambda self: 0,
    "__bool__": lambda self: False,
    "twice": lambda self: -5,
    "unit": staticmethod(lambda: 9),
    "half": 40,
    "size": property(lambda self: 11, lambda self, value: None),
    "__init__": lambda self, size=0: setattr(self, "size", 8),
    "__setattr__": lambda self, name, value: object.__setattr__(self, name, 1),
    "__getattribute__": lambda self, name: (
        4 if name == "half" else object.__getattribute__(self, name)
    ),
    "__eq__": lambda self, other: True,
    "__iadd__": lambda self, other: 1000,
}


@pytest.mark.parametrize(
    ("fn", "name"),
    [(fn, n) for fn in (given, listed) for n in PATCHES] + [(made, n) for n in list(PATCHES)[:-2]],
)
def test_a_member_that_is_added_or_replaced(fn, name):
    def scenario():
        base, kind = boxes()
        patched = base if len(name) % 2 else kind
        return (
            fn,
            lambda: (kind(), kind(), kind, [kind(k) for k in range(30)]),
            lambda: setattr(patched, name, PATCHES[name]),
        )

    assert_change_is_seen(scenario)


@pytest.mark.parametrize("name", ["twice", "unit", "half", "__add__"])
def test_a_member_that_is_removed(name):
    def scenario():
        base, kind = boxes()
        return given, lambda: (kind(), kind(), 0, 0), lambda: delattr(base, name)

    assert_change_is_seen(scenario)


@pytest.mark.parametrize("fn", [given, listed])
@pytest.mark.parametrize("name", ["twice", "unit"])
def test_an_instance_that_hides_a_method(fn, name):
    def scenario():
        kind = boxes()[1]
        every = [kind(k) for k in range(30)]
        return fn, lambda: (every[3], every[4], 0, every), lambda: setattr(every[3], name, int)

    assert_change_is_seen(scenario)


def sizes(box):
    s = 0
    for i in range(50):
        s += box.size * i
    return s


def test_an_attribute_that_falls_to_getattr():
    def scenario():
        class Box:
            asked = 0

            def __getattr__(self, name):
                Box.asked += 1
                return Box.asked

        box = Box()
        box.size = 1
        return sizes, lambda: (box,), lambda: delattr(box, "size")

    assert_change_is_seen(scenario)


def test_data_in_a_class_changes_with_no_new_specialisation():
    kind, fn = type("Box", (), {"size": 0}), compiled(sizes)
    for kind.size in range(40):
        assert fn(kind()) == sizes(kind())
    assert native_calls(fn) == 40


def test_version_tags_are_read():
    kind = boxes()[1]
    guard = class_guards.ClassGuard(kind)
    assert guard.tag.value == guard.seen
    kind.__base__.count = 1
    assert guard.tag.value != guard.seen
    assert guard.holds()
    assert guard.tag.value == guard.seen


def points(kind):
    s = 0
    for i in range(50):
        point = kind(i)
        s += point.x + 3 * point.y
    return s


@pytest.mark.parametrize("change", ["defaults", "field", "constructor"])
def test_a_named_tuple(change):
    def scenario():
        kind = collections.namedtuple("Point", "x y", defaults=(2,))
        changes = {
            "defaults": (kind.__new__, "__defaults__", (5,)),
            "field": (kind, "y", kind.x),
            "constructor": (kind, "__new__", lambda cls, x, y=2: tuple.__new__(cls, (y, x))),
        }
        return points, lambda: (kind,), lambda: setattr(*changes[change])

    assert_change_is_seen(scenario)


@pytest.mark.parametrize("kw_only", [False, True])
def test_a_dataclass_default(kw_only):
    def scenario():
        y = dataclasses.field(default=2, kw_only=kw_only)
        kind = dataclasses.make_dataclass("Point", ["x", ("y", int, y)])

        def change():
            kind.__post_init__ = lambda self: setattr(self, "x", 0)  # which is never called
            if kw_only:
                kind.__init__.__kwdefaults__["y"] = 5
            else:
                kind.__init__.__defaults__ = (5,)

        return points, lambda: (kind,), change

    assert_change_is_seen(scenario)


def test_an_enumeration():
    def count(member):
        s = 0
        for i in range(50):
            s += i if member else member.value
        return s

    def scenario():
        kind = enum.Enum("Colour", "RED GREEN")
        return count, lambda: (kind.RED,), lambda: setattr(kind, "__bool__", lambda self: False)

    assert_change_is_seen(scenario)


def test_a_class_that_is_registered_later():
    def count(box, family):
        s = 0
        for i in range(50):
            s += i if isinstance(box, family) else 1
        return s

    def scenario():
        kind, family = boxes()[1], abc.ABCMeta("Family", (), {})
        return count, lambda: (kind(), family), lambda: family.register(kind)

    assert_change_is_seen(scenario)


def tally(keys):
    counts = collections.Counter()
    for key in keys:
        counts[key] += 1
    return counts[1]


def rolls(rng):
    s = 0
    for _ in range(50):
        s += rng.randrange(6)
    return s


@pytest.mark.parametrize(
    ("fn", "make", "patch"),
    [
        (tally, lambda: (np.arange(50) % 3,), (collections.Counter, "__missing__", lambda *_: 9)),
        (rolls, lambda: (random.Random(1),), (random.Random, "_randbelow", lambda *_: 1)),
    ],
)
def test_a_class_of_the_standard_library(monkeypatch, fn, make, patch):
    def scenario():
        monkeypatch.undo()
        return fn, make, lambda: monkeypatch.setattr(*patch)

    assert_change_is_seen(scenario)


PATCHED_EARLY = """
import math
from autopar import autopar
math.cbrt = lambda x: 1.0
@autopar(parallel="always")
def f():
    s = 0.0
    for i in range(50):
        s += math.cbrt(i)
    return s
print(f())
"""


def test_a_function_that_is_patched_before_the_compiler_loads(tmp_path):
    (script := tmp_path / "early.py").write_text(PATCHED_EARLY)
    assert subprocess.check_output([sys.executable, script], text=True) == "50.0\n"


LENGTH = 3 * mmap.ALLOCATIONGRANULARITY // 8


def shift(new, old):
    for i in range(1, len(new)):
        new[i] = old[i - 1] + 1


def shift_back(old, new):
    for i in range(1, len(old)):
        new[i] = old[i - 1] + 1


def shift_rows(rows):
    for i in range(1, LENGTH):
        rows[0][i] = rows[1][i - 1] + 1


def shift_and_return(new, old):
    for i in range(1, len(new)):
        new[i] = old[i - 1] + 1
    return old


@pytest.fixture
def mapped(tmp_path):
    def make(name, mode, offset=0):
        if not (tmp_path / name).exists():
            (tmp_path / name).write_bytes(bytes(16 * LENGTH))
        return np.asarray(np.memmap(tmp_path / name, np.int64, mode, 8 * offset, LENGTH))

    return make


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists its mappings")


@on_linux
@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize("fn", [shift, shift_back])
def test_two_mappings_of_a_file_run_in_order(mapped, fn, mode):
    decorated = compiled(fn)
    order = 1 if fn is shift else -1
    for other, offset in [("other", 0), ("file", LENGTH), ("file", 0), ("other", 0)]:
        new = mapped("file", "r+")
        new[:] = 0
        decorated(*(new, mapped(other, mode, offset))[::order])
        assert new[-1] == (LENGTH - 1 if (other, offset) == ("file", 0) else 1)
    assert native_calls(decorated) == 4


def test_mappings_that_cannot_be_joined(mapped):
    def outcomes(decorate):
        found, functions = [], [decorate(f) for f in (shift, shift_rows, shift_and_return)]
        for name in ("other", "file"):
            new, old = mapped("file", "r+"), mapped(name, "r")
            for fn, arguments in zip(
                functions, [(new, mapped(name, "c")), ([new, old],), (new, old)], strict=True
            ):
                new[:] = 0
                found.append((fn(*arguments) is old, new.tolist()))
        return found

    assert outcomes(compiled) == outcomes(lambda f: f)


def test_two_attachments_to_shared_memory():
    decorated = compiled(shift)
    decorated(np.zeros(LENGTH, np.int64), np.zeros(LENGTH, np.int64))
    first = shared_memory.SharedMemory(create=True, size=8 * LENGTH)
    second = shared_memory.SharedMemory(first.name)
    try:
        decorated(*(np.ndarray(LENGTH, np.int64, segment.buf) for segment in (first, second)))
        assert np.ndarray(LENGTH, np.int64, first.buf)[-1] == LENGTH - 1
    finally:
        second.close(), first.close(), first.unlink()

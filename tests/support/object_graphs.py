"""Compares whole object graphs: identity, sharing, cycles, types, bits and attribute order."""

import enum
import warnings

from autopar import autopar, explain
from autopar.base.errors import CompilerFault
from tests.support.agreement import NATIVE_TARGETS, _standing_in_for, shortfall

_ATOMS = (type(None), bool, int, float, complex, str, bytes, enum.Enum, type)


def _parts(thing):
    if isinstance(thing, list | tuple):
        return list(enumerate(thing))
    if isinstance(thing, dict):
        return [(k, part) for k, item in enumerate(thing.items()) for part in item]
    slots = (name for base in type(thing).__mro__ for name in vars(base).get("__slots__", ()))
    own = [(name, getattr(thing, name)) for name in slots if hasattr(thing, name)]
    return own + list(getattr(thing, "__dict__", {}).items())


class Census:
    """Numbers objects as it first meets them, and keeps them alive."""

    def __init__(self):
        self.objects, self._numbers = [], {}

    def _name(self, thing):
        is_nan = isinstance(thing, float) and thing != thing
        if (isinstance(thing, _ATOMS) and not is_nan) or type(thing).__module__ == "numpy":
            return type(thing).__name__, repr(thing)
        if self._numbers.setdefault(id(thing), len(self.objects)) == len(self.objects):
            self.objects.append(thing)
        return self._numbers[id(thing)]

    def take(self, root):
        """A description of the root, and of every object that this census has ever met."""
        found = [self._name(root)]
        for thing in self.objects:
            found.append((type(thing), [(key, self._name(part)) for key, part in _parts(thing)]))
        return found


def outcome(fn, make_args):
    arguments, census = make_args(), Census()
    census.take(arguments)
    with warnings.catch_warnings():
        warnings.simplefilter("error", CompilerFault)
        try:
            result = fn(*arguments)
        except CompilerFault:
            raise
        except Exception as error:
            result = [type(error), str(error)]
    return census.take(result)


def assert_same_graph(fn, make_args, *others, expect="native", **options):
    """Asserts that `fn`, decorated, leaves the same graph; returns explain's dictionary.

    `expect` is as for `assert_same`, or "native": no loop stayed in CPython or was replayed. It
    is about the first arguments. The `others` make more, for the same decorated function.
    """
    decorated, report = autopar(**{"parallel": "always", **options})(fn), None
    for make in (make_args, make_args, *others):
        want = outcome(fn, make)
        with _standing_in_for(fn, decorated):
            got = outcome(decorated, make)
        for number, (wanted, found) in enumerate(zip(want, got, strict=False), -1):
            assert found == wanted, f"object {number}: {found} instead of {wanted}"
        assert len(got) == len(want)
        report = report or explain(decorated).to_dict()
    missed = shortfall(report, "compiled" if expect == "native" else expect)
    assert not missed, missed
    for region in report["regions"] if expect in ("native", "parallel") else ():
        for loop in region["loops"]:
            assert loop["target"] in NATIVE_TARGETS, f"line {loop['line']}: {loop['reason']}"
        assert not region["python_calls"], region["python_reason"]
    return report

"""Hotness stubs (tier 0): stand-in code that has a function rewritten only once it is hot.

Rewriting takes milliseconds, which most functions of a program would never repay. A stub takes
microseconds to make. It times calls of the plain code, and then gives the function its rewritten
code, or its plain code for good. A function with a loop is rewritten at its first call if the
budget allows, as that call may be its only one. If it was wanted and the budget did not allow, a
function gets its stub back later, and the next process is told how long a call took.
"""

from __future__ import annotations

import ast
import dis
import gc
import inspect
import time
import weakref
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import CodeType, FunctionType, TracebackType
from typing import Any

from autopar.analysis.source.drivers import names_a_driver, names_a_loaded_driver
from autopar.analysis.source.functions import (
    nested_code,
    original_of,
    put_on_line,
    record_rewrite,
    with_code,
)
from autopar.base import overhead
from autopar.base.options import Options, is_enabled
from autopar.jit import helper, registry, verdicts
from autopar.jit.decorated import compilation_units
from autopar.jit.function import CompilationUnit, affords_rewriting, cost_of_rewriting
from autopar.jit.table_use import least_time_of
from autopar.rewrite.bytecode import has_loop

_MOST_COLD_CALLS = 200
_WARM, _SHORTEST_CALL, _LONG_CALL = 2e6, 10e3, 300e6  # nanoseconds
_SHARE_OF_A_CALL = 0.04  # that rewriting may take beyond the budget, by a bound on the call's time
_ARITHMETIC = dis.opmap["BINARY_OP"]
# Until it is hot, a function's caller is its stub. These could tell.
_LOOK_AT_CALLERS = frozenset(
    {"_getframe", "currentframe", "f_back", "inspect", "print_stack", "format_stack"}
    | {"extract_stack", "walk_stack", "stacklevel", "stack_info", "warn", "breakpoint", "set_trace"}
)
_STUB = "\0autopar stub"


def is_worth_a_stub(code: CodeType) -> bool:
    """Whether a function loops, recurses, has arithmetic enough to fuse, or passes callbacks."""
    recurses = code.co_name in code.co_names
    has_work = has_loop(code) or recurses or code.co_code[::2].count(_ARITHMETIC) > 1
    return (has_work or names_a_driver(code.co_names)) and not looks_at_callers(code)


def looks_at_callers(code: CodeType) -> bool:
    keywords = (word for c in code.co_consts if type(c) is tuple for word in c if type(word) is str)
    return not _LOOK_AT_CALLERS.isdisjoint((*code.co_names, *keywords))


def stubbed(plain: CodeType, options: Options, decorated: FunctionType | None = None) -> CodeType:
    """Code with the signature, kind, name and docstring of `plain`, that calls a hotness stub.

    `decorated` is the one function that will run it, if the user asked for autopar there.
    """
    count = plain.co_argcount + plain.co_kwonlyargcount
    count += (plain.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    template, stub = (
        _template(count, len(plain.co_freevars)),
        HotnessStub(plain, options, decorated),
    )
    first = plain.co_consts[0] if plain.co_consts else None
    constants = [stub if constant == _STUB else constant for constant in template.co_consts[1:]]
    code = template.replace(
        co_argcount=plain.co_argcount,
        co_posonlyargcount=plain.co_posonlyargcount,
        co_kwonlyargcount=plain.co_kwonlyargcount,
        # It returns the generator or coroutine that the plain code makes. These flags only tell
        # `inspect` what to expect: an instruction, which the template lacks, is what makes one.
        co_flags=plain.co_flags,
        co_varnames=(*plain.co_varnames[:count], "<call>"),
        co_freevars=plain.co_freevars,
        # cloudpickle finds the globals and submodules that a function needs in these two.
        co_consts=(first if isinstance(first, str) else None, *constants, plain),
        co_names=(*template.co_names, *plain.co_names),
        co_filename=plain.co_filename,
        co_firstlineno=plain.co_firstlineno,
        co_name=plain.co_name,
        co_qualname=plain.co_qualname,
    )
    record_rewrite(code, plain)
    return code


def unit_behind_stub(function: FunctionType) -> CompilationUnit | None:
    stub = _stub_of(function.__code__)
    return stub.unit_of(original_of(function)) if stub else None


class HiddenFrame:
    """A context manager that drops the frame in which it is used from a passing traceback."""

    def __enter__(self) -> Any:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is not None and trace is not None:
            BaseException.with_traceback(error, trace.tb_next)


class HotnessStub:
    """Times a function's calls, and promotes the function when it is hot.

    It holds no globals, as the collector cannot see them through the code that holds the stub.
    """

    def __init__(self, plain: CodeType, options: Options, decorated: FunctionType | None) -> None:
        self.plain, self.options = plain, options
        self._decorated = decorated and weakref.ref(decorated)
        self._is_due, self._has_loop = options.waits, has_loop(plain)
        self._names_a_driver = names_a_driver(plain.co_names)
        self.calls = self.nanoseconds = self.calls_running = self._hot_calls = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return HotnessStub, (self.plain, self.options, None)

    def unit_of(self, plain: FunctionType) -> CompilationUnit:
        return registry.unit_for(plain, self.options, is_automatic=self._decorated is None)

    def open(self, scope: FunctionType, *values: Any) -> _StubCall:
        """Begins a call with these arguments. `scope` has the globals and cells of the callee."""
        function = FunctionType(self.plain, scope.__globals__, None, None, scope.__closure__)
        try:
            if self._is_worth_rewriting(values):
                function = with_code(function, self._promote(function))
            # Through a stub, a recursion would run out of stack at half the depth.
            elif self.calls_running or self.calls >= _MOST_COLD_CALLS:
                self._demote(function)
        except RecursionError:  # the user's own call may still fit on the stack
            pass
        return _StubCall(self, function, values)

    @property
    def _is_warm(self) -> bool:
        return self.nanoseconds > max(_WARM, _SHORTEST_CALL * self.calls)

    def _is_worth_rewriting(self, values: tuple[Any, ...]) -> bool:
        if registry.has_ended:
            return False
        if self._is_due:
            return True
        # The work of a decorated function may be in helpers, which have no stubs of their own.
        drives = self._names_a_driver and names_a_loaded_driver(self.plain.co_names)
        if not (self._is_warm or self._decorated or self.calls_running or self._has_loop or drives):
            return False
        if self.calls or self.calls_running:
            return affords_rewriting(self.plain)
        if affords_rewriting(self.plain, is_last_chance=True):
            return True
        if cost_of_rewriting(self.plain) < _SHARE_OF_A_CALL * least_time_of(self.plain, values):
            return True
        with overhead.charged("profiling"):
            earlier = verdicts.load(verdicts.key_of_code(self.plain)).nanoseconds
        return affords_rewriting(self.plain, ahead=earlier)

    def end_call(self, nanoseconds: int) -> None:
        if nanoseconds > _LONG_CALL and not (self.calls or self._is_due or registry.has_ended):
            history = verdicts.History(nanoseconds=nanoseconds)
            verdicts.store(verdicts.key_of_code(self.plain), history)
        self.calls_running -= 1
        self.calls += 1
        self.nanoseconds += nanoseconds

    def _demote(self, plain: FunctionType) -> None:
        self._hot_calls += 1
        if self._hot_calls.bit_count() == 1:
            with overhead.charged("rewriting"):
                for function in self._holders(plain.__globals__):
                    stub_code, function.__code__ = function.__code__, self.plain
                    if self._is_warm or self.calls_running:
                        again = partial(self._restore, weakref.ref(function), stub_code)
                        helper.wake_later(again, self.nanoseconds / max(self.calls, 1))

    def _restore(self, holder: Callable[[], FunctionType | None], stub_code: CodeType) -> None:
        if (function := holder()) and function.__code__ is self.plain:
            self._hot_calls, function.__code__ = 0, stub_code

    def _promote(self, plain: FunctionType) -> CodeType:
        unit, self._is_due = self.unit_of(plain), True
        self._hot_calls += 1
        # Calls still come if a search missed one. Searching takes long, so it is done ever less.
        if self._hot_calls.bit_count() == 1:
            for function in self._holders(plain.__globals__):
                unit.root.take_over(function)
                compilation_units[function] = unit
                if not unit.is_automatic or self.nanoseconds > _WARM or self.options.waits:
                    PickleHook.attach(function, self.options, unit.is_automatic)
        return unit.root.code

    def _holders(self, namespace: dict[str, Any]) -> list[FunctionType]:
        """The functions behind this stub. Python has no way to ask which one is being called."""

        def is_holder(thing: Any) -> bool:
            return (
                type(thing) is FunctionType
                and thing.__globals__ is namespace
                and _stub_of(thing.__code__) is self
            )

        known = (
            [self._decorated()] if self._decorated else _named(namespace, self.plain.co_qualname)
        )
        named: list[Any] = list(filter(is_holder, known))
        if named and self._hot_calls == 1:
            return named
        return list(filter(is_holder, gc.get_referrers(namespace)))


class _StubCall(HiddenFrame):
    def __init__(self, stub: HotnessStub, function: FunctionType, values: tuple[Any, ...]) -> None:
        code, self._stub, self.function = stub.plain, stub, function
        named = code.co_argcount + code.co_kwonlyargcount
        self.arguments = values[: code.co_argcount]
        keyword_only = slice(code.co_argcount, named)
        self.keywords = dict(zip(code.co_varnames[keyword_only], values[keyword_only], strict=True))
        if code.co_flags & inspect.CO_VARARGS:
            self.arguments += values[named]
        if code.co_flags & inspect.CO_VARKEYWORDS:
            self.keywords |= values[-1]
        self._started = time.perf_counter_ns()
        stub.calls_running += 1

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stub.end_call(time.perf_counter_ns() - self._started)
        self.arguments, self.keywords = (), {}
        super().__exit__(kind, error, trace)


class PickleHook:
    """Keeps a function decorated when it is pickled by value, as by joblib or Dask.

    Its sites arrive as null sites. This hook, in its `__dict__`, then puts it behind a stub: only
    its code is sure to have arrived by then, and a worker may be sent it with every small task.
    """

    __slots__ = ("_function", "_is_automatic", "_options")

    def __init__(self, function: FunctionType, options: Options, is_automatic: bool) -> None:
        self._function = weakref.ref(function)
        self._options, self._is_automatic = options, is_automatic

    @classmethod
    def attach(cls, function: FunctionType, options: Options, is_automatic: bool = False) -> None:
        function.__dict__["__autopar__"] = cls(function, options, is_automatic)

    def __reduce__(self) -> tuple[Any, ...]:
        function = self._function()
        if function is None:  # `functools.wraps` has copied the hook to another
            return type(None), ()
        plain = original_of(function).__code__
        return _unpickle, (function, plain, self._options, self._is_automatic)


def _unpickle(
    function: FunctionType, plain: CodeType, options: Options, is_automatic: bool
) -> PickleHook:
    if function not in compilation_units:  # else it came by name, and was decorated on import
        function.__code__ = plain
        if is_enabled() and not looks_at_callers(plain):
            function.__code__ = stubbed(plain, options, None if is_automatic else function)
    return PickleHook(function, options, is_automatic)


def _stub_of(code: CodeType) -> HotnessStub | None:
    return next(
        (constant for constant in code.co_consts[:4] if type(constant) is HotnessStub), None
    )


@cache
def _template(parameter_count: int, cell_count: int) -> CodeType:
    parameters = "".join(f"p{k}, " for k in range(parameter_count))
    cells = "".join(f"c{k:04}, " for k in range(cell_count))
    tree = ast.parse(
        f"def outer({cells}):\n"
        f" def stubbed({parameters}):\n"
        f"  'Its docstring.'\n"
        f"  with {_STUB!r}.open(lambda: ({cells}), {parameters}) as call:\n"
        f"   return call.function(*call.arguments, **call.keywords)\n"
    )
    put_on_line(tree, 1)
    module = compile(tree, "<autopar>", "exec", dont_inherit=True, optimize=0)
    return nested_code(nested_code(module)[0])[0]


def _named(namespace: dict[str, Any], qualified_name: str) -> Iterator[Any]:
    """What goes by a name in a module, and whatever the usual decorators hold inside that."""
    first, *rest = qualified_name.split(".")
    pending = [namespace.get(first)]
    for name in rest:
        pending = [vars(thing).get(name) for thing in pending if issubclass(type(thing), type)]
    for _ in range(16):
        if not pending:
            return
        thing: Any = pending.pop()
        yield thing
        if type(thing) is property:
            pending += [thing.fget, thing.fset]
        elif type(thing) in (staticmethod, classmethod):
            pending.append(thing.__func__)
        elif inner := inspect.getattr_static(thing, "__wrapped__", None):
            pending.append(inner)

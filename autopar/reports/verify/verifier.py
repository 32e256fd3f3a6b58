"""Differential testing: runs a function plain and decorated on copies of one call's inputs."""

from __future__ import annotations

import inspect
import io
import math
import random
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, Literal

import numpy as np

from autopar.analysis.source import overloads
from autopar.analysis.source.functions import is_user_code, nested_code, original_of, plain_code
from autopar.jit.decorated import compilation_units
from autopar.reports import wording
from autopar.reports.verify.capture import CapturedCall, obstacle_in
from autopar.reports.verify.compare import Difference, differences
from autopar.tuning.dry_run import copies_of, run_to_the_end

_MOST_RUNS = 5
_SECONDS_OF_RUNS = 1.0


@dataclass(frozen=True)
class Verification:
    function: str
    verdict: Literal["same", "rounding", "different", "unrepeatable"]
    difference: str  # the largest, in words; or what both raised, or why neither was run
    error: float | None  # its size relative to the magnitudes there; None if it has no size
    plain_seconds: float
    seconds: float
    speedup: float
    overloads: tuple[str, ...] = ()  # the functions for which its kernels used one


@dataclass(frozen=True)
class _Execution:
    seen: dict[str, Any]  # all that it left behind, by the words for each
    seconds: float


def verify(call: CapturedCall) -> Verification:
    return replace(_compared(call), overloads=_overloads_used(call.function))


def _overloads_used(function: FunctionType) -> tuple[str, ...]:
    sites = compilation_units[function].sites if overloads.digest else ()
    made = (each for site in sites for each in site.specialisations if each.native_calls)
    inlined = {span.source.code for each in made for span in each.spans}
    return tuple(o.name for o in overloads.in_force() if plain_code(o.body.__code__) in inlined)


def _compared(call: CapturedCall) -> Verification:
    name = call.function.__qualname__
    outer = {v.name: v.get() for v in _outer_variables(original_of(call.function))}
    if obstacle := call.obstacle or obstacle_in(outer):
        return Verification(name, "unrepeatable", obstacle, None, 0.0, 0.0, 0.0)
    _run(call)  # which may compile
    fast = _best_run(call)
    with _everything_plain():
        plain = _best_run(call)
    times = plain.seconds, fast.seconds, plain.seconds / fast.seconds
    if (worst := _worst(plain, fast)) is None:
        raised = "" if "result" in plain.seen else f"both raised {plain.seen['the exception']}"
        return Verification(name, "same", raised, 0.0, *times)
    words = f"{worst.place}: {worst.detail}"
    error = worst.error if math.isfinite(worst.error) else None
    if worst.error <= worst.tolerance and not compilation_units[call.function].options.is_exact:
        return Verification(name, "rounding", words, error, *times)
    with _everything_plain():
        is_repeatable = _worst(plain, _run(call)) is None
    return Verification(
        name, "different" if is_repeatable else "unrepeatable", words, error, *times
    )


def verification_text(checks: Sequence[Verification]) -> str:
    if not checks:
        return "No decorated function was called, so there is nothing to verify."
    lines = ["Plain against decorated, on copies of each function's largest inputs"]
    lines.append("Watching for those slowed CPython, so trust these times over the report's.")
    for check in checks:
        if not check.seconds:
            lines += ["", f"{check.function}: no verdict, as {check.difference}"]
            continue
        size = f", by {check.error:.1g} of the magnitude" if check.error else ""
        verdict = {
            "same": "the same exception" if check.difference else "the same result",
            "rounding": f"the same but for rounding{size}",
            "different": f"A DIFFERENT RESULT{size}",
            "unrepeatable": "no verdict, as two plain runs differ too",
        }[check.verdict]
        times = map(wording.duration, (check.plain_seconds, check.seconds))
        speed = f"{check.speedup:,.{2 if check.speedup < 10 else 0}f}x as fast"
        lines += [
            "",
            f"{check.function}: {verdict}",
            "    {} ({} plain, {} decorated)".format(speed, *times),
        ]
        lines += [f"    {check.difference}"] * bool(check.difference)
        if check.overloads:
            advice = ", so check those first" * (check.verdict == "different")
            lines.append(f"    It ran the overloads of {', '.join(check.overloads)}{advice}.")
        elif check.verdict == "different" and check.error:
            lines.append(
                "    If the result is the same without exact=False, the code magnifies rounding."
            )
    return "\n".join(map(wording.printable, lines))


def _worst(plain: _Execution, fast: _Execution) -> Difference | None:
    shared = (key for key in plain.seen if key in fast.seen)
    found = (d for key in shared for d in differences(plain.seen[key], fast.seen[key], key))
    return max(found, key=lambda d: (d.error > d.tolerance, d.error), default=None)


def _best_run(call: CapturedCall) -> _Execution:
    run = _run(call)
    times = [run.seconds]
    while len(times) < _MOST_RUNS and sum(times) < _SECONDS_OF_RUNS:
        times.append(_run(call).seconds)
    return _Execution(run.seen, min(times))


def _run(call: CapturedCall) -> _Execution:
    function = call.function
    variables = list(_outer_variables(original_of(function)))
    originals = [variable.get() for variable in variables]
    states = random.getstate(), np.random.get_state()
    values, keywords = copies_of([*call.arguments, *originals], call.keywords)
    arguments, printed = values[: len(call.arguments)], io.StringIO()
    try:
        for variable, copy in zip(variables, values[len(arguments) :], strict=True):
            variable.set(copy)
        started = time.perf_counter()
        try:
            with redirect_stdout(printed), _no_input():
                result = run_to_the_end(function(*arguments, **keywords))
        except (Exception, SystemExit) as error:
            seconds = time.perf_counter() - started
            seen: dict[str, Any] = {"the exception": repr(error)}
        else:
            seconds = time.perf_counter() - started
            given = inspect.signature(function).bind(*arguments, **keywords).arguments
            seen = {"the exception": "none", "result": result, **given}
            seen |= {variable.name: variable.get() for variable in variables}
            seen["the random state"] = random.getstate(), np.random.get_state()
        return _Execution(seen | {"the printed text": printed.getvalue().splitlines()}, seconds)
    finally:
        for variable, original in zip(variables, originals, strict=True):
            variable.set(original)
        random.setstate(states[0])
        np.random.set_state(states[1])


@contextmanager
def _no_input() -> Iterator[None]:
    """Makes `input` fail at once: its prompt would be hidden, so it must not wait."""
    stdin, sys.stdin = sys.stdin, io.StringIO()
    try:
        yield
    finally:
        sys.stdin = stdin


@contextmanager
def _everything_plain() -> Iterator[None]:
    """Restores the original code of all decorated functions, since a plain one may call them."""
    rewritten = {function: function.__code__ for function in list(compilation_units)}
    for function in rewritten:
        function.__code__ = original_of(function).__code__
    try:
        yield
    finally:
        for function, code in rewritten.items():
            function.__code__ = code


@dataclass(frozen=True)
class _Variable:
    name: str
    home: dict[str, Any] | CellType

    def get(self) -> Any:
        return self.home[self.name] if isinstance(self.home, dict) else self.home.cell_contents

    def set(self, value: Any) -> None:
        if isinstance(self.home, dict):
            self.home[self.name] = value
        else:
            self.home.cell_contents = value


def _outer_variables(root: FunctionType) -> Iterator[_Variable]:
    """The globals and cells that hold data for a function, or for the helpers that it names."""
    waiting, seen = [root], set[tuple[int, str]]()
    while waiting:
        function = waiting.pop()
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        variables = [_Variable(name, cell) for name, cell in cells]
        variables += (_Variable(name, function.__globals__) for name in _names(function.__code__))
        for variable in variables:
            if (id(variable.home), variable.name) in seen:
                continue
            seen.add((id(variable.home), variable.name))
            with suppress(KeyError, ValueError):  # it has no value
                value = variable.get()
                if isinstance(value, FunctionType):
                    waiting += [original_of(value)] * is_user_code(value, root)
                elif not (isinstance(value, ModuleType) or callable(value)):
                    yield variable


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*map(_names, nested_code(code)))

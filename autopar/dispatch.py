"""Writes the Python code around a kernel: the guards before it, and the outcomes after it."""

from __future__ import annotations

import ast
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from textwrap import indent
from typing import Any

from autopar.analysis import ir
from autopar.analysis.cost import Work
from autopar.analysis.lowering.inputs import Step
from autopar.analysis.lowering.region import Lowered, Recipe
from autopar.analysis.source import GENERATED_FILE

_HOST_NAME = re.compile(r"[av]\d+")
_TEMPLATES = {
    "mul": "({} * {})",
    "add": "({} + {})",
    "sub": "({} - {})",
    "neg": "(-{})",
    "abs": "abs({})",
    "min": "min({}, {})",
    "max": "max({}, {})",
    "shr": "({} >> min(max({}, 0), 64))",
    "shl": "({} << min(max({}, 0), 64))",
    "floordiv": "({} // ({} or 1))",
    "quotient": "({} // ({} or 1))",
    "cast": "{}",
}


def define(source: str, namespace: dict[str, Any]) -> None:
    exec(compile(source, GENERATED_FILE, "exec"), namespace)


def guarded_source(input_count: int, steps: Sequence[Step], action: Sequence[str]) -> str:
    """`enter`, which does the action if every guard holds, and else calls `following`.

    The action either returns, or breaks to count as a guard that failed. `wasted` is then told how
    long any conversions took by `clock`.
    """
    inputs = ", ".join(f"a{k}" for k in range(input_count))
    tests = [
        f"{s.target} = {s.source}" if s.target else f"if not ({s.source}): break" for s in steps
    ]
    converts = [k for k, step in enumerate(steps) if step.is_conversion]
    if converts:
        tests.insert(converts[0], "began = clock()")
    attempt = ["try:", _block(tests or ["pass"]), "except Exception:", _block(["break"]), *action]
    body = ["while True:", _block(attempt), f"return following({inputs})"]
    if converts:
        body = ["began = 0", *body[:-1], "if began: wasted(clock() - began)", body[-1]]
    return f"def enter({inputs}):\n{_block(body)}\n"


def running_source(lowered: Lowered, input_count: int, namespace: dict[str, Any]) -> str:
    """`enter` for a region with a kernel.

    It calls `run` as it would the kernel, and `stopped` for a result that is no outcome, and
    `tidy` if that raises. Where the region awaits, it asks `is_long` whether to leave all that to
    `run_aside`.
    """
    recipes = [*lowered.outcomes, *(recipe for _, recipe in lowered.failures)]
    hosts = _host_names(line for recipe in recipes for line in recipe.lines)
    conclusion = ["code = r[0]"]
    for code, recipe in enumerate(lowered.outcomes):
        namespace[f"unpack{code}"] = struct.Struct(recipe.format).unpack
        words = [f"w = unpack{code}(r[1])"] * bool(recipe.format)
        conclusion += [f"if code == {code}:", _block([*words, *recipe.lines, "return result"])]
    stop = f"return stopped(r, dict({_listed(f'{name}={name}' for name in hosts)}))"
    conclusion += ["try:", _block([stop]), "except BaseException:", _block(["tidy()", "raise"])]

    natives = _listed(lowered.inputs.native)
    action = [f"r = run(None, {natives})", "if r is None: break", *conclusion]
    if not lowered.has_awaited:
        return guarded_source(input_count, lowered.inputs.steps, action)
    inputs = _listed(f"a{k}" for k in range(input_count))
    aside = f"return run_aside(({natives}), conclude, ({_listed(hosts)}), ({inputs}))"
    action = [f"if is_long({natives}):", _block([aside]), *action]
    conclude = f"def conclude(r, {_listed(hosts)}):\n{_block(conclusion)}\n"
    return guarded_source(input_count, lowered.inputs.steps, action) + conclude


def _host_names(lines: Iterable[str]) -> list[str]:
    """The fetched objects that the lines use. Parsed, since their strings hold the user's names."""
    nodes = ast.walk(ast.parse("\n".join(dict.fromkeys(lines))))
    return sorted({n.id for n in nodes if isinstance(n, ast.Name) and _HOST_NAME.fullmatch(n.id)})


def operands_of(recipe: Recipe, words: bytes, names: dict[str, Any]) -> tuple[Any, ...]:
    scope = {**names, "w": struct.unpack_from(recipe.format, words)}
    define("\n".join(recipe.lines), scope)
    operands: tuple[Any, ...] = scope["operands"]
    return operands


def estimator(work: Work, program: ir.Program) -> tuple[Callable[..., float], bool]:
    """The work as a function of the kernel's inputs, and whether that is only a guess."""
    names: dict[ir.Expr, str] = {}
    for k, given in enumerate(program.inputs):
        if isinstance(given, ir.ArrayInput):
            names.update(
                {length: f"n{k}.shape[{axis}]" for axis, length in enumerate(given.array.shape)}
            )
        elif not given.variable.kind.is_inexact:
            names[given.variable] = f"int(n{k})"
    is_guess = work.is_guess

    def source(expr: ir.Expr) -> str:
        nonlocal is_guess
        match expr:
            case ir.Const(_, int(number)):
                return f"({number})"
            case ir.Sum(terms, number):
                products = (f"{factor} * {source(atom)}" for atom, factor in terms)
                return f"({' + '.join(products)} + {number})"
            case ir.Op(name, _, operands) if name in _TEMPLATES:
                return _TEMPLATES[name].format(*map(source, operands))
        is_guess |= expr not in names
        return names.get(expr, "1")

    terms = (
        " * ".join([repr(float(weight)), *(f"max({source(n)}, 0)" for n in lengths)])
        for lengths, weight in work.terms.items()
    )
    namespace: dict[str, Any] = {}
    parameters = _listed(f"n{k}" for k in range(len(program.inputs)))
    define(f"estimate = lambda {parameters}: sum(({_listed(terms)}))", namespace)
    return namespace["estimate"], is_guess


def _listed(items: Iterable[str]) -> str:
    return "".join(f"{item}, " for item in items)


def _block(lines: Iterable[str]) -> str:
    return indent("\n".join(lines), "    ")

"""Guard code generation: the Python that checks inputs before a kernel and boxes its results.

The lowering records guards as `GuardStep`s (see `lowering.core.inputs`). Here they become one
function, `enter`, for each specialisation.
"""

from __future__ import annotations

import ast
import re
import struct
from collections.abc import Callable, Iterable, Sequence
from textwrap import indent
from typing import Any

from autopar.analysis import ir
from autopar.analysis.dataflow.cost import Work
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core.inputs import GuardStep
from autopar.analysis.lowering.python.region import BoxingCode, Lowered
from autopar.analysis.source.functions import GENERATED_FILE
from autopar.base.signal_handlers import reraise_if_from_handler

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
    "lt": "({} < {})",
    "le": "({} <= {})",
    "eq": "({} == {})",
    "ne": "({} != {})",
    "and": "({} & {})",
    "or": "({} | {})",
    "wrap": "({0} + {1} * ({0} < 0))",
}


def define(source: str, namespace: dict[str, Any]) -> None:
    """Executes generated source in the namespace."""
    namespace["reraise_if_from_handler"] = reraise_if_from_handler
    exec(compile(source, GENERATED_FILE, "exec"), namespace)


def guarded_source(input_count: int, steps: Sequence[GuardStep], action: Sequence[str]) -> str:
    """Source of `enter`, which does the action if every guard holds, and else calls `following`.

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
    failed = ["reraise_if_from_handler()", "break"]
    attempt = ["try:", _block(tests or ["pass"]), "except Exception:", _block(failed), *action]
    body = ["while True:", _block(attempt), f"return following({inputs})"]
    if converts:
        body = ["began = 0", *body[:-1], "if began: wasted(clock() - began)", body[-1]]
    return f"def enter({inputs}):\n{_block(body)}\n"


def without_conversions(steps: Sequence[GuardStep]) -> list[GuardStep]:
    """The guard steps that neither convert an input nor use the result of a conversion."""
    kept, missing = list[GuardStep](), set[str | None]()
    for step in steps:
        if step.is_conversion or not missing.isdisjoint(_host_names([step.source] * bool(missing))):
            missing.add(step.target)
        else:
            kept.append(step)
    return kept


def running_source(
    lowered: Lowered, input_count: int, namespace: dict[str, Any], *, is_direct: bool
) -> str:
    """Source of `enter` for a compiled region, and of `is_valid` and `conclude` for its result.

    If `is_direct`, `enter` calls the kernel as `run`, and `stopped` for a result that is no
    outcome. Otherwise it leaves both to `transact`. It calls `tidy` before it lets an error
    through.
    """
    recipes = [*lowered.outcomes, *(recipe for _, recipe in lowered.failures)]
    hosts = _host_names(line for recipe in recipes for line in (*recipe.lines, *recipe.validations))
    conclusion, validation = ["code = r[0]"], ["code = r[0]"]
    for code, recipe in enumerate(lowered.outcomes):
        namespace[f"unpack{code}"] = struct.Struct(recipe.format).unpack
        words = [f"w = unpack{code}(r[1])"] * bool(recipe.format)
        holds = " and ".join(f"({test})" for test in recipe.validations) or "True"
        conclusion += [f"if code == {code}:", _block([*words, *recipe.lines, "return result"])]
        validation += [f"if code == {code}:", _block([*words, f"return {holds}"])]
    namespace["host_names"] = hosts
    natives = _listed(lowered.inputs.native)
    given = f"({_listed(hosts)}), ({_listed(f'a{k}' for k in range(input_count))})"
    last = f"return stopped(r, {given})" if is_direct else f"return transact(({natives}), {given})"
    fetched = "".join(f"{step.target} = " for step in lowered.inputs.steps if step.target)
    unwinding = ["tidy()", f"{fetched}r = None", "raise"]
    action = ["try:", _block([last]), "except BaseException:", _block(unwinding)]
    if is_direct:
        action = [f"r = run(None, {natives})", "if r is None: break", *conclusion, *action]
    functions = {} if is_direct else {"conclude": conclusion, "is_valid": validation}
    return guarded_source(input_count, lowered.inputs.steps, action) + "".join(
        f"def {name}(r, {_listed(hosts)}):\n{_block(lines)}\n" for name, lines in functions.items()
    )


def _host_names(lines: Iterable[str]) -> list[str]:
    """The fetched objects that the lines use. Parsed, since their strings hold the user's names."""
    nodes = ast.walk(ast.parse("\n".join(dict.fromkeys(lines))))
    return sorted({n.id for n in nodes if isinstance(n, ast.Name) and _HOST_NAME.fullmatch(n.id)})


def operands_of(recipe: BoxingCode, words: bytes, names: dict[str, Any]) -> tuple[Any, ...]:
    """Boxes the operands of a failed operation, from the words that the kernel returned."""
    scope = {**names, "w": struct.unpack_from(recipe.format, words)}
    define("\n".join(recipe.lines), scope)
    operands: tuple[Any, ...] = scope["operands"]
    return operands


def estimator(work: Work, program: ir.Program) -> tuple[Callable[..., float], bool]:
    """The work as a function of the kernel's inputs, and whether that is only a guess."""
    names, unknown = _input_names(program), list[ir.Expr]()

    def length(expr: ir.Expr) -> str:
        return f"max({_source(expr, names, unknown)}, 0)"

    terms = (
        " * ".join([repr(float(weight)), *map(length, lengths)])
        for lengths, weight in work.terms.items()
    )
    estimate = function_of_inputs(f"sum(({_listed(terms)}))", program)
    return estimate, work.is_guess or bool(unknown)


def python_source(expr: ir.Expr, program: ir.Program) -> str | None:
    """Python for an int or bool expression, or None unless the inputs determine its value."""
    unknown: list[ir.Expr] = []
    source = _source(expr, _input_names(program), unknown)
    return None if unknown else source


def function_of_inputs(source: str, program: ir.Program) -> Callable[..., Any]:
    """Compiles an expression from `python_source` to a function of the kernel's inputs."""
    namespace: dict[str, Any] = {}
    parameters = _listed(f"n{k}" for k in range(len(program.inputs)))
    define(f"function = lambda {parameters}: {source}", namespace)
    function: Callable[..., Any] = namespace["function"]
    return function


def _input_names(program: ir.Program) -> dict[ir.Expr, str]:
    names: dict[ir.Expr, str] = {}
    for k, given in enumerate(program.inputs):
        if isinstance(given, ir.ArrayInput):
            names.update(
                {length: f"n{k}.shape[{axis}]" for axis, length in enumerate(given.array.shape)}
            )
        elif not given.variable.kind.is_inexact:
            names[given.variable] = f"int(n{k})"
    return names


def _source(expr: ir.Expr, names: dict[ir.Expr, str], unknown: list[ir.Expr]) -> str:
    """Python for an expression. Each unknown part counts as one, and is added to `unknown`."""
    match expr:
        case ir.Const(_, int(number)):
            return f"({number})"
        case ir.Affine(terms, number):
            products = (f"{factor} * {_source(atom, names, unknown)}" for atom, factor in terms)
            return f"({' + '.join(products)} + {number})"
        case ir.Op("cast" | "not" as name, ScalarType.BOOL, (operand,)):
            return f"({_source(operand, names, unknown)} {'==' if name == 'not' else '!='} 0)"
        case ir.Op(name, kind, operands) if name in _TEMPLATES:
            unknown += (
                [] if kind in (ScalarType.I64, ScalarType.BOOL) else [expr]
            )  # which may wrap around
            return _TEMPLATES[name].format(*(_source(each, names, unknown) for each in operands))
    unknown += [] if expr in names else [expr]
    return names.get(expr, "1")


def _listed(items: Iterable[str]) -> str:
    return "".join(f"{item}, " for item in items)


def _block(lines: Iterable[str]) -> str:
    return indent("\n".join(lines), "    ")

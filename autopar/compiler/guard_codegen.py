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
from autopar.analysis.dataflow.cost import Work, plain_time, work_of
from autopar.analysis.dataflow.write_sets import WriteBox, write_sets
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core.builder import Failure
from autopar.analysis.lowering.core.inputs import TABLE_SLOWNESS, GuardStep
from autopar.analysis.lowering.python.region import BoxingCode, Lowered
from autopar.analysis.source.regions import SLICE_INPUTS, RegionStart, loop_id
from autopar.compiler.host_code import HostCode, Stop, WarningSite, compiled
from autopar.compiler.target import Job

_HOST_NAME = re.compile(r"[av]\d+")
_COMPARED = re.compile(r" is (?:not )?(k\d+)\b(?!\.)")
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


def host_code(
    lowered: Lowered, job: Job, start: RegionStart, *, checks_each: bool, is_tuned: bool
) -> HostCode:
    program, inputs, effects = job.program, lowered.inputs, lowered.effects
    stops = [_stop(failure, boxing) for failure, boxing in lowered.failures]
    needs_host = inputs.tables or inputs.rng_records or lowered.may_leave_loop or start.is_head
    has_warnings = any(stop.warning for stop in stops)
    is_direct = effects.is_pure and not (needs_host or effects.polls or has_warnings)
    constants, paths = dict(inputs.constants), list(inputs.native)
    plain, plain_is_guess = _work_source(plain_time(program.body, inputs.slowness), program)
    work, work_is_guess = (
        ("0", False) if is_direct else _work_source(work_of(program.body), program)
    )
    boxes = {} if is_direct else write_sets(program, effects.written, inputs.assumptions)
    ranges = {position: _ranges_source(found, program) for position, found in boxes.items()}
    listed = _listed(f"{k}: {_lambda(source, program)}" for k, (source, _) in ranges.items())
    source = (
        f"{running_source(lowered, len(start.inputs), constants, is_direct=is_direct)}"
        f"plain_time = {_lambda(plain, program)}\n"
        f"work = {_lambda(work, program)}\n"
        f"write_ranges = {{{listed}}}\n"
    )
    may_leave_loop = lowered.may_leave_loop and not job.has_device_arrays
    # A plain function cannot await its slices, which would hold up the event loop.
    awaitable = {
        loop_id(span.node)
        for span in lowered.spans
        if isinstance(span.source.node, ast.AsyncFunctionDef) and isinstance(span.node, ast.stmt)
    }
    return HostCode(
        code=compiled(source),
        constants=constants,
        compared=frozenset(_COMPARED.findall(source)).intersection(constants),
        statements=lowered.count,
        stops=stops,
        effects=effects,
        is_direct=is_direct,
        tables={k: inputs.tables[path] for k, path in enumerate(paths) if path in inputs.tables},
        conversions=sum(step.is_conversion for step in inputs.steps),
        hashes=inputs.hashes,
        indexes_tables=inputs.slowness >= TABLE_SLOWNESS,
        rng_records=[paths.index(path) for path in inputs.rng_records],
        slice_length=paths.index(f"a{start.inputs.index(SLICE_INPUTS[2])}")
        if start.is_head
        else None,
        read=[k for k in effects.written if getattr(program.inputs[k], "is_read", True)],
        inexact=frozenset(k for k, (_, is_exact) in ranges.items() if not is_exact),
        plain_time_is_guess=plain_is_guess,
        work_is_guess=work_is_guess,
        may_leave_loop=may_leave_loop,
        runs_whole_off_loop=may_leave_loop
        and not (effects.prints or awaitable.issuperset(effects.progressing)),
        is_exact=program.exact,
        is_journaled=program.is_journaled,
        reads_fp_flags=program.reads_fp_flags,
        checks_each=checks_each,
        has_device_arrays=job.has_device_arrays,
        target=job.target,
        schedule=job.schedule,
        is_tuned=is_tuned,
    )


def _stop(failure: Failure, boxing: BoxingCode) -> Stop:
    span, warning = failure.span, failure.warning
    place = span.source.code.co_filename, span.line
    return Stop(
        span.number,
        failure.action,
        failure.reason,
        loop_id(failure.loop) if failure.loop else None,
        WarningSite(warning.operation, warning.namespace, *place) if warning else None,
        boxing.format,
        "\n".join(boxing.lines),
        failure.is_side_exit,
    )


def _ranges_source(boxes: Sequence[WriteBox], program: ir.Program) -> tuple[str, bool]:
    """Python for the ends of the boxes on each axis, and whether those are exact."""

    def ends_source(ends: tuple[ir.Expr, ir.Expr] | None) -> str:
        sources = [_known_source(end, program) for end in ends or ()]
        return f"({sources[0]}, {sources[1]})" if ends and all(sources) else "None"

    ranges = [list(map(ends_source, box.ranges)) for box in boxes]
    tests = [[_known_source(test, program) for test in box.conditions] for box in boxes]
    is_known = not any("None" in axes for axes in ranges) and all(map(all, tests))
    listed = ", ".join(
        f"*[[{', '.join(axes)}]] * all([{', '.join(filter(None, known))}])"
        for axes, known in zip(ranges, tests, strict=True)
    )
    return f"[{listed}]", is_known and all(box.is_exact for box in boxes)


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
        namespace[f"words{code}"] = struct.Struct(recipe.format)
        words = [f"w = words{code}.unpack(r[1])"] * bool(recipe.format)
        holds = " and ".join(f"({test})" for test in recipe.validations) or "True"
        conclusion += [f"if code == {code}:", _block([*words, *recipe.lines, "return result"])]
        validation += [f"if code == {code}:", _block([*words, f"return {holds}"])]
    namespace["host_names"] = tuple(hosts)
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


def estimator(work: Work, program: ir.Program) -> Callable[..., float]:
    """The work as a function of the kernel's inputs."""
    estimate: Callable[..., float] = eval(_lambda(_work_source(work, program)[0], program))
    return estimate


def _work_source(work: Work, program: ir.Program) -> tuple[str, bool]:
    """Python for the work, and whether that is only a guess."""
    names, unknown = _input_names(program), list[ir.Expr]()

    def length(expr: ir.Expr) -> str:
        return f"max({_source(expr, names, unknown)}, 0)"

    terms = (
        " * ".join([repr(float(weight)), *map(length, lengths)])
        for lengths, weight in work.terms.items()
    )
    return f"sum(({_listed(terms)}))", work.is_guess or bool(unknown)


def _known_source(expr: ir.Expr, program: ir.Program) -> str | None:
    """Python for an int or bool expression, or None unless the inputs determine its value."""
    unknown: list[ir.Expr] = []
    source = _source(expr, _input_names(program), unknown)
    return None if unknown else source


def _lambda(source: str, program: ir.Program) -> str:
    """An expression as a function of the kernel's inputs."""
    return f"lambda {_listed(f'n{k}' for k in range(len(program.inputs)))}: {source}"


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

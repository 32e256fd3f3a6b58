"""The `autopar` command."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TextIO, get_args

from autopar import importing, script
from autopar.decorator import Program, known_programs
from autopar.options import Options, Parallel, Target, is_enabled
from autopar.report import Report, SourceKind

if TYPE_CHECKING:
    from rich.console import RenderableType

_RACE_FOUND, _USAGE_ERROR = 1, 2
_OPTIONS = ("target", "parallel", "threads", "exact")
_PROGRAM = "(script.py | -m module) [args ...]"


class _CommandError(Exception):
    """Something wrong with what the user asked for, told in one line."""


class _Version(argparse.Action):
    """Looks the version up only when asked, as that takes longer than the rest of starting."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        import importlib.metadata

        print(f"autopar {importlib.metadata.version('autopar')}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    request = _parser().parse_args(argv)
    try:
        commands = {"run": _run, "explain": _explain, "check": _check}
        return (commands | {"tune": _tune, "cache": _cache})[request.command](request)
    except _CommandError as error:
        print(f"autopar {request.command}: error: {error}", file=sys.stderr)
        return _USAGE_ERROR


def _parser() -> argparse.ArgumentParser:
    # With abbreviations, a script's own `--h` would be refused as ambiguous.
    parser = argparse.ArgumentParser(
        prog="autopar",
        description="Runs ordinary Python and NumPy functions on every core.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")
    run = commands.add_parser(
        "run",
        help="run a program with autopar applied to all of its own code",
        usage=f"%(prog)s [options] [{_PROGRAM}]",
        description="Runs a program as Python would, and compiles those of its functions and "
        "module-level loops that turn out hot. With no program, starts a console that does so.",
        allow_abbrev=False,
    )
    _add_run_options(run)
    _add_program(run)
    explain = commands.add_parser(
        "explain",
        help="run a program, then show what became of its loops",
        usage=f"%(prog)s [options] {_PROGRAM}",
        description="Runs a program, then reports on every function that it decorated with "
        "@autopar. The exit status is the program's.",
        allow_abbrev=False,
    )
    explain.add_argument("--html", metavar="FILE", help="also write the report as one web page")
    explain.add_argument("--json", metavar="FILE", help="also write the report as JSON")
    explain.add_argument(
        "--dump",
        choices=("ast", "ir", "cpu", "cuda"),
        help="also print each function's syntax tree, autopar's IR, LLVM IR, or CUDA C",
    )
    explain.add_argument(
        "--run",
        action="store_true",
        help="run it as `autopar run` does, and report on the code that turned out hot too",
    )
    _add_run_options(explain.add_argument_group("with --run"))
    _add_program(explain)
    check = commands.add_parser(
        "check",
        help="run a program, and report the races in its numba.prange loops",
        usage=f"%(prog)s {_PROGRAM}",
        description="Runs a program, and watches each call of Numba's parallel loops for races. "
        "The exit status is 1 if there is a race, and otherwise the program's.",
        allow_abbrev=False,
    )
    _add_program(check)
    _add_tune(commands)
    _add_cache(commands)
    return parser


def _add_tune(commands: Any) -> None:
    tune = commands.add_parser(
        "tune",
        help="run a program, then search for faster schedules of its compiled code",
        usage=f"%(prog)s [options] {_PROGRAM}",
        description="Runs a program once, then tunes the compiled code that took the most time. "
        "Later runs use the winners. The exit status is the program's.",
        allow_abbrev=False,
    )
    tune.add_argument(
        "--budget",
        type=_seconds,
        default=30.0,
        metavar="SECONDS",
        help="how long to search, once the program has ended (default: 30)",
    )
    tune.add_argument("--seed", type=int, default=0, help="for the search's random choices")
    tune.add_argument("--run", action="store_true", help="run it as `autopar run` does")
    _add_run_options(tune.add_argument_group("with --run"))
    _add_program(tune)


def _add_cache(commands: Any) -> None:
    cache = commands.add_parser(
        "cache",
        help="list, clear, export or load what autopar keeps on disk",
        description="With no action, lists the compiled kernels and the tuned schedules.",
        allow_abbrev=False,
    )
    actions = cache.add_subparsers(dest="action", title="actions")
    actions.add_parser("list", help="show what is kept")
    clear = actions.add_parser("clear", help="remove all of it")
    only = clear.add_mutually_exclusive_group()
    only.add_argument("--kernels", action="store_true", help="only the compiled kernels")
    only.add_argument("--schedules", action="store_true", help="only the tuned schedules")
    export = actions.add_parser("export", help="write the tuned schedules to one JSON file")
    export.add_argument("file", type=Path)
    load = actions.add_parser("load", help="add the schedules of such a file")
    load.add_argument("file", type=Path)
    load.add_argument(
        "--any-hardware", action="store_true", help="use those of other kinds of machine too"
    )


def _add_run_options(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--target", choices=get_args(Target), help="where kernels run")
    parser.add_argument(
        "--parallel",
        choices=get_args(Parallel),
        help="'always' compiles and uses threads at any size; 'never' uses one thread",
    )
    parser.add_argument("--threads", type=_count, metavar="N", help="the most threads to use")
    parser.add_argument(
        "--exact",
        action="store_const",
        const=True,
        help="give the same bits and warnings as CPython, float sums included",
    )
    parser.add_argument(
        "--include",
        action="append",
        type=_package_name,
        metavar="PACKAGE",
        help="count an installed package as the program's own; may be repeated",
    )


def _add_program(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does"
    )
    # One list, since argparse would take a `--` after a separate script argument for its own.
    parser.add_argument(
        "words",
        nargs=argparse.REMAINDER,
        metavar="script.py [args ...]",
        help="everything after the script is passed on to it",
    )


def _count(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f"must be an integer of at least 1, not {word!r}")
    return int(word)


def _seconds(word: str) -> float:
    with suppress(ValueError):
        if 0 < float(word) < float("inf"):
            return float(word)
    raise argparse.ArgumentTypeError(f"must be a positive number of seconds, not {word!r}")


def _package_name(word: str) -> str:
    if not all(part.isidentifier() for part in word.split(".")):
        raise argparse.ArgumentTypeError(f"must be a name that can be imported, not {word!r}")
    return word


def _run(request: argparse.Namespace) -> int:
    options = _options(request)
    program = _program(request)
    if options:
        importing.install(options, request.include or ())
    if program is None:
        from autopar.console import run_console

        return run_console(options)
    status = program[1](options)
    if status == script.INTERRUPTED:
        script.end_by_interrupt()
    return status


def _options(request: argparse.Namespace) -> Options | None:
    """The options for code with no decorator, or None if that is to be left alone."""
    given = {name: value for name in _OPTIONS if (value := getattr(request, name))}
    if request.command != "run" and not request.run:
        if misplaced := [*given, *["include"] * bool(request.include)]:
            raise _CommandError(f"--{misplaced[0]} needs --run")
        return None
    return Options(**given) if is_enabled() else None


def _program(request: argparse.Namespace) -> tuple[str, Callable[[Options | None], int]] | None:
    """The name of the program that was asked for, and how to run it."""
    if request.module is not None:
        if not request.module:
            raise _CommandError("name the module to run after -m")
        name, *arguments = request.module + request.words
        return name, partial(script.run_module, name, arguments)
    words = request.words[1:] if request.words[:1] == ["--"] else request.words
    if not words:
        return None
    name, *arguments = words
    if name == "-":
        return name, partial(script.run_input, sys.stdin.buffer.read(), arguments)
    if script.is_application(name):
        return name, partial(script.run_application, name, arguments)
    return name, partial(script.run_script, name, _read_script(name), arguments)


def _explain(request: argparse.Namespace) -> int:
    options = _options(request)
    program = _program(request)
    if program is None:
        raise _CommandError("name the script to run")
    name, run = program
    html_path = _checked_output(request.html, taken=[Path(name)])
    json_path = _checked_output(request.json, taken=[Path(name), html_path])
    # Before the program's own folder is on the path, where its modules could hide rich's.
    from autopar.listing import as_html

    if options:
        importing.install(options, request.include or ())
    stdout, process = sys.stdout, os.getpid()  # the script may redirect the one, and fork
    status = run(options)
    if status == script.INTERRUPTED:
        status = 128 - status
    if os.getpid() != process:
        return status

    programs = known_programs()
    reports = [Report(program) for program in programs]
    page = _page(reports, name, status, was_applied=request.run)
    try:
        if html_path:
            _write(html_path, as_html(page, title=name))
        if json_path:
            document = {"script": name, "functions": [report.to_dict() for report in reports]}
            _write(json_path, json.dumps(document, indent=2) + "\n")
    finally:
        pairs = zip(programs, reports, strict=True) if request.dump else ()
        _show(stdout, page, [_dump(program, report, request.dump) for program, report in pairs])
    return status


def _check(request: argparse.Namespace) -> int:
    program = _program(request)
    if program is None:
        raise _CommandError("name the script to run")
    try:
        import numba  # noqa: F401
    except ImportError as error:
        raise _CommandError(f"it checks Numba's loops, and cannot import Numba: {error}") from None
    from autopar.racing.checking import Checker

    checker, process = Checker(sys.stdout), os.getpid()
    with checker.watching():
        status = program[1](None)
    if os.getpid() == process and checker.summarise():
        return _RACE_FOUND
    return 128 - status if status == script.INTERRUPTED else status


def _tune(request: argparse.Namespace) -> int:
    options, program = _options(request), _program(request)
    if program is None:
        raise _CommandError("name the script to run")
    if not is_enabled():
        raise _CommandError("AUTOPAR_DISABLE is set, so there would be nothing to tune")
    # Before the program's own folder is on the path, where its modules could hide others.
    from autopar.tuning.commands import tune_program

    if options:
        importing.install(options, request.include or ())
    try:
        status = tune_program(partial(program[1], options), request.budget, request.seed)
    except KeyboardInterrupt:
        status = script.INTERRUPTED
    return 128 - status if status == script.INTERRUPTED else status


def _cache(request: argparse.Namespace) -> int:
    from autopar.tuning import commands

    try:
        if request.action == "clear":
            print(commands.clear(kernels=not request.schedules, schedules=not request.kernels))
        elif request.action == "export":
            print(commands.export(request.file))
        elif request.action == "load":
            print(commands.load(request.file, any_hardware=request.any_hardware))
        else:
            print(commands.listing())
    except OSError as error:
        file = getattr(request, "file", error.filename)
        raise _CommandError(f"{file}: {error.strerror}" if error.strerror else str(error)) from None
    except ValueError as error:
        raise _CommandError(str(error)) from None
    return 0


def _read_script(name: str) -> bytes:
    if os.path.isdir(name):
        raise _CommandError(f"{name} is a directory with no __main__.py")
    try:
        return Path(name).read_bytes()
    except OSError as error:
        raise _CommandError(f"cannot read {name}: {error.strerror}") from None


def _checked_output(name: str | None, taken: Sequence[Path | None]) -> Path | None:
    """Tries the file now, leaving it as it is, so that a long run is not wasted on a typo."""
    if name is None:
        return None
    path = Path(name).absolute()  # the script may change directory
    if os.path.realpath(path) in [os.path.realpath(other) for other in taken if other]:
        raise _CommandError(f"cannot write {name}: it is also the script or another output")
    existed = os.path.lexists(path)
    try:
        path.open("a").close()
    except OSError as error:
        raise _CommandError(f"cannot write {name}: {error.strerror}") from None
    if not existed:
        path.unlink()
    return path


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise _CommandError(f"cannot write {path}: {error.strerror}") from None


def _page(reports: Sequence[Report], name: str, status: int, was_applied: bool) -> RenderableType:
    from rich.console import Group
    from rich.text import Text

    if not reports and was_applied:
        return Text(f"No code of {name} had enough work to be worth compiling.")
    if not reports:
        outcome = "failed before it decorated any" if status else "decorated no"
        return Text(
            f"{name} {outcome} function with @autopar, so there is nothing to explain.\n"
            "With --run, autopar applies itself to all of a program's own code."
        )
    parts: list[RenderableType] = [part for report in reports for part in (Text(), report)]
    return Group(*parts[1:])


def _dump(program: Program, report: Report, kind: Literal["ast"] | SourceKind) -> str:
    if kind != "ast":
        text = report.source(kind)
    elif program.source:
        import astor

        text = astor.dump_tree(program.source.node)
    else:
        text = ""
    return f"--- {kind} of {report.findings.function} ---\n{text.rstrip() or '(none)'}"


def _show(stdout: TextIO, page: RenderableType, dumps: Sequence[str]) -> None:
    from rich.console import Console

    from autopar.listing import WIDTH

    if stdout.closed:
        return
    if isinstance(stdout, io.TextIOWrapper):
        stdout.reconfigure(errors="backslashreplace")  # source may hold what a pipe cannot encode
    console = Console(file=stdout, width=None if stdout.isatty() else WIDTH)
    console.print()
    console.print(page)
    for dump in dumps:
        console.print()
        console.out(dump, highlight=False)

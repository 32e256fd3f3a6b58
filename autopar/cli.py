"""Command-line interface: argument parsing and dispatch for the `autopar` command."""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, get_args

from autopar.auto import import_hook, script
from autopar.auto.command_line import CommandError, options_of, program_of, shell_status
from autopar.base.options import Parallel, is_enabled
from autopar.base.targets import TARGET_NAMES

_RACE_FOUND, _USAGE_ERROR = 1, 2
_LARGE_BLOCK = 16 << 20
_PROGRAM = "(script.py | -m module) [args ...]"


class _Version(argparse.Action):
    """Looks the version up only when asked, as that takes longer than the rest of starting."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        import importlib.metadata

        print(f"autopar {importlib.metadata.version('autopar')}")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    match list(sys.argv[1:] if argv is None else argv):
        case ["run", first, *rest] if not first.startswith("-"):
            # Building the parser would take a tenth of all the time that a short program can spare.
            unset = dict.fromkeys(("target", "parallel", "threads", "exact", "include", "module"))
            request = argparse.Namespace(command="run", words=[first, *rest], **unset)
        case words:
            request = _parser().parse_args(words)
    try:
        commands = {"run": _run, "explain": _explain, "check": _check}
        return (commands | {"tune": _tune, "cache": _cache})[request.command](request)
    except CommandError as error:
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
    _add_explain(commands)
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


def _add_explain(commands: Any) -> None:
    explain = commands.add_parser(
        "explain",
        help="show what became of a program's loops, or which are worth decorating",
        usage=f"%(prog)s [options] {_PROGRAM}\n"
        "       %(prog)s [options] 'module:function[(arguments)]'\n"
        "       %(prog)s [options] folder",
        description="Runs a program or a call, then reports on each function under @autopar. "
        "A folder, or a file that does not import autopar, is only read, for the loops that are "
        "worth decorating. The exit status is the program's, or 1 if --verify finds a difference.",
        allow_abbrev=False,
    )
    explain.add_argument(
        "--all", action="store_true", help="show every loop in its source, however little it cost"
    )
    explain.add_argument("--html", metavar="FILE", help="also write the report as one web page")
    explain.add_argument("--json", metavar="FILE", help="also write the report as JSON")
    explain.add_argument(
        "--dump",
        choices=("ast", "ir", "plan", "cpu", "cuda"),
        help="also print each function's syntax tree, autopar's IR or plan, LLVM IR, or CUDA C",
    )
    explain.add_argument(
        "--verify",
        action="store_true",
        help="then call each function again, plain and decorated, on copies of its inputs, and "
        "report the difference and the speed-up; what it does to files and servers is repeated",
    )
    explain.add_argument(
        "--run",
        action="store_true",
        help="run it as `autopar run` does, and report on the code that turned out hot too",
    )
    _add_run_options(explain.add_argument_group("with --run"))
    _add_program(explain)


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
    parser.add_argument("--target", choices=TARGET_NAMES, help="where kernels run")
    parser.add_argument(
        "--parallel",
        choices=get_args(Parallel),
        help="'always' compiles and uses threads at any size; 'never' uses one thread",
    )
    parser.add_argument("--threads", type=_count, metavar="N", help="the most threads to use")
    parser.add_argument(
        "--exact",
        action=argparse.BooleanOptionalAction,
        help="--no-exact lets floats differ from CPython's in their last bits, for speed",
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
    options = options_of(request)
    program = program_of(request)
    if options:
        import_hook.install(options, request.include or ())
    if program is None:
        from autopar.auto.console import run_console

        return run_console(options)
    # After freeing so large a block, glibc keeps smaller ones for reuse. Otherwise the layout of
    # the heap, which autopar disturbs, decides whether each temporary array takes page faults.
    bytes(_LARGE_BLOCK)
    gc.freeze()  # or the program's collections would walk autopar too
    # A frozen cache, as `typing` has, would keep the program's classes, and so its open files.
    atexit.register(gc.unfreeze)
    status = program[1](options)
    if status == script.INTERRUPTED:
        script.end_by_interrupt()
    return status


def _explain(request: argparse.Namespace) -> int:
    # Before the program's own folder is on the path, where its modules could hide others.
    from autopar.reports.command import explain

    return explain(request)


def _check(request: argparse.Namespace) -> int:
    program = program_of(request)
    if program is None:
        raise CommandError("name the script to run")
    try:
        import numba  # noqa: F401
    except ImportError as error:
        raise CommandError(f"it checks Numba's loops, and cannot import Numba: {error}") from None
    from autopar.racing.command import Checker

    checker, process = Checker(sys.stdout), os.getpid()
    with checker.watching():
        status = program[1](None)
    if os.getpid() == process and checker.summarise():
        return _RACE_FOUND
    return shell_status(status)


def _tune(request: argparse.Namespace) -> int:
    options, program = options_of(request), program_of(request)
    if program is None:
        raise CommandError("name the script to run")
    if not is_enabled():
        raise CommandError("AUTOPAR_DISABLE is set, so there would be nothing to tune")
    # Before the program's own folder is on the path, where its modules could hide others.
    from autopar.tuning.commands import tune_program

    if options:
        import_hook.install(options, request.include or ())
    try:
        status = tune_program(partial(program[1], options), request.budget, request.seed)
    except KeyboardInterrupt:
        status = script.INTERRUPTED
    return shell_status(status)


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
        raise CommandError(f"{file}: {error.strerror}" if error.strerror else str(error)) from None
    except ValueError as error:
        raise CommandError(str(error)) from None
    return 0

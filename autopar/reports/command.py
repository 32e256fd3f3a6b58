"""The `autopar explain` command: runs or reads its argument, and writes the report in each form."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TextIO

from rich.console import Console

from autopar.api.decorator import DecoratedFunction, known_programs
from autopar.auto import command_line, import_hook, script
from autopar.auto.command_line import CommandError
from autopar.jit.snapshots import taking_snapshots
from autopar.reports import loading
from autopar.reports.api import Report, SourceKind, report_on
from autopar.reports.profiler import sampling
from autopar.reports.records import Overview
from autopar.reports.render import html, json_report
from autopar.reports.render.terminal import WIDTH, Listing
from autopar.reports.static import survey, uses_autopar

if TYPE_CHECKING:
    from autopar.reports.verify.verifier import Verification

_DIFFERENCE_FOUND = 1
_OWN_OPTIONS = ("--all", "--html", "--json", "--dump", "--verify", "--run")


@dataclass
class _CommandResult:
    status: int = 0
    programs: Sequence[DecoratedFunction] = ()
    reports: Sequence[Report] = ()
    candidates: Sequence[survey.Candidate] = ()
    checks: Sequence[Verification] = ()
    overview: Overview = field(default_factory=lambda: Overview(None, ()))
    texts: list[str] = field(default_factory=list)  # whatever is said beside the reports


def explain(request: argparse.Namespace) -> int:
    words = command_line.words_of(request)
    name = next(iter(request.module or words), None)
    if name is None:
        raise CommandError("name the script, the folder or the module:function to explain")
    html_path = _checked_output(request.html, taken=[Path(name)])
    json_path = _checked_output(request.json, taken=[Path(name), html_path])
    stdout, process = sys.stdout, os.getpid()  # the script may redirect the one, and fork
    result = _result_of(request, name, words)
    if os.getpid() != process:
        return result.status
    try:
        if html_path:
            _write(
                html_path,
                html.page(name, result.overview, result.reports, "\n\n".join(result.texts)),
            )
        if json_path:
            findings = [report.findings for report in result.reports]
            document = json_report.whole_document(
                name, result.overview, findings, result.candidates, result.checks
            )
            _write(json_path, json.dumps(document, indent=2) + "\n")
    finally:
        try:
            _show(stdout, result, request.dump, folds=not request.all)
        except OSError as error:
            raise CommandError(f"cannot print the report: {error.strerror}") from None
    return result.status


def _result_of(request: argparse.Namespace, name: str, words: Sequence[str]) -> _CommandResult:
    options, path = command_line.options_of(request), Path(name)
    if request.module is None and path.suffix == ".ipynb":
        raise CommandError(f"{name} is a notebook: call `autopar.explain(function)` in a cell")
    if request.module is None and loading.names_a_function(name):
        _refuse_late_options(words)
        if options:
            import_hook.install(options, request.include or ())
        return _about_function(loading.NamedFunction(name, words[1:]), request)
    must_run = request.run or request.module is not None or name == "-"
    if not must_run and _is_only_to_be_read(path):
        _refuse_late_options(words)
        if words[1:] and not (path.is_file() or script.is_application(name)):
            raise CommandError(f"a folder takes no arguments, but {words[1]} follows {name}")
        if request.verify or request.dump:
            flag = "--verify" if request.verify else "--dump"
            raise CommandError(f"{name} does not import autopar, so {flag} needs --run")
        return _surveyed(name, loading.candidates_at(path))
    program = command_line.program_of(request)
    assert program
    if options:
        import_hook.install(options, request.include or ())
    result = _observed(
        lambda: program[1](options), lambda: known_programs(with_cold=True), request.verify
    )
    if not result.reports:
        result.texts = [_why_nothing(name, result.status, was_applied=request.run)]
    return result


def _refuse_late_options(words: Sequence[str]) -> None:
    """Rejects autopar's options after the name, when no script is run that could take them."""
    for option in (word.partition("=")[0] for word in words[1:]):
        if option in _OWN_OPTIONS:
            raise CommandError(f"{option} must come before {words[0]}")


def _is_only_to_be_read(path: Path) -> bool:
    main = path / "__main__.py" if path.is_dir() else path
    if not main.is_file() or (path.is_file() and script.is_application(str(path))):
        return path.is_dir()
    text = command_line.read_script(str(main))
    loading.tree_of(text, main)  # so that a syntax error gets its one line
    return not uses_autopar.imports_autopar(main, text)


def _about_function(function: loading.NamedFunction, request: argparse.Namespace) -> _CommandResult:
    if function.has_arguments:
        return _observed(function.prepare_call(), lambda: [function.program], request.verify)
    if request.verify or (request.dump and not function.is_decorated):
        flag = "--verify" if request.verify else "--dump"
        raise CommandError(f"{flag} needs a call, as in '{function.name}(1000, steps=5)'")
    if function.is_decorated:
        report = report_on(function.program)
        return _CommandResult(0, [function.program], [report], overview=report.overview)
    return _surveyed(function.name, function.candidates())


def _surveyed(name: str, candidates: Sequence[survey.Candidate]) -> _CommandResult:
    candidates = survey.ranked(candidates)
    return _CommandResult(candidates=candidates, texts=[survey.survey_text(name, candidates)])


def _observed(
    run: Callable[[], int], programs_of: Callable[[], list[DecoratedFunction]], verifies: bool
) -> _CommandResult:
    process = os.getpid()
    with ExitStack() as stack:
        if verifies:  # these load NumPy, which a program may want to configure first
            from autopar.reports.verify import capture, verifier

            calls = stack.enter_context(capture.capturing())
        snapshots = stack.enter_context(taking_snapshots())
        with sampling() as profile:
            status = run()
        if status != script.INTERRUPTED and os.getpid() == process:
            with suppress(KeyboardInterrupt):  # the report can do without
                snapshots.finish()
    if os.getpid() != process:
        return _CommandResult(command_line.shell_status(status))
    from autopar.reports import whole_program  # which loads NumPy

    overview, pairs = whole_program.reports_on(programs_of(), profile)
    programs, reports = [program for program, _ in pairs], [report for _, report in pairs]
    result = _CommandResult(command_line.shell_status(status), programs, reports, overview=overview)
    if busy := _unfinished_threads():
        # To verify is to swap the program's globals for copies, which those threads would see.
        nothing_more = ", and nothing was verified" * verifies
        result.texts.append(
            f"The program ended with {', '.join(busy)} still running. Later work is not in this "
            f"report{nothing_more}.\nJoin the program's threads at its end to include it."
        )
    elif verifies and status != script.INTERRUPTED:
        result.checks = list(map(verifier.verify, list(calls.values())))
        result.texts.append(verifier.verification_text(result.checks))
        if any(check.verdict == "different" for check in result.checks):
            result.status = result.status or _DIFFERENCE_FOUND
    return result


def _unfinished_threads() -> list[str]:
    """The names of the threads that Python will wait for, less a pool's, which stay when idle."""
    return [
        thread.name
        for thread in threading.enumerate()
        if not (thread.daemon or thread is threading.current_thread())
        and not any(
            str(getattr(part, "__module__", "")).startswith("concurrent.futures.")
            for part in (thread, getattr(thread, "_target", None))
        )
    ]


def _why_nothing(name: str, status: int, *, was_applied: bool) -> str:
    if was_applied:
        return f"No code of {name} had enough work to be worth compiling."
    ending = "failed before it decorated any" if status else "decorated no"
    return (
        f"{name} {ending} function with @autopar.\n"
        "With --run, autopar applies itself to all of a program's own code."
    )


def _checked_output(name: str | None, taken: Sequence[Path | None]) -> Path | None:
    """The path of an output file, tried now so that a long run is not wasted on a typo."""
    if name is None:
        return None
    if name == "-":
        raise CommandError("--html and --json need a file, as the program has the standard output")
    path = Path(name).absolute()  # the script may change directory
    if os.path.realpath(path) in [os.path.realpath(other) for other in taken if other]:
        raise CommandError(f"cannot write {name}: it is also the script or another output")
    if path.suffix == ".py":  # as when the option's own file was forgotten
        raise CommandError(f"cannot write {name}: a report does not go in a .py file")
    existed = os.path.lexists(path)
    try:
        path.open("a").close()
    except OSError as error:
        raise CommandError(f"cannot write {name}: {error.strerror}") from None
    if not existed:
        path.unlink()
    return path


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None


def _dump(program: DecoratedFunction, report: Report, kind: Literal["ast"] | SourceKind) -> str:
    if kind != "ast":
        text = report.source(kind)
    elif program.source:
        import astor

        text = astor.dump_tree(program.source.node)
    else:
        text = ""
    return f"--- {kind} of {report.findings.function} ---\n{text.rstrip() or '(none)'}"


def _show(
    stdout: TextIO, result: _CommandResult, dump: Literal["ast"] | SourceKind | None, *, folds: bool
) -> None:
    if stdout.closed:
        return
    if isinstance(stdout, io.TextIOWrapper):
        stdout.reconfigure(errors="backslashreplace")  # source may hold what a pipe cannot encode
    console = Console(file=stdout, width=None if stdout.isatty() else WIDTH)
    if has_listing := bool(result.reports or result.overview.account):
        everything = [report.findings for report in result.reports]
        console.print()
        console.print(Listing(result.overview, everything, "--all" * folds))
    pairs = zip(result.programs, result.reports, strict=True)
    dumps = [_dump(program, report, dump) for program, report in pairs] if dump else []
    for text in [*dumps, *result.texts]:
        console.out("\n" * has_listing + text, highlight=False)

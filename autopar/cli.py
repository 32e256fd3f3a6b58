"""The `autopar` command."""

from __future__ import annotations

import argparse
import importlib.metadata
import io
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, TextIO

from rich.console import Console, Group, RenderableType
from rich.text import Text

from autopar.decorator import Program, decorated_programs
from autopar.listing import WIDTH, as_html
from autopar.report import Report, SourceKind
from autopar.script import run_script

_USAGE_ERROR = 2


class _CommandError(Exception):
    """Something wrong with what the user asked for, told in one line."""


def main(argv: Sequence[str] | None = None) -> int:
    request = _parser().parse_args(argv)
    try:
        return _explain(request)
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
    version = f"autopar {importlib.metadata.version('autopar')}"
    parser.add_argument("--version", action="version", version=version)
    commands = parser.add_subparsers(dest="command", required=True, title="commands")
    explain = commands.add_parser(
        "explain",
        help="run a script, then show what became of its loops",
        usage="%(prog)s [--html FILE] [--json FILE] [--dump {ast,ir,cpu}] script.py [args ...]",
        description="Runs a script, then reports on every function that it decorated with "
        "@autopar. The exit status is the script's.",
        allow_abbrev=False,
    )
    explain.add_argument("--html", metavar="FILE", help="also write the report as one web page")
    explain.add_argument("--json", metavar="FILE", help="also write the report as JSON")
    explain.add_argument(
        "--dump",
        choices=("ast", "ir", "cpu"),
        help="also print each function's syntax tree, autopar's IR, or the LLVM IR of its kernels",
    )
    # One list, since argparse would take a `--` after a separate script argument for its own.
    explain.add_argument(
        "words",
        nargs=argparse.REMAINDER,
        metavar="script.py [args ...]",
        help="everything after the script is passed on to it",
    )
    return parser


def _explain(request: argparse.Namespace) -> int:
    words = request.words[1:] if request.words[:1] == ["--"] else request.words
    if not words:
        raise _CommandError("name the script to run")
    script, *arguments = words
    text = _read_script(script)
    html_path = _checked_output(request.html, taken=[Path(script)])
    json_path = _checked_output(request.json, taken=[Path(script), html_path])

    stdout, process = sys.stdout, os.getpid()  # the script may redirect the one, and fork
    status = run_script(script, text, arguments)
    if os.getpid() != process:
        return status

    programs = decorated_programs()
    reports = [Report(program) for program in programs]
    page = _page(reports, script, status)
    try:
        if html_path:
            _write(html_path, as_html(page, title=script))
        if json_path:
            document = {"script": script, "functions": [report.to_dict() for report in reports]}
            _write(json_path, json.dumps(document, indent=2) + "\n")
    finally:
        pairs = zip(programs, reports, strict=True) if request.dump else ()
        _show(stdout, page, [_dump(program, report, request.dump) for program, report in pairs])
    return status


def _read_script(script: str) -> bytes:
    if os.path.isdir(script):
        raise _CommandError(f"{script} is a directory, not a script")
    try:
        return Path(script).read_bytes()
    except OSError as error:
        raise _CommandError(f"cannot read {script}: {error.strerror}") from None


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


def _page(reports: Sequence[Report], script: str, status: int) -> RenderableType:
    if not reports:
        outcome = "failed before it decorated any" if status else "decorated no"
        return Text(f"{script} {outcome} function with @autopar, so there is nothing to explain.")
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

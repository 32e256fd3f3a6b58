"""The REPL of `autopar run`: Python's own console, with autopar applied to each input."""

from __future__ import annotations

import code
import sys
from contextlib import suppress
from types import CodeType
from typing import Any

from autopar.analysis.source.text import remember, split_lines
from autopar.auto.apply import apply_to_input
from autopar.auto.script import new_main, status_for
from autopar.base.options import Options


def run_console(options: Options | None) -> int:
    console = _Console(new_main([""], ""), options)
    if sys.stdin.isatty():
        with suppress(AttributeError):
            sys.__interactivehook__()  # line editing, history and completion
    try:
        console.interact(f"Python {sys.version.split()[0]} with autopar", exitmsg="")
    except SystemExit as request:
        return status_for(request.code)
    return 0


class _Console(code.InteractiveConsole):
    def __init__(self, namespace: dict[str, Any], options: Options | None) -> None:
        super().__init__(namespace)
        self._options = options
        self._inputs = 0
        self._text = ""

    def runsource(self, source: str, filename: str = "<input>", symbol: str = "single") -> bool:
        self._text = f"{source}\n"
        return super().runsource(source, f"<input {self._inputs + 1}>", symbol)

    def runcode(self, code: CodeType) -> None:
        self._inputs += 1
        remember(code.co_filename, self._text)
        if self._options:
            code = apply_to_input(code, split_lines(self._text), self._options)
        super().runcode(code)

    def raw_input(self, prompt: str = "") -> str:
        if sys.stdin.isatty():
            return input(prompt)
        self.write(prompt)  # on standard error, as `python -i` does
        if line := sys.stdin.readline():
            return line.removesuffix("\n")
        if self.buffer:  # the end of the input ends a statement too
            self.push("")
        raise EOFError

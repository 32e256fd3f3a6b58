"""Source lookup: the texts that a code object may have been compiled from, all still unchecked."""

from __future__ import annotations

import io
import linecache
import sys
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

_HISTORY_SEARCHED = 5000
_CONTINUE_A_STATEMENT = (" ", "\t", "#", ")", "]", "}", "else", "elif", "except", "finally")


def possible_texts(code: CodeType, module_globals: dict[str, Any]) -> Iterator[Sequence[str]]:
    """Lists of lines, the likeliest first."""
    filename = code.co_filename
    yield linecache.getlines(filename, module_globals)
    # The module may have been edited and reloaded since its lines were remembered.
    linecache.checkcache(filename)
    yield linecache.getlines(filename, module_globals)
    # cloudpickle may have replaced the file's name.
    if filename.startswith("<") and isinstance(path := module_globals.get("__file__"), str):
        yield linecache.getlines(path)
    if by_code := getattr(linecache, "_getlines_from_code", None):  # prompts, from Python 3.13
        yield by_code(code)
    if filename == "<string>" and sys.argv[:1] == ["-c"]:
        yield from map(split_lines, _commands())
    if filename.startswith("<stdin"):
        yield from _typed_statements(code)


def split_lines(text: str) -> list[str]:
    """Unlike `str.splitlines`, this ends a line only where the compiler does."""
    return io.StringIO(text, newline=None).readlines()


def remember(filename: str, text: str) -> None:
    """Keeps the text of code that has no file, for tracebacks too."""
    linecache.cache[filename] = (len(text), None, split_lines(text), filename)


def _commands() -> Iterator[str]:
    """The words of the command line, one of which `python -c` ran."""
    for word in sys.orig_argv[1:]:
        yield word.removeprefix("-c")


def _typed_statements(code: CodeType) -> Iterator[list[str]]:
    """The basic prompt keeps no source, but readline keeps what was typed, less empty lines."""
    readline = sys.modules.get("readline")
    if readline is None:
        return
    count = readline.get_current_history_length()
    entries = map(
        readline.get_history_item, range(max(count - _HISTORY_SEARCHED, 0) + 1, count + 1)
    )
    lines = [line for entry in entries if entry for line in split_lines(f"{entry}\n")]
    word = "lambda" if code.co_name == "<lambda>" else f"def {code.co_name}"
    for position in reversed(range(len(lines))):
        if word not in lines[position]:
            continue
        first = position
        while first and lines[first - 1].lstrip().startswith("@"):
            first -= 1
        end = position + 1
        while end < len(lines) and lines[end].startswith(_CONTINUE_A_STATEMENT):
            end += 1
        # The prompt numbers lines from the beginning of each statement.
        for start in dict.fromkeys(line - code.co_firstlineno + 1 for line in (first, position)):
            if start >= 0:
                yield lines[start:end]

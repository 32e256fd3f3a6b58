"""Command-line handling: from parsed arguments to a program to run, and its options."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from autopar.auto import script
from autopar.base.options import Options, is_enabled

_OPTIONS = ("target", "parallel", "threads", "exact")


class CommandError(Exception):
    """Something wrong with what the user asked for, told in one line."""


def options_of(request: argparse.Namespace) -> Options | None:
    """The options for code with no decorator, or None if that is to be left alone."""
    given = {name: value for name in _OPTIONS if (value := getattr(request, name)) is not None}
    if request.command != "run" and not request.run:
        if misplaced := [*given, *["include"] * bool(request.include)]:
            raise CommandError(f"--{misplaced[0]} needs --run")
        return None
    return Options(**given) if is_enabled() else None


def program_of(request: argparse.Namespace) -> tuple[str, Callable[[Options | None], int]] | None:
    """The name of the program that was asked for, and how to run it."""
    if request.module is not None:
        if not request.module:
            raise CommandError("name the module to run after -m")
        name, *arguments = request.module + request.words
        return name, partial(script.run_module, name, arguments)
    words = words_of(request)
    if not words:
        return None
    name, *arguments = words
    if name == "-":
        return name, partial(script.run_input, sys.stdin.buffer.read(), arguments)
    if script.is_application(name):
        return name, partial(script.run_application, name, arguments)
    return name, partial(script.run_script, name, read_script(name), arguments)


def words_of(request: argparse.Namespace) -> list[str]:
    """The script and its arguments."""
    return list(request.words[1:] if request.words[:1] == ["--"] else request.words)


def read_script(name: str) -> bytes:
    if os.path.isdir(name):
        raise CommandError(f"{name} is a directory with no __main__.py")
    try:
        return Path(name).read_bytes()
    except OSError as error:
        raise CommandError(f"cannot read {name}: {error.strerror}") from None


def shell_status(status: int) -> int:
    return 128 - status if status == script.INTERRUPTED else status

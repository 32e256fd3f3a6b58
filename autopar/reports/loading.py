"""Argument loading for `autopar explain`: files and folders to read, and `module:function`."""

from __future__ import annotations

import ast
import functools
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from autopar.api.decorator import DecoratedFunction, autopar, program_of
from autopar.auto import script
from autopar.auto.command_line import CommandError, read_script
from autopar.reports.static import survey, uses_autopar

_FUNCTION = re.compile(
    r"(?P<module>[^:(]+):(?P<function>[\w.]+)(?:\((?P<arguments>.*)\))?", re.DOTALL
)


def names_a_function(name: str) -> bool:
    return not os.path.exists(name) and _FUNCTION.fullmatch(name) is not None


def tree_of(text: bytes, file: Path) -> ast.Module:
    try:
        return uses_autopar.parse(text, str(file))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise CommandError(_syntax_complaint(error, file)) from None


def candidates_at(path: Path, *, with_followed: bool = False) -> list[survey.Candidate]:
    """The candidates in a file or folder. In a folder, an unreadable file costs only a warning."""
    found: list[survey.Candidate] = []
    try:
        files = list(survey.files_in(path))
    except OSError as error:
        raise CommandError(f"cannot read {error.filename}: {error.strerror}") from None
    if not files:
        raise CommandError(f"there is no Python file in {path}")
    for file in files:
        try:
            tree = tree_of(read_script(str(file)), file)
            found += survey.candidates_in(tree, str(file), with_followed=with_followed)
        except (CommandError, RecursionError) as error:
            complaint = (
                str(error) if isinstance(error, CommandError) else f"{file} nests too deeply"
            )
            if file == path:
                raise CommandError(complaint) from None
            print(f"autopar explain: skipped: {complaint}", file=sys.stderr)
    return found


class NamedFunction:
    """A function named as `module:function`, with any arguments in parentheses or as more words."""

    def __init__(self, text: str, words: Sequence[str]) -> None:
        parts = _FUNCTION.fullmatch(text)
        assert parts
        self.name = f"{parts['module']}:{parts['function']}"
        self.has_arguments = parts["arguments"] is not None or bool(words)
        self._arguments = ", ".join(filter(None, [parts["arguments"], *words]))
        self._module = _imported(parts["module"])
        try:
            self._function: Any = functools.reduce(
                getattr, parts["function"].split("."), self._module
            )
        except AttributeError:
            raise CommandError(f"{parts['module']} has no {parts['function']}") from None
        if not callable(self._function) or isinstance(self._function, type):
            raise CommandError(f"{self.name} is not a function")

    @property
    def program(self) -> DecoratedFunction:
        return program_of(self._function)

    @property
    def is_decorated(self) -> bool:
        try:
            return bool(self.program)
        except TypeError:
            return False

    def candidates(self) -> list[survey.Candidate]:
        function = inspect.unwrap(self._function)
        if not hasattr(function, "__code__"):
            raise CommandError(f"{self.name} is not written in Python")
        found = candidates_at(Path(function.__code__.co_filename), with_followed=True)
        return [c for c in found if f"{c.function}.".startswith(f"{function.__qualname__}.")]

    def prepare_call(self) -> Callable[[], int]:
        """A thunk that makes the call, decorated, and gives an exit status.

        The arguments are evaluated in the function's module, with `np` added.
        """
        import numpy as np

        from autopar.tuning.dry_run import run_to_the_end

        if not self.is_decorated:
            self._function = autopar(self._function)
        namespace = {"np": np, **vars(self._module)}
        try:
            arguments, keywords = eval(f"(lambda *a, **k: (a, k))({self._arguments})", namespace)
            inspect.signature(self._function).bind(*arguments, **keywords)
        except Exception as error:
            complaint = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
            raise CommandError(f"cannot call {self.name}({self._arguments}): {complaint}") from None
        return lambda: script.status_of(
            lambda: run_to_the_end(self._function(*arguments, **keywords))
        )


def _imported(name: str) -> Any:
    file = Path(name).resolve() if name.endswith(".py") else None
    if file:
        read_script(name)
    sys.path.insert(0, str(file.parent) if file else os.getcwd())
    try:
        return _module_in(file) if file else importlib.import_module(name)
    except SyntaxError as error:
        raise CommandError(_syntax_complaint(error, Path(error.filename or name))) from None
    except (Exception, SystemExit) as error:
        raise CommandError(f"cannot import {name}: {type(error).__name__}: {error}") from None


def _module_in(file: Path) -> Any:
    """Imports that very file, even if no `import` could name it, or another module has its name."""
    name = file.stem.replace(".", "_")
    if name == file.stem and name not in sys.modules:
        found = importlib.util.find_spec(name)
        if found and found.origin == str(file):
            return importlib.import_module(name)  # so that `--run` applies to it
    name += "_"
    spec = importlib.util.spec_from_loader(name, loader := SourceFileLoader(name, str(file)))
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _syntax_complaint(error: BaseException, file: Path) -> str:
    if not isinstance(error, SyntaxError):
        return f"cannot parse {file}: {error or 'it nests too deeply'}"
    line = f", line {error.lineno}" if error.lineno else ""
    return f"{file}{line}: {type(error).__name__}: {error.msg}"

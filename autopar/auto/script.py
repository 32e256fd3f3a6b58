"""Script runner: runs a program in this process, as `python script.py` or `python -m` would.

Each function returns the exit status that Python would give, having printed what Python would
print. With options, autopar is applied to the program's main module.
"""

from __future__ import annotations

import builtins
import os
import pkgutil
import runpy
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import BuiltinImporter, SourceFileLoader
from importlib.util import decode_source
from types import ModuleType
from typing import Any, NoReturn

from autopar.analysis.source.text import remember, split_lines
from autopar.auto.apply import apply_to_module
from autopar.base.options import Options

INTERRUPTED = -signal.SIGINT


def run_script(script: str, text: bytes, arguments: Sequence[str], options: Options | None) -> int:
    path = os.path.join(os.getcwd(), script)
    namespace = new_main([script, *arguments], os.path.dirname(os.path.realpath(script)))
    namespace.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    return status_of(partial(_execute, text, path, namespace, options))


def run_input(text: bytes, arguments: Sequence[str], options: Options | None) -> int:
    namespace = new_main(["-", *arguments], "")
    namespace.update(__file__="<stdin>", __cached__=None)
    return status_of(partial(_execute, text, "<stdin>", namespace, options))


def run_module(name: str, arguments: Sequence[str], options: Options | None) -> int:
    """Runs a module as `__main__`. The import hook applies autopar to it, as to any other."""
    new_main(["-m", *arguments], os.getcwd())
    # This is what `python -m` itself calls. `run_module` would take `__main__` away at the end.
    return status_of(partial(vars(runpy)["_run_module_as_main"], name))


def is_application(path: str) -> bool:
    """Whether the path is a folder or a zip file with a `__main__` module."""
    finder = pkgutil.get_importer(path)
    return finder is not None and finder.find_spec("__main__") is not None


def run_application(path: str, arguments: Sequence[str], options: Options | None) -> int:
    new_main([path, *arguments], None)
    sys.path.insert(0, os.path.join(os.getcwd(), path))
    return status_of(partial(vars(runpy)["_run_module_as_main"], "__main__", False))


def new_main(argv: list[str], first_on_path: str | None) -> dict[str, Any]:
    """The globals of a fresh `__main__`. It stays in place, for pickle and exit handlers."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__loader__=BuiltinImporter, __annotations__={}, __builtins__=builtins)
    sys.argv = argv
    if not sys.flags.safe_path:
        sys.path[:1] = [] if first_on_path is None else [first_on_path]
    return vars(module)


def end_by_interrupt() -> NoReturn:
    """Has Python shut down and then die of SIGINT, which is how a shell knows to stop its loop."""
    sys.excepthook = lambda *_: None  # it has been shown
    raise KeyboardInterrupt


def status_for(code: object) -> int:
    """The status for the argument of `sys.exit`, which is printed if it is no number."""
    if code is None or isinstance(code, int):
        return (code or 0) % 256
    print(code, file=sys.stderr)
    return 1


def _execute(text: bytes, path: str, namespace: dict[str, Any], options: Options | None) -> None:
    code = compile(text, path, "exec", dont_inherit=True)
    try:
        source = decode_source(text)
    except UnicodeDecodeError as error:
        # `compile` lets this pass in a comment, and Python does not.
        line = text.count(b"\n", 0, error.start) + 1
        raise SyntaxError(
            f"{path} is not {error.encoding} on line {line}, and declares no other encoding"
        ) from None
    if options:
        if not os.path.isfile(path):  # a pipe cannot be read again
            remember(path, source)
        code = apply_to_module(code, split_lines(source), options)
    exec(code, namespace)


def status_of(run: Callable[[], object]) -> int:
    try:
        run()
    except SystemExit as request:
        return status_for(request.code)
    except BaseException as caught:
        error = caught
    else:
        return 0
    # Outside the handler, or an error in the user's hook would be chained to this one.
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals is globals():
        trace = trace.tb_next
    BaseException.with_traceback(error, trace)
    try:
        sys.excepthook(type(error), error, trace)
    except SystemExit as request:
        return status_for(request.code)
    return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1

"""Runs a script in this process, as `python script.py` would."""

from __future__ import annotations

import builtins
import os
import signal
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from types import ModuleType


def run_script(script: str, text: bytes, arguments: Sequence[str]) -> int:
    """Returns the exit status that Python would give, having printed what Python would print."""
    # Unlike `runpy`, this leaves the module in place: pickle and exit handlers go on to need it.
    path = os.path.abspath(script)
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(
        __file__=path,
        __cached__=None,
        __builtins__=builtins,
        __loader__=SourceFileLoader("__main__", path),
    )
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    try:
        exec(compile(text, path, "exec", dont_inherit=True), vars(module))
    except SystemExit as request:
        return _status_for(request.code)
    except BaseException as error:
        own_frame = error.__traceback__
        error.__traceback__ = own_frame.tb_next if own_frame else None
        sys.excepthook(type(error), error, error.__traceback__)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _status_for(code: object) -> int:
    if code is None or isinstance(code, int):
        return code or 0
    print(code, file=sys.stderr)
    return 1

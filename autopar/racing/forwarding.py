"""Generated wrappers: a Python function, with source, that forwards to a jitted one."""

from __future__ import annotations

import inspect
import itertools
from types import FunctionType
from typing import Any

from autopar.analysis.source.text import remember

_CALLEE = "_jitted"
_numbers = itertools.count(1)


def forwarder(model: FunctionType, callee: object, *, returns: bool = True) -> FunctionType:
    """A function with the name and parameters of `model`, and a source, that calls `callee`."""
    parameters = [
        parameter.replace(default=parameter.empty, annotation=parameter.empty)
        for parameter in inspect.signature(model, follow_wrapped=False).parameters.values()
    ]
    arguments = ", ".join(
        f"{p.name}={p.name}" if p.kind is p.KEYWORD_ONLY else str(p) for p in parameters
    )
    name = model.__name__ if model.__name__.isidentifier() else "jitted"
    call = f"{'return ' * returns}{_CALLEE}({arguments})"
    text = f"def {name}{inspect.Signature(parameters)}:\n    {call}\n"
    filename = f"<call {next(_numbers)} of {name}>"
    remember(filename, text)
    namespace: dict[str, Any] = {_CALLEE: callee, "__name__": model.__module__}
    made: dict[str, FunctionType] = {}
    exec(compile(text, filename, "exec", dont_inherit=True), namespace, made)
    function = made[name]
    function.__defaults__, function.__kwdefaults__ = model.__defaults__, model.__kwdefaults__
    return function

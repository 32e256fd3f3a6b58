"""Callbacks: which library calls may be handed a rewritten clone of the user's function."""

from __future__ import annotations

from collections.abc import Mapping
from types import FunctionType, MethodType

from autopar.analysis.source.drivers import SOLVER_PACKAGES

# With these, the function goes to Numba or to other processes, which would find it by its name.
_SENDS_IT_AWAY = frozenset({"engine", "workers"})


def takes_clones(callee: object, keywords: Mapping[str, object]) -> bool:
    """Whether it is one of SciPy's solvers or of pandas' methods, and will only call them."""
    function = callee.__func__ if type(callee) is MethodType else callee
    if type(function) is not FunctionType:
        return False
    module = str(function.__module__)
    if not (module.startswith(SOLVER_PACKAGES) or module.partition(".")[0] == "pandas"):
        return False
    pending, seen = [keywords], set[int]()
    while pending:  # as in `minimizer_kwargs={"options": {"workers": 2}}`
        settings = pending.pop()
        if any(type(name) is str and name in _SENDS_IT_AWAY for name in settings):
            return False
        seen.add(id(settings))
        pending += (v for v in settings.values() if type(v) is dict and id(v) not in seen)
    return True

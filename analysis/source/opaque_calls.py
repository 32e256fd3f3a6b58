"""Frame-escape analysis: which calls may read their caller's variables, as debuggers do."""

from __future__ import annotations

import ast
import collections
import functools
import io
import sys
from collections.abc import Callable
from functools import cache, cached_property
from types import BuiltinFunctionType, FunctionType, MethodType

from autopar.analysis.source.functions import is_user_code, is_user_module
from autopar.analysis.source.scopes import UNKNOWN, Scope, as_module, assigned_names, walk_scope

_INSPECTING_MODULES = frozenset({"bdb", "cgitb", "code", "inspect", "pdb", "traceback"})
# Libraries that never look up a caller's variables, but for the functions that are named.
_PLAIN_PACKAGES = frozenset({"autopar", "matplotlib", "numba", "numpy", "scipy", "tqdm"})
_INSPECTING_FUNCTIONS = frozenset({"bmat", "who"})


@cache
def _plain_methods() -> frozenset[str]:
    import logging
    import pathlib
    import random

    import numpy as np

    kinds = (
        *(int, float, complex, str, bytearray, list, set, collections.Counter, collections.deque),
        *(io.TextIOWrapper, pathlib.Path, logging.Logger, random.Random),
        *(np.ndarray, np.ufunc, np.random.Generator, np.random.RandomState),
    )
    return frozenset(name for kind in kinds for name in dir(kind))


class OpaqueCalls:
    def __init__(
        self, scope: Scope, home: FunctionType, reaches_frames: Callable[[object], bool]
    ) -> None:
        """`reaches_frames` looks into the user's own code."""
        self._scope, self._home, self._reaches_frames = scope, home, reaches_frames

    def __contains__(self, call: ast.Call) -> bool:
        callee = call.func
        if (value := self._scope.resolve(callee)) is not UNKNOWN:
            return not self._is_plain(value)
        if isinstance(callee, ast.Attribute) and not self._scope.module(callee.value):
            if owners := [kind for kind in self._classes if hasattr(kind, callee.attr)]:
                return any(self._reaches_frames(base) for kind in owners for base in kind.__mro__)
            return callee.attr not in _plain_methods()
        return not (isinstance(callee, ast.Name) and callee.id in self._inner_functions)

    def _is_plain(self, callee: object) -> bool:
        if type(callee) is MethodType:
            return self._is_plain(callee.__func__)
        if type(callee) is functools.partial:
            return self._is_plain(callee.func)
        if type(callee) is FunctionType and is_user_code(callee, self._home):
            return not self._reaches_frames(callee)
        is_named = issubclass(type(callee), type | FunctionType | BuiltinFunctionType)
        defined = callee if is_named else type(callee)
        if isinstance(defined, type) and self._is_users(defined):
            return not self._reaches_frames(defined)
        module = getattr(defined, "__module__", None)
        package = str(module or type(getattr(callee, "__self__", None)).__module__).split(".")[0]
        if package in sys.stdlib_module_names:
            return package not in _INSPECTING_MODULES
        if package in _PLAIN_PACKAGES or package.startswith("_cython"):
            return getattr(callee, "__name__", "") not in _INSPECTING_FUNCTIONS
        return package == "pandas" and isinstance(callee, type)

    def _is_users(self, kind: type) -> bool:
        if kind.__module__ == self._scope.function.__module__:
            return True
        module = as_module(sys.modules.get(kind.__module__))
        return module is not None and is_user_module(module, self._home)

    @cached_property
    def _classes(self) -> list[type]:
        """The user's classes that the function's module names."""
        things = list(self._scope.function.__globals__.values())
        return [t for t in things if issubclass(type(t), type) and self._is_users(t)]

    @cached_property
    def _inner_functions(self) -> frozenset[str]:
        """The variables that only ever hold a function that is written here."""
        defined, others = set[str](), set(self._scope.parameters | self._scope.free)
        targets: set[ast.AST] = set()
        for node in walk_scope(self._scope.source.node.body):
            match node:
                case ast.FunctionDef(name, decorator_list=[]) | ast.AsyncFunctionDef(
                    name, decorator_list=[]
                ):
                    defined.add(name)
                case ast.Assign([ast.Name(name) as target], ast.Lambda()):
                    defined.add(name)
                    targets.add(target)
                case ast.Name() | ast.alias() | ast.FunctionDef() if node not in targets:
                    others |= assigned_names([node])
        return frozenset(defined - others)

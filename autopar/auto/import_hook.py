"""An import hook that applies autopar to the user's modules, in child processes too."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Collection, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

from autopar.analysis.source.functions import is_installed, is_rewritten, original_of
from autopar.analysis.source.scopes import as_module
from autopar.auto.apply import apply_to_functions, apply_to_module
from autopar.base.options import Options
from autopar.jit.decorated import compilation_units
from autopar.jit.hotness_stub import HiddenFrame
from autopar.rewrite.bytecode import jumps_back


def install(options: Options, packages: Collection[str] = ()) -> None:
    """From now on applies autopar to modules that are not installed, or are in `packages`."""
    uninstall()
    finder = _Finder(options, tuple(packages))
    finders: list[Any] = sys.meta_path
    finders.insert(finders.index(PathFinder) if PathFinder in finders else 0, finder)
    finder.watch_libraries()


def uninstall() -> None:
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]


def apply_to_loaded_modules() -> None:
    """Puts stubs on the functions of the user's modules that were imported before `install`."""
    finder = next(finder for finder in sys.meta_path if isinstance(finder, _Finder))
    for name, module in list(sys.modules.items()):
        # Not `vars`, which would wake a module that is loaded lazily.
        namespace = object.__getattribute__(module, "__dict__") if as_module(module) else {}
        path = namespace.get("__file__")
        if isinstance(path, str) and finder.is_users(name, path):
            # `runpy` leaves a child's main module with a copy of the globals that its code uses.
            used = (f.__globals__ for f in list(namespace.values()) if type(f) is FunctionType)
            for own in {id(g): g for g in (namespace, *used) if g.get("__file__") == path}.values():
                apply_to_functions(own, finder.options)


class _Finder:
    def __init__(self, options: Options, packages: tuple[str, ...]) -> None:
        self.options, self._packages = options, packages

    def __reduce__(self) -> tuple[Any, ...]:
        return _install_in_child, (self.options, self._packages)

    def is_users(self, name: str, path: str) -> bool:
        if name.partition(".")[0] == "autopar":
            return False
        is_named = any(f"{name}.".startswith(f"{package}.") for package in self._packages)
        return is_named or not is_installed(path)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        self.watch_libraries()
        finders: list[Any] = sys.meta_path
        for finder in finders[finders.index(self) + 1 :] if self in finders else ():
            spec: ModuleSpec | None = (
                finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            )
            if spec is not None:
                loader = spec.loader
                if type(loader) is SourceFileLoader and self.is_users(name, loader.path):
                    spec.loader = _Loader(loader.name, loader.path, self.options)
                return spec
        return None

    def watch_libraries(self) -> None:
        if "numba" in sys.modules:
            _yield_to_numba()
        # Every process that multiprocessing starts gets a copy of this, pickled if it is spawned.
        current = getattr(sys.modules.get("multiprocessing.process"), "_current_process", None)
        if isinstance(getattr(current, "_config", None), dict):
            vars(current)["_config"]["autopar"] = self


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, options: Options) -> None:
        super().__init__(name, path)
        self._options = options

    def get_code(self, fullname: str) -> CodeType | None:
        with HiddenFrame():
            code = super().get_code(fullname)
        if code is None:
            return None
        lines: list[str] = []
        # Reading and compiling it again is not worth it for a comprehension that builds a table.
        if jumps_back(code) or fullname.endswith("__main__"):
            linecache.checkcache(code.co_filename)
            lines = linecache.getlines(code.co_filename)
        return apply_to_module(code, lines, self._options)


def _install_in_child(options: Options, packages: tuple[str, ...]) -> object:
    """Runs in a spawned process, which has imported the main module by now."""
    install(options, packages)
    apply_to_loaded_modules()
    return next(finder for finder in sys.meta_path if isinstance(finder, _Finder))


_is_yielding = False


def _yield_to_numba() -> None:
    """Numba compiles a function's bytecode, so one that it looks at gets its plain code back.

    An audit hook slows a few builtins, so it is added only to a program that imports Numba.
    """
    global _is_yielding
    if not _is_yielding:
        _is_yielding = True
        sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "object.__getattr__" or arguments[1] != "__code__":
        return
    function, reader = arguments[0], sys._getframe().f_back
    name = reader.f_globals.get("__name__") if reader else None
    if type(function) is FunctionType and isinstance(name, str) and name.startswith("numba."):
        unit = compilation_units.get(function)
        if is_rewritten(function.__code__) and (unit is None or unit.is_automatic):
            function.__code__ = original_of(function).__code__
            compilation_units.pop(function, None)

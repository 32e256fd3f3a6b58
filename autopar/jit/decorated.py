"""The weak table from each decorated function to its compilation unit."""

from __future__ import annotations

from types import FunctionType
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from autopar.jit.function import CompilationUnit

compilation_units: WeakKeyDictionary[FunctionType, CompilationUnit] = WeakKeyDictionary()

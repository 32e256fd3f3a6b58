"""Models: plain Python that does a library function's arithmetic, step for step, and is inlined.

A model covers the usual case, and declines any other. Before its first use it is run in CPython
against the library itself, so a version that computes in another way is left to do so.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.registry import function
from autopar.analysis.lowering.core.values import NONE, Value
from autopar.analysis.lowering.python import operators


def expect(condition: object) -> None:
    """In a kernel, leaves the whole call to the library unless the condition holds."""
    if not condition:
        raise ValueError("the model does not cover this case")


@function(expect)
def _expect(b: Builder, condition: Value) -> Value:
    b.replay_unless(operators.truth(b, condition), "a library has an unusual case to deal with")
    return NONE


@contextmanager
def inside_the_library(b: Builder) -> Iterator[None]:
    """Only the library can give a warning or an error from its own lines."""
    outer, b.raises_fp_errors, b.leaves_errors_to_cpython = b.raises_fp_errors, True, True
    try:
        yield
    finally:
        b.raises_fp_errors = outer

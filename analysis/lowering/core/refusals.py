"""Refusals: the exceptions by which lowering declines code. Each says why, in the user's terms."""

from __future__ import annotations

from autopar.analysis.common.reasons import Code, Reason
from autopar.analysis.ir import Span


class Unsupported(Exception):
    """The code has to run in CPython. Raise one of its kinds, so that a report has a remedy."""

    code: Code
    span: Span | None = None

    @property
    def reason(self) -> Reason:
        return self.code(str(self))

    def bare(self) -> Unsupported:
        """A copy with no traceback, whose frames would hold the call's inputs."""
        copy = type(self)(*self.args)
        copy.span = self.span
        return copy


class OpaqueCall(Unsupported):
    code = Code.OPAQUE_CALL


class PythonObject(Unsupported):
    code = Code.PYTHON_OBJECT


class BigInteger(Unsupported):
    code = Code.BIG_INTEGER


class MixedTypes(Unsupported):
    code = Code.MIXED_TYPES


class OddSyntax(Unsupported):
    code = Code.SYNTAX


class NumpyForm(Unsupported):
    code = Code.NUMPY_FORM


class ContainerUse(Unsupported):
    code = Code.CONTAINER


class NeededLater(Unsupported):
    code = Code.NEEDED_LATER


class TextWork(Unsupported):
    code = Code.TEXT


class OutputUse(Unsupported):
    code = Code.OUTPUT


class IteratorUse(Unsupported):
    code = Code.ITERATOR


class RandomForm(Unsupported):
    code = Code.RANDOM_FORM


class HandlerForm(Unsupported):
    code = Code.HANDLER


class VariableUse(Unsupported):
    code = Code.VARIABLE


class RealAwait(Unsupported):
    code = Code.AWAIT


class ExactBits(Unsupported):
    code = Code.EXACT_BITS


class ReadOnly(Unsupported):
    code = Code.READ_ONLY


class TooLarge(Unsupported):
    code = Code.TOO_LARGE


class LeftToLibrary(Unsupported):
    code = Code.LIBRARY


class NumbaRules(Unsupported):
    code = Code.NUMBA_RULES


class RunsInSlices(Unsupported):
    """No refusal for the loop itself: the site at its head takes it."""

    code = Code.REPLAYED

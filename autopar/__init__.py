"""Runs ordinary Python and NumPy functions on every core, with CPython's answer."""

from autopar.decorator import autopar
from autopar.faults import CompilerFault, NotCompiledError
from autopar.report import Report, explain

__all__ = ["CompilerFault", "NotCompiledError", "Report", "autopar", "explain"]

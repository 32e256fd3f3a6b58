"""Runs ordinary Python and NumPy functions on every core, with CPython's answer."""

from autopar.decorator import autopar
from autopar.faults import ClusterError, CompilerFault, NotCompiledError
from autopar.marking import independent
from autopar.notebook import load_ipython_extension, unload_ipython_extension
from autopar.report import Report, explain

__all__ = [
    "ClusterError",
    "CompilerFault",
    "NotCompiledError",
    "Report",
    "autopar",
    "explain",
    "independent",
    "load_ipython_extension",
    "unload_ipython_extension",
]

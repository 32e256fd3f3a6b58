"""Runs ordinary Python and NumPy functions on every core, with CPython's answer."""

from autopar.decorator import autopar
from autopar.faults import ClusterError, CompilerFault, NotCompiledError, ScheduleWarning
from autopar.marking import independent
from autopar.notebook import load_ipython_extension, unload_ipython_extension
from autopar.report import Report, explain
from autopar.tuned import TuneResult
from autopar.tuner import export_schedules, load_schedules, tune

__all__ = [
    "ClusterError",
    "CompilerFault",
    "NotCompiledError",
    "Report",
    "ScheduleWarning",
    "TuneResult",
    "autopar",
    "explain",
    "export_schedules",
    "independent",
    "load_ipython_extension",
    "load_schedules",
    "tune",
    "unload_ipython_extension",
]

"""Runs ordinary Python and NumPy functions on every core, with CPython's answer."""

from autopar.base import overhead as _overhead

with _overhead.charged_in_bulk("starting"):
    from autopar.api.decorator import autopar
    from autopar.api.independent import independent
    from autopar.api.overload import overload
    from autopar.auto.notebook import load_ipython_extension, unload_ipython_extension
    from autopar.base.errors import ClusterError, CompilerFault, NotCompiledError, ScheduleWarning
    from autopar.reports.api import Report, explain
    from autopar.tuning.api import export_schedules, load_schedules, tune
    from autopar.tuning.result import TuneResult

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
    "overload",
    "tune",
    "unload_ipython_extension",
]

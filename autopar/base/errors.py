"""The exception and warning classes that autopar raises."""


class CompilerFault(UserWarning):
    """A fault in autopar. The code concerned runs in CPython instead, with the right answer."""


class NotCompiledError(RuntimeError):
    """With `strict=True`, a loop was left in CPython. The message says why."""


class ClusterError(RuntimeError):
    """With `target="cluster"`, the cluster cannot be reached or cannot be sent the work."""


class ScheduleWarning(UserWarning):
    """A tuned schedule is stale, damaged or not legal. The default is used instead."""


class NotAhead(Exception):
    """A step cannot run ahead of program order, so the function must execute it itself."""

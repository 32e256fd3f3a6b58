"""Autotuning API: `tune`, and the export and import of its results."""

from __future__ import annotations

import math
import numbers
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autopar.api.decorator import program_of
from autopar.base.options import default_threads
from autopar.jit import registry
from autopar.tuning.result import TuneResult

_SHARE_FOR_A_GENERATOR = 0.25  # of the budget


def tune(
    function: Callable[..., Any],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    budget: float = 30.0,
    seed: int = 0,
    quiet: bool = False,
) -> TuneResult:
    """Searches for faster schedules of a decorated function, on this machine and these inputs.

    The function is called once, on copies of the arguments. After that only its compiled code is
    run, in another process. A clear winner is stored, and later calls of this size use it.

    Args:
        budget: the seconds that all of this may take.
        seed: for the search's random choices.
        quiet: show neither the progress bar nor the summary.
    """
    program = program_of(function)
    _check(args, kwargs, budget, seed)
    if not program.enabled:
        return TuneResult(1.0, 0.0, (), (), (), ("AUTOPAR_DISABLE is set.",))

    from autopar.tuning.dry_run import call_on_copies
    from autopar.tuning.progress import Progress
    from autopar.tuning.recording import Recorder
    from autopar.tuning.session import Session

    progress = Progress(budget, quiet=quiet)
    session = Session(float(budget), int(seed), progress)
    recorder = Recorder(program.sites[0].rewritten.unit if program.sites else None)
    with recorder.recording():
        call_on_copies(function, args, kwargs or {}, _SHARE_FOR_A_GENERATOR * budget)
    try:
        with progress.shown():
            session.run(recorder.recordings)
    finally:
        result = session.result
        if not quiet:
            print(result, file=sys.stderr)
    return result


def export_schedules(path: str | os.PathLike[str]) -> int:
    """Writes every tuned schedule to one JSON file, and says how many there are."""
    from pathlib import Path

    from autopar.tuning_db import store

    return store.export(Path(path))


def load_schedules(path: str | os.PathLike[str], *, any_hardware: bool = False) -> int:
    """Has this process use the schedules in an exported file, and says how many there are.

    Those that were tuned on another kind of machine apply only with `any_hardware`.
    """
    from pathlib import Path

    from autopar.tuning_db import lookup, store

    entries = lookup.take_up(Path(path), any_hardware=any_hardware, threads=default_threads())
    store.loaded |= {entry.identity: entry for entry in entries}
    registry.forget_specialisations((entry.function for entry in entries), repr(entries))
    return len(entries)


def _check(args: object, kwargs: object, budget: Any, seed: object) -> None:
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, as in tune(f, (x,)), not {type(args).__name__}")
    if not isinstance(kwargs, Mapping | None):
        hint = "; the budget is given by keyword" * isinstance(kwargs, numbers.Real)
        raise TypeError(f"kwargs must be a dict, not {type(kwargs).__name__}{hint}")
    if isinstance(budget, bool) or not isinstance(budget, numbers.Real):
        raise TypeError(f"budget must be a number of seconds, not {budget!r}")
    if not 0 < float(budget) < math.inf:
        raise ValueError(f"budget must be a positive and finite number of seconds, not {budget!r}")
    if not isinstance(seed, numbers.Integral):
        raise TypeError(f"seed must be an integer, not {seed!r}")

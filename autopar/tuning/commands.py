"""The `autopar tune` and `autopar cache` commands, after their arguments have been parsed."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

from autopar.base.options import default_threads
from autopar.compiler import cache
from autopar.tuning.progress import Progress
from autopar.tuning.recording import Recorder
from autopar.tuning.session import Session
from autopar.tuning_db import lookup, store
from autopar.tuning_db.file_format import Entry


def tune_program(run: Callable[[], int], budget: float, seed: int) -> int:
    """Runs the program once, then tunes what it ran, even if it failed or was interrupted later."""
    recorder, process, stdout = Recorder(), os.getpid(), sys.stdout  # the program may redirect it

    def say(text: str) -> None:
        encoding = stdout.encoding or "ascii"
        if not stdout.closed:
            print(text.encode(encoding, "backslashreplace").decode(encoding), file=stdout)

    with recorder.recording():
        status = run()
    if os.getpid() != process:
        return status
    if not recorder.recordings:
        say("No compiled code ran, so there was nothing to tune. Without @autopar, use --run.")
        return status
    progress = Progress(budget, quiet=False)
    session = Session(budget, seed, progress)
    try:
        with progress.shown():
            session.run(recorder.recordings)
    finally:
        say(str(session.result))
    return status


def listing() -> str:
    entries, kernels = store.entries(), _kernel_files()
    size = sum(path.stat().st_size for path in kernels if path.exists())
    lines = [
        f"In {store.directory().parent}:",
        f"{_counted(len(kernels), 'compiled kernel')}, {size / 1e6:.1f} MB",
        _counted(len(entries), "tuned schedule"),
    ]
    for entry in entries:
        lines += ["", *_described(entry)]
    return "\n".join(lines)


def clear(*, kernels: bool, schedules: bool) -> str:
    """Removes cached kernels or schedules, and no file of any other kind. Gives a summary."""
    removed = []
    for name, paths, is_wanted in (
        ("compiled kernel", _kernel_files(), kernels),
        ("tuned schedule", store.files(), schedules),
    ):
        if is_wanted:
            for path in paths:
                path.unlink(missing_ok=True)
            removed.append(_counted(len(paths), name))
    return f"Removed {' and '.join(removed)}."


def export(path: Path) -> str:
    return f"Wrote {_counted(store.export(path), 'tuned schedule')} to {path}."


def load(path: Path, *, any_hardware: bool) -> str:
    entries = lookup.take_up(path, any_hardware=any_hardware, threads=default_threads())
    for entry in entries:
        store.save(entry)
    cpu = lookup.hardware(1).cpu
    foreign = sum(entry.hardware.cpu != cpu for entry in entries)
    message = f"Loaded {_counted(len(entries), 'tuned schedule')}."
    if foreign:
        message += f" {foreign} will only seed searches, being for another processor than {cpu}."
        message += " To use them all, add --any-hardware."
    return message


def _kernel_files() -> list[Path]:
    return sorted(cache.directory().glob("*.kernel"))


def _described(entry: Entry) -> list[str]:
    hardware = entry.hardware
    processors = " and ".join(filter(None, (hardware.cpu, hardware.gpu)))
    # Only what differs from the default is named.
    given = {**entry.options, "exact": entry.options.get("exact", False)}
    options = "".join(f", {name}={value}" for name, value in given.items() if value is not True)
    heading = (
        f"{entry.function} in {entry.file}: {entry.speedup:.2f}x at size class {entry.size_class}, "
        f"on {processors} with {_counted(hardware.threads, 'thread')}{options}"
    )
    lines = [heading]
    for loop in entry.loops:
        genes = ", ".join(f"{gene}={value}" for gene, value in loop.genes.items())
        lines.append(f"    {loop.position}, `{loop.text}`: {genes}")
    return lines


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"

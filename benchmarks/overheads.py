"""Measures what autopar costs apart from its kernels: import, calls, Ctrl-C, memory."""

import argparse
import contextlib
import json
import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness.machine import describe_machine, print_machine

PROBES = Path(__file__).parent / "probes"
TIERED_PROBES = {"nothing_compiles"}  # the others need a kernel at their first call
HEAVY_MODULES = {"numba", "cupy"}
UNITS = {"s": 1.0, "ms": 1e3, "µs": 1e6}
PROBE_LIMIT_SECONDS = 120
INTERRUPT_LIMIT_SECONDS = 10
COLD_FUNCTIONS = 200
COLD_FUNCTION = """
def f{0}(n):
    total = 0
    for k in range(n):
        total += k * {0}
    return total
"""
COLD_CALLS = """
import sys
for k in range(int(sys.argv[1])):
    globals()[f"f{k}"](10)
"""


def environment_for(cache, mode="wait"):
    environment = os.environ | {"AUTOPAR_CACHE_DIR": str(cache), "AUTOPAR_COMPILE": mode}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    return environment


@contextlib.contextmanager
def started(probe, cache, *arguments):
    environment = environment_for(cache, "background" if probe in TIERED_PROBES else "wait")
    command = [sys.executable, PROBES / f"{probe}.py", *arguments]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def answer(process, limit=PROBE_LIMIT_SECONDS):
    name = process.args[1].name
    try:
        output, _ = process.communicate(timeout=limit)
    except subprocess.TimeoutExpired:
        sys.exit(f"{name} gave no answer in {limit} s")
    if process.returncode:
        sys.exit(f"{name} failed with status {process.returncode}")
    return json.loads(output)


def ask(probe, cache, *arguments):
    with started(probe, cache, *arguments) as process:
        return answer(process)


def first_call(cache):
    """Seconds from process start to result, in the call alone, and since NumPy was imported."""
    start = time.monotonic()  # the one clock that two processes share
    reply = ask("first_call", cache)
    return reply["finished at"] - start, reply["seconds"], reply["since numpy"]


def interrupt_delay(cache):
    with started("long_kernel", cache) as process:
        process.stdout.readline()
        time.sleep(0.5)
        sent = time.monotonic()
        process.send_signal(signal.SIGINT)
        return answer(process, INTERRUPT_LIMIT_SECONDS)["stopped at"] - sent


def script_seconds(script, arguments, cache):
    """The least processor time of a script, under Python and under `autopar run`."""
    environment = environment_for(cache, "background")

    def once(*launcher):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *launcher, script, *arguments], env=environment, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return [min(once(*words) for _ in range(5)) for words in ((), ("-m", "autopar", "run"))]


def left_in_cpython(folder, rounds):
    """Seconds plain and with autopar, by title, for code that autopar can do nothing for."""
    replies = [ask("nothing_compiles", folder) for _ in range(rounds)]
    pairs = {
        kind: [min(reply[kind][side] for reply in replies) for side in (0, 1)]
        for kind in replies[0]
    }
    empty, cold = Path(folder, "empty.py"), Path(folder, "cold.py")
    empty.write_text("")
    functions = (COLD_FUNCTION.format(k) for k in range(COLD_FUNCTIONS))
    cold.write_text("".join(functions) + COLD_CALLS)
    return pairs | {
        "run: an empty script": script_seconds(empty, [], folder),
        f"run: {COLD_FUNCTIONS} functions, none called": script_seconds(cold, ["0"], folder),
        f"run: {COLD_FUNCTIONS} functions, each called once": script_seconds(
            cold, [str(COLD_FUNCTIONS)], folder
        ),
    }


def measure_once(cache):
    """Seconds by title and unit, starting from an empty cache."""
    cold, cached = first_call(cache), first_call(cache)
    warm = ask("warm_call", cache)
    return {
        ("import autopar, after NumPy", "ms"): ask("import_only", cache)["seconds"],
        ("empty cache: process start to result", "s"): cold[0],
        ("empty cache: the call alone", "s"): cold[1],
        ("disk cache: process start to result", "s"): cached[0],
        ("disk cache: the call alone", "s"): cached[1],
        ("disk cache: import autopar, and the call", "ms"): cached[2],
        ("whole warm call, 32 elements: plain Python", "µs"): warm["python"],
        ('whole warm call, 32 elements: parallel="never"', "µs"): warm["never"],
        ("whole warm call, 32 elements: defaults", "µs"): warm["defaults"],
        ("SIGINT to KeyboardInterrupt", "ms"): interrupt_delay(cache),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overheads", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="fresh processes for each figure")
    parser.add_argument("--json", type=Path, help="write every figure here")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    machine = describe_machine("numpy", "llvmlite")
    print_machine(machine)
    with tempfile.TemporaryDirectory(prefix="autopar-cache-") as folder:
        first_call(Path(folder, "unmeasured"))  # leaves the bytecode compiled, as pip does
        heavy = sorted(HEAVY_MODULES.intersection(ask("import_only", folder)["modules"]))
        rounds = [measure_once(Path(folder, str(number))) for number in range(options.rounds)]
        pairs = left_in_cpython(folder, options.rounds)
        peaks = [ask("peak_memory", folder, side)["bytes"] >> 20 for side in ("plain", "autopar")]

    print(f"{'':48}{'median':>10}{'worst':>10}")
    seconds = {}
    for title, unit in rounds[0]:
        seconds[title] = [figures[title, unit] for figures in rounds]
        values = [value * UNITS[unit] for value in seconds[title]]
        print(f"{title:48}{statistics.median(values):10.2f}{max(values):10.2f} {unit}")
    print(f"\n{'left in CPython, best µs':48}{'plain':>10}{'autopar':>10}{'ratio':>8}")
    for title, (plain, ours) in pairs.items():
        print(f"{title:48}{plain * 1e6:10.1f}{ours * 1e6:10.1f}{ours / plain:8.3f}")
    print(f"\nPeak memory, 1 GB updated in place: {peaks[0]} MB plain, {peaks[1]} MB with autopar.")
    print(f"import autopar loads {' and '.join(heavy) or 'neither Numba nor CuPy'}.")
    if options.json:
        figures = {"machine": machine, "seconds": seconds, "heavy modules": heavy}
        figures |= {"left in CPython": pairs, "peak MB": peaks}
        options.json.write_text(json.dumps(figures, indent=1) + "\n")
    return 1 if heavy else 0


if __name__ == "__main__":
    sys.exit(main())

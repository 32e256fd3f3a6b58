"""Black-Scholes and a 4000 x 4000 Jacobi against Numba, and the memory of pairwise distances."""

import argparse
import json
import sys
import tempfile

from benchmarks.array_kernels import KERNELS
from benchmarks.harness.array_table import figure, print_figures
from benchmarks.harness.contest import Contest, as_json, parse_options
from benchmarks.harness.machine import describe_machine, print_machine
from benchmarks.harness.worker import Failure, Worker

BY_NAME = {kernel.name: kernel for kernel in KERNELS}
OPTIONS_IN_BOOK = 3_000_000
JACOBI_SIDE, JACOBI_STEPS = 4000, 10  # a step is two sweeps
GROWTH = 10


def against_numba(name, size, options, *, same_bits=False):
    with Contest({"numba": None}, options) as contest:
        record = contest.measure(BY_NAME[name], {"full": size})["full"]
    timings = record["timings"]
    if timings["autopar"].missing:
        raise Failure(timings["autopar"].missing)
    note = ", ".join(
        f"{contender} {timing.missing or f'{timing.seconds * 1e3:.1f} ms'}"
        for contender, timing in timings.items()
    )
    if "numba" not in timings or timings["numba"].missing:
        print(f"{name} has no time in Numba: {note}")
        return record, []
    gain = timings["numba"].seconds / timings["autopar"].seconds
    entry = figure(f"{name} against parallel Numba", gain, note, least=2)
    if same_bits:
        same = timings["autopar"].same_bits and timings["numba"].same_bits
        entry["met"] &= same
        entry["note"] += "; the same bits" if same else "; THE BITS DIFFER"
    return record, [entry]


def black_scholes(options):
    return against_numba("black_scholes", (OPTIONS_IN_BOOK,), options)


def jacobi_2d(options):
    return against_numba("jacobi_2d", (JACOBI_SIDE, JACOBI_STEPS), options, same_bits=True)


def pairwise_distances(options):
    rows, *rest = BY_NAME["pairwise_distances"].full
    base, large = (footprint((n, *rest), options) for n in (rows, GROWTH * rows))
    figures = [
        figure(
            f"pairwise_distances{label}: peak / (in + out)",
            run["peak bytes"] / run["needed bytes"],
            f"{run['peak bytes'] / 1e6:.1f} MB over the {run['baseline bytes'] / 1e6:.0f} MB "
            f"of the idle process; {run['seconds'] * 1e3:.1f} ms",
            most=1.1,
        )
        for label, run in (("", base), (f" x {GROWTH}", large))
    ]
    # Resident memory moves by whole pages, so its growth has the same allowance as its peak.
    for title, key, most in (("time", "seconds", GROWTH), ("memory", "peak bytes", 1.1 * GROWTH)):
        title = f"pairwise_distances x {GROWTH}: growth of {title}"
        figures.append(figure(title, large[key] / base[key], most=most))
    return {"base": base, "large": large}, figures


def footprint(size, options):
    worker = Worker("benchmarks.harness.footprint:Footprint")
    with tempfile.TemporaryDirectory(prefix="autopar-cache-") as cache:
        try:
            worker.ask("use_cache", cache)
            arguments = "pairwise_distances", size, options.rounds
            return worker.ask("measure_rows", *arguments, limit=options.limit)
        finally:
            worker.close()


MEASUREMENTS = [black_scholes, jacobi_2d, pairwise_distances]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.array_extras", description=__doc__)
    options = parse_options(parser, {each.__name__: each for each in MEASUREMENTS})
    machine = describe_machine("numpy")
    print_machine(machine)
    records, summary, status = {}, [], 0
    for measurement in options.chosen:
        try:
            records[measurement.__name__], figures = measurement(options)
        except Failure as failure:
            print(f"{measurement.__name__} FAILED: {failure}")
            status = 1
        else:
            print_figures(figures)
            summary += figures
    if options.json:
        figures = {"machine": machine, "measurements": records, "summary": summary}
        options.json.write_text(json.dumps(figures, indent=1, default=as_json) + "\n")
    return status


if __name__ == "__main__":
    sys.exit(main())

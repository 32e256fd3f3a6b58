"""Times array kernels in NumPy, autopar, and ports by hand to Numba, DaCe and JAX.

Every peer is optional. Numba comes with the `bench` extra. DaCe needs older libraries than autopar
does, so it has an environment of its own, which JAX can share. On Debian:

    sudo apt-get install cmake g++ libopenblas-openmp-dev liblapacke-dev
    python3 -m venv build/peers-venv
    build/peers-venv/bin/pip install dace==1.0.2 'networkx==3.4.*' 'sympy<1.14' jax
    python -m benchmarks.arrays --peer-python build/peers-venv/bin/python

The first run builds the ports, which takes DaCe some minutes; later runs reuse the builds.
"""

import argparse
import json
import sys

from benchmarks.array_kernels import KERNELS
from benchmarks.harness import array_table
from benchmarks.harness.contest import PEERS, Contest, add_options, as_json
from benchmarks.harness.machine import describe_machine, print_machine
from benchmarks.harness.worker import Worker


def parse_options():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.arrays",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("-k", nargs="+", default=[""], metavar="TEXT", help="pick kernels by name")
    parser.add_argument(
        "--peers", nargs="+", choices=[*PEERS, "none"], default=list(PEERS), help="beside NumPy"
    )
    parser.add_argument("--peer-python", metavar="PYTHON", help="the interpreter for DaCe and JAX")
    add_options(parser)
    options = parser.parse_args()
    options.kernels = [k for k in KERNELS if any(text in k.name for text in options.k)]
    if not options.kernels:
        parser.error(f"-k matches none of {', '.join(kernel.name for kernel in KERNELS)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def measure_ceilings():
    worker = Worker("benchmarks.harness.ceilings:Ceilings")
    try:
        return worker.ask("measure")
    finally:
        worker.close()


def run_suite(contest, options):
    ceilings = measure_ceilings()
    machine = describe_machine("numpy") | contest.versions
    machine["memory"] = f"{ceilings['bytes a second'] / 1e9:.1f} GB/s"
    machine["float64 peak"] = f"{ceilings['flops a second'] / 1e9:.1f} Gflop/s"
    print_machine(machine)
    array_table.print_heading(list(contest.workers))
    records = {}
    for kernel in options.kernels:
        results = contest.measure(kernel, {"full": kernel.full, "small": kernel.small})
        array_table.add_figures(kernel, results, ceilings)
        array_table.print_row(kernel.name, results)
        records[kernel.name] = results

    summary = array_table.summarise(records)
    summary += array_table.summarise_peers(records, contest.versions)
    print()
    array_table.print_figures(summary)
    print(f"\n{array_table.LEGEND}")
    if options.json:
        figures = {"machine": machine, "ceilings": ceilings, "kernels": records, "summary": summary}
        options.json.write_text(json.dumps(figures, indent=1, default=as_json) + "\n")
    failed = [name for name, results in records.items() if not results["small"]["ratios"]]
    if failed:
        print(f"AUTOPAR FAILED, and the summary leaves out: {', '.join(failed)}")
        return 1
    print("Every time shown is of a result that agrees with NumPy's.")
    return 0


def main():
    options = parse_options()
    peers = {
        name: None if name == "numba" else options.peer_python
        for name in PEERS
        if name in options.peers
    }
    with Contest(peers, options) as contest:
        return run_suite(contest, options)


if __name__ == "__main__":
    sys.exit(main())

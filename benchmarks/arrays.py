"""Times array kernels in NumPy, autopar, and ports by hand to Numba, DaCe and JAX.

Every peer is optional. Numba and JAX come with the `bench` extra. DaCe needs older libraries than
autopar does, NumPy 1 among them, so it has an environment of its own. On Debian:

    sudo apt-get install cmake g++ libopenblas-openmp-dev liblapacke-dev
    python3 -m venv build/dace-venv
    build/dace-venv/bin/pip install dace==1.0.2 'networkx==3.4.*' 'sympy<1.14'
    python -m benchmarks.arrays --dace-python build/dace-venv/bin/python

The first run builds the ports, which takes DaCe some minutes; later runs reuse the builds.
"""

import argparse
import json
import sys

from benchmarks.array_kernels import KERNELS
from benchmarks.harness import array_table
from benchmarks.harness.contest import PEERS, Contest, as_json, parse_options
from benchmarks.harness.machine import describe_machine, print_machine
from benchmarks.harness.worker import Worker


def make_parser():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.arrays",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--peers", nargs="+", choices=[*PEERS, "none"], default=list(PEERS), help="beside NumPy"
    )
    parser.add_argument("--dace-python", metavar="PYTHON", help="the interpreter that has DaCe")
    return parser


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
    machine["exact"] = str(options.exact)
    print_machine(machine)
    array_table.print_heading(list(contest.workers))
    records = {}
    for kernel in options.chosen:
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
    options = parse_options(make_parser(), {kernel.name: kernel for kernel in KERNELS})
    peers = {
        name: options.dace_python if name == "dace" else None
        for name in PEERS
        if name in options.peers
    }
    with Contest(peers, options) as contest:
        return run_suite(contest, options)


if __name__ == "__main__":
    sys.exit(main())

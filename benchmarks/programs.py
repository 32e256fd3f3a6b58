"""Times whole programs from process start to exit: plain, and under `autopar run` cold and warm."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness.machine import describe_machine, print_machine
from benchmarks.overheads import environment_for

PROGRAMS = Path(__file__).parents[1] / "tests" / "corpus" / "programs"
LAUNCHERS = {"plain": (), "cold": ("-m", "autopar", "run"), "warm": ("-m", "autopar", "run")}


def one_round(program: Path) -> dict[str, float]:
    seconds, outputs = {}, set()
    with tempfile.TemporaryDirectory() as folder:
        environment = environment_for(Path(folder, "cache"), "background")
        environment |= {"PYTHONHASHSEED": "0", "MPLBACKEND": "Agg"}
        for kind, launcher in LAUNCHERS.items():
            start, command = time.perf_counter(), [sys.executable, *launcher, str(program)]
            outputs.add(subprocess.check_output(command, cwd=folder, env=environment))
            seconds[kind] = time.perf_counter() - start
    if len(outputs) > 1:
        sys.exit(f"{program.name} prints something else under autopar")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.programs", description=__doc__)
    parser.add_argument("programs", nargs="*", type=Path, help="by default, those of the corpus")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    print_machine(describe_machine("numpy", "llvmlite"))
    print(f"{'':32}{'plain, s':>9}{'cold':>9}{'warm':>9}")
    gains = []
    for program in options.programs or sorted(PROGRAMS.glob("*.py")):
        rounds = [one_round(program.resolve()) for _ in range(options.rounds)]
        plain, cold, warm = (min(each[kind] for each in rounds) for kind in LAUNCHERS)
        gains.append((plain / cold, plain / warm))
        print(f"{program.stem:32}{plain:9.2f}{plain / cold:8.2f}x{plain / warm:8.2f}x", flush=True)
    cold, warm = map(statistics.geometric_mean, zip(*gains, strict=True))
    print(f"{'geometric mean':41}{cold:8.2f}x{warm:8.2f}x")


if __name__ == "__main__":
    main()

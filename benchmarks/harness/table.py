"""Prints times and ratios, a row for each kernel as it finishes."""

import statistics
from dataclasses import dataclass

NAME_WIDTH = 24
COLUMN_WIDTH = 12


@dataclass(frozen=True)
class Ratio:
    """How many times faster one contender is than another."""

    title: str
    of: str
    over: str

    def value(self, results):
        return results[self.over].seconds / results[self.of].seconds


def print_heading(contenders, ratios):
    _print_line("ms, best of the rounds", [*contenders, *(ratio.title for ratio in ratios)])


def print_row(kernel, results, ratios, columns=0):
    times = [f"{'~' * result.scaled}{result.seconds * 1e3:.1f}" for result in results.values()]
    times += ["-"] * (columns - len(times))
    gains = [f"{ratio.value(results):.2f}x" for ratio in ratios]
    _print_line(kernel.name + " *" * kernel.compute_bound, times + gains)
    for name, result in results.items():
        for error in result.errors:
            print(f"  WRONG: {name} {error}", flush=True)


def summarise(rows, ratios):
    """The geometric mean and the least of each ratio, over pairs of a kernel and its results."""
    groups = {
        "": [results for _, results in rows],
        " of *": [results for kernel, results in rows if kernel.compute_bound],
    }
    return {
        title + suffix: {
            ratio.title: statistic([ratio.value(results) for results in group]) for ratio in ratios
        }
        for suffix, group in groups.items()
        for title, statistic in (("geometric mean", statistics.geometric_mean), ("least", min))
        if group
    }


def print_summary(summary, contenders):
    print()
    for title, values in summary.items():
        _print_line(title, [""] * len(contenders) + [f"{value:.2f}x" for value in values.values()])
    print("\n* compute-bound")
    print("~ timed on a smaller input and scaled by the known work")


def _print_line(name, cells):
    print(name.ljust(NAME_WIDTH) + "".join(cell.rjust(COLUMN_WIDTH) for cell in cells), flush=True)

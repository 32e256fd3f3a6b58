"""Draws the README's chart from the geometric means in docs/benchmarks.md."""

import math
import statistics
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
PAGE = DOCS / "chart.svg"

# For each table: its heading there, its suite, its title here, its base, and a label for each peer.
PANELS = [
    (
        "Array kernels",
        "arrays",
        "32 NumPy kernels, against NumPy",
        "NumPy",
        {"DaCe": "DaCe, by hand", "JAX": "JAX, by hand", "Numba": "Numba, by hand"},
    ),
    (
        "Loop kernels",
        "loops",
        "19 Python loops, against CPython",
        "Python",
        {"Numba": "Numba, unchanged", "Numba by hand": "Numba, by hand"},
    ),
]
WIDTH, LABELS, LONGEST, ROW = 380, 148, 170, 24


def columns_under(heading):
    text = (DOCS / "benchmarks.md").read_text("utf-8").partition(f"## {heading}\n")[2]
    table = text[text.index("| Kernel") : text.index("| Geometric mean")].splitlines()
    names, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in table)
    return dict(zip(names, zip(*rows, strict=True), strict=True))


def mean_gain(base, times):
    pairs = ((a.replace(",", ""), b.replace(",", "")) for a, b in zip(base, times, strict=True))
    return statistics.geometric_mean(float(a) / float(b) for a, b in pairs)


def default_times(suite, kernels):
    """The times with CPython's bits, which have a table of their own."""
    columns = columns_under("The cost of the same bits")
    keys = zip(columns["Suite"], columns["Kernel"], strict=True)
    times = dict(zip(keys, columns["Default"], strict=True))
    return [times[suite, kernel.removesuffix(r" \*")] for kernel in kernels]


def mean_gains(heading, suite, base, peers):
    columns = columns_under(heading)
    times = {label: columns[name] for name, label in peers.items()}
    times["autopar, exact=False"] = columns["autopar"]
    times["autopar, default"] = default_times(suite, columns["Kernel"])
    return {label: mean_gain(columns[base], column) for label, column in times.items()}


def panel(left, heading, suite, title, base, peers):
    gains = mean_gains(heading, suite, base, peers)
    yield f'<text x="{left + 12}" y="24" font-weight="600">{title}</text>'
    for row, (label, gain) in enumerate(sorted(gains.items(), key=lambda pair: -pair[1])):
        y, length = 38 + row * ROW, LONGEST * gain / max(gains.values())
        fill = "#0072b2" if label.startswith("autopar") else "#9aa4af"
        figure = f"{gain:.1f}" if gain < 100 else f"{round(gain, 1 - int(math.log10(gain))):.0f}"
        yield f'<text x="{left + 12}" y="{y + 13}">{label}</text>'
        yield f'<rect x="{left + LABELS}" y="{y}" width="{length:.0f}" height="17" fill="{fill}"/>'
        yield f'<text x="{left + LABELS + length + 6:.0f}" y="{y + 13}">{figure}x</text>'


def page():
    size = f'width="{WIDTH * len(PANELS)}" height="164"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif"',
            '     font-size="12" fill="#1b1f24">',
            f'<rect {size} rx="6" fill="#fff"/>',
            *(line for k, parts in enumerate(PANELS) for line in panel(k * WIDTH, *parts)),
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

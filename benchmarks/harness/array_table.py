"""Ratios, rows and the summary of the array suite."""

import math
import statistics

REGION_ALLOWANCE_SECONDS = 5e-6
NAME_WIDTH = 21
COLUMN_WIDTH = 9
LEGEND = """\
Times are in ms, the best of the rounds. The peer is the fastest other contender, NumPy included.
cold s: autopar's first call at the full size, in a fresh process with an empty cache.
roof: autopar's share of the measured memory bandwidth (mem) or arithmetic peak (fp), whichever is
larger, counting one pass over the arguments and results, and an exponential as one operation.
small: a hundredth of the work; its ratios allow autopar 5 µs for each region."""


def ratios(result, allowance=0.0):
    """How many times faster autopar is than NumPy and than the fastest peer; None if it failed."""
    others = {name: timing.seconds for name, timing in result["timings"].items()}
    seconds = others.pop("autopar")
    if math.isinf(seconds):
        return None
    peer = min(others, key=others.get)
    # The allowance lengthens the other side, so that a very short call never counts as free.
    slack = allowance * len(result["regions"])
    return {
        "numpy": (others["numpy"] + slack) / seconds,
        "peer": (others[peer] + slack) / seconds,
        "fastest peer": peer,
    }


def add_figures(kernel, results, ceilings):
    full, small = results["full"], results["small"]
    full["ratios"] = ratios(full)
    small["ratios"] = ratios(small, REGION_ALLOWANCE_SECONDS)
    seconds = full["timings"]["autopar"].seconds
    peak = ceilings["flops a second"] * (2 if full["single"] else 1)
    full["shares"] = {
        "mem": full["bytes"] / seconds / ceilings["bytes a second"],
        "fp": kernel.flops(*kernel.full) / seconds / peak,
    }


def print_heading(contenders):
    gains = ["vs numpy", "vs peer"]
    full = [*contenders, *gains, "peer", "cold s", "roof"]
    print(" " * NAME_WIDTH + " full size".ljust(COLUMN_WIDTH * len(full)) + " | small")
    _print_line("ms", full, ["numpy", "autopar", *gains])


def print_row(name, results):
    full, small = results["full"], results["small"]
    cold = full["timings"]["autopar"].first_call_seconds
    roof = max(full["shares"], key=full["shares"].get)
    cells = [_milliseconds(timing, 1) for timing in full["timings"].values()] + _gains(full)
    if full["ratios"]:
        cells += [full["ratios"]["fastest peer"], f"{cold:.2f}"]
        cells.append(f"{full['shares'][roof]:.0%} {roof:3}")
    else:
        cells += ["-"] * 3
    times = [_milliseconds(small["timings"][each], 3) for each in ("numpy", "autopar")]
    _print_line(name, cells, times + _gains(small))
    for contender, timing in small["timings"].items():
        if timing.missing:
            where = "" if full["timings"][contender].missing else " at the small size"
            print(f"  {contender} is missing{where}: {timing.missing}", flush=True)


def summarise(records):
    """The figures that autopar is judged by, over the kernels that it ran at both sizes."""
    records = {name: r for name, r in records.items() if r["small"]["ratios"]}
    if not records:
        return []

    def column(size, against):
        return {name: r[size]["ratios"][against] for name, r in records.items()}

    def mean(values):
        return statistics.geometric_mean(values.values()), ""

    def extreme(choose, values):
        name = choose(values, key=values.get)
        return values[name], name

    cold = {name: r["full"]["timings"]["autopar"].first_call_seconds for name, r in records.items()}
    return [
        figure("geometric mean against NumPy", *mean(column("full", "numpy")), least=6),
        figure("geometric mean against the fastest peer", *mean(column("full", "peer")), least=1.5),
        figure("least against NumPy", *extreme(min, column("full", "numpy")), least=0.95),
        figure("small: least against NumPy", *extreme(min, column("small", "numpy")), least=0.95),
        figure("small: geometric mean against NumPy", *mean(column("small", "numpy"))),
        figure("small: geometric mean against the fastest peer", *mean(column("small", "peer"))),
        figure("cold first call, median", statistics.median(cold.values()), most=3, unit=" s"),
        figure("cold first call, longest", *extreme(max, cold), most=10, unit=" s"),
    ]


def summarise_peers(records, peers):
    """Each peer against NumPy, which shows whether its ports are worth beating."""
    figures = []
    rows = [record["full"]["timings"] for record in records.values()]
    for peer in peers:
        gains = [row["numpy"].seconds / row[peer].seconds for row in rows if not row[peer].missing]
        if gains:
            mean, note = statistics.geometric_mean(gains), f"{len(gains)} of {len(rows)} kernels"
            figures.append(figure(f"{peer}: geometric mean against NumPy", mean, note))
    return figures


def figure(title, value, note="", *, least=None, most=None, unit="x"):
    entry = {"title": title, "value": value, "unit": unit, "note": note, "goal": "", "met": None}
    if least is not None:
        entry |= {"goal": f"at least {least:g}{unit}", "met": value >= least}
    if most is not None:
        entry |= {"goal": f"at most {most:g}{unit}", "met": value <= most}
    return entry


def print_figures(figures):
    for entry in figures:
        verdict = {None: "", True: "met", False: "MISSED"}[entry["met"]]
        value = f"{entry['value']:.2f}{entry['unit']}"
        line = f"{entry['title']:48}{value:>9}  {entry['goal']:16}{verdict:8}{entry['note']}"
        print(line.rstrip(), flush=True)


def _milliseconds(timing, digits):
    return "-" if timing.missing else f"{timing.seconds * 1e3:.{digits}f}"


def _gains(result):
    gains = result["ratios"]
    return [f"{gains[against]:.2f}x" if gains else "-" for against in ("numpy", "peer")]


def _print_line(name, full, small):
    halves = ("".join(cell.rjust(COLUMN_WIDTH) for cell in cells) for cells in (full, small))
    print(name.ljust(NAME_WIDTH) + " |".join(halves), flush=True)

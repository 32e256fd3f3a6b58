"""Programs for the passes that reorder loops: time steps, tables, products and recurrences.

They call no elementary function, so but for the odd sum every bit must be CPython's.
"""

import math
import textwrap
from dataclasses import dataclass

import numpy as np

from tests.support.generated.programs import Program, expanded


def _words(text):
    return tuple(word.strip() for word in text.split(";"))


@dataclass(frozen=True)
class Grids:
    """`u`, `v` and `g` have one shape, `rows` has an index for each row, and `k` is a small int."""

    dimensions: int
    dtype: str
    layout: str
    sharing: str  # how v lies relative to u

    def make(self, n, width, steps):
        rng = np.random.default_rng([n, width, steps])
        shape = ((n * max(width // 4, 1),), (n, width), (n, max(width // 5, 3), 5))
        shape = shape[self.dimensions - 1]
        u, v, g = (self._grid(rng, shape) for _ in range(3))
        if self.sharing != "apart":
            base = self._grid(rng, (shape[0] + 1, *shape[1:]))
            u = base[1:]
            v = {"same": u, "behind": base[:-1], "mirrored": u[::-1]}[self.sharing]
        return u, v, g, rng.integers(0, max(len(u), 1), len(u)), steps, int(rng.integers(1, 4))

    def _grid(self, rng, shape):
        if self.layout == "strided":
            return self._numbers(rng, (2 * shape[0], *shape[1:]))[::2]
        return self._numbers(rng, shape).copy(self.layout)

    def _numbers(self, rng, shape):
        return (8 * rng.random(shape) - 4).astype(self.dtype)


# `@` stands for the other axes of an element, and `~` for the other axes of a slice.
_RULES = {
    "grid": _words("u; u; v"),
    "source": _words("u; u; v; v; g"),
    "sign": _words("+; -"),
    "by": _words("=; =; +=; -="),
    "steps": _words("steps; steps; steps; 1, steps; 2, steps + k; steps, 0, -1; 0, steps, 2"),
    "near": _words("1:-1; :-2; 2:"),
    "far": _words("2:-1; :-3; 1:-2; 3:"),
    "at": _words("i; i - 1; i + 1"),
    "wide": _words("i; i - 1; i + 1; i - 2; i + 1; i - 2; <odd>"),
    "odd": _words("i + 2; i - k; n - 1 - i; 0; rows[i]; i // 2"),
    "row": _words("0; -1; 1; -2; n // 2; k; n - 3; t; t % n"),
    "extra": _words("0; 0; 1; t; k; bias; (t % 3)"),
    "mean": (
        "(<source>[<near>~] <sign> <source>[<near>~]) <halved>",
        "(<source1>[:-2~] + <source1>[2:~] - <source>[1:-1~]) <halved> + <extra>",
        "np.maximum(<source>[<near>~], <source>[<near>~]) <halved>",
    ),
    "slices": (
        *("<grid>[1:-1~] <by> <mean>",) * 3,
        "v[1:-1~] = (u[:-2~] + u[2:~]) <halved>\nu[1:-1~] = (v[<near>~] - v[2:~]) <halved>",
        "<grid>[<far>~] <by> (<source>[<far>~] <sign> <source>[<far>~]) <halved>",
        "<grid1>[1:] <by> <source>[:-1] <halved>",
        "<grid1>[:-1] <by> (<source>[1:] - <grid1>[:-1]) <halved>",
        "<grid1>[:] = (<grid1> <sign> <source>) <halved>",
        "<grid1> = (<grid1> <sign> <source>) <halved>",
        "old = <grid1>.copy()\n<grid1>[1:-1~] = (old[:-2~] + old[2:~]) <halved>",
        "old = <grid1>.copy()\n<grid1>[1:-1~] = old[<near>~] <halved>\n<grid>[1:] -= old[:-1]",
        "flux = <source>[1:] - <source>[:-1]\n<grid>[1:-1] <by> (flux[1:] - flux[:-1]) <halved>",
        "d = (u[2:] - v[:-2]) <halved>\nu[1:-1] -= d\nv[<near>] += d",
        "new = np.<fresh>(u)\nnew[1:-1~] = <mean>\nu = new",
        "new = u.copy()\nnew[1:-1~] = <mean>\nv, u = u, new",
        "<grid1>[<grid1> > 1] = <extra>",
        "mask = <source> < 0\n<grid1>[mask] = (<grid1>[mask] + <source>[mask]) <halved>",
    ),
    "fresh": _words("zeros_like; ones_like; copy"),
    "element": (
        "<grid>[i@] <by> (<source>[<at>@] <sign> <source>[<at>@]) <halved> + <extra>",
        "<grid>[<at>@] <by> (<source>[<wide>@] <sign> <source>[<wide>@]) <halved>",
        "<grid1>[i@] = (<grid1>[i - 1@] + <grid1>[i + 1@] + <grid1>[i<beside>]) <halved> <halved>",
        "<grid1>[i@] = min(<grid1>[i - 1@], <grid1>[i<beside>]) + g[i@]",
        "if <source>[<at>@] > 0:\n    <grid>[<at>@] = <source>[<at>@] <halved>",
        "last = <source>[<at>@] <halved>\n<grid>[i@] = last + bias",
        "last = <source>[<at>@]\nu[i@] = (last + v[<at>@]) <halved>\nv[i@] = last",
    ),
    "range": _words("2, n - 1; 2, n - 1; 2, n - 2; 2, n // 2; max(t, 2), n - 1; 2, min(t, n - 1)"),
    "scalars": (
        *("for i in range(<range>):\n    <nest>",) * 7,
        "for i in range(n - 2, 1, -1):\n    <nest>",
        "for i in range(2, n - 1, 2):\n    <nest>",
    ),
    "detail": (
        "<grid>[<row>] = <extra>",
        "<grid1>[0] = <grid1>[1]\n<grid1>[-1] = <grid1>[-2]",
        "<grid>[<row><corner>] += <extra>",
        "<grid>[<row>] = <source>[<row>]",
        "trace[t] = <source>[<row><corner>]",
        *("<side>",) * 2,
        *("u, v = v, u",) * 3,
        "u, v, w = v, w, u",
        "u = v",
        "if t % 7 == 5:\n    <grid> = np.zeros(u.shape, u.dtype)",
        "if t % 2:\n    u, v = v, u",
        "bias = (bias + 1) % 3",
        "bias = last <halved>",
        "bias = <source>[<row><corner>] <halved>",
        "if t % 3 == 0:\n    bias = <source>[<row><corner>] <halved>",
        "count = count * 3 + t",
        "count += 12 // (t - 7 * k)",
        "if t == 9 * k:\n    break",
    ),
    "sweep": (*("<slices>",) * 5, *("<scalars>",) * 4, "if t % 3 != 1:\n    <slices>"),
    "step": (
        "<sweep>",
        *("<sweep>\n<detail>",) * 2,
        "<detail>\n<sweep>",
        "<sweep>\n<sweep>",
        "<sweep>\n<detail>\n<sweep>",
        "<sweep>\n<sweep>\n<detail>\n<detail>",
    ),
    "chain": (
        "for i in range(1, n):\n    <grid1>[i<corner>] = abs(<grid1>[i - 1<corner>]) % 3 + 1",
        "for i in range(n):\n    count = (count * count + i) % 1009",
        "for i in range(n):\n    last = (last * last + g[i<corner>]) % 5",
        "for i in range(steps):\n    w[0<corner>] = (w[0<corner>] * 3 + 1) % 7",
    ),
    "part": (
        *("for t in range(<steps>):\n    <step>",) * 12,
        "for _ in range(2):\n    for t in range(<steps>):\n        <step>\n    <grid>[0] = 1",
        "<chain>\n<chain>\n<chain>",
        "<whole>",
    ),
    "whole": (
        "for i in range(1, n):\n    <grid1>[i] = (<grid1>[i - 1] <sign> <source>[i]) <halved>",
        "for i in range(n):\n    <grid1>[rows[i]] = np.maximum(<grid1>[rows[i]], g[i])",
    ),
}
_BY_DIMENSIONS = {
    1: {
        "nest": ("<element>",),
        "beside": (" - 2", ""),
        "corner": ("",),
        "side": ("<grid>[0] = 0",),
    },
    2: {
        "nest": ("for j in range(1, u.shape[1] - 1):\n    <element>",),
        "beside": (", j - 1", ", j + 1", " - 1, j + 1", " + 1, j - 1"),
        "corner": (", 0", ", -1"),
        "side": ("<grid1>[:, 0] = <grid1>[:, 1]", "<grid>[1:, -1] = <extra>"),
        "whole": (
            *_RULES["whole"],
            "for i in range(1, n):\n    for j in range(1, u.shape[1]):\n"
            "        u[i, j] = max(u[i - 1, j], u[i, j - 1], u[i - 1, j - 1] + <source>[i, j])",
            "for j in range(u.shape[1]):\n    for i in range(1, n):\n"
            "        u[i, j] = u[i - 1, j] <halved> + <source>[i, j]",
            "for p in range(min(u.shape)):\n    u[:] = np.minimum(u, u[:, p, None] + v[p, :])",
            "for i in range(n):\n    for p in range(min(u.shape)):\n"
            "        for j in range(u.shape[1]):\n"
            "            w[i, j] = max(w[i, j], <source>[i, p] * <source>[p, j])",
        ),
    },
    3: {
        "nest": (
            "for j in range(1, u.shape[1] - 1):\n    for m in range(u.shape[2]):\n"
            "        <element>",
        ),
        "beside": (", j - 1, m", ", j + 1, m", ", j, m - 1"),
        "corner": (", 0, 0", ", -1, 2"),
        "side": ("<grid1>[:, 0] = <grid1>[:, 1]", "<grid>[:, :, -1] = <extra>"),
    },
}
_OTHER_AXES = {1: ("", ("",)), 2: (", j", ("", ", 1:-1")), 3: (", j, m", ("", ", 1:-1, 1:-1"))}
_OPENING = """\
n, w, trace = len(u), g.copy(), np.zeros(steps + 4, u.dtype)
bias, last, count = u.dtype.type(1), u.dtype.type(0), 1"""


def write_grid_program(random):
    arguments = Grids(
        random.choice((1, 2, 2, 3)),
        random.choice(("float64", "float64", "float32", "int64")),
        random.choice(("C",) * 6 + ("F", "strided")),
        random.choice(("apart",) * 12 + ("same", "behind", "mirrored")),
    )
    halved = ("// 2",) if arguments.dtype == "int64" else ("* 0.5", "* 0.3", "/ 3")
    rules = _RULES | _BY_DIMENSIONS[arguments.dimensions] | {"halved": halved}
    of_element, of_slices = _OTHER_AXES[arguments.dimensions]
    parts = "\n".join(["<part>"] * random.choice((1, 1, 1, 1, 2)))
    # No rule leads back to itself, so the depth needs no limit.
    body = expanded(parts, rules, random, -math.inf)
    body = body.replace("@", of_element).replace("~", random.choice(of_slices))
    returned = [name for name in ("u", "v", "w", "trace", "count") if random.randrange(4)]
    text = textwrap.indent(f"{_OPENING}\n{body}\nreturn [{', '.join(returned)}]", "    ")
    return Program(f"import numpy as np\n\ndef f(u, v, g, rows, steps, k):\n{text}\n", arguments)

"""Writes a random loop over shared containers and arrays that touches only its owner's keys.

So two owners may run it at once, and leave what they would leave one after the other.
"""

import textwrap
from collections import Counter, defaultdict, deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from tests.support.generated.grammar import words
from tests.support.generated.programs import Program, expanded

KEYS = 8  # for each owner
_NAMES = "table, counts, groups, members, xs, rows, points, totals, log, queue, bins, grid"
_RULES = {
    "key": words("2 * (i % 8) + who; 2 * keys[i] + who; who; 2 * (s % 8) + who"),
    "value": words("1; i % 7; keys[i]; s % 5; xs[<key>] % 3; table.get(<key>, 2) % 4"),
    "test": words("i % 3 == 0; <value> > 2; <key> in members; <key> not in table; i > n // 2"),
    "simple": (
        *words("table[<key1>] = table.get(<key1>, 0) + <value>; s += table.pop(<key>, 1)"),
        *words("counts[<key>] += <value>; groups[<key>].append(<value>); members.add(<key>)"),
        *words("members.discard(<key>); xs[<key>] += <value>; xs[<key>] = <value>"),
        *words("rows[<key>][i % 3] += <value>; rows[i % 3][who] += 1; points[<key>].x += <value>"),
        *words("log.append(2 * i + who); queue.append(2 * i + who); s = (s * 31 + i) % 1009"),
        *words("bins[<key>] += <value>; grid[<key>, i % 3] += 0.5; grid[who] += <value>"),
        *words("bins[<key1>] = max(bins[<key1>], <value>); grid[<key>, :2] = i"),
        "if who:\n    totals.second += <value>\nelse:\n    totals.first += <value>",
    ),
    "step": (*("<simple>",) * 3, "if <test>:\n    <simple>", "for _ in range(2):\n    <simple>"),
    "steps": ("<step>", "<step>\n<step>", "<step>\n<step>\n<step>"),
}


@dataclass
class _Point:
    x: int


class _SharedArguments:
    def make(self, n):
        """What both owners share, and then their keys."""
        size = 2 * KEYS
        return (
            *({0: 1, 1: 1}, Counter({0: 1}), defaultdict(list, {0: [1], 1: [1]}), {0, 1}),
            *([0] * size, [[0] * 3 for _ in range(size)], [_Point(0) for _ in range(size)]),
            *(SimpleNamespace(first=0, second=0), [0], deque([0])),
            *(np.zeros(size, np.int64), np.zeros((size, 3))),
            np.random.default_rng(n).integers(KEYS, size=n).tolist(),
        )


def by_owner(shared):
    """The same, however the two owners' insertions were interleaved."""
    table, counts, groups, members, xs, rows, points, totals, log, queue, bins, grid, _ = shared
    keyed = [list(each.items()) for each in (table, counts, groups)]
    return (
        [sorted(items, key=lambda item: item[0] % 2) for items in keyed],
        [sorted(entries, key=lambda entry: entry % 2) for entries in (log, queue)],
        (members, xs, rows, points, totals, bins.tolist(), grid.tolist()),
    )


def write_keyed_program(random):
    loop = expanded("for i in range(n):\n    <steps>", _RULES, random, depth=2)
    body = textwrap.indent(f"n, s = len(keys), 0\n{loop}\nreturn s", "    ")
    return Program(f"def f({_NAMES}, keys, who):\n{body}\n", _SharedArguments())

"""Writes a random loop over lists, dicts, sets, deques and objects, made outside it or inside."""

import re
import textwrap
from dataclasses import dataclass

from tests.support.generated.arguments import Arguments
from tests.support.generated.grammar import words
from tests.support.generated.programs import Program, expanded

_PRELUDE = """import bisect
import heapq
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

@dataclass
class Point:
    x: int
    y: float

    def move(self, step):
        self.x += step
        return self.x
"""

# How each variable begins. `numbers` is a list of ints.
_STARTS = {
    "xs": words("numbers[:]; numbers[:]; numbers; [1] * n; list(range(n))"),
    "ys": words("[]; [0]; [0.5] * n; numbers[::-1]; numbers"),
    "rows": words(
        "[[j + e for j in range(3)] for e in numbers]; [[0] * 3 for _ in range(n)]; "
        "[[1, 2, 3]] * n; [[e] * (1 + e % 3) for e in numbers]"
    ),
    "kept": words("[]; []; [[7, 8, 9]]"),
    "pairs": words("[]; [(e, e / 2) for e in numbers]"),
    "table": words("{}; {1: 2, 3: 4}; Counter(); defaultdict(int); {e: 0 for e in numbers}"),
    "groups": words("defaultdict(list); {e: [] for e in range(-9, 12)}"),
    "members": words("set(); {1, 2}; set(numbers)"),
    "queue": words("deque(); deque([1, 2]); deque(maxlen=3)"),
    "path": words("(); (1, 2); tuple(numbers)"),
    "routes": words("{}; {(1,): 2, (1, 1): 3}; {(0, 1): 4}; Counter()"),
    "heap": words("[]; sorted(numbers)"),
    "point": words("Point(0, 0.5)"),
    "points": words("[Point(e, 1.0) for e in numbers]; [Point(0, 0.0)] * n"),
    "text": words("''; 'abc'"),
}

_RULES = {
    "small": words("1; 2; 3; 0; -1; 5"),
    "list": words("xs; xs; ys"),
    "index": (*("i",) * 7, *words("i - 1; 0; -1; (i + k) % n; numbers[i]; i // 2")),
    "key": words("numbers[i]; numbers[i]; i % 5; i; <small>; xs[i] % 4"),
    "value": (
        *("i", "numbers[i]", "xs[<index>]", "xs[i]", "<small>", "s % 7") * 2,
        *words("len(<list>); rows[<index>][<column>]; len(rows[i]); table.get(<key>, 0)"),
        *words("len(table); len(members); len(queue); point.x; points[<index>].x; len(text)"),
        *words("sum(<list>[i : i + 3]); sum(rows[<index>]); max(rows[i]); xs.count(<small>)"),
        *words("len(<set> | <set>); len(<set> - <set>); sum(<tuple>); routes.get(<tuple>, 0)"),
        *words("<value> + <value>; <value> - <value>; point.move(1); bisect.bisect(heap, i)"),
    ),
    "tuple": (
        *words("tuple(xs[: i % 3]); tuple(rows[i]); tuple(e % 2 for e in <list>[i : i + 3])"),
        *words("path; path[1:]; path[::-1][:3]; tuple(sorted(members)); <tuple> + (i % 2,)"),
    ),
    "set": words("members; {i % 4, 1}; set(xs[i : i + 3]); (members & <set>); ({1, 2} ^ <set>)"),
    "column": words("0; 0; -1; i % 3; 1"),
    "test": (
        *words("i % 3 == 0; <value> > <small>; <value> < <value>; <key> in table; i > n // 2"),
        *words("<tuple> < <tuple>; <tuple> == path; <tuple> in routes; <set> <= <set>"),
        *words("<key> not in members; <value> in xs[:4]; rows[i] == rows[0]; xs[:2] < ys[:2]"),
    ),
    "simple": (
        *("s += <value>", "xs[<index>] = <value>", "xs[i] += <value>", "ys.append(<value>)") * 2,
        *words("xs[i], xs[0] = xs[0], xs[i]; ys.extend(xs[i : i + 2]); ys += [i, <value>]"),
        *words("ys.insert(<small>, <value>); xs, ys = ys + xs, xs[:3]; xs[i : i + 2] = [i, k]"),
        *words("rows[<index>][<column>] = <value>; rows[i][<column>] += <value>"),
        *words("rows[<index>].append(<value>); rows.append([i, <value>, 2]); rows[i].reverse()"),
        *words("rows[i], rows[0] = rows[0], rows[i]; rows[i] = rows[i - 1]; rows[i].sort()"),
        *words("rows[i] = rows[<index>][:]; rows[i] = [e + 1 for e in rows[<index>]]"),
        *words("kept.append(rows[<index>]); kept.extend(rows[i : i + 2]); kept += [[i], rows[i]]"),
        *words("kept.extend([[i, e, 1] for e in range(i % 3)]); kept = sorted(rows, key=sum)[:2]"),
        *words("pairs.append((<value>, i / 2)); table[<key>] = <value>; table[<key>] += 1"),
        *words("table[<key1>] = table.get(<key1>, 0) + <value>; s += table.pop(<key>, 1)"),
        *words("s += table.setdefault(<key>, i); groups[<key>].append(<value>)"),
        *words("path = <tuple>; routes[<tuple>] = <value>; s += routes.pop(<tuple>, 1)"),
        *words("routes[<tuple1>] = routes.get(<tuple1>, 0) + 1; ys += sorted(<set> & <set>)"),
        *words("members.add(<key>); members.discard(<key>); queue.append(<value>)"),
        *words("queue.appendleft(i); heapq.heappush(heap, <value>); bisect.insort(heap, i % 9)"),
        *words("point.x += <value>; point.y *= 0.5; points[<index>].x += <value>"),
        *words("points[i].move(<value>); points.append(Point(i, 0.5)); points[i] = points[0]"),
        *words("text += 'ab'[i % 2]; text = text[1:] + str(<value>); xs.sort(); ys.clear()"),
    ),
    "step": (
        *("<simple>",) * 16,
        *("if <test>:\n    <step>", "if <test>:\n    <simple>\nelse:\n    <simple>") * 2,
        "if ys:\n    s += ys.pop()",
        "own = {i % 4}\nown |= <set>\nown ^= <set>\nown -= <set>\nys += sorted(own)",
        "if len(ys) > 2:\n    del ys[<small>]",
        "if queue:\n    s += queue.popleft()",
        "if heap:\n    s += heapq.heappop(heap)",
        "if <key1> in table:\n    del table[<key1>]",
        "row = rows[<index>]\n<simple>\nrow[<column>] += 1",
        "row = [i, <value>, 0]\nrows.append(row)\n<simple>\nrow[0] = -1",
        "batch = [[i, 1, 2]]\nbatch.append([<value>])\nkept += batch\n<simple>\nbatch[0][0] -= 1",
        "kept.append(rows[i])\n<simple>\nkept[-1][<column>] += 1\nrows[0] = kept[0]",
        "other = points[<index>]\n<simple>\nother.x -= 1",
        "other = <list>\n<simple>\nother.append(i)",
        "for e in rows[<index>][:3]:\n    s += e\n    <simple>",
        "for e, g in pairs[-2:]:\n    s += e",
        "if i % 9 == 0:\n    for e, g in table.items():\n        s += e * g",
        "for e in groups[<key>][:2]:\n    s += e",
        "if <test> and i > 20:\n    break",
        "if <test> and i > 20:\n    raise ValueError(i)",
        "if <test> and i < 9:\n    print(<list>[:2], <value>)",
    ),
    "steps": ("<step>", "<step>\n<step>", "<step>\n<step>", "<step>\n<step>\n<step>"),
    "loop": (
        *("for i in range(n):\n    <steps>",) * 5,
        "for _ in range(2):\n    for i in range(n - 1, -1, -1):\n        <steps>",
        "for i, e in enumerate(numbers[:]):\n    s += e\n    <steps>",
        "i = 0\nwhile i < n:\n    <steps>\n    i += 2",
        "try:\n    for i in range(n):\n        <steps>\n"
        "except (LookupError, ValueError):\n    s = -s",
    ),
}


@dataclass(frozen=True)
class _ListArguments:
    arrays: Arguments

    def make(self, n, width):
        a, *_, k, _ = self.arrays.make(n, width)
        return [int(e) for e in a.clip(-9, 11) if e == e], k, []


def write_container_program(random):
    loop = expanded("<loop>", _RULES, random, depth=2)
    names = [name for name in _STARTS if re.search(rf"\b{name}\b", loop)]
    starts = {name: random.choice(_STARTS[name]) for name in names}
    # What the caller makes is an input, which the compiled code must write back.
    given = [name for name in names if random.randrange(2)]
    returned = [name for name in names if random.randrange(6)]
    parameters = ", ".join(["numbers", "n", "k", *given])
    inner = [f"{name} = {starts[name]}" for name in names if name not in given]
    inner += ["s = 0", loop, f"return {', '.join(['s', *returned])}"]
    # With no source, making the inputs costs no compile.
    maker = f"lambda numbers, n: [{', '.join(starts[name] for name in given)}]"
    source = (
        f"{_PRELUDE}\nmake = eval({maker!r})\n\n"
        f"def run({parameters}):\n{textwrap.indent(chr(10).join(inner), '    ')}\n\n"
        "def f(numbers, k, given):\n    given += make(numbers, len(numbers))\n"
        "    return run(numbers, len(numbers), k, *given)\n"
    )
    return Program(source, _ListArguments(Arguments.chosen_by(random)))

"""Adds everyday Python to the loop grammar: generators, printing, handlers, inner functions."""

from tests.support.generated.grammar import words
from tests.support.generated.programs import write_program

_PRELUDE = """import itertools
import random

def every(count, step):
    i = 0
    while i < count:
        yield i
        i += step

def above(values, limit):
    for i, value in enumerate(values):
        if value > limit:
            yield i

def marking(values):
    for i in range(len(values)):
        values[i] += 1
        yield i
        values[i - 1] -= 1

def twice(values):
    yield from range(len(values))
    yield from above(values, 0)

def gcd(p, o):
    return p if o == 0 else gcd(o, p % o)

def total(values, lo, hi):
    if hi - lo < 2:
        return values[lo]
    return total(values, lo, (lo + hi) // 2) + total(values, (lo + hi) // 2, hi)

def spill(values, i, left):
    if left > 0:
        values[i] += 1
        spill(values, i - 1, left - 1)
"""

_RULES = {
    "rows": (
        *words("every(n, <positive>); above(<vector>, <small>); marking(<target>); twice(a)") * 2,
        "(i for i in <rows> if <test>)",
        "itertools.chain(<rows>, <rows>)",
        "itertools.islice(<rows>, 1, None, 2)",
        "itertools.takewhile(lambda i: not <rare>, <rows>)",
        "itertools.dropwhile(lambda i: <test>, <rows>)",
        "filter(lambda i: <test>, <rows>)",
        "map(lambda i: i // 2, <rows>)",
        "itertools.compress(range(n), <vector>)",
    ),
    "rounded": (
        *words("gcd(i, <small>); total(<vector>, i, min(i + 5, n)); random.randrange(5)") * 2,
        "sum(e for e in <vector>[i : i + 3] if e > 0)",
        "next((h for h in above(<vector>[i : i + 4], 1)), -1)",
        "max(itertools.accumulate(<vector>[i : i + 4]))",
    ),
    "step": ("<idiom>",) * 12,
    "idiom": (
        "if <rare>:\n    print(i, <running>)",
        "if <test> and i < 99:\n    print(f'{i:>3} {<item>}', <running>, sep='|', end=';')",
        "try:\n    <step>\nexcept <errors>:\n    <simple>",
        "try:\n    <target>[<risky_index>] = <value>\nexcept <errors>:\n    continue\n<simple>",
        "try:\n    <simple>\n    t += 12 // int(<item>)\nexcept <errors>:\n    count += 1\n"
        "else:\n    <simple>",
        "try:\n    <leave>\nfinally:\n    count += 1",
        "match i % 4:\n    case 0 | 1 if <test>:\n        <simple>\n    case 2:\n        <step>",
        "spill(<target>, i, k)",
        "for e, g in itertools.pairwise(<vector>[i : i + 3]):\n    <target>[<index>] += g - e",
        "for e, g in itertools.product(<vector>[i : i + 2], repeat=2):\n    <target>[i] = e - g",
        "for e, g in itertools.combinations(<vector>[i : i + 3], 2):\n    t += e * g\n    <simple>",
        "if random.random() < 0.5:\n    <simple>",
    ),
    "errors": words("IndexError; ZeroDivisionError; (IndexError, ValueError); Exception"),
    "part": (
        "def bump(i):\n    nonlocal s, count\n    s += <value>\n    count += 1\n    return s\n"
        "for i in <rows>:\n    <step>\n    if <test>:\n        t += bump(i)",
        "def split(i, h):\n    nonlocal u\n    if h - i == 1:\n        u = <extreme>(u, <value>)\n"
        "        <target>[<index>] = u\n    elif h > i:\n        split(i, (i + h) // 2)\n"
        "        split((i + h) // 2, h)\nsplit(0, n)",
        "y = above(<vector>, 0)\n<array_step>\nfor i in y:\n    <steps>",
    ),
}


def write_idiomatic_program(random):
    return write_program(random, _RULES, _PRELUDE)

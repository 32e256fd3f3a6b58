"""Writes a random function that divides a range, or a sequence, and calls itself on the parts."""

import textwrap

from tests.support.generated.arguments import PARAMETERS, Arguments
from tests.support.generated.grammar import RULES, words
from tests.support.generated.programs import Program, expanded

_COMMON = {
    "helper": words("g; g; g; g; through"),
    "total": ("e",),
    "carried": words("e; e; e; e + 1; d; <item>; e * 0.5"),
    "middle": words("(lo + hi) // 2; (lo + hi) // 2; lo + (hi - lo + 2) // 3; hi - (hi - lo) // 2"),
    "leaf": words("<value>; <value>; e; 1; hi - lo; <item> * 2 ** <power>; e + <item>"),
    "combined": (
        *words("s + t; s + t; s - t; <extreme>(s, t); s * t % 7; s + t + <item>; t; s // t"),
        "s if <test> else t",
    ),
    "aside": (
        *("pass",) * 9,
        *words("<target>[<near>] = <item>; <target>[<near>] += 1; kept.append(i); e += <item>"),
        "<target1>[lo], <target1>[hi - 1] = <target1>[hi - 1], <target1>[lo]",
        "for i in range(lo, hi):\n    <target>[i] += <item>",
        "for i in range(lo, hi):\n    e += <item>",
        "<target>[lo:hi] = <vector>[lo:hi][::-1]",
        "if <rare>:\n    raise ValueError(i, d)",
        "if <rare>:\n    return <leaf>",
        "assert not <rare>",
    ),
    "near": words("i; i; i; lo; lo; hi - 1; lo - 1; d % n"),
    "index": (*("i",) * 12, *words("lo; hi - 1; i - 1; i + 1; -i; places[i]; d % n")),
}

_RANGES = {
    "left": words("lo, h; lo, h; lo, h; lo, h; lo, h - 1"),
    "right": words("h, hi; h, hi; h, hi; h, hi; h + 1, hi"),
    "first": ("<helper>(<shared>, <left>, d + 1, <carried>)",),
    "second": (
        *("<helper>(<shared>, <right>, d + 1, <carried>)",) * 5,
        "g(<shared>, <right>, d + 1, s)",
    ),
    "shared": (*("a, b, c, r, kept",) * 7, "b, a, c, r, kept", "a, b, r, r, kept"),
    "calls": (
        *("s = <first>\n<between>\nt = <second>",) * 4,
        "s = 0\nt = <second>\ns = <first>",
        "s = t = 1\nif <test>:\n    s = <first>\nif <test>:\n    t = <second>",
        "s = <first>\nif s <order> <small>:\n    return s\nt = <second>",
        "s, t = 0, 1\nfor p, o in ((lo, h), (h, hi)):\n    s += g(<shared>, p, o, d + 1, e)",
        "s, t = 0, 1\nfor j in range(lo, hi, (hi - lo + 2) // 3):\n    <between>\n"
        "    s += g(<shared>, j, min(j + (hi - lo + 2) // 3, hi), d + 1, <carried>)",
        "y = [g(<shared>, j, min(j + h - lo, hi), d + 1, e) for j in range(lo, hi, h - lo)]\n"
        "s, t = y[0], y[-1]",
        "s = t = 1\nif <test>:\n    s = <first>\nelse:\n    t = <second>",
    ),
    "between": ("pass", "pass", "pass", "<aside>", "e = s + 1", "i = h", "e = <item>"),
    "body": (
        "i = lo\nif hi - lo < <shortest>:\n    if hi <= lo:\n        return 0\n    <aside>\n"
        "    return <leaf>\nh = i = <middle>\n<aside>\n<calls>\n<aside>\nreturn <combined>",
    ),
    "shortest": words("2; 2; 3; 9"),
    "whole_call": ("g(a, b, c, r, kept, 0, n, 0, <start>)",),
    "start": words("0; 0; 0.0; k; x"),
    "use": (
        *("s = <whole_call>",) * 4,
        "s = [<whole_call> for _ in range(k)]",
        "s = 0\nfor i in range(0, n, 7):\n    s += g(a, b, c, r, kept, i, min(i + 7, n), 0, 0)",
        "s = 0\nfor i in range(0, n, 7):\n    s = g(a, b, c, r, kept, i, min(i + 7, n), 0, s)",
        "s = None\nfor i in range(n - 4):\n    if g(a, b, c, r, kept, i, i + 4, 0, 0) > 9:\n"
        "        s = i\n        break",
        "try:\n    s = <whole_call>\nexcept (IndexError, ArithmeticError, ValueError):\n    s = -1",
    ),
    "signature": ("a, b, c, r, kept, lo, hi, d, e",),
}

# `v` is an array or a list, and so is the result.
_SEQUENCES = {
    "halves": (
        *("p = <helper>(<head>, d + 1)\n<pause>\no = <helper>(<tail>, d + 1)",) * 4,
        "y, z = <head>, <tail>\np, o = g(y, d + 1), g(z, d + 1)\n<pause>\ny[0] += 1",
        "y = <head>\np = g(y, d + 1)\ny[0] = d\no = g(<tail>, d + 1)",
        "p = g(v[::2], d + 1)\no = g(v[1::2], d + 1)",
        "p = o = g(<head>, d + 1)\nfor _ in range(2 if d < 2 else 1):\n    o = g(<tail>, d + 1)",
    ),
    "head": words("v[:h]; v[:h]; v[:h].copy(); v[:h][::-1]"),
    "tail": words("v[h:]; v[h:]; v[h:].copy(); v[h - 1 :] if h > 1 else v[h:]"),
    "pause": (*("pass",) * 6, *words("v[0] += 1; v[-1] = v[h]; p[0] += 1; d += len(p) % 2")),
    "change": (*("pass",) * 4, *words("v[0] += 1; v[0], v[-1] = v[-1], v[0]; d += 7 // len(v)")),
    "same": words("v; v; v.copy(); v[::-1]"),
    "joined": (
        "return <concatenated>",
        "return <concatenated>",
        "y = v.copy()\nfor j in range(len(y)):\n    y[j] = p[j % len(p)] - o[j % len(o)]\nreturn y",
        "for j in range(len(v)):\n    v[j] = <extreme>(p[j % len(p)], o[-1])\nreturn v",
        "return p if p[0] <order> o[0] else o",
        "p[-1] = o[0]\nreturn p",
    ),
    "body": (
        "if len(v) < <shortest>:\n    <change>\n    return <same>\n"
        "h = len(v) // 2\n<change>\n<halves>\n<joined>",
    ),
    "shortest": words("2; 3; 6"),
    "use": (
        *("s = g(<given>, 0)",) * 3,
        "s = <given>\nfor _ in range(3):\n    s = g(s, 0)[:n]",
        "y = <given>\nfor i in range(n - 5):\n    r[i] = g(y[i : i + 6].copy(), 0)[0]\ns = 0",
    ),
    "signature": ("v, d",),
}
_ARRAYS = {"given": words("a; a; b; a + b"), "concatenated": ("np.concatenate((o, p))",)}
_LISTS = {"given": ("[int(e) for e in places]",), "concatenated": ("o + p",)}

_TEMPLATE = """import math
import numpy as np

def through({signature}):
    return g({signature})

def g({signature}):
{body}

def f({parameters}):
    global n, k, x, places
    n, k, x, places = len(a), number, fraction, indices
    return run(a, b, c)

def run(a, b, c):
    r, kept = np.zeros(n), []
{use}
    return s, r, kept
"""


def write_recursive_program(random):
    arguments = Arguments.chosen_by(random)
    family = random.choice((_RANGES,) * 3 + (_SEQUENCES | _ARRAYS, _SEQUENCES | _LISTS))
    rules = RULES | _COMMON | family
    body, use = (
        textwrap.indent(expanded(hole, rules, random, -2), "    ") for hole in ("<body>", "<use>")
    )
    parameters = PARAMETERS.replace("places, k, x", "indices, number, fraction")
    signature = rules["signature"][0]
    source = _TEMPLATE.format(signature=signature, body=body, parameters=parameters, use=use)
    return Program(source, arguments)

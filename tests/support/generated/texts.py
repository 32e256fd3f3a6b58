"""Writes a random loop that takes strings apart, builds them, and keeps them in containers."""

import re
import textwrap
from collections import Counter, deque
from dataclasses import dataclass
from random import Random

from tests.support.generated.grammar import words
from tests.support.generated.programs import Program, expanded

_PRELUDE = """import heapq
from collections import Counter, deque

TABLE = str.maketrans({"a": "b", "b": None, ",": ", ", "é": "😀"})
"""
_ALPHABETS = ("ab", "ab, ", "aAb1- \t,", "ab, éЖ😀\u2003", "ab ßΣ\ud800")

# How each variable begins. `given` is a list of strings.
_STARTS = {
    "t": words("''; ''; 'ab'; given[0] * 9"),
    "best": words("None; ''"),
    "out": words("[]; []; ['x']; given[:]"),
    "pairs": words("[]; [('a', 0)]"),
    "rows": words("[]; [['a'], []]"),
    "counts": words("Counter(); Counter(given)"),
    "table": words("{}; dict([('a', 'b')]); {e: e for e in given}"),
    "members": words("set(); set(given)"),
    "queue": words("deque(); deque(given[:2], maxlen=3)"),
    "heap": words("[]; sorted(given)"),
}

_RULES = {
    "small": words("1; 2; 0; -1; 3; -2; (i % 4); (i % 5 - 2)"),
    "part": ("'a'", "'ab'", "','", "' '", "''", "'é'", "given[0][:1]", "given[i - 1][1:3]"),
    "text": (
        *words("word; word; word; given[i - 1]; t[-9:]; <part>"),
        *words("<text>[<small> :]; <text>[: <small>]; <text>[::-1]; <text>[<small> :: 2]"),
        *words("(<text> + <text>); (<text> + <part> + <text>); (<text> * <small>); str(<number>)"),
        *words("<text>.strip(); <text>.rstrip(<part>); <text>.upper(); <text>.lower()"),
        *words("<text>.replace(<part>, <part>); <text>.replace(<part>, <text>, <small>)"),
        *words("<part>.join(<texts>); ''.join(c for c in <text> if c != 'a'); <text>.zfill(4)"),
        *words("<text>.translate(TABLE); min(<text>, <text>); (<text> if <test> else <text>)"),
        *words("<text>.partition(',')[i % 3]; <text>.removeprefix(<part>); (<text> or 'b')[0]"),
        *('f"{word}:{i:03d}"', "('%s-%d' % (<text>, <number>))", "table.get(<text>, 'no')"),
    ),
    "texts": (
        *words("<text>.split(); <text>.split(',', <small>); <text>.split(<part> or 'b')"),
        *words("list(<text>); sorted(<texts>); [e + 'a' for e in <texts>]; out[-2:]"),
    ),
    "number": (
        *words("i; len(<text>); <text>.count(<part>); <text>.find(<part>, <small>); s % 9 - 4"),
        *words("<text>.rfind(<part>); len(<texts>); counts[<text>]; len(set(<texts>))"),
    ),
    "test": (
        *words(
            "i % 3 == 0; <text> < <text>; <text> == <text>; <part> in <text>; <text> in members"
        ),
        *words("<text>.startswith(<part>); <text>.isalpha(); <text>.islower(); <number> > 1"),
    ),
    "simple": (
        *("s += <number>", "out.append(<text>)", "t += <text>", "counts[<text>] += 1") * 2,
        *words("t = <text>; t = <text> + t[:20]; t = t + <part> + <part>; out.append(t[-30:])"),
        *words("out += <texts>[:3]; pairs.append((<text>, <number>)); rows.append(<texts>)"),
        *words("table[<text>] = <text>; members.add(<text>); members.discard(<text>)"),
        *words("queue.append(<text>); heapq.heappush(heap, <text>); out.insert(1, <text>)"),
        *words("best = <text>; out.sort(); s += <text>.index('a'); s += int(<text>[:1] or '1')"),
    ),
    "step": (
        *("<simple>",) * 8,
        "if <test>:\n    <simple>",
        "if <test>:\n    <simple>\nelse:\n    <simple>",
        "for e in <texts>:\n    s += len(e)\n    <simple>",
        "u = ''\nfor c in <text>:\n    u += c * 2\nout.append(u)",
        "u = t\n<simple>\nu += 'a'\nout.append(u[-30:])",
        "if out:\n    out[-1] += <part>",
        "if out:\n    t = out.pop()",
        "if queue:\n    t = queue.popleft()",
        "if heap:\n    out.append(heapq.heappop(heap))",
        "if rows and rows[-1]:\n    rows[-1][0] = <text>",
        "if i < 5:\n    print(<text>.isdigit(), str(i) + word[:0])",
        "if <test> and i > 9:\n    break",
    ),
    "steps": ("<step>", "<step>\n<step>", "<step>\n<step>", "<step>\n<step>\n<step>"),
    "loop": (
        *("for i, word in enumerate(given):\n    <steps>",) * 4,
        "for i, word in enumerate(given):\n    try:\n        <steps>\n"
        "    except ValueError:\n        s -= 1",
    ),
}


@dataclass(frozen=True)
class _TextArguments:
    alphabet: str
    starts: tuple

    def make(self, n, width):
        chance = Random(n)
        lengths = (chance.randrange(9) for _ in range(min(n, 200) + 1))
        given = ["".join(chance.choices(self.alphabet, k=length)) for length in lengths]
        names = {"given": given, "Counter": Counter, "deque": deque}
        return given, *(eval(start, names) for start in self.starts)


def write_text_program(random):
    loop = expanded("<loop>", _RULES, random, depth=1)
    names = [name for name in _STARTS if re.search(rf"\b{name}\b", loop)]
    starts = {name: random.choice(_STARTS[name]) for name in names}
    # What the caller makes is an input, which the compiled code must write back.
    inputs = [name for name in names if random.randrange(2)]
    inner = [f"{name} = {starts[name]}" for name in names if name not in inputs]
    inner += ["s = 0", loop, f"return {', '.join(['s', *names])}"]
    body = textwrap.indent("\n".join(inner), "    ")
    source = f"{_PRELUDE}\ndef f({', '.join(['given', *inputs])}):\n{body}\n"
    arguments = _TextArguments(random.choice(_ALPHABETS), tuple(map(starts.get, inputs)))
    return Program(source, arguments)

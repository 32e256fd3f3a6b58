"""Random loops that read and write two arrays at indices which the data chooses."""

import random

import numpy as np

_SIZE, _STEPS = 48, 64


class _Writer:
    def __init__(self, rng):
        self.rng = rng

    def pick(self, *options):
        return self.rng.choice(options)

    def index(self, inner):
        usual = ("p[i]", "p[i]", "q[i]", "k", "k", "k", *(("p[j]", "q[j]") * 2 if inner else ()))
        rare = (f"i % {_SIZE}", f"a[k] % {_SIZE}", f"b[q[i]] % {_SIZE}", "3", "p[i] // 2")
        return self.pick(*(usual if self.rng.random() < 0.85 else rare))

    def element(self, inner):
        return f"{self.pick('a', 'a', 'b')}[{self.index(inner)}]"

    def value(self, inner):
        plain = ("w[i]", "w[i]", "i", "t", "7", "n", *(("w[j]",) * 2 if inner else ()))
        return self.pick(*plain, *plain, self.element(inner), self.element(inner), "s")

    def statements(self, depth, inner):
        count = self.pick(1, 1, 2, 3)
        return [line for _ in range(count) for line in self.statement(depth, inner)]

    def nested(self, head, depth, inner, first=()):
        rest = self.statements(depth + 1, inner) if not first or self.rng.random() < 0.6 else []
        return [head, *(f"    {line}" for line in (*first, *rest))]

    def statement(self, depth, inner):
        element, value = self.element(inner), self.value(inner)
        simple = (
            *(f"{element} {action} {value}" for action in ("+=", "+=", "-=", "^=", "=")),
            f"{element} = {self.pick('min', 'max')}({element}, {value})",
            f"{element} = ({element} * 3 + {value}) % 101",
            self.pick(f"t = {element}", f"s += {value}", f"s = max(s, {value})", "s += 1"),
            self.pick(
                f"out[i] += {value}", f"log.append(int({value}))", f"k = {self.index(inner)}"
            ),
        )
        roll = self.rng.random() + 0.25 * depth
        if roll < 0.2:
            test = self.pick(f"{value} < {element}", f"{element} < 0", f"{element} <= {value}")
            return self.nested(f"if {test}:", depth, inner, [f"{element} = {value}"])
        if roll < 0.3:
            test = f"{self.value(inner)} {self.pick('<', '>', '!=')} {self.pick(element, value)}"
            if self.rng.random() < 0.4:
                return [f"if {test}:", f"    {self.pick('continue', 'break' if inner else 'pass')}"]
            otherwise = self.nested("else:", depth, inner) if self.rng.random() < 0.4 else []
            return [*self.nested(f"if {test}:", depth, inner), *otherwise]
        if roll < 0.42 and not inner:
            bounds = self.pick("rows[i], rows[i + 1]", "rows[i], rows[i + 1]", f"{element} % 3")
            return self.nested(f"for j in range({bounds}):", depth, True)
        return [self.pick(*simple)]


def source_of(seed):
    body = _Writer(random.Random(seed)).statements(0, False)
    lines = [
        "def indirect(a, b, p, q, w, rows, out, n):",
        "    s, log = w[0], []",
        "    for i in range(len(out)):",
        "        k, t = q[i], w[i]",
        *(f"        {line}" for line in body),
        "    return s, log",
    ]
    return "\n".join(lines) + "\n"


def arguments_of(seed):
    """Crowded indices, or ones that seldom meet; now and then one is out of bounds."""
    rng = np.random.default_rng(seed)
    size = _SIZE * int(rng.choice([1, 1, 200]))
    a, b = rng.integers(-20, 20, (2, size))
    p, q = rng.integers(-size, size, (2, _STEPS))
    for indices in (p, q):
        if rng.random() < 0.08:
            indices[rng.integers(_STEPS)] = size + rng.integers(100)
    rows = np.sort(rng.integers(0, _STEPS, _STEPS + 1))
    out = np.ones(_STEPS, np.int64)
    return a.copy(), b.copy(), p.copy(), q.copy(), rng.integers(-20, 20, _STEPS), rows, out, 5

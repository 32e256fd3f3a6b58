"""Adds random draws to the loop grammar: in values, tests and lengths, from one or two sources."""

from dataclasses import replace

from tests.support.generated.grammar import words
from tests.support.generated.programs import write_program

_ENGINES = ("PCG64", "PCG64", "PCG64", "PCG64DXSM", "Philox", "SFC64", "MT19937")
# Draws are rounded, so that a total is the same however it is grouped.
_UNIFORM = words("int(9 * rng.random()); int(rng.uniform(-3, 3)); int(9 * rng.random(33 + w)[-1])")
_NORMAL = words("int(3 * rng.normal()); int(rng.normal(i % 3, 4, (2, w + 1))[1, w])")
_MIXED = words(
    "int(rng.integers(7)); int(rng.exponential(3)); rng.poisson(<item> % 5); "
    "int(rng.normal(0, 1 + <item>)); int(rng.choice(4, p=[0.5, 0.25, 0, 0.25])); "
    "int(rng.permutation(w + 2)[1]); int(rng.choice(n, 1, replace=False)[0]) % 9"
)
_LEGACY = words(
    "int(3 * np.random.randn()); int(np.random.normal(0, 3, w + 1)[w]); np.random.randint(5); "
    "int(3 * np.random.randn()); int(np.random.gamma(2.0))"
)
_STANDARD = words("int(random.gauss(0, 3)); random.randint(-2, 4); int(9 * random.random())")
_MIXTURES = (
    _UNIFORM,
    _NORMAL,
    _UNIFORM + _NORMAL + _MIXED,
    _LEGACY,
    _STANDARD,
    _MIXED + _LEGACY + _STANDARD,
)
_RULES = {
    "value": ("<draw>",) * 6,
    "test": ("<draw> > 1",) * 3,
    "step": (
        *("<target>[i] = <draw>", "t += <draw>", "<draw>\n<step>") * 6,
        "for _ in range(w):\n    t += <draw>\n    <simple>",
        "for _ in range(<draw> % 3):\n    t += <draw>",
        "for _ in range(3 + w):\n    if <draw> % 4 == 0:\n        break\n    count += <draw>",
        "if <draw> % 2:\n    continue\n<step>",
        "np.random.seed(i % 99)\nrandom.seed(i)\n<step>",
        "try:\n    t += 12 // <draw>\nexcept ZeroDivisionError:\n    count += <draw>",
    ),
}


def write_drawing_program(random):
    program = write_program(random, _RULES | {"draw": random.choice(_MIXTURES)}, "import random")
    making = f"    rng = np.random.Generator(np.random.{random.choice(_ENGINES)}(3))\n"
    source = program.source.replace("    n, w = ", f"{making}    n, w = ", 1)
    head, _, results = source.rpartition("return [")
    return replace(program, source=f"{head}return rng.bytes(12), [{results}")

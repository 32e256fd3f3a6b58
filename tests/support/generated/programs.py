"""Writes a random function from a grammar, whose rules are text with `<holes>` in it."""

import re
import textwrap
from dataclasses import dataclass

from tests.support.generated.arguments import PARAMETERS, Arguments
from tests.support.generated.grammar import INTEGER_RULES, RULES

_HOLE = re.compile(r"<([a-z_]+)(\d?)>")
_MAX_DEPTH = 7
_STATE = ("s", "t", "u", "at", "count", "seen", "found")


@dataclass(frozen=True)
class Program:
    source: str
    arguments: object  # whose `make` gives them, for a size

    def __repr__(self):
        return f"\n{self.source}\n# {self.arguments}\n"


def expanded(text, rules, random, depth=0):
    """A hole with a digit, such as `<value1>`, gets the same text throughout its rule."""
    numbered = {}

    def fill(hole):
        name, digit = hole.groups()
        if not digit or hole[0] not in numbered:
            # The first rule of each kind is the shortest way to an end.
            rule = random.choice(rules[name]) if depth < _MAX_DEPTH else rules[name][0]
            numbered[hole[0]] = expanded(rule, rules, random, depth + 1)
        line = text[text.rfind("\n", 0, hole.start()) + 1 :]
        return numbered[hole[0]].replace("\n", "\n" + " " * (len(line) - len(line.lstrip())))

    return _HOLE.sub(fill, text)


def write_program(random, more_rules=None, prelude=""):
    """`more_rules` join those of the same name, and may call what `prelude` defines."""
    arguments = Arguments.chosen_by(random)
    rules = dict(RULES)
    if arguments.are_integers:
        rules |= {name: (*rules[name], *more) for name, more in INTEGER_RULES.items()}

    rules |= {name: (*rules.get(name, ()), *more) for name, more in (more_rules or {}).items()}

    body = expanded("\n".join(["<part>"] * random.choice((1, 1, 1, 2, 2, 3))), rules, random)
    names = [
        name for name in (*_STATE, "kept", "r", "z", "flat") if re.search(rf"\b{name}\b", body)
    ]
    opening = [expanded(f"{name} = <first_{name}>", rules, random) for name in names]
    # A variable that is not returned may be optimised away, which takes other paths.
    returned = [name for name in names if random.randrange(8) < 7]
    lines = ["n, w = m.shape" if random.randrange(2) else "n, w = len(a), m.shape[1]"]
    lines += [*opening, body, f"return [{', '.join(returned)}]"]
    text = textwrap.indent("\n".join(lines), "    ")
    head = f"import math\nimport numpy as np\n{prelude}\ndef f({PARAMETERS}):"
    return Program(f"{head}\n{text}\n", arguments)

"""Writes a random function that walks, changes and extends a graph of mixed objects."""

import random
import textwrap
from dataclasses import dataclass

from tests.support.generated.grammar import words
from tests.support.generated.programs import Program, expanded
from tests.support.object_graphs import Census

_RULES = {
    "node": (
        *words("a; b; nodes[i % len(nodes)]; nodes[(i * 3 + s) % len(nodes)]; nodes[-1]"),
        *words("(<node>.after or a); <node>.last(3); <fresh>; (<node> if <test> else <node>)"),
    ),
    "fresh": words("Node(<number>); Node(i, <node>); Twin(<number>, <node>); Leaf(<number>)"),
    "link": words("None; <node>; <node>; <node>.after"),
    "number": (
        *words("i; s % 7; 2; <node>.value; <node>.weight(); <node>.total(2) % 11; 0.5"),
        *words("len(<node>.items); <point>.x; <node>.pair[1]; <node>.hits; v.y"),
    ),
    "point": words("v; <node>.at; Point(<number>, i); (<point> + <point>); (-<point>)"),
    "test": (
        *words("i % 3 == 0; <number> > 2; <node> is <node>; <node>.after is None; <node>.items"),
        *words("isinstance(<node>, Twin); <node> in <node>.items; <node>.after != <link>"),
    ),
    "simple": (
        *words("s = (s * 31 + int(<number>)) % 1009; a = <node>; b = <node>; a, b = b, a"),
        *words("<node>.value = <number> % 13; <node>.after = <link>; <node>.hits += 1"),
        *words("v = <point>.folded(); <node>.at = <point>.folded(); <node>.at = v"),
        *words("<node>.pair = (<node>, i); <node>.pair = <node>.pair; b = <node>.pair[0] or b"),
        *words("<node>.first = i; <node>.second = <link>; <node>.items = <node>.items"),
        *words("<node>.items = [<node>]; <node>.push(<node>); nodes[i % len(nodes)] = <node>"),
        *words("<node>.items = <node>.items[1:]; <node>.items.reverse(); kept[i % 3] = <point>"),
        "if len(nodes) < 12:\n    nodes.append(<node>)",
        "c = <node>\nif c.items:\n    a = c.items.pop()",
        "for c in <node>.items:\n    c.value = (c.value + 1) % 5",
        "c = <fresh>\nc.after = <fresh>\nc.push(<node>)\ns += c.total(2) > 3",
    ),
    "step": (*("<simple>",) * 3, "if <test>:\n    <simple>", "for _ in range(2):\n    <simple>"),
    "steps": ("<step>", "<step>\n<step>", "<step>\n<step>\n<step>"),
    "part": (
        *("for i in range(n):\n    <steps>",) * 3,
        "for i, a in enumerate(nodes[:]):\n    <steps>",
        "for i in range(n):\n    c = <number>\n    scores.append(c)",
        "for i, a in enumerate(world.nodes):\n    a.at = a.at + Point(<number>, 1)",
    ),
}


class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

    def __neg__(self):
        return Point(-self.x, self.y) if self.x else self

    def folded(self):
        return self if abs(self.x) + self.y < 9 else Point(self.x % 5, self.y % 3)


class Node:
    hits = 0

    def __init__(self, value, after=None):
        self.value, self.after, self.items = value, after, []
        self.at, self.pair = Point(0.5, 1), (after, 0)

    def weight(self):
        return self.value

    def total(self, depth):
        rest = self.after.total(depth - 1) if self.after and depth else 0
        return self.weight() + rest

    def last(self, steps):
        while self.after is not None and steps:
            self, steps = self.after, steps - 1
        return self

    def push(self, other):
        if len(self.items) < 5:
            self.items.append(other)


class Twin(Node):
    def __init__(self, value, other):
        super().__init__(value, other)
        self.items = other.items

    def weight(self):
        return 2 * super().weight()


class Leaf(Node):
    def total(self, depth):
        return depth


class World:
    """Equal to one whose graph, with all the objects that it began with, has the same shape."""

    __slots__ = ("a", "b", "given", "kept", "nodes", "scores", "v")
    __hash__ = None

    def __eq__(self, other):
        return repr(self) == repr(other)

    def __repr__(self):
        return repr(Census().take(self))


@dataclass(frozen=True)
class _Arguments:
    seed: int

    def make(self, n, width):
        chance, world = random.Random(self.seed + width), World()
        is_mixed, nodes = self.seed % 3, [Node(1)]
        for k in range(1 + width % 5):
            kind = chance.choice((Node, Twin, Leaf)) if is_mixed else Node
            nodes.append(kind(k, chance.choice(nodes)))
        for node in nodes:
            node.after = chance.choice([None, *nodes])
            node.push(chance.choice(nodes))
            node.at = chance.choice([node.at, nodes[0].at])
        world.nodes, world.a, world.b = nodes + nodes[: self.seed % 2], nodes[0], nodes[-1]
        world.v, world.kept, world.scores = nodes[0].at, [None] * 3, []
        census = Census()
        census.take(world)
        world.given = census.objects[1:]
        return world, min(n, 150)


def write_graph_program(random):
    body = expanded("\n".join(["<part>"] * random.choice((1, 1, 2))), _RULES, random, 3)
    lines = (
        "nodes, kept, scores = world.nodes, world.kept, world.scores",
        "a, b, v, s = world.a, world.b, world.v, 0",
        body,
        "world.a, world.b, world.v = a, b, v" if random.randrange(4) else "pass",
        "return s",
    )
    text = textwrap.indent("\n".join(lines), "    ")
    head = f"from {__name__} import Leaf, Node, Point, Twin\ndef f(world, n):"
    return Program(f"{head}\n{text}\n", _Arguments(random.randrange(1000)))

"""Objects, dataclasses, named tuples, structured arrays and pandas columns in compiled loops."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from tests.support.agreement import assert_native, assert_same


@dataclass
class Particle:
    name: str
    x: float
    v: float
    hits: int = 0

    @property
    def energy(self):
        return self.v**2 / 2

    def move(self, dt):
        self.x += self.v * dt
        if self.x > 1:
            self.v, self.hits = -self.v, self.hits + 1


def particles():
    pairs = np.random.default_rng(0).random((30, 2)).tolist()
    return [Particle(f"p{k}", x, v) for k, (x, v) in enumerate(pairs)]


@dataclass(frozen=True)
class Vector:
    x: float
    y: float = 0.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, y=factor * self.y)


class State(NamedTuple):
    position: float
    speed: float = 1.0

    def stepped(self, dt):
        return self._replace(position=self.position + dt * self.speed)


class Summary:
    def __init__(self, values):
        self.total = 0.0
        for value in values:
            self.total += value
        self.mean = self.total / len(values)


@dataclass
class Tank:
    level: np.ndarray
    clock: float = 0
    history: list = field(default_factory=list)

    def advance(self, steps):
        for _ in range(steps):
            new = self.level.copy()
            for i in range(1, len(new)):
                new[i] = (self.level[i - 1] + self.level[i]) / 2
            self.level = new
            self.tick()

    def tick(self):
        self.clock += 0.5
        self.last = self.level[-1]
        self.history.append(self.clock)


class Body:
    def __init__(self, k):
        self.position, self.velocity, self.mass = np.arange(3.0) * k, np.ones(3), k + 1.0


def move_all(items, steps):
    for _ in range(steps):
        for item in items:
            item.move(0.1)
    return sum(item.energy for item in items)


def neighbours(items):
    return [sum(1 for q in items if q is not p and abs(p.x - q.x) < 0.1) for p in items]


def fast_ones(items):
    return [item for item in items if item.v > 0.5], max(items, key=lambda item: item.x)


def drift(bodies, steps):
    for _ in range(steps):
        for body in bodies:
            body.velocity -= 0.1 * body.position / body.mass
            body.position += body.velocity


def walks(starts, step):
    ends = []
    for start in starts:
        here = Vector(start)
        for k in range(5):
            here = here + k * step
        ends.append(here)
    return ends


def simulate(state, steps):
    log = []
    for k in range(steps):
        state = state.stepped(0.1) if k % 2 else State(state.speed, state[0])
        log.append(state)
    return log


def summaries(table):
    return [Summary(row) for row in table]


def report(rates):
    rows = []
    for rate in rates:
        rows.append({"rate": rate, "kind": "high" if rate > 0.5 else "low", "square": rate**2})
    return rows


def prices(orders):
    for order in orders:
        order["cost"] = order["count"] * order["price"]


RECORD = np.dtype([("mass", "f8"), ("tag", "i2"), ("place", "f4", 3), ("name", "U3")])


def records():
    made = np.zeros(40, RECORD)
    made["mass"], made["place"] = np.arange(40), np.arange(120).reshape(40, 3)
    return made


def fields(items):
    for i, item in enumerate(items):
        item["tag"] = int(item["mass"] + items["place"][i, 1]) % 5


def reverse_records(items):
    for i in range(len(items) // 2):
        items[i] = items[-1 - i]
    items[0] = (1, 2.5)


def frame():
    return pd.DataFrame({"a": np.arange(30.0), "b": np.arange(30, dtype=np.int32), "c": "x"})


def columns(table):
    out = []
    for i in range(len(table)):
        out.append((table["a"][i], table.b.iloc[-1 - i], table.at[i, "b"], table.a.values[i]))
    return out


def rows(table):
    pairs = [a * b for a, b in zip(table.a, table["b"], strict=True)]
    return pairs, [row.Index + row.a * row.b for row in table.itertuples()]


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (move_all, lambda: (particles(), 9)),
        (neighbours, lambda: (particles(),)),
        (fast_ones, lambda: (particles(),)),
        (drift, lambda: ([Body(k) for k in range(9)], 3)),
        (Tank.advance, lambda: (Tank(np.arange(50.0)), 4)),
        (walks, lambda: (np.arange(20.0).tolist(), Vector(0.5, 2.0))),
        (summaries, lambda: (np.arange(40.0).reshape(10, 4),)),
        (report, lambda: (np.linspace(0, 1, 20),)),
        (prices, lambda: ([{"count": k, "price": 1.5, "cost": 0, "id": "x"} for k in range(30)],)),
        (fields, lambda: (records(),)),
        (columns, lambda: (frame(),)),
        (rows, lambda: (frame(),)),
    ],
)
def test_runs_in_parallel(function, make):
    assert_native(function, make, expect="parallel")


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (simulate, lambda: (State(0.5), 9)),
        (reverse_records, lambda: (np.array([(k, k / 2) for k in range(9)], "i4, f8"),)),
    ],
)
def test_compiles(function, make):
    assert_native(function, make)


def follows(items, leader):
    for item in items:
        item.x += leader.x


def both(first, second, steps):
    for _ in range(steps):
        first.x += 1
        second.x *= 2


def one_record_many_times(n):
    record, out = {"k": n}, []
    for _ in range(n):
        out.append(record)
    return out[0] is out[1], out


def last_record(n):
    out = []
    for k in range(n):
        record = Particle("p", 1.0 * k, 2.0)
        out.append(record)
    return [record, out]


def fails_halfway(tank, steps):
    try:
        for k in range(steps):
            tank.clock += 1
            tank.level[k] = 1 / (k - 3)
    except ZeroDivisionError:
        return tank.clock


def prints_a_list(values):
    for k in range(len(values)):
        values[k] += 1
        if k == 1:
            print(values)


def with_own_method():
    items = particles()
    items[5].move = lambda dt: None
    return items, 2


def with_leader(items):
    return items, items[3]


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (follows, lambda: with_leader(particles())),
        (move_all, lambda: (particles()[:3] * 2, 4)),
        (move_all, with_own_method),
        (both, lambda: (*[Particle("p", 1.0, 2.0)] * 2, 5)),
        (both, lambda: (Vector(1.0), Vector(2.0), 5)),
        (drift, lambda: ([Body(1)] * 2, 3)),
        (Tank.advance, lambda: (Tank(np.arange(5.0)), 0)),
        (one_record_many_times, lambda: (3,)),
        (fails_halfway, lambda: (Tank(np.zeros(9)), 9)),
        (prints_a_list, lambda: ([1, 2, 3],)),
        (columns, lambda: (frame()[::-1],)),
        (columns, lambda: (frame()[5:],)),
    ],
)
def test_hard_cases_agree(function, make):
    assert_same(function, make, expect="same")


def test_a_record_with_two_names_stays_one_object():
    from autopar import autopar

    record, out = autopar(parallel="always")(last_record)(4)
    assert record is out[-1]


def test_objects_that_were_apart_may_be_one_at_the_next_call():
    from autopar import autopar

    fast, shared = autopar(parallel="always")(both), Particle("p", 1.0, 0.0)
    fast(Particle("a", 1.0, 0.0), Particle("b", 1.0, 0.0), 3)
    fast(shared, shared, 3)
    assert shared.x == 22.0

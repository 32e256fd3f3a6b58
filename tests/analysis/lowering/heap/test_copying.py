"""`copy.copy` and `copy.deepcopy` of the user's objects."""

import copy
import copyreg

import pytest

from tests.support.object_graphs import assert_same_graph


class Genome:
    def __init__(self, genes, score=None):
        self.genes, self.score, self.label = genes, score, "new"


class Slotted:
    __slots__ = ("genes", "score")

    def __init__(self, genes, score=None):
        self.genes, self.score = genes, score


def population(kind=Genome):
    return ([kind([k, k + 0.5], k if k % 2 else None) for k in range(5)],)


def odd_one_out():
    (members,) = population()
    members[3].note = "late"
    return (members,)


def shallow(members):
    copies = []
    for member in members:
        twin = copy.copy(member)
        twin.score = len(copies)
        twin.genes[0] += 1
        copies.append(twin)
    return copies


def deep(members):
    copies = []
    for member in members:
        twin = copy.deepcopy(member)
        twin.genes[0] += 1
        copies.append(twin)
    return copies


@pytest.mark.parametrize("fn, kind", [(deep, Slotted), (deep, Genome), (shallow, Genome)])
def test_given_objects_are_copied_with_all_their_attributes(fn, kind):
    others = [odd_one_out] if kind is Genome else []
    assert_same_graph(fn, lambda: population(kind), *others)


class Twins:
    def __init__(self, first, second):
        self.first, self.second = first, second


def deep_pairs(pairs):
    return [copy.deepcopy(pair) for pair in pairs]


def test_a_part_that_is_met_twice_is_copied_once():
    def pairs(last):
        return ([Twins([1.0], [2.0]), Twins(last, last)],)

    assert_same_graph(deep_pairs, lambda: ([Twins([1.0], [2.0])] * 2,), lambda: pairs([3.0]))


class Place:
    def __init__(self, x):
        self.x = x


class Shifting(Place):
    def __copy__(self):
        return Shifting(self.x + 1)


def copied_places(count):
    places = [copy.copy(Place(k)) for k in range(count)]
    return places, [copy.copy(Shifting(k)).x + copy.deepcopy((k, 1.5))[0] for k in range(count)]


def test_new_objects_are_copied_by_their_own_hook_if_they_have_one():
    assert_same_graph(copied_places, lambda: (4,))


def test_a_registered_reducer_is_honoured(monkeypatch):
    def registering():
        monkeypatch.setitem(copyreg.dispatch_table, Place, lambda place: (Place, (-place.x,)))
        return (4,)

    assert_same_graph(copied_places, lambda: (4,), registering)

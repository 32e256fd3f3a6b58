"""A kernel for an object graph is called again, with objects or classes of another shape."""

import copy
from dataclasses import dataclass

import pytest

from autopar import autopar
from tests.support.agreement import kernel_calls
from tests.support.object_graphs import assert_same_graph


class Point:
    def __init__(self, x, y):
        self.x, self.y = x, y


class Link:
    def __init__(self, value, after=None):
        self.value, self.after = value, after


def points(change=None):
    first, second = Point(1.0, 2.0), Point(3.0, 4.0)
    if change == "more":
        second.mark = True
    if change == "order":
        second.x = vars(second).pop("x")
    return (Link(first, Link(second, Link(first))),)


def count_marks(link):
    count = 0
    while link:
        point = link.value if link.after else Point(0.0, 0.0)
        count, link = count + hasattr(point, "mark"), link.after
    return count


def copy_each(link):
    copies = []
    while link:
        copies.append(copy.copy(link.value if link.after else Point(0.0, 0.0)))
        link = link.after
    return copies


@pytest.mark.parametrize("fn", [count_marks, copy_each])
def test_a_given_object_that_meets_new_ones_keeps_its_other_attributes(fn):
    assert_same_graph(fn, points, lambda: points("more"), lambda: points("order"))


@dataclass(frozen=True)
class Size:
    width: float
    scale = 1.0


def total_width(given, count):
    total = 0.0
    for k in range(count):
        size = given if k % 2 else Size(2.0)
        total += size.width * size.scale
    return total


def test_a_frozen_object_may_hide_a_default():
    def scaled():
        size = Size(3.0)
        vars(size)["scale"] = 5.0
        return size, 4

    assert_same_graph(total_width, lambda: (Size(3.0), 4), scaled)


def probe(link):
    total = 0
    while link := link.after:
        total += hasattr(link, "seen") + 10 * (link.owner is None)
        try:
            total += link.weight
        except AttributeError:
            total += 100
    return total


def test_a_class_gains_or_loses_plain_data(monkeypatch):
    def links(**defaults):
        monkeypatch.undo()
        for name, value in defaults.items():
            monkeypatch.setattr(Link, name, value, raising=False)
        return (Link(1, Link(2, Link(3))),)

    assert_same_graph(
        probe,
        lambda: links(owner=None),
        lambda: links(owner=None, seen=True),
        lambda: links(owner=None, weight=1000),
        links,
    )


def test_finalisers_run_as_their_objects_are_overwritten():
    released, seen = [], []

    class File:
        def __del__(self):
            seen.append(len(released))

    @autopar(parallel="always")
    def release(link, released):
        while link:
            link.value, link = None, link.after
            released.append(1)

    release(Link({}, Link({})), released)
    assert kernel_calls(release) or kernel_calls(release, at_heads=True)
    release(Link(File(), Link(File())), released)
    assert seen == [2, 3]


def test_an_object_is_given_the_very_string():
    @autopar(parallel="always")
    def label(link, text):
        while link:
            link.label, link = text, link.after

    for text in ("seen", "".join(["se", "en"])):
        head = Link(1, Link(2))
        label(head, text)
        assert head.after.label is text
    assert kernel_calls(label) or kernel_calls(label, at_heads=True)


def test_a_method_that_is_borrowed_from_another_object_keeps_its_receiver():
    class Box:
        def __init__(self, size):
            self.size = size

        def doubled(self):
            return 2 * self.size

    @autopar(parallel="always")
    def sizes(boxes):
        return [box.doubled() for box in boxes]

    boxes = [Box(1), Box(2), Box(3)]
    assert sizes(boxes) == [2, 4, 6]
    assert kernel_calls(sizes) == 1
    boxes[0].doubled = boxes[2].doubled
    assert sizes(boxes) == [6, 4, 6]

"""Linked, shared and mixed objects, as a region is given them and as it makes them."""

import enum
import heapq
import itertools
import math
import sys
from dataclasses import dataclass

import pytest

from autopar import autopar
from autopar.analysis.host.heap import row_index
from tests.support.object_graphs import assert_same_graph


class Link:
    def __init__(self, value, after=None):
        self.value, self.after = value, after


def chain(values):
    head = None
    for value in values:
        head = Link(value, head)
    return head


def reverse(head):
    before = None
    while head is not None:
        head.after, before, head = before, head, head.after
        before.value += 1
    return before


def test_a_linked_list_is_rearranged_in_place():
    assert_same_graph(reverse, lambda: (chain(range(9)),), lambda: (chain([1.5, 2]),))


def test_the_native_walk_and_the_plain_one_give_each_object_one_row():
    autopar(parallel="always")(chain)([1.5])  # which loads the native one
    first = ring(1000)
    del first.after.after.after
    links = [first, None, first, *(Link(k, first) for k in range(200))]
    for make in (row_index.row_index, row_index.RowIndex):
        objects, count = [], sys.getrefcount(first)
        index = make(Link, objects)
        index.add(links, [])
        assert index.rows_of(links).tolist() == [0, -1, 0, *range(1, 201)]
        assert sys.getrefcount(first) == count + 1
        index.add([first.after], ["after"])
        assert len(objects) == (202 if make is row_index.RowIndex else 203)
        assert index.rows_of(objects).tolist() == list(range(len(objects)))
        del index, objects


def test_a_linked_list_is_built():
    assert_same_graph(chain, lambda: ([1.5, 2.5, 3.5],), lambda: ([],))


def ring(count):
    links = [Link(k) for k in range(count)]
    for k, link in enumerate(links):
        link.after = links[(k + 1) % count]
    return links[0]


def count_out(link, step):
    order = []
    while link.after is not link:
        for _ in range(step):
            link = link.after
        order.append(link.after)
        link.after = link.after.after
    return link, order


def test_a_cycle_hands_back_the_very_objects():
    assert_same_graph(count_out, lambda: (ring(9), 2), lambda: (ring(1), 2))


class Tree:
    __slots__ = ("key", "left", "parent", "right", "size")

    def __init__(self, key, parent=None):
        self.key, self.parent, self.size = key, parent, 1
        self.left = self.right = None

    def insert(self, key):
        self.size += 1
        if key < self.key:
            if self.left:
                return self.left.insert(key)
            self.left = Tree(key, self)
            return self.left
        if self.right is None:
            self.right = Tree(key, self)
            return self.right
        return self.right.insert(key)


def plant(root, keys):
    for key in keys:
        last = root.insert(key)
    return last


def test_a_tree_grows_by_recursive_methods():
    assert_same_graph(plant, lambda: (Tree(5), [3, 8, 1, 4, 9, 9, 2]))


class Term:
    def twice(self, x):
        return 2 * self.at(x)


class Number(Term):
    def __init__(self, value):
        super().__init__()
        self.value = value

    def at(self, x):
        return self.value


class Unknown(Term):
    def at(self, x):
        return x


class Sum(Term):
    def __init__(self, left, right):
        self.left, self.right = left, right

    def at(self, x):
        return self.left.at(x) + self.right.at(x)


class Product(Sum):
    def at(self, x):
        return self.left.at(x) * self.right.at(x=x)


class Shifted(Sum):
    def at(self, x):
        return super().at(x + 1.0)


def terms():
    shared = Product(Unknown(), Sum(Number(2), Unknown()))
    return [Sum(shared, shared), Number(0.5), Shifted(shared, Number(1.5))]


def tabulate(terms, count):
    return [term.twice(k / 4) + isinstance(term, Sum) for k in range(count) for term in terms]


def test_methods_of_several_classes_call_one_another_in_a_parallel_map():
    assert_same_graph(tabulate, lambda: (terms(), 50), expect="parallel")


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __mul__(self, factor):
        return Vector(self.x * factor, self.y * factor)


class Disc:
    def __init__(self, centre):
        self.centre = centre

    def bounce(self, ray):
        return self.centre if ray.x > 6 else ray + self.centre


class Wall:
    def bounce(self, ray):
        return Vector(-ray.x, ray.y) if ray.y < 9 else None


def follow(shapes, ray, depth):
    bounced = shapes[depth % len(shapes)].bounce(ray)
    if bounced is None or depth == 0:
        return ray * 0.5
    return follow(shapes, bounced, depth - 1) + bounced


def render(shapes, eye, image):
    for row in range(len(image)):
        for column in range(len(image[row])):
            image[row][column] = follow(
                shapes, eye if row == column else Vector(row, column / 2), 3
            )


def test_temporaries_take_no_memory_so_that_their_loop_is_parallel():
    def scene():
        shapes = [Disc(Vector(1.0, 2.0)), Wall(), Disc(Vector(0.5, -1.0))]
        return shapes, Vector(0.0, 1.0), [[None] * 12 for _ in range(10)]

    report = assert_same_graph(render, scene, expect="parallel")
    assert report["regions"][0]["loops"][0]["parallel"]


class Body:
    def __init__(self, k, leader=None):
        self.place, self.speed, self.leader, self.mass = Vector(k, 0.0), Vector(0.5, k), leader, 1.0


def bodies():
    first = Body(0.0)
    return ([first, *(Body(k / 3, first) for k in range(40))],)


def drift(bodies):
    for body in bodies:
        pull = body.leader.mass if body.leader else 0.0
        body.place = body.place + body.speed * pull
        body.last = (body.speed, pull)


def test_each_iteration_updates_its_own_object_in_parallel():
    def twice():
        (found,) = bodies()
        return (found + found[:3],)

    assert_same_graph(drift, bodies, twice, expect="parallel")


def same_twice(count):
    first, made = Vector(1.0, 2.0), []
    for k in range(count):
        own = Vector(k / 2, 0.0)
        made.append(own if k % 3 else first)
        made.append(own)
    return made, first


def test_an_object_held_by_value_is_one_object_afterwards():
    assert_same_graph(same_twice, lambda: (7,))


class Cell:
    hits = 0

    def __init__(self, k):
        if k % 2:
            self.odd, self.k = True, k
        else:
            self.k, self.odd = k, False
        self.neighbours = []


def connect(cells, count):
    for k in range(count):
        cells.append(Cell(k))
    for k, cell in enumerate(cells):
        for other in cells:
            if other is not cell and (other.k + k) % 3 == 0:
                cell.neighbours.append(other)
                other.hits += 1
        if k % 2:
            cell.early, cell.late = 1, cell.neighbours
        else:
            cell.late, cell.early = [cell], 2.5
        if len(cell.neighbours) > 2:
            cell.neighbours.pop(0)


def test_attributes_come_in_the_order_of_execution_and_lists_are_shared():
    assert_same_graph(connect, lambda: ([Cell(1), Cell(2)], 6))


class Folder:
    def __init__(self, depth, parent):
        self.parent, self.depth = parent, depth
        self.children = [Folder(depth - 1, self) for _ in range(depth)]

    def __len__(self):
        return 1 + sum(len(child) for child in self.children)


def folders(depth):
    sizes = []
    for k in range(depth):
        top = Folder(k, None)
        sizes.append(len(top))
    return sizes, top.children[0]


def test_a_constructor_recurs_and_gives_its_object_away():
    assert_same_graph(folders, lambda: (5,))


def attract(pairs, everything, steps):
    for _ in range(steps):
        for ([x], v, m), ([y], w, n) in pairs:
            v[0] -= (x - y) * n
            w[0] += (x - y) * m
        for r, [v], _m in everything:
            r[0] += 0.1 * v


def test_inner_lists_may_be_reached_in_many_ways():
    def system():
        all_three = [([k * 1.5], [0.0], 1.0 + k) for k in range(3)]
        return [(a, b) for a in all_three for b in all_three if a is not b], all_three, 4

    assert_same_graph(attract, system)


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclass
class Job:
    due: float
    state: str = "new"
    colour: Colour = Colour.RED
    note: object = None
    before: object = None

    def __lt__(self, other):
        return self.due < other.due

    def __call__(self, factor):
        return self.due * factor


def schedule(jobs):
    heap, last = [], None
    for job in jobs:
        heapq.heappush(heap, job)
    while heap:
        job = heapq.heappop(heap)
        if job.state == "new" and job.colour is Colour.RED:
            job.state, job.colour = "done", Colour.BLUE
            heapq.heappush(heap, Job(job(2.5), "late", note=job.note, before=job))
        job.before, last = last, job
    return last, max(jobs)


def test_strings_members_and_opaque_values_are_passed_on():
    def jobs():
        return ([Job(k * 7 % 5 + 0.5, note={"k": k} if k % 2 else None) for k in range(5)],)

    assert_same_graph(schedule, jobs)


def shift_along(link):
    while link.after:
        link.value, link = link.after.value, link.after


@pytest.mark.parametrize("values", [[1.0, math.nan, float("nan")], [(1, 2.0), (3, 4.0), (5, 6.0)]])
def test_nans_and_tuples_keep_their_identity(values):
    assert_same_graph(shift_along, lambda: (chain(values),))


def divide_along(link):
    while link:
        link.value = 12 // link.value + link.extra
        link = link.after


def test_an_error_leaves_what_came_before_it():
    def links(values, lacking=None):
        link = head = chain(values)
        while link:
            vars(link).update({} if link.value == lacking else {"extra": 1})
            link = link.after
        return (head,)

    assert_same_graph(
        divide_along,
        lambda: links([1, 2, 3]),
        lambda: links([1, 0, 3]),
        lambda: links([1, 2, 3], lacking=2),
        lambda: links([1, 2**70, 3]),
    )


def total_at(terms, x):
    total = 0.0
    for term in terms:
        total += term.at(x)
    return total


def test_patched_classes_and_instances_are_noticed(monkeypatch):
    def plain():
        return [Number(1.0), Unknown(), Number(2.0)], 3.0

    def with_its_own_method():
        found, x = plain()
        found[2].at = found[0].at
        return found, x

    def patched():
        monkeypatch.setattr(Unknown, "at", lambda self, x: -x)
        return plain()

    def with_none():
        return [*plain()[0], None], 3.0

    assert_same_graph(total_at, plain, with_its_own_method, with_none, patched)


def test_objects_that_share_their_attributes_are_left_to_cpython():
    def borg():
        head = chain([1, 2, 3])
        twin = Link(0)
        twin.__dict__ = head.after.after.__dict__
        return ([head, twin, head],)

    assert_same_graph(bump, lambda: ([chain([1, 2, 3])] * 2,), borg)


def bump(heads):
    for link in heads:
        while link:
            link.value += 1
            link = link.after


def count_missing(things):
    count = 0
    for thing in things:
        count += thing is None
    return count


def test_none_is_found_among_objects_of_any_type():
    assert_same_graph(count_missing, lambda: ([{}, None, "ab", None],))


def tallest(seed):
    root = Tree(50)
    for k in range(30):
        leaf = root.insert((seed + k * k * 37) % 101)
    height = 0
    while leaf:
        leaf, height = leaf.parent, height + 1
    return height


def heights(count):
    return [tallest(seed) for seed in range(count)]


def test_each_iteration_builds_a_tree_of_its_own_in_parallel():
    report = assert_same_graph(heights, lambda: (40,), expect="parallel")
    assert report["regions"][0]["loops"][0]["parallel"]


def churn(first, steps, keeps):
    for k in range(steps):
        head = chain(range(k, k + 20))
        head.after.after = reverse(head.after.after)
        first.value += head.after.after.value
        if keeps:
            first.after = head.after
    return first


def churn_and_drop(total, steps):
    for k in range(steps):
        total += reverse(chain(range(k, k + 20))).value
    return total


def test_what_an_iteration_drops_is_reclaimed_and_what_it_keeps_is_not(monkeypatch):
    assert_same_graph(churn, lambda: (Link(0), 5, True))
    monkeypatch.setattr("autopar.analysis.lowering.heap.heap._MOST_BYTES", 2000)
    assert_same_graph(churn_and_drop, lambda: (0, 100))
    assert_same_graph(churn, lambda: (Link(0), 100, True), expect="same")


def distances(start):
    found, pending, depth = {start: 0}, [start], 0
    for cell in pending:
        try:
            for other in cell.neighbours:
                if other not in found:
                    found[other] = found[cell] + 1
                    pending.append(other)
            if len(pending) > 5:
                return found, depth
        finally:
            depth += 1
    return found, -depth


def test_objects_are_keys_and_a_return_passes_through_finally():
    def cells(count):
        made = []
        connect(made, count)
        return (made[1],)

    assert_same_graph(distances, lambda: cells(6), lambda: cells(30))


class Crowd:
    def __init__(self, members):
        self.members = members

    def __iter__(self):
        return iter(self.members)


class Herd(Crowd):
    def __iter__(self):
        return self.members.__iter__()


def nearest_first(crowd, herd, spot):
    ranked = [(abs(link.value - spot), link) for link in crowd]
    ranked.sort()
    return ranked, [hasattr(link, "mark") for link in herd]


def test_tuples_with_objects_are_sorted_unless_they_tie():
    def arguments(spot):
        links = [Link(value) for value in (4.0, 1.0, 7.0, 2.5)]
        links[2].mark = True
        return Crowd(links), Herd(links[1:]), spot

    assert_same_graph(nearest_first, lambda: arguments(3.0), lambda: arguments(5.5))


def push_all(tree, heap, order):
    heapq.heappush(heap, (tree.key % 3, next(order), tree))
    if tree.left:
        push_all(tree.left, heap, order)
    if tree.right:
        push_all(tree.right, heap, order)


def by_remainder(root, starts):
    found = []
    for start in starts:
        heap, order = [], itertools.count(start, -2)
        push_all(root, heap, order)
        for number in order:
            if not heap:
                break
            found.append((number, *heapq.heappop(heap)))
    return found


def test_a_counter_breaks_the_ties_of_a_heap():
    def arguments():
        root = Tree(5)
        plant(root, [3, 8, 1, 4, 9, 6, 2])
        return root, [0, 10]

    assert_same_graph(by_remainder, arguments)


def replace_members(crowd, count):
    total = 0
    for k in range(count):
        doubled = (2 * member for member in crowd)
        crowd.members = [k, 7]
        total = 3 * total + sum(doubled)
    return total


def test_a_generator_expression_calls_iter_when_it_is_made():
    assert_same_graph(replace_members, lambda: (Crowd([1, 2, 3]), 3))

"""Awaits of `@independent` functions overlap, and nothing else about the function changes."""

import asyncio
import contextvars
import dataclasses
import functools
import io
import itertools
import json

import cloudpickle
import numpy as np
import pytest
import trio
from tqdm import tqdm

from autopar import autopar, explain, independent
from tests.support.agreement import assert_same
from tests.support.traffic import TRAFFIC, echo, fetch, unmarked

LABEL = contextvars.ContextVar("label", default="none")


async def store(log, thing):
    log.append(("begin", thing))
    await asyncio.sleep(0)
    print(thing)
    log.append(("end", thing))


async def text_of(key):
    page = await fetch(key)
    return page["text"].upper() + json.dumps(page)


def digest(page):
    total = 0
    for letter in page["text"]:
        total += ord(letter)
    return total


def advance(state):
    state["page"] += 1


@dataclasses.dataclass
class Row:
    key: int


class Client:
    def __init__(self):
        self.base, self.pages = "site/", []

    def __eq__(self, other):
        return vars(self) == vars(other)

    @independent
    async def get(self, key):
        return await unmarked(self.base + str(key))


OVERLAPPING, ORDERED = [], []


def overlapping(function):
    OVERLAPPING.append(function)
    return function


def ordered(words):
    return lambda function: ORDERED.append(pytest.param(function, words, id=function.__name__))


@overlapping
async def appends(n):
    pages = []
    for k in range(n):
        url = f"site/{k}".strip()
        page = await fetch(url)
        pages.append(page)
    return pages, k, url, page is pages[-1]


@overlapping
async def comprehensions(n):
    listed = [await fetch(k) for k in range(n) if k % 3]
    return listed, {k: (await fetch(k))["text"] for k in range(n)}


@overlapping
async def two_clauses(n):
    return [await fetch((a, b)) for a in range(n) if a != 2 for b in range(a) if b != 1]


@overlapping
async def straight_line(n):
    first = await fetch(n)
    second = await fetch(n + 1)
    third = await fetch(first["text"] + "x")
    return first, second, third


@overlapping
async def one_expression(n):
    return await echo(n) + await echo(n + 1)


@overlapping
async def after_an_ordered_await(n):
    log = []
    await store(log, 0)
    if n:
        first = await echo(log)
        second = await echo(log)
    await store(log, first)
    return first, second, await echo(log)


@overlapping
async def ordered_store(n):
    log = []
    for k in range(n):
        print("next", k)
        page = await fetch(k)
        await store(log, digest(page))
    return log


@overlapping
async def three_stages(n):
    return [await echo(digest(await fetch(k))) for k in range(n)]


@overlapping
async def proved_helper(n):
    return [await text_of(k) for k in range(n)]


@overlapping
async def branches(n):
    seen = []
    for k in range(n):
        if k == 1:
            continue
        page = await fetch(k) if k % 2 else {"text": "none"}
        if page["text"] == "3":
            continue
        elif page["text"] == "5":
            note = "five"
        else:
            note = page["text"]
        seen.append(await echo(note))
    else:
        seen.append("end")
    return seen


@overlapping
async def counted_while(n):
    page, total = 0, 0
    while page < n:
        total += len(await echo(page))
        page += 2
    return page, total


@overlapping
async def foreseen_break(n):
    seen = []
    for k in itertools.count():
        if k >= n:
            break
        seen.append(await fetch(k))
    return seen, k


@overlapping
async def handled_failures(n):
    seen = []
    for key in [*range(n), "bad", 1, "bad", 2]:
        try:
            page = await fetch(key)
        except KeyError as error:
            seen.append(str(error))
            continue
        seen.append(await echo(page))
    return seen


@overlapping
async def methods_and_records(n):
    client, rows = Client(), [Row(k) for k in range(n)]
    for position, row in enumerate(rows):
        client.pages.append((position, await client.get(row.key)))
    return client.pages


@overlapping
async def same_item_twice(n):
    rows = [{"visits": 0} for _ in range(n)]
    seen = []
    for row in rows + rows[-1:] * 3:
        seen.append(await echo(row))
        row["visits"] += 1
    return seen


@overlapping
async def pure_generator(n):
    return [await fetch(url) for url in (f"site/{k}" for k in range(n))]


@overlapping
async def progress_bar(n):
    bar = tqdm(range(n), file=io.StringIO(), mininterval=0)
    pages = []
    for k in bar:
        pages.append(await fetch(k))
    return pages, bar.n


@overlapping
async def each_with_a_timeout(n):
    return [await asyncio.wait_for(fetch(k), 60) for k in range(n)]


@independent
async def fill(buffer, k):
    await TRAFFIC.visit(k)
    buffer[:] = k


@overlapping
async def fresh_buffers(n):
    totals = []
    for k in range(n):
        buffer = np.zeros(50) * 2 + 1
        before = buffer.sum()
        await fill(buffer, k)
        totals.append((before, buffer.sum()))
    return totals


@independent
async def relabel(k):
    seen = LABEL.get() != "none"
    await TRAFFIC.visit(k)
    LABEL.set(f"call {k}")
    return seen


@overlapping
async def context_variables(n):
    LABEL.set("caller")
    return [await relabel(k) for k in range(n)], LABEL.get()


@overlapping
async def items_with_marked_methods(n):
    clients = [Client() for _ in range(n)]
    return [await client.get(1) for client in clients]


@ordered("marking it @independent")
async def not_marked(n):
    return [await unmarked(k) for k in range(n)]


@ordered("changes what it is given")
async def argument_changed_before(n):
    query, seen = {}, []
    for k in range(n):
        query["page"] = k
        seen.append(await echo(query))
    return seen


@ordered("changes what it is given")
async def argument_changed_by_a_helper(n):
    state, seen = {"page": 0}, []
    outer = [state]
    for _ in range(n):
        seen.append(await echo(outer))
        advance(state)
    return seen


@ordered("changes what it reads")
async def attribute_changed(n):
    client = Client()
    for k in range(n):
        client.pages.append(await client.get(k))
        client.base = f"mirror{k}/"
    return client.pages


@ordered("changes what it reads")
async def closure_reads_the_loop_variable(n):
    @independent
    async def current():
        return await echo(k)

    seen = []
    for k in range(n):  # noqa: B007
        seen.append(await current())
    return seen


@independent
async def label():
    await TRAFFIC.visit(0)
    return LABEL.get()


@ordered("changes what it reads")
async def context_changed(n):
    seen = []
    for k in range(n):
        seen.append(await label())
        LABEL.set(k)
    return seen


@ordered("iteration before")
async def cursor(n):
    key = "a"
    for _ in range(n):
        key = await echo(key)
    return key


@ordered("may end")
async def search(n):
    for k in range(n):
        if (await fetch(k))["key"] == 3:
            return k


@ordered("pace")
async def rate_limited(n):
    for k in range(n):
        await fetch(k)
        await asyncio.sleep(0.0001)


@ordered("comes after")
async def ordered_await_first(n):
    log = []
    for k in range(n):
        await store(log, k)
        await fetch(k)
    return log


def noisy(n):
    buffer = []
    for k in range(n):
        print("making", k)
        buffer.append(k)
        yield buffer


@ordered("reading its generator ahead")
async def generator_with_effects(n):
    return [await echo(item) for item in noisy(n)]


@ordered("changes what it goes through")
async def crawl(n):
    queue = [0, 1]
    for k in queue:
        await fetch(k)
        if len(queue) < n:
            queue.append(k + 2)
    return queue


@ordered("runs in order")
async def argument_with_an_effect(n):
    stack = list(range(n))
    return [await fetch(stack.pop()) for _ in range(n)]


@ordered("changes what it goes through")
async def iterator_advanced_in_the_body(n):
    numbers, seen = iter(range(n)), []
    for k in numbers:
        seen.append(await fetch(k))
        next(numbers, None)
    return seen


@ordered("reading its groupby ahead")
async def groups(n):
    return [(await fetch(key), list(group)) for key, group in itertools.groupby([1, 1, 2, 3])]


@ordered("changes what it reads")
async def changed_by_a_callback(n):
    state, seen = {"page": 0}, []
    callbacks = [lambda: advance(state)]
    for _ in range(n):
        seen.append(await fetch(state["page"]))
        callbacks[0]()
    return seen


def logged(function):
    @functools.wraps(function)
    async def wrapper(key):
        print(key)
        return await function(key)

    return wrapper


logged_fetch = logged(fetch)


@ordered("must keep their order")
async def wrapper_is_not_marked(n):
    return [await logged_fetch(k) for k in range(n)]


def calls_made(function):
    TRAFFIC.__init__()
    asyncio.run(function(8))
    return list(map(str, TRAFFIC.started))


@pytest.mark.parametrize("function", OVERLAPPING, ids=lambda function: function.__name__)
def test_overlaps_with_the_same_calls_and_answer(function):
    report = assert_same(function, lambda: (8,), expect="same")
    assert any(r["target"] == "asyncio" and r["parallel"] for r in report["regions"]), report
    assert sorted(calls_made(function)) == sorted(calls_made(autopar(function)))
    assert TRAFFIC.peak > 1


@pytest.mark.parametrize(("function", "words"), ORDERED)
def test_keeps_its_order_and_says_why(function, words):
    report = assert_same(function, lambda: (8,), expect="same")
    assert any(words in region["reason"] for region in report["regions"]), report
    assert calls_made(function) == calls_made(autopar(function))
    assert TRAFFIC.peak == 1


async def nested(n):
    pages = []
    for k in range(n):
        page = await fetch(k)
        for j in range(n):
            pages.append(await fetch((page["key"], j)))
        await unmarked(k)
    return pages


async def two_loops(n):
    first = await three_stages(n)
    second = await proved_helper(n)
    return first, second


@pytest.mark.parametrize("function", [appends, three_stages, nested, two_loops])
@pytest.mark.parametrize("limit", [1, 2, 5])
def test_concurrency_is_reached_and_never_passed(function, limit):
    assert_same(function, lambda: (12,), expect="same", concurrency=limit)
    assert TRAFFIC.peak == limit


def test_a_slow_consumer_holds_the_fetches_back():
    async def pipeline(lead):
        for k in range(100):
            await fetch(k)
            await note(lead, k)

    async def note(lead, k):
        for _ in range(40):
            await asyncio.sleep(0)
        lead.append(len(TRAFFIC.started) - k)

    lead = []
    asyncio.run(autopar(pipeline, concurrency=4)(lead))
    assert 2 < max(lead) <= 8


def test_other_async_libraries_keep_the_order():
    @independent
    async def tick(k):
        await trio.sleep(0)
        return k

    @autopar
    async def ticks():
        return [await tick(k) for k in range(5)]

    assert trio.run(ticks) == [0, 1, 2, 3, 4]
    assert "only in an asyncio task" in str(explain(ticks))


def test_a_function_pickled_by_value_still_runs():
    @autopar
    async def pages(n):
        seen = []
        for k in range(n):
            text = await echo(k)
            seen.append(text + await echo(text))
        return seen

    assert asyncio.run(cloudpickle.loads(cloudpickle.dumps(pages))(3)) == asyncio.run(pages(3))


@pytest.mark.parametrize("thing", [3, int, noisy])
def test_only_functions_can_be_marked(thing):
    with pytest.raises(TypeError, match="independent"):
        independent(thing)


@pytest.mark.parametrize("is_shared", [True, False])
def test_items_that_share_a_part_see_the_changes_to_it(is_shared):
    async def counted(rows):
        out = []
        for row in rows:
            out.append(await echo(row["totals"]["count"]))
            row["totals"]["count"] += 1
        return out

    def make_rows():
        totals = {"count": 0}
        return ([{"totals": totals if is_shared else dict(totals)} for _ in range(4)],)

    assert_same(counted, make_rows, expect="same" if is_shared else "parallel")


async def takes_turns(name, log):
    async def ready(k):
        return f"{name}{k}".title()

    first = await ready(0)
    second = await ready(1)
    for k in range(3):
        log.append(await ready(k))
        await store(log, name)
        log.append([await ready(j) for j in range(k)])
    return first, second, [await unmarked(k) for k in range(3)]


def test_tasks_with_no_marked_call_interleave_as_in_cpython():
    async def interleaved(function):
        log = []
        return await asyncio.gather(*(function(name, log) for name in "abc")), log

    want = asyncio.run(interleaved(takes_turns))
    assert asyncio.run(interleaved(autopar(takes_turns))) == want

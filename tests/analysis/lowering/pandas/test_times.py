"""Columns of dates and durations, and missing cells."""

import datetime

import numpy as np
import pandas as pd
import pytest

from tests.support.frames import Twins


def moments(unit="us", *, has_gaps=False):
    seconds = np.random.default_rng(0).integers(-4 * 10**9, 4 * 10**9, 300)
    edges = ["1900-02-28", "1900-03-01", "2000-02-29", "1969-12-31T23:59:59", "2023-12-31"]
    times = np.concatenate([seconds.astype("M8[s]"), np.array(edges, "M8[s]")])
    frame = pd.DataFrame({"at": times.astype(f"M8[{unit}]"), "other": times[::-1], "n": 1})
    if has_gaps:
        frame.loc[::7, "at"] = frame.loc[::5, "other"] = pd.NaT
    return frame


def fields(frame):
    found = []
    for t, other in zip(frame["at"], frame.other, strict=False):
        gap = t - other
        date = t.year, t.quarter, t.month, t.day, t.day_of_week, t.weekday(), t.isoweekday()
        length = gap.days, gap.seconds, gap.total_seconds(), gap / pd.Timedelta("90min")
        found.append((date, t.hour, t.minute, t.second, t.normalize(), length))
    return found


def test_the_fields_of_dates_and_durations():
    twins = Twins(fields)
    assert twins.agree(lambda: (moments(),)) == 1
    twins.agree(lambda: (moments(has_gaps=True),))
    twins.agree(lambda: (moments().assign(at=lambda f: f["at"].dt.tz_localize("UTC")),))


def arithmetic(frame, start, step):
    found = []
    for _, row in frame.iterrows():
        t, other = row["at"], row.other
        order = t < other, t >= start, t == other, t != other, t > pd.Timestamp("1999-05-01")
        later = other + step, other - datetime.timedelta(row.n), pd.Timedelta(hours=row.n) + other
        found.append((order, later, other - start, other - start > step, pd.isna(t), t))
    return found


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_arithmetic_keeps_units_and_gaps(unit):
    start, twins = pd.Timestamp("1980-01-01").as_unit("ms"), Twins(arithmetic)
    step = datetime.timedelta(days=400, microseconds=1)
    assert twins.agree(lambda: (moments(unit, has_gaps=True), start, step)) == 1
    twins.agree(lambda: (moments(unit), start, datetime.timedelta(days=106_751_000)))


def cells(frame):
    return [(row["a"], row["b"]) for _, row in frame.iterrows()]


def test_rows_with_no_number_take_the_dtype_that_pandas_infers():
    day = pd.Timestamp("2020-01-01")
    columns = [[day, pd.NaT], [1.5, np.nan], ["s", None], np.array(["s", None], object)]
    for a in columns:
        for b in columns:
            twins = Twins(cells)
            twins.agree(lambda a=a, b=b: (pd.DataFrame({"a": a, "b": b[::-1]}),))
            twins.agree(lambda a=a, b=b: (pd.DataFrame({"a": a, "b": b}),))


def with_gaps(frame):
    found = []
    for row in frame.itertuples():
        length = len(row.word) if pd.notna(row.word) and row.word.startswith("b") else 0
        found.append((row.word, row.word == "a", row.kind != row.word, length, pd.isnull(row.x)))
    return found


def test_strings_may_be_missing():
    def table():
        kinds = pd.Categorical(["a", "a", "bb", "c"])
        return pd.DataFrame({"word": ["a", None, "bb", ""], "kind": kinds, "x": [1, None, 2, 3]})

    assert Twins(with_gaps).agree(lambda: (table(),)) == 1


def in_containers(frame):
    times, matches = [], 0
    for t in frame["at"]:
        times.append(t)
        matches += (t, 1) == (t, 1)
    return matches, times.count(times[0]), times[0] in times


def test_a_container_finds_nat_by_its_identity():
    twins = Twins(in_containers)
    assert twins.agree(lambda: (moments(),)) == 1
    twins.agree(lambda: (moments(has_gaps=True),))

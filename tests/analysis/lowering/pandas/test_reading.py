"""Loops over the columns, rows and cells of pandas tables."""

import numpy as np
import pandas as pd
import pytest

from autopar import autopar
from tests.support.agreement import assert_native, assert_reproduces, assert_same, observe

COLUMNS = {
    "strings": ["x", "yy", "x"],
    "objects": np.array([1, 2.5, 3], object),
    "floats": [0.5, 1.0, 2.0],
    "bools": [True, False, True],
    "missing": pd.array(["x", "yy", None], dtype="string"),
    "nullable": pd.array([1, 2, 3], dtype="Int64"),
}


def table(kind):
    return pd.DataFrame({"a": [1, 2, 3], "s": COLUMNS[kind]})


def zipped(frame):
    return [(a, s) for a, s in zip(frame["a"], frame.s, strict=False)]


def by_tuples(frame):
    return [(row.a, row.s) for row in frame.itertuples()]


def by_rows(frame):
    return [(row["a"], row.s) for _, row in frame.iterrows()]


def by_picked_rows(frame):
    return [(frame.iloc[i]["a"], frame.loc[abs(i)].s) for i in range(-2, len(frame))]


def by_cells(frame):
    return [(frame.iloc[i, 0], frame.iat[i, -1], frame.at[i, "s"]) for i in range(len(frame))]


READERS = [zipped, by_tuples, by_rows, by_picked_rows, by_cells]


@pytest.mark.parametrize("reader", READERS)
def test_a_column_of_strings_compiles(reader):
    assert_native(reader, lambda: (table("strings"),))


@pytest.mark.parametrize("reader", READERS)
def test_later_tables_of_other_dtypes_keep_their_types(reader):
    decorated = autopar(parallel="always")(reader)
    for kind in COLUMNS:
        assert repr(decorated(table(kind))) == repr(reader(table(kind))), kind


def test_columns_that_change_places_are_noticed():
    decorated = autopar(parallel="always")(by_cells)
    for frame in (table("floats"), table("floats")[["s", "a"]]):
        assert repr(decorated(frame)) == repr(by_cells(frame))


def past_the_end(frame):
    return [frame.iloc[i]["a"] for i in range(len(frame) + 1)]


def test_a_missing_row_raises():
    def arguments():
        return (table("floats"),)

    want = observe(past_the_end, arguments)
    assert want["raised"] == "IndexError"
    assert_reproduces(want, past_the_end, arguments)


def backwards(items):
    total = 0
    for _ in range(3):
        for item in reversed(items):
            total = total * 3 + item
    return total


def test_reversing_a_series_goes_by_its_labels():
    assert_same(backwards, lambda: (pd.Series([5, 7, 6], index=[2, 1, 0]),), expect="same")


def as_dict(series):
    for _ in range(3):
        made = dict(series)
    return made


def test_a_dict_takes_a_series_for_a_mapping():
    assert_same(as_dict, lambda: (pd.Series([(1, 2), (3, 4)]),), expect="same")

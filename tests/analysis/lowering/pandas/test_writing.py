"""Assignment to the cells of DataFrames and Series."""

import numpy as np
import pandas as pd
import pytest

from tests.support.agreement import kernel_calls
from tests.support.frames import Twins

DAYS = pd.date_range("2020-02-27", periods=5)


def table(index=None):
    columns = {
        "x": [0.5, -1.5, np.nan, 4.0, 2.25],
        "n": [3, 1, 4, 1, 5],
        "small": np.ones(5, np.float32),
        "flag": False,
        "word": ["a", "bb", "bb", "c", "a"],
        "day": DAYS.to_numpy(),
    }
    return pd.DataFrame(columns, index=index)


def by_every_indexer(frame, series):
    for i in range(1, len(frame)):
        frame.loc[i, "x"] = 0.9 * frame.loc[i - 1, "x"] + frame["n"][i - 1]
        frame.at[i, "n"] += frame.n.iloc[i - 1]
        frame.iat[i, 2] = 0.1 * i
        frame.iloc[-i, frame.columns.get_loc("flag")] = frame.iloc[i]["n"] > 5
        frame.loc[i, "day"] = frame.loc[i - 1, "day"]
        if i != 2:
            frame.loc[i, "word"] = "up" if frame.at[i, "x"] > 0 else "down"
        series[i] = series.iloc[i - 1] + 2.0


def test_every_indexer_writes_what_later_reads_see():
    assert Twins(by_every_indexer).agree(lambda: (table(), pd.Series(range(5), dtype="i2"))) == 1


def by_labels(frame):
    for label, row in frame.iterrows():
        frame.loc[label, "x"] = row["x"] + row.n
        frame.at[label, "n"] = frame.loc[label, "n"] + (row["x"] > 1)  # the row is as it was


@pytest.mark.parametrize(
    "index", [range(7, 12), [9, 2, 7, 30, -4], DAYS[::-1], ["v", "ww", "x", "y", "z"]]
)
def test_rows_are_found_by_their_labels(index):
    twins = Twins(by_labels)
    assert twins.agree(lambda: (table(index),)) == 1
    twins.agree(lambda: (table(pd.Index(index)[[0, 1, 1, 2, 3]]),))


def storing(frame, name, value, rows):
    for i in rows:
        frame.loc[i, name] = value


@pytest.mark.parametrize(
    ("name", "taken", "others"),
    [
        ("n", 2.0, [2.5, np.nan, 1e300]),
        ("x", 3, [2**60 + 1, True]),
        ("small", np.float64(0.5), [np.float64(0.1), 1e300]),
        ("flag", True, [1]),
    ],
)
def test_pandas_has_the_last_word_on_a_value_that_does_not_fit(name, taken, others):
    twins = Twins(storing)
    assert twins.agree(lambda: (table(), name, taken, range(3))) == 1
    twins.agree(lambda: (table(), name, taken, range(3, 7)))  # which adds rows
    twins.agree(lambda: (table(), name, taken, range(0)))
    for value in others:
        twins.agree(lambda value=value: (table(), name, value, range(3)))


def adding_columns(frame, least):
    for row in frame.itertuples():
        if row.n > least + 3:
            frame.loc[row.Index, "large"] = row.n
        if row.n > least:
            frame.loc[row.Index, "label"] = "odd" if row.n % 2 else "even"
            frame.loc[row.Index, "half"] = row.n / 2
            frame.loc[row.Index, "half"] += frame.shape[1]


def test_columns_are_added_in_the_order_of_their_first_cells():
    twins = Twins(adding_columns)
    for least in (-1, 1, 9):
        assert twins.agree(lambda least=least: (table(), least)) == 1
    assert twins.agree(lambda: (table()[:1], -1)) == 1


def doubling(frame, other):
    for i in range(1, len(frame)):
        frame.loc[i, "x"] = 2 * other[i - 1]


def test_views_see_the_writes_and_copies_do_not():
    def with_a_view():
        frame = table()
        return frame, frame["x"].to_numpy()

    def with_a_copy():
        frame = table()
        return frame, frame["x"]

    def with_a_view_that_is_not_used():
        frame = table()
        return frame, np.arange(5.0), frame["x"].to_numpy()

    twins = Twins(lambda frame, other, *_: doubling(frame, other))
    assert twins.agree(with_a_view_that_is_not_used) == 1
    twins.agree(with_a_copy)
    twins.agree(with_a_view)


def ahead_of_the_loop(frame):
    for row in frame.itertuples():
        frame.at[min(row.Index + 1, 4), "x"] = row.x + 1


def through_a_kept_column(frame):
    kept = frame["x"]
    for i in range(1, len(frame)):
        frame.loc[i, "x"] = kept[i - 1]


def chained(frame):
    for i in range(len(frame)):
        frame["x"][i] = 0.0


def failing_midway(frame):
    for i in range(len(frame)):
        frame.loc[i, "n"] = 10 // (3 - i)


@pytest.mark.parametrize(
    "function", [ahead_of_the_loop, through_a_kept_column, chained, failing_midway]
)
def test_awkward_writes_do_what_they_do_in_cpython(function):
    Twins(function).agree(lambda: (table(),))


def trading(frame, name):
    trades = []
    held, best, since = False, None, None
    for label, row in frame.iterrows():
        if not held:
            held, best, since = True, row["x"], row["day"]
            continue
        best = max(best, row["x"])
        if (row["day"] - since).days > 1:
            frame.loc[label, "small"] = best
            trades.append({"name": name, "day": row["day"], "best": best})
            held = False
    return trades, best, since


def test_variables_that_begin_as_none_compile():
    twins = Twins(trading)
    assert twins.agree(lambda: (table(), "first")) == 1
    twins.agree(lambda: (table()[:0], "first"))


def with_a_rare_failure(frame, by_index):
    total = 0.0
    for k, (label, row) in enumerate(frame.iterrows()):
        total += row["x"]
        frame.loc[(label + 7) % 300, "x"] = total  # which the later row does not show
        frame.loc[label + (k == 299), "n"] = k  # which at last adds a row
    for label in by_index.index:
        by_index[label + (label == 280) * 100] = total
    return total


@pytest.mark.parametrize("others", [{"n": 0.0}, {"n": 0, "word": "text"}])
def test_a_loop_over_rows_or_labels_is_entered_at_its_head(others):
    def arguments():
        return pd.DataFrame({"x": np.arange(300.0), **others}), pd.Series(np.zeros(300))

    twins = Twins(with_a_rare_failure)
    twins.agree(arguments)
    assert kernel_calls(twins.decorated, at_heads=True) >= 2


def keeping_a_row(frame):
    for i in range(len(frame)):
        row = frame.iloc[i]
        frame.loc[i, "x"] = row["y"]


def keeping_a_column(frame):
    column = frame["y"]
    for i in range(len(frame)):
        frame.loc[i, "x"] = column[i]


def writing_before_iterrows(frame):
    for _ in range(2):
        frame.loc[0, "x"] = 7.0
        for label, row in frame.iterrows():
            frame.loc[label, "x"] = row["y"]


def keeping_nothing(frame):
    for i, y in enumerate(frame["y"]):
        frame.loc[i, "x"] = frame.iloc[i]["y"] + frame["y"].iloc[i] + y


def within_iterrows(frame):
    for label, row in frame.iterrows():
        frame.loc[label, "x"] = row["y"]


@pytest.mark.parametrize(
    ("function", "kernels_for_one_block"),
    [
        (keeping_a_row, 0),
        (keeping_a_column, None),
        (writing_before_iterrows, None),
        (keeping_nothing, 1),
        (within_iterrows, 1),
    ],
)
def test_a_view_misses_the_writes_for_which_pandas_copies(function, kernels_for_one_block):
    def in_one_block():
        frame = pd.DataFrame(np.arange(8.0).reshape(4, 2), columns=["x", "y"])
        return frame, frame["x"].to_numpy()

    def in_two_blocks():
        frame = pd.DataFrame({"y": np.arange(4.0)})
        frame["x"] = 0.0
        return frame, frame["x"].to_numpy()

    twins = Twins(lambda frame, view: function(frame))
    assert twins.agree(in_two_blocks) == 1
    assert kernels_for_one_block in (twins.agree(in_one_block), None)


def to_a_second_column(frame, view):
    for label, row in frame.iterrows():
        frame.loc[label, "x"] = row["z"]
        if label > 1:
            frame.loc[label, "y"] = -1.0


def ahead_in_a_second_column(frame, view):
    total = 0.0
    for label, row in frame.iterrows():
        total += row["y"]
        if label == 5:
            frame["w"] = 0.0
        if 7 < label < len(frame) - 1:
            frame.loc[label + 1, "y"] = -1.0
    return total


@pytest.mark.parametrize("function", [to_a_second_column, ahead_in_a_second_column])
def test_iterrows_of_one_block_has_only_the_first_write_copy(function):
    def arguments():
        frame = pd.DataFrame(np.arange(900.0).reshape(300, 3), columns=["x", "y", "z"])
        return frame, frame["y"].to_numpy()

    twins = Twins(function)
    for _ in range(2):
        twins.agree(arguments)


def through_an_array(frame, other, cells):
    total = 0.0
    for row in frame.itertuples():
        cells[row.Index] = -1.0
        total += row.y
    return total


def to_both(frame, other, cells):
    for i in range(len(frame)):
        if i > 2:
            frame.loc[i, "y"] = -1.0
        other.loc[i, "y"] = -2.0


def letting_go(frame, other, cells):
    kept = frame["y"]
    str(kept)
    for i in range(len(frame)):
        kept = i
        frame.loc[i, "y"] = kept


@pytest.mark.parametrize("function", [through_an_array, to_both, letting_go])
def test_frames_and_arrays_that_share_memory(function):
    def arguments(is_shared):
        cells = np.arange(6.0)
        frame = pd.DataFrame({"y": cells, "n": 1}, copy=not is_shared)
        return frame, frame.copy(deep=not is_shared or function is letting_go), cells

    twins = Twins(function)
    assert twins.agree(lambda: arguments(False)) == (function is not letting_go)
    twins.agree(lambda: arguments(True))

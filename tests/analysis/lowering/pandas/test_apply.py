"""`apply`, `map` and `rolling.apply`, with the function inlined in pandas' loop."""

import numpy as np
import pandas as pd
import pytest

from autopar import NotCompiledError, autopar
from tests.support.frames import Twins


def table():
    columns = {
        "x": [0.5, -1.5, np.nan, 4.0, np.inf, 0.0, 2.0, 3.0],
        "n": [3, 1, 4, 1, 5, 9, 2, 6],
        "word": ["a", "bb", "ccc", ""] * 2,
        "day": pd.date_range("2020-02-27", periods=8),
    }
    frame = pd.DataFrame(columns).set_axis(pd.Index(range(16, 0, -2), name="key"))
    frame.attrs["source"] = "test"
    return frame


def classify(row, least=0, *, bonus=0):
    if pd.isna(row["x"]) or row.day.weekday() == 4:
        return 0
    return row.name + bonus if row["x"] > least and row["word"] != "a" else -1


APPLIED = [
    lambda frame: frame.apply(classify, axis=1, args=(1,), bonus=2),
    lambda frame: frame.apply(lambda row: row.n if row.n > 3 else row.x or None, axis="columns"),
    lambda frame: frame.apply(lambda row: row.word if row.n > 3 else "few", axis=1),
    lambda frame: frame["n"].apply(lambda n: n / 2 if n % 2 else n // 2),
    lambda frame: frame.day.map(lambda day: day.month),
    lambda frame: frame["word"].map(lambda word: word == "a"),
]


@pytest.mark.parametrize("function", APPLIED)
def test_the_result_has_the_dtype_and_index_that_pandas_gives(function):
    twins = Twins(function)
    assert twins.agree(lambda: (table(),)) == 1
    twins.agree(lambda: (table()[:0],))


def test_rows_of_numbers_have_one_dtype():
    twins = Twins(lambda frame: frame[["x", "n"]].apply(lambda row: row["n"] * 2, axis=1))
    assert twins.agree(lambda: (table(),)) == 1
    twins.agree(lambda: (table().astype({"n": "Int64"}),))


def drawdown(window):
    peak = np.maximum.accumulate(window)
    return ((window - peak) / peak).min() + len(window)


def rolled(frame, width, fewest):
    return frame["x"].rolling(width, min_periods=fewest).apply(drawdown, raw=True)


def test_windows_skip_what_is_not_finite_and_give_no_warnings():
    twins = Twins(rolled)
    assert twins.agree(lambda: (table().replace(0.0, 1.0), 2, 2)) == 1
    for width, fewest in ((3, 1), (20, 0), (1, 1), (2, 3), (0, 0)):
        twins.agree(lambda width=width, fewest=fewest: (table(), width, fewest))
    twins.agree(lambda: (table()[:0], 2, 2))


def centre(window):
    window -= window.mean()
    return window[-1]


@pytest.mark.parametrize(
    "function",
    [
        lambda frame: frame.apply(lambda row: 1 // (row.n - 4), axis=1),
        lambda frame: frame.apply(lambda row: row["nothing"], axis=1),
        lambda frame: frame.apply(lambda row: (row.n, row.x), axis=1),
        lambda frame: frame["n"].rolling(2).apply(centre, raw=True),
        lambda frame: frame["n"].apply(np.sqrt),
    ],
)
def test_errors_and_other_forms_are_left_to_pandas(function):
    Twins(function).agree(lambda: (table(),))


def test_strict_counts_a_loop_over_rows():
    strict = autopar(strict=True)(lambda frame: frame.apply(lambda row: row.word.title(), axis=1))
    with pytest.raises(NotCompiledError, match="title"):
        strict(table())

"""Strings that a region takes apart and builds, in any script."""

from collections import Counter, deque

import pytest

from autopar import autopar
from tests.support.agreement import assert_native, assert_same, kernel_calls

ASCII = ["", " ", "a", "ab", "aaa", "-12", " Ab,c  d,\t", ",a,,b,", "ABC", "+7", "a\x1cb\0", "abab"]
TEXTS = [*ASCII, "é ü", "\u3000жЖ\x85", "😀a😀", "\ud83d\ude00,", "\ufeffa", "٣", "ǅ"]
PARTS = ["", "a", "ab", "aa", ",", "😀", " a"]
TABLE = str.maketrans({"a": "A", "b": None, ",": "<,>", "😀": 120, "é": ""})


def searches(texts, parts):
    out = []
    for s in texts:
        for t in parts:
            for k in range(-4, 6, 3):
                found = s.find(t, k), s.rfind(t, 0, k), s.count(t, k), s.count("a", 1, k)
                out.append((found, s.startswith(t, k), s.endswith((t, "b"), None, k)))
    return out


def pieces(texts, parts):
    out = []
    for s in texts:
        for t in parts:
            stripped = s.strip(), s.lstrip(t), s.rstrip("ab"), s.removeprefix(t), s.removesuffix(t)
            out.append((stripped, s.partition(","), s.rpartition("ab")))
    return out


def splits(texts, parts):
    out = []
    for s in texts:
        for k in range(-1, 3):
            out.append(s.split(maxsplit=k))
            for t in parts:
                try:
                    out.append(s.split(t, k))
                except ValueError:
                    out.append([])
    return out


def built(texts, parts):
    out = []
    for s in texts:
        for k, t in enumerate(parts):
            joined = s + "|" + t, t * (k - 2), s[k::-2], t.join(s), s.replace(t, "<>", k - 3)
            swapped = str.translate(s, str.maketrans("ab", "ba", " "))
            out.append((joined, s.translate(TABLE), swapped, s.zfill(k), s.ljust(k, "é")))
    return out


@pytest.mark.parametrize("function", [searches, pieces, splits, built])
def test_methods(function):
    assert_native(function, lambda: (TEXTS, PARTS))


def cases(texts):
    return [(s.upper(), s.lower(), s.isalpha(), s.isdigit(), s.isupper()) for s in texts]


def test_a_kernel_for_ascii_gives_way_to_one_for_any_script():
    decorated = autopar(parallel="always")(cases)
    for calls, texts in enumerate((ASCII, TEXTS), 1):
        assert decorated(texts) == cases(texts)
        assert kernel_calls(decorated) == calls
    for special in ("Straße", "ΟΔΟΣ Σ", "İx", "\U00020000a"):
        assert decorated([*TEXTS, special]) == cases([*TEXTS, special])


def numerals(numbers, name):
    out = []
    for n in numbers:
        texts = str(n), f"{name:>6}{n:05d}|{n:<4x}|{n!s:3}", "%3d%s" % (n, name)  # noqa: UP031
        out.append((texts, bin(n).count("1"), int(str(n % 1000 - 500))))
    return out


def test_ints_and_their_digits():
    numbers = [0, 1, -1, 9, 10, -255, 10**18 - 1, 10**18, 2**63 - 1, -(2**63)]
    assert_native(numerals, lambda: (numbers, "näme"))


def total(fields):
    result = 0
    for field in fields:
        result += int(field)
    return result


def test_cpython_parses_the_unusual_numbers():
    decorated = autopar(parallel="always")(total)
    for odd in ("-007", " 12", "1_0", "٣٣", "9" * 19):
        assert decorated(["+5", odd]) == total(["+5", odd])
    for bad in ("", "-", "1x"):
        with pytest.raises(ValueError, match="invalid literal"):
            decorated(["+5", bad])


def in_other_bases(fields):
    return [(int(field, 16), int(field[-1:], base=36), int("-101", 2)) for field in fields]


def test_digits_in_other_bases():
    assert_native(in_other_bases, lambda: (["fF", "-0b1", "+9a", "7" + "f" * 14],))
    decorated = autopar(parallel="always")(in_other_bases)
    for odd in ("0xf", "f" * 16, "1_0"):
        assert decorated([odd]) == in_other_bases([odd])
    for bad in ("g", "@", "`", "1:", "\x10", "[", "é"):
        with pytest.raises(ValueError, match="invalid literal"):
            decorated([bad])


def summed(words):
    return [sum([word + "a", word + "b"], "") for word in words]


def test_sum_takes_no_strings():
    assert_same(summed, lambda: (["x", "yz"],), expect="same")


def as_bytes(lines):
    return [b"-".join(line.split())[::-1] + line.strip(b"a") for line in lines]


def test_bytes():
    assert_native(as_bytes, lambda: ([b"", b"a \xff\x85b\x1c", b"\0 a"],))


def prefixes(text):
    out, grown, best = [], "", None
    for c in text:
        before = grown
        grown += c
        if c == "b":
            best = before + "!"
            before += "?"
        out.append(before)
    return out, grown, best


@pytest.mark.parametrize("text", ["abcbé" * 9, "a" * 50])
def test_adding_to_a_string_in_place_changes_no_other(text):
    assert_native(prefixes, lambda: (text,))


def sparse(first, second):
    out = []
    for k, c in enumerate(first):
        out.append(c if k % 2 else None)
        out.append((first if k % 3 else second) + c if k % 4 else None)
    return out


def test_none_may_lie_among_new_strings():
    assert_native(sparse, lambda: ("abcé" * 11, "z" * 41))


def in_containers(words, counts, given):
    queue = deque()
    for k, word in enumerate(words):
        key = word[::-1] + "x"
        counts[key] += 1
        given[k % 3] = key if k % 2 else word
        queue.append(key)
        if k % 3 == 0:
            print(queue.popleft(), f"{k / 2:.1f} {key}")
    return sorted(queue)


def test_strings_go_into_containers_and_are_printed():
    words = ["ab", "é", "", "ab", "b😀", "ba", "é"]
    assert_native(in_containers, lambda: (words, Counter(bax=2), ["p", "qq", "r", "s"]))


def encoded(texts):
    out = []
    for text in texts:
        result = ""
        for word in text.lower().split():
            result += str(len(word)) + word[::-1]
        out.append((result, result[:3] + "."))
    return out


def test_a_loop_that_makes_strings_is_parallel():
    report = assert_native(encoded, lambda: ([f"The {k} éé  Fox" for k in range(500)],), threads=3)
    assert report["regions"][0]["loops"][0]["parallel"]


def unchanged(texts):
    out = []
    for s in texts:
        t = s + "!"
        out.append((s[:], s + "", s.strip(), s.replace("?", ""), "".join([s]), str(s), t, t[0:]))
        out.append((s.replace("e", "e"), s.replace("e", "o"), s, s, s, s, s, s))
    return out


def test_a_string_is_the_same_object_wherever_it_is_in_cpython():
    texts, decorated = ["one two", " three"], autopar(parallel="always")(unchanged)

    def sameness(rows):
        objects = [*texts, *(text for row in rows for text in row)]
        return [[x is y for x in objects] for y in objects]

    assert sameness(decorated(texts)) == sameness(unchanged(texts))
    assert kernel_calls(decorated) == 1


def fails_midway(words, log):
    for word in words:
        log.append(word + "/")
        log.append(word[word.index("a") :])


def test_an_error_leaves_what_came_before_it():
    assert_same(fails_midway, lambda: (["ba", "ab", "b", "a"], []), expect="same")


def replaces_cells(count):
    grid = [[str(count) + "."] * 2 for _ in range(2)]
    for k in range(count):
        grid[0][k % 2] = "x" * 300 + str(k)
    return len(grid[0][0])


def replaces_rows(count):
    rows = [[str(count) + "."] for _ in range(2)]
    for k in range(count):
        rows[k % 2] = ["x" * 300 + str(k)]
    return len(rows[0][0])


@pytest.mark.parametrize("function", [replaces_cells, replaces_rows])
def test_inner_lists_keep_only_so_much_of_the_strings_that_they_drop(function, monkeypatch):
    for limit in ("_MOST_DROPPED_ITEMS", "_MOST_DROPPED_CHARACTERS"):
        monkeypatch.setattr(f"autopar.analysis.lowering.core.nested_lists.{limit}", 1000)
    assert "dropped too many" in str(assert_same(function, lambda: (30,), expect="same"))


def spelled(prefix, depth):
    if depth == 0:
        return prefix[::-1]
    prefix += "é"
    return spelled(prefix + "0", depth - 1)[:40] + spelled(prefix, depth - 1)[-30:]


def test_recursive_calls_pass_and_return_strings():
    assert_native(spelled, lambda: ("", 12), threads=3)


def by_a_changing_table(words, table):
    out = []
    for word in words:
        out.append(word.translate(table))
        table[97] += 1
    return out


def test_a_table_that_changes_is_left_to_cpython():
    assert_same(by_a_changing_table, lambda: (["ab", "ba", "aa"], {97: 98}), expect="same")

"""The store of compiled kernels: whatever is wrong with it is a miss."""

import os
import stat
import subprocess
import sys

import pytest

from autopar.compiler import cache

pytestmark = pytest.mark.filterwarnings("error")

ENTRY = ({"symbols": ["a\nb"], "size": 3}, b"\n\0machine code\n")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOPAR_CACHE_DIR", str(tmp_path / "cache"))
    return cache.directory()


def test_an_entry_comes_back_and_is_private(folder):
    assert cache.load("ab") is None
    cache.store("ab", *ENTRY)
    assert cache.load("ab") == ENTRY
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    (folder / "ab.kernel").chmod(0o666)
    assert cache.load("ab") is None


def test_every_truncation_and_changed_byte_is_a_miss(folder):
    cache.store("ab", *ENTRY)
    path = folder / "ab.kernel"
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert cache.load("ab") is None
    cache.store("ab", *ENTRY)
    assert cache.load("ab") == ENTRY


def test_an_entry_under_another_key_is_a_miss(folder):
    cache.store("ab", *ENTRY)
    (folder / "ab.kernel").rename(folder / "cd.kernel")
    assert cache.load("cd") is None


def test_an_unusable_folder_or_entry_is_a_miss(folder):
    folder.parent.write_text("a file in the way")
    cache.store("ab", *ENTRY)
    assert cache.load("ab") is None
    folder.parent.unlink()
    (folder / "ab.kernel").mkdir(parents=True)
    cache.store("ab", *ENTRY)
    assert cache.load("ab") is None
    assert not list(folder.glob("*.partial"))


def test_the_least_recently_used_entries_go_first(folder, monkeypatch):
    for age, key in enumerate(["aa", "bb", "cc"]):
        cache.store(key, *ENTRY)
        os.utime(folder / f"{key}.kernel", (age, age))
    for name in ("old.partial", "notes.txt", "last-trim"):
        (folder / name).touch()
        os.utime(folder / name, (0, 0))
    assert cache.load("aa")
    monkeypatch.setattr(cache, "SIZE_LIMIT", 3 * (folder / "aa.kernel").stat().st_size)
    cache.store("dd", *ENTRY)
    assert {path.stem for path in folder.iterdir()} == {"aa", "cc", "dd", "notes", "last-trim"}


def test_many_processes_see_only_whole_entries():
    script = (
        "import sys\nfrom autopar.compiler import cache\nn = int(sys.argv[1])\n"
        "for _ in range(100):\n"
        "    cache.store('ab', {'n': n}, bytes([n]) * 50_000)\n"
        "    metadata, code = cache.load('ab')\n"
        "    assert code == bytes([metadata['n']]) * 50_000\n"
    )
    writers = [subprocess.Popen([sys.executable, "-c", script, str(n)]) for n in range(3)]
    assert [writer.wait() for writer in writers] == [0, 0, 0]


def test_the_fingerprint_follows_the_source(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "__file__", str(tmp_path / "compiler" / "cache.py"))
    (tmp_path / "backends").mkdir()
    digests, fingerprints = [], []
    for text in ("x = 1", "x = 22", "x = 1"):
        (tmp_path / "backends" / "emit.py").write_text(text)
        digests.append(cache.source_digest.__wrapped__())
        fingerprints.append(cache.compiler_fingerprint.__wrapped__())
    assert fingerprints[0] != fingerprints[1] != fingerprints[2]
    assert digests[0] == digests[2] != digests[1]

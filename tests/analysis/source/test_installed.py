"""Libraries are told from the user's code by where they were installed."""

import json

import numpy as np
import pytest

from autopar.analysis.source.installed import is_installed


def write(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return [str(root / name) for name in names]


def install(root, distribution, *names):
    """As `pip install --target` does."""
    record = root / f"{distribution}-1.0.dist-info" / "RECORD"
    record.parent.mkdir(parents=True)
    record.write_bytes("".join(f"{name},sha256=x,0\r\n" for name in names).encode())
    return write(root, *names)


def test_the_standard_library_and_this_environment_are_installed():
    assert all(map(is_installed, (json.__file__, np.__file__, "<frozen os>")))
    assert not any(map(is_installed, (__file__, "<string>", "no such file.py")))


def test_a_target_folder_may_hold_both_libraries_and_the_users_code(tmp_path):
    library = install(tmp_path, "Pillow", "PIL/__init__.py", "PIL/a/__init__.py", "single.py")
    own = write(tmp_path, "job.py", "model/__init__.py", "model/single.py")
    assert all(map(is_installed, library))
    assert not any(map(is_installed, own))


def test_a_namespace_package_is_found_from_the_search_path(tmp_path, monkeypatch):
    (module,) = install(tmp_path, "plugin", "space/plugin/core.py")
    monkeypatch.syspath_prepend(tmp_path)
    assert is_installed(module)


def test_an_editable_install_is_the_users(tmp_path):
    install(tmp_path / "lib/python3.12/site-packages", "model", "__editable__.model.pth")
    source, _ = write(tmp_path / "src", "model/__init__.py", "model.egg-info/SOURCES.txt")
    assert not is_installed(source)


def test_a_distribution_without_a_record_claims_nothing(tmp_path):
    assert not is_installed(write(tmp_path, "job.py", "job-1.0.dist-info/METADATA")[0])


@pytest.mark.parametrize(
    ("folder", "expected"),
    [
        ("env/lib/python3.13t/site-packages", True),
        ("usr/lib/python3/dist-packages", True),
        ("env/Lib/site-packages", True),
        ("notes/site-packages/project", False),
    ],
)
def test_only_an_interpreters_site_folder_needs_no_record(tmp_path, folder, expected):
    assert is_installed(write(tmp_path / folder, "tool.py")[0]) is expected

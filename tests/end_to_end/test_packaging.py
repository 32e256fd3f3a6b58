"""What gets installed, and what importing it costs."""

import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT

SOURCE_FOLDERS = {
    "autopar": Path("autopar"),
    "analysis": Path("autopar/analysis"),
    "backends": Path("autopar/backends"),
}


def installed_paths_of_sources():
    """Where each source file belongs in an installation."""
    return {
        installed / path.relative_to(ROOT / folder)
        for folder, installed in SOURCE_FOLDERS.items()
        for path in (ROOT / folder).rglob("*.py")
    }


@pytest.fixture(scope="module")
def wheel_contents(tmp_path_factory):
    # Built from a copy: setuptools would pack whatever an earlier build left in the checkout.
    copy = tmp_path_factory.mktemp("checkout") / "autopar"
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist")
    shutil.copytree(ROOT, copy, symlinks=True, ignore=leftovers)
    wheels = tmp_path_factory.mktemp("wheels")
    command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", wheels, copy]
    built = subprocess.run(command, capture_output=True, text=True)
    assert built.returncode == 0, built.stdout + built.stderr
    (wheel,) = wheels.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        return {Path(name) for name in archive.namelist()}


def test_every_subpackage_is_listed():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    on_disk = {".".join(path.parent.parts) for path in installed_paths_of_sources()}
    assert set(project["tool"]["setuptools"]["packages"]) == on_disk


def test_wheel_installs_all_of_autopar_and_nothing_else(wheel_contents):
    top_level = {path.parts[0] for path in wheel_contents}
    assert {name for name in top_level if not name.endswith(".dist-info")} == {"autopar"}
    assert {path for path in wheel_contents if path.suffix == ".py"} == installed_paths_of_sources()
    assert Path("autopar/py.typed") in wheel_contents


def test_import_loads_no_compiler(tmp_path):
    program = "import sys, autopar; print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=tmp_path, check=True
    )
    loaded = set(done.stdout.split())
    assert "autopar" in loaded
    assert loaded & {"numba", "cupy", "llvmlite", "islpy"} == set()

"""The manual holds together, and its generated pages are current."""

import re
import runpy
import subprocess
import sys
import tomllib

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
ALL_PAGES = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "benchmarks" / "README.md"]
INTERNALS = ROOT / "docs" / "internals"
SOURCE_FOLDERS = ("analysis", "autopar", "backends", "benchmarks", "examples", "scripts", "tests")
FULL_PATH = re.compile(rf"(?<![\w./-])(?:{'|'.join(SOURCE_FOLDERS)})/(?:[\w./-]*[\w/])?")
QUOTED_PATH = re.compile(r"`([\w./]+(?:/|\.py))`")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="it is written under the oldest Python")
def test_the_list_of_operations_is_current():
    # In a fresh process, as other tests may add to the tables.
    check = "import list_operations as s; assert s.page() == s.PAGE.read_text('utf-8')"
    done = subprocess.run([sys.executable, "-c", check], cwd=ROOT / "scripts")
    assert done.returncode == 0, "run scripts/list_operations.py"


@pytest.mark.parametrize("script", ["list_reasons", "draw_chart"])
def test_what_a_script_writes_is_current(script):
    made = runpy.run_path(ROOT / "scripts" / f"{script}.py")
    assert made["page"]() == made["PAGE"].read_text("utf-8"), f"run scripts/{script}.py"


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", ALL_PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_in(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [name for name in map(name_of, PAGES[1:]) if f"({name})" not in readme] == []


@pytest.mark.parametrize("page", ALL_PAGES, ids=name_of)
def test_cited_source_paths_exist(page):
    cited = FULL_PATH.findall(page.read_text("utf-8"))
    assert [path for path in cited if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("page", sorted(INTERNALS.glob("*.md")), ids=name_of)
def test_short_paths_exist_beside_the_full_path_before_them(page):
    folder, missing = ROOT, []
    for path in QUOTED_PATH.findall(page.read_text("utf-8")):
        if FULL_PATH.match(path):
            folder = ROOT / path.rpartition("/")[0]
        elif not (folder / path).exists():
            missing.append(name_of(folder / path))
    assert missing == []


def test_the_table_of_folders_has_the_layers_in_order():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    contracts = settings["tool"]["importlinter"]["contracts"]
    layers = {each["containers"][0].removeprefix("autopar."): each["layers"] for each in contracts}
    expected = [
        f"{folder}/{layer}"
        for folder in ("analysis", "backends", "autopar")
        for layer in reversed(layers[folder])
        if layer not in ("analysis", "backends", "__main__")
    ]
    table = (INTERNALS / "architecture.md").read_text("utf-8").partition("## Folders\n")[2]
    assert re.findall(r"^\| `(\w+/\w+)", table, re.MULTILINE) == expected

"""The manual holds together, and its generated pages are current."""

import re
import runpy
import subprocess
import sys

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_in(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES[1:]]
    assert [path for path in paths if f"({path})" not in readme] == []

"""Writes docs/reference/reasons.md from the table that reports take their remedies from."""

from pathlib import Path

from autopar.reports import remedies

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "reasons.md"
HEAD = """# Reason codes

[`explain`](explain.md) gives every loop that is not parallel a reason and one of these codes.
A code keeps its meaning from release to release. A report puts your own names into the remedy.
`scripts/list_reasons.py` writes this page from autopar's table.
"""
GROUPS = {
    "Compiled, on one thread or one machine": remedies.ONE_THREAD,
    "Not compiled": remedies.NOT_COMPILED,
    "Could be compiled, and ran in CPython": remedies.NOT_WORTHWHILE,
    "Calls that did not overlap": remedies.NOT_OVERLAPPED,
}


def row(code, help):
    remedy = help.remedy.format(name="it", cause="that step") or "None is needed."
    return f"| `{code.value}` | {help.meaning} | {remedy} |\n"


def page():
    heading = "\n## {}\n\n| Code | Meaning | Remedy |\n|---|---|---|\n"
    tables = (
        heading.format(title) + "".join(map(row, group, group.values()))
        for title, group in GROUPS.items()
    )
    return HEAD + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

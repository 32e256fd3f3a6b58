"""Writes docs/reference/operations.md from the tables in which the compiler looks calls up."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from autopar.analysis.lowering import libraries  # noqa: F401
from autopar.analysis.lowering.core import registry

PAGE = Path(__file__).resolve().parent.parent / "docs" / "reference" / "operations.md"
HEAD = """# Operations

Every library function, method and attribute that compiles. A form of one that does not, such as a
rare keyword, stays in CPython, and `explain` says so. `scripts/list_operations.py` writes this page
from the compiler's tables.
"""
# What users call the things that each class of value stands for.
OWNERS = {
    "_Frozen": "Frozen distributions",
    **dict.fromkeys(("ArrayValue", "Masked", "View", "ZeroDim"), "Arrays"),
    **dict.fromkeys(
        ("HashTable", "InputDict", "InputSet", "Settings", "DictValue"), "Dicts and sets"
    ),
    **dict.fromkeys(("AnyList", "Deque"), "Lists and deques"),
    **dict.fromkeys(("Seed", "Spawner"), "`SeedSequence`, bit generators"),
    "Scalar": "Numbers",
    "Times": "`datetime64`, `timedelta64`",
    "StringValue": "Strings and bytes",
    "Character": "Single characters",
    "TupleValue": "Named tuples",
    **dict.fromkeys(("Frame", "Series", "Rolling", "_ColumnNames"), "pandas tables"),
    **dict.fromkeys(("Timestamp", "Timedelta"), "pandas times"),
    "NumpyGenerator": "`np.random.Generator`",
    "NumpyRandomState": "`np.random`, `RandomState`",
    "StdlibRandom": "`random`, `random.Random`",
}


def place_and_name(function):
    """The public module of an entry in the table of functions, and its name there."""
    if isinstance(function, tuple):
        return f"numpy.ufunc.{function[1]}", function[0].__name__
    module = getattr(function, "__module__", None) or getattr(
        function.__self__, "__module__", "builtins"
    )
    if module.startswith("numpy.random"):
        module = "numpy.random"
    return module.lstrip("_"), getattr(function, "__qualname__", function.__name__)


def table(title, first_column, names_by_place):
    rows = (
        f"| {place} | {', '.join(f'`{name}`' for name in sorted(names, key=str.swapcase))} |\n"
        for place, names in sorted(names_by_place.items())
    )
    return f"\n## {title}\n\n| {first_column} | Names |\n|---|---|\n{''.join(rows)}"


def page():
    functions, members = defaultdict(set), defaultdict(set)
    for module, name in [*map(place_and_name, registry.FUNCTIONS), *registry.BY_NAME]:
        if module.startswith("scipy.sparse"):
            members["CSR and CSC matrices"].add(name.partition(".")[2].removeprefix("get_"))
        elif not module.startswith("autopar") or module == "autopar.primitives":
            is_optional = module.startswith(("numba", "pandas", "scipy", "tqdm"))
            functions[f"`{module.partition('.')[0] if is_optional else module}`"].add(name)
    functions["`numpy`"] |= {k for k, v in vars(np).items() if registry.subscript_of(v)}
    for kind, name in [*registry.METHODS, *registry.ATTRIBUTES]:
        members[OWNERS[kind.__name__]].add(name)
    tables = table("Functions", "Module", functions), table("Methods and attributes", "Of", members)
    return HEAD + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

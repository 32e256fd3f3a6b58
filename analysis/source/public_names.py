"""The name under which a library exports a function, for messages."""

from __future__ import annotations

import sys


def public_name(thing: object) -> str:
    """`scipy.special.betaln`, and not the private module that defines it. NumPy's begin `np.`.

    It is empty if no loaded module exports the thing under its own name.
    """
    name, home = getattr(thing, "__name__", None), getattr(thing, "__module__", None)
    if not isinstance(name, str):
        return ""
    if isinstance(home, str):
        parts = home.lstrip("_").split(".")
        homes = [".".join(parts[: k + 1]) for k in range(len(parts))]
    elif _exports("numpy", name, thing):
        homes = ["numpy"]
    else:  # a ufunc does not always know where it is from
        loaded = (module for module in list(sys.modules) if "._" not in f".{module}")
        homes = sorted(loaded, key=lambda m: (not m.startswith(("numpy", "scipy")), len(m)))
    found = next((module for module in homes if _exports(module, name, thing)), None)
    return "" if found is None else abbreviated(f"{found}.{name}")


def abbreviated(name: str) -> str:
    return f"np{name[5:]}" if name.startswith("numpy.") else name.removeprefix("builtins.")


def _exports(module: str, name: str, thing: object) -> bool:
    try:  # not `vars`, which would wake a lazy module
        return object.__getattribute__(sys.modules[module], "__dict__").get(name) is thing
    except (KeyError, AttributeError):
        return False

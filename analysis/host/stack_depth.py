"""How deep a recursive kernel may go before CPython would raise `RecursionError`."""

import sys

# For the frames that nothing counts: helpers that lead to no recursive call, and NumPy's own.
_SPARE_FRAMES = 40


def frames_left() -> int:
    """How many more calls Python allows. Calls through C count too, so frames do not tell."""
    try:
        sys.setrecursionlimit(1)
    except RecursionError as refusal:
        depth = str(refusal).partition("depth ")[2].partition(":")[0]
    return sys.getrecursionlimit() - int(depth) - _SPARE_FRAMES if depth.isdigit() else 0

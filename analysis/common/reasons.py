"""Reason codes: why something stays in CPython or on one thread, with a sentence for the user.

The sentences may change from release to release. The codes are public, and never do.
"""

from __future__ import annotations

from enum import Enum


class Code(Enum):
    """Call one with a sentence to make a reason."""

    NONE = ""

    # It is compiled, and its iterations depend on one another.
    CARRIED_VARIABLE = "carried-variable"
    SHARED_ELEMENT = "shared-element"
    MAY_OVERLAP = "may-overlap"
    SCATTERED_UPDATES = "scattered-updates"
    EARLY_EXIT = "early-exit"
    WHILE_LOOP = "while-loop"
    CHANGING_LIST = "changing-list"
    SHARED_GENERATOR = "shared-generator"
    RUNNING_VALUE = "running-value"
    DEPENDENT_CALLS = "dependent-calls"
    EXACT_ORDER = "exact-order"

    # It could use threads.
    SMALL_WORK = "small-work"
    OTHER_LOOP = "other-loop"
    NO_LOOP_LEFT = "no-loop-left"
    OPTION = "option"
    TUNED_SERIAL = "tuned-serial"
    NOT_ON_GPU = "not-on-gpu"
    NOT_ON_CLUSTER = "not-on-cluster"

    # It cannot be compiled.
    OPAQUE_CALL = "opaque-call"
    PYTHON_OBJECT = "python-object"
    MIXED_TYPES = "mixed-types"
    SYNTAX = "syntax"
    NUMPY_FORM = "numpy-form"
    CONTAINER = "container"
    NEEDED_LATER = "needed-later"
    TEXT = "text"
    OUTPUT = "output"
    ITERATOR = "iterator"
    RANDOM_FORM = "random-form"
    HANDLER = "handler"
    VARIABLE = "variable"
    AWAIT = "await"
    EXACT_BITS = "exact-bits"
    NUMBA_RULES = "numba-rules"
    READ_ONLY = "read-only"
    TOO_LARGE = "too-large"
    NESTED_SCOPE = "nested-scope"
    FAULT = "fault"

    # It can be compiled, and ran in CPython all the same.
    NOT_RUN = "not-run"
    COLD = "cold"
    COMPILING = "compiling"
    UNWATCHED = "unwatched"
    CALLBACK = "callback"
    SLOWER = "slower"
    LIBRARY = "library"
    CONVERSION = "conversion"
    CHANGING_INPUTS = "changing-inputs"
    BIG_INTEGER = "big-integer"
    REPLAYED = "replayed"

    # Its calls did not overlap.
    UNMARKED_CALL = "unmarked-call"
    CALL_ORDER = "call-order"
    READ_AHEAD = "read-ahead"
    NO_WORKERS = "no-workers"
    NEEDS_PROCESSES = "needs-processes"

    def __call__(self, text: str) -> Reason:
        reason = Reason(text)
        reason.code = self
        return reason


class Reason(str):
    """The sentence, in the user's own names. It is empty where nothing is in the way."""

    code: Code


NO_REASON = Code.NONE("")


WARNS = "NumPy has a warning to give"


TOO_DEEP = "the recursion comes near to the limit of Python or of the stack"

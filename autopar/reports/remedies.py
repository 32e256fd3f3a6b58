"""Diagnostics catalogue: each reason code's meaning and remedy. The docs' table is made from it."""

from __future__ import annotations

import re
from typing import NamedTuple

from autopar.analysis.common.reasons import Code, Reason


class Help(NamedTuple):
    """A reason code's text. In `remedy`, `{name}` is a quoted name and `{cause}` the code."""

    meaning: str
    remedy: str


ONE_THREAD = {
    Code.CARRIED_VARIABLE: Help(
        "A variable passes from one iteration to the next, by a rule that is no sum, product, "
        "extreme or linear recurrence.",
        "Compute {name} from the loop's index, or start it afresh in each iteration. If the steps "
        "must follow one another, put a loop over independent cases around them.",
    ),
    Code.SHARED_ELEMENT: Help(
        "Two iterations may use one element of an array, and one of them writes it.",
        "Write the results to a second array, or give each iteration a row of its own.",
    ),
    Code.MAY_OVERLAP: Help(
        "Whether iterations conflict depends on offsets, or on views of one buffer. That is "
        "checked each time that the loop begins.",
        "Read from a copy, or write the results to a second array.",
    ),
    Code.SCATTERED_UPDATES: Help(
        "The data decides which elements each iteration updates. Threads are tried on such a "
        "loop, and kept only where they pay.",
        "Have each iteration gather into an element of its own, or give it more work.",
    ),
    Code.EARLY_EXIT: Help(
        "The loop both writes and may end early, so no thread may run ahead.",
        "Find the stopping point in one loop, and do the writes in a second.",
    ),
    Code.WHILE_LOOP: Help(
        "A `while` loop has no count to divide among threads. Loops inside it can still use them.",
        "If the number of passes is known beforehand, use `for ... in range(...)`.",
    ),
    Code.CHANGING_LIST: Help(
        "Iterations read a list, dict or set whose size other iterations change.",
        "Only append inside the loop, or collect the items in one loop and use them in a second.",
    ),
    Code.SHARED_GENERATOR: Help(
        "Iterations draw from one random stream, and where each one starts in it cannot be found "
        "much sooner than by running them.",
        "Seed a generator in each iteration, as in `np.random.default_rng([seed, i])`. "
        "The numbers will differ.",
    ),
    Code.RUNNING_VALUE: Help(
        "A running value could be passed between threads, but working it out takes most of the "
        "loop.",
        "Compute {name} in a loop of its own, and use its values in a second.",
    ),
    Code.DEPENDENT_CALLS: Help(
        "The calls of a recursive function must follow one another.",
        "Split the work so that each call makes two or more that need nothing from each other.",
    ),
    Code.EXACT_ORDER: Help(
        'A float sum or product keeps its order, by default and under `np.errstate(...="raise")`.',
        "Set `exact=False` if the last bits of {name} do not matter.",
    ),
    Code.SMALL_WORK: Help(
        "The loop could use threads, but would end before they had started.",
        "Pass more data in each call.",
    ),
    Code.OTHER_LOOP: Help("Another loop of the nest has the threads.", ""),
    Code.NO_LOOP_LEFT: Help("The loop was unrolled, merged into another, or not needed.", ""),
    Code.OPTION: Help(
        "An option, the machine or `AUTOPAR_DISABLE` rules it out.",
        "Lift the setting that the reason names.",
    ),
    Code.TUNED_SERIAL: Help(
        "The tuner found one thread, or another loop, to be faster.",
        "Tune again if the machine or the data has changed.",
    ),
    Code.NOT_ON_GPU: Help(
        "The region uses the GPU, but this loop runs on the CPU.",
        "Give the loop more work, and arrays in place of lists, dicts and sets.",
    ),
    Code.NOT_ON_CLUSTER: Help(
        "The work stayed on this machine.",
        "Give each iteration more work for the data that it reads, and a result of its own.",
    ),
}

NOT_COMPILED = {
    Code.OPAQUE_CALL: Help(
        "The code calls a function that is neither yours nor among the compiled operations.",
        "Call {cause} before or after the loop, once for all the items, or write it with compiled "
        "operations, in place or under `@overload`. Failing that, give the work around it a loop "
        "of its own.",
    ),
    Code.PYTHON_OBJECT: Help(
        "The code works on a value that has no native form, such as a `Fraction`, an array of "
        "objects, or an instance whose class computes its attributes.",
        "Before the loop, put what {cause} uses into numbers, lists or arrays of a plain dtype.",
    ),
    Code.MIXED_TYPES: Help(
        "A variable or a container holds values of types that do not go together.",
        "Give {name} one type throughout, or use a variable for each type.",
    ),
    Code.SYNTAX: Help(
        "The statement or expression is of a kind that is not compiled.",
        "Move {cause} out of the loop, or move the heavy work into an inner loop.",
    ),
    Code.NUMPY_FORM: Help(
        "The NumPy operation compiles, but not with these arguments, shapes or dtypes.",
        "Write {cause} with whole arrays of one shape and with default arguments, or compute it "
        "before the loop if it does not change.",
    ),
    Code.CONTAINER: Help(
        "A list, dict or set is used in a way that a native copy could not mirror.",
        "Use an array for {cause}, or a container whose rows and items nothing else holds.",
    ),
    Code.NEEDED_LATER: Help(
        "Code after the loop needs something that a kernel cannot hand back.",
        "Move the loop into a function that returns only numbers, arrays or lists of them.",
    ),
    Code.TEXT: Help(
        "The code formats floats or objects, or does other work on strings that is not compiled.",
        "Keep numbers in the loop, and make the text of {cause} after it.",
    ),
    Code.OUTPUT: Help(
        "The code prints, logs or reports progress in a way that cannot wait for the region's end.",
        "Collect the values in a list and report them after the loop, or from a loop around it.",
    ),
    Code.ITERATOR: Help(
        "An iterator is kept, shared or consumed in a way that is not compiled.",
        "Turn it into a list or an array before the loop.",
    ),
    Code.RANDOM_FORM: Help(
        "The draw, or the generator, is of a kind that is not compiled.",
        "Draw the numbers for {cause} before the loop, or use `np.random.default_rng`.",
    ),
    Code.HANDLER: Help(
        "A `try` or `with` needs CPython.",
        "Put the `try` or `with` around the loop, or test for the condition with an `if`.",
    ),
    Code.VARIABLE: Help(
        "A variable is unbound, or other code could see or change it while the loop runs.",
        "Work on a local copy of {name}, set before the loop and stored after it.",
    ),
    Code.AWAIT: Help(
        "The code awaits something other than your own coroutines.",
        "Await before the loop, or mark the awaited function `@independent`.",
    ),
    Code.EXACT_BITS: Help(
        "Only NumPy or CPython gives the very bits or warnings that were asked for.",
        "Set `exact=False`, and drop any `np.errstate`. Then keep to float32, or begin in float64.",
    ),
    Code.NUMBA_RULES: Help(
        "A helper under `numba.njit` might give another answer by Python's rules.",
        "Take `@njit` off the helper.",
    ),
    Code.READ_ONLY: Help(
        "The code writes to an array that is read-only, or whose elements overlap.",
        "Pass a copy of {name}.",
    ),
    Code.TOO_LARGE: Help(
        "The code is past one of the limits on size and nesting.",
        "Split it into functions, each with one of the hot loops.",
    ),
    Code.NESTED_SCOPE: Help(
        "The loop lies inside a statement, lambda or inner function that CPython runs as a whole.",
        "Give the loop a statement of its own, or move it to a function at module level.",
    ),
    Code.FAULT: Help(
        "autopar failed, and gave a `CompilerFault` warning.",
        "Please report it, with the function and the types of its arguments.",
    ),
}

NOT_WORTHWHILE = {
    Code.NOT_RUN: Help("No call has reached the loop.", ""),
    Code.COLD: Help(
        "It has taken too little time so far to repay compiling.",
        'It compiles by itself once it has more work. `parallel="always"` compiles it at once.',
    ),
    Code.COMPILING: Help(
        "It is hot, and ran before its kernel or its refusal was ready.",
        "Set `AUTOPAR_COMPILE=wait` for one run, which compiles before running. Later runs keep "
        "the kernel.",
    ),
    Code.UNWATCHED: Help(
        "The loop is in no decorated function, nor in a helper that one calls directly. Under "
        "`autopar run`, its function's calls were too short to watch, or the budget was spent.",
        "Put `@autopar` on the function that holds the loop.",
    ),
    Code.CALLBACK: Help(
        "The loop is inside a library, which calls your code for each step.",
        "If it goes through items or rows, write that as your own loop, or on whole arrays. The "
        "functions passed to SciPy's solvers and to pandas' `apply` are followed. For any other "
        "library, put `@autopar` on the function that it calls, where that has a loop.",
    ),
    Code.SLOWER: Help(
        "Its kernel was timed against CPython, with its guards and conversions, and lost.",
        "Keep the data in NumPy arrays, or give each call more work.",
    ),
    Code.LIBRARY: Help("NumPy, BLAS or CPython does this one step as fast.", ""),
    Code.CONVERSION: Help(
        "Copying lists, dicts or objects in and out would take longer than the loop.",
        "Keep the data in NumPy arrays, or let the loop around this one compile too.",
    ),
    Code.CHANGING_INPUTS: Help(
        "The inputs have come in too many types, dtypes or layouts.",
        "Convert them to one kind first, as with `np.ascontiguousarray(x, float)`.",
    ),
    Code.BIG_INTEGER: Help(
        "A Python int outgrew 64 bits, so CPython replayed that iteration, or else the region.",
        "Keep {cause} within 64 bits: reduce it at each step, or use a float.",
    ),
    Code.REPLAYED: Help(
        "Only CPython handles a case that arose, so it replayed that iteration, or the region.",
        "Deal with that case before the loop reaches {cause}.",
    ),
}

NOT_OVERLAPPED = {
    Code.UNMARKED_CALL: Help(
        "An awaited function may have effects whose order matters.",
        "Mark {name} `@independent` if its calls may overlap and run in any order.",
    ),
    Code.CALL_ORDER: Help(
        "The calls are marked, but the code around them fixes their order.",
        "Make the calls in a comprehension of their own, and use the results in a second loop.",
    ),
    Code.READ_AHEAD: Help(
        "The loop's items cannot be read ahead of their iteration.",
        "Put the items in a list first, and leave that list alone in the loop.",
    ),
    Code.NO_WORKERS: Help(
        "Neither tasks, threads nor processes could take the calls.",
        "Pass and return small values that can be pickled. Run awaits under asyncio.",
    ),
    Code.NEEDS_PROCESSES: Help(
        "The calls hold the GIL, and might not give the same in another process.",
        "Mark {name} `@independent(processes=True)` if it needs none of this process's state.",
    ),
}

HELP = ONE_THREAD | NOT_COMPILED | NOT_WORTHWHILE | NOT_OVERLAPPED

_AS_CODES = (
    "Work on character codes, as in `np.frombuffer(text.encode(), np.uint8)`, or do the string "
    "work in a loop before or after this one."
)
# For calls that are not compiled, by the start of the name.
_REWRITES = {
    "np.linalg.": "If the matrices do not depend on earlier iterations, stack them and call it "
    "once. If they are 2 by 2 or 3 by 3, write the formula out.",
    "scipy.stats.": "Write the formula out with `math` or NumPy. On small inputs, most of such a "
    "call goes on checking its arguments.",
    "copy.": "Make the copy yourself: call the class, or use `list(x)` or `x.copy()`.",
    "time.sleep": "Put each iteration's work in a function marked `@independent`, so that the "
    "waits overlap.",
    "time.": "Read the clock outside the loop.",
    "re.": _AS_CODES,
}
# For reasons to which their code's remedy does not apply, by a pattern in their text.
_SPECIAL_CASES = (
    (Code.TEXT, r"^`\.\w+` of a str", _AS_CODES),
    (Code.PYTHON_OBJECT, r"^`\.\w+` of a str", _AS_CODES),
    (
        Code.CONTAINER,
        r"^it puts .* in `\.\w+` of an? \w+$",
        "Keep that value outside the object, in a list or array that an attribute indexes.",
    ),
    (
        Code.PYTHON_OBJECT,
        r"^it applies .* to a set",
        "Go through one set and test its items with `in`, as in `sum(x in b for x in a)`.",
    ),
    (Code.CONTAINER, "f-string|type str", "Keep numbers in the loop, and make the text after it."),
    (Code.EXACT_BITS, "^only NumPy", "Set `exact=False` if the last bits do not matter."),
    (Code.COMPILING, "^it compiles", "Run it again. The kernel is now in the cache."),
    (Code.COMPILING, "too small", 'Set `parallel="always"`, which compiles at any size.'),
)
_OUTSIDE_LOOPS = "Give {cause} a statement of its own, so that the arithmetic around it compiles."
_LONGEST_QUOTE = 50


def remedy_for(reason: Reason, cause: str, *, is_loop: bool) -> str:
    """The remedy for a reason, or "" if none is needed. `cause` is the code to blame, if known."""
    if reason.code not in HELP:
        return ""
    quoted = re.search(r"`[^`]+`", reason)
    if quoted and reason.code is Code.OPAQUE_CALL:
        name = quoted.group().strip("`")
        if rewrite := next((_REWRITES[key] for key in _REWRITES if name.startswith(key)), None):
            return rewrite
        if name.endswith(".__getitem__"):
            return "Before the loop, copy what it looks up into plain dicts, lists or arrays."
        cause = cause or name
    if reason.code is Code.COMPILING and reason.startswith("it compiles"):
        return "Run it again. The kernel is now in the cache."
    if reason.code is Code.COMPILING and "too small" in reason:
        return 'Set `parallel="always"`, which compiles at any size.'
    if reason.code is Code.CONTAINER and re.search("f-string|type str", reason):
        return "Keep numbers in the loop, and make the text after it."
    if reason.code is Code.EXACT_BITS and reason.startswith("only NumPy"):
        return "Set `exact=False` if the last bits do not matter."
    for code, pattern, remedy in _SPECIAL_CASES:
        if reason.code is code and re.search(pattern, reason):
            return remedy
    is_short = 0 < len(cause) <= _LONGEST_QUOTE and not cause.endswith((":", "..."))
    is_a_call = not is_loop and reason.code in (Code.OPAQUE_CALL, Code.NUMPY_FORM)
    return (_OUTSIDE_LOOPS if is_a_call else HELP[reason.code].remedy).format(
        name=quoted.group() if quoted else "the value",
        cause=f"`{cause}`" if is_short else "that step",
    )

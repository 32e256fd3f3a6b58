"""The one lock under which autopar compiles."""

import os
import threading

compiler_lock = threading.RLock()
"""Reentrant, because a signal handler may call a decorated function.

A fork waits for it, or the child would inherit half-imported modules, and ISL or LLVM in the middle
of a change. With a lock for each of those, a fork could take them in another order than a compile.
"""

os.register_at_fork(
    before=compiler_lock.acquire,
    after_in_parent=compiler_lock.release,
    after_in_child=compiler_lock.release,
)

"""A child that is forked while another thread holds one of autopar's locks can still take it."""

import os
import signal
import threading

import pytest

from autopar.analysis.common.lock import ProcessLock, cached_property

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def status_of_child(hold, take):
    """Forks while another thread is inside `hold(wait)`, and calls `take` in the child."""
    is_inside, may_leave = threading.Event(), threading.Event()
    holder = threading.Thread(target=hold, args=(lambda: is_inside.set() or may_leave.wait(),))
    holder.start()
    is_inside.wait()
    child = os.fork()
    if not child:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            take()
            os._exit(0)
        finally:
            os._exit(1)
    may_leave.set()
    holder.join()
    return os.waitpid(child, 0)[1]


def test_a_process_lock_excludes_other_threads_but_not_a_child():
    lock, taken = ProcessLock(), []

    def hold(wait):
        with lock():
            other = threading.Thread(target=lambda: taken.append(lock().acquire(blocking=False)))
            other.start()
            other.join()
            wait()

    assert status_of_child(hold, lambda: lock().acquire()) == 0
    assert taken == [False]


def test_a_property_that_is_being_computed_does_not_hold_up_a_child():
    class Lazy:
        def __init__(self, compute):
            self.compute = compute

        @cached_property
        def value(self):
            return self.compute()

    assert status_of_child(lambda wait: Lazy(wait).value, lambda: Lazy(list).value) == 0
    lazy = Lazy(list)
    assert lazy.value is lazy.value

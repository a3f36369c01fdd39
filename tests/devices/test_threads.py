"""The helper threads, and the two ways to divide work among them."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpurt.devices import threads

from processes import in_fresh_process


def with_one_helper(follow):
    """Share work that the caller leaves to a helper."""
    started = threading.Event()

    def work(wait):
        if wait:
            assert started.wait(60)
        else:
            started.set()
            time.sleep(0.05)
            follow()
        return False

    threads.share(work, 2)


def test_sharing_waits_for_a_helper_that_is_still_at_work():
    finished = []
    with_one_helper(lambda: finished.append(True))
    assert finished


def test_a_helpers_failure_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        with_one_helper(lambda: 1 / 0)


def test_as_many_threads_come_as_were_asked_for():
    together = threading.Barrier(5, timeout=60)
    arrivals = []
    threads.spread(lambda _: arrivals.append(together.wait()), 5, 5)
    assert sorted(arrivals) == [0, 1, 2, 3, 4]


def test_many_callers_each_get_every_task_done_once():
    def call(count):
        done = []
        threads.spread(lambda index: (time.sleep(0), done.append(index)), count, 4)
        return sorted(done)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(100))) == [list(range(count)) for count in range(100)]


def test_an_idle_helper_holds_on_to_no_array():
    array = np.zeros(3)
    reference = weakref.ref(array)
    with_one_helper(array.sum)
    del array
    assert reference() is None


def test_work_can_be_spread_while_python_exits():
    def check():
        import atexit
        import os

        def last_words():
            done = []
            try:
                threads.spread(done.append, 9, 4)
            finally:
                os._exit(len(done) != 9)

        atexit.register(last_words)

    in_fresh_process(check)

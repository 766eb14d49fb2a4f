import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from forgeline.cluster.backlog import Backlog


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_the_largest_waiting_job_goes_first():
    backlog, order = Backlog(), []

    def job(size):
        with backlog.turn(size):
            order.append(size)

    with ThreadPoolExecutor(4) as pool, backlog.turn(0):
        pool.map(job, [2, 9, 1, 5])
        wait_until(lambda: len(backlog) == 4)
    assert order == [9, 5, 2, 1]


def test_more_room_lets_waiting_jobs_go_and_no_more_than_fit():
    backlog, finish = Backlog(), threading.Event()

    def job(size):
        with backlog.turn(size):
            finish.wait(30)

    with ThreadPoolExecutor(5) as pool:
        pool.map(job, range(5))
        wait_until(lambda: len(backlog) == 4)
        backlog.set_room(3)
        assert len(backlog) == 2
        finish.set()
    assert len(backlog) == 0


def test_a_job_that_fails_gives_its_place_up_even_with_no_room():
    backlog = Backlog()
    backlog.set_room(0)
    for _ in range(2):
        with pytest.raises(OSError, match="lost"), backlog.turn(1):
            raise OSError("lost")

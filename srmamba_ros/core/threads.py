"""Runs loops that release the GIL beside one another, within PyTorch's number of threads.

Numba's own thread pools either kill a forked child or cannot be used from two threads.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import TypeVar

import torch

Result = TypeVar("Result")


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="srmamba")


def _after_fork() -> None:
    """A child has none of its parent's threads, and GNU OpenMP would wait for them for ever."""
    _pool.cache_clear()
    torch.set_num_threads(1)


os.register_at_fork(after_in_child=_after_fork)


def in_background(work: Callable[[], Result]) -> Callable[[], Result]:
    """Start `work`, and give a function that waits for it. With one thread, that runs it.

    `work` must not compute with PyTorch. That would start a second team of OpenMP threads, and
    with more threads than cores they stop spinning, which doubles the first stage's time.
    """
    return _pool().submit(work).result if torch.get_num_threads() > 1 else work


@contextmanager
def leaving_a_thread_for(wait: Callable[[], object]) -> Iterator[Callable[[], None]]:
    """PyTorch uses a thread less until the function that this gives has waited for `wait`.

    With more busy threads than cores, each of its operations would stall for a time slice.
    """
    with ExitStack() as stack:
        if (threads := torch.get_num_threads()) > 1:
            stack.callback(torch.set_num_threads, threads)
            stack.callback(wait)
            torch.set_num_threads(threads - 1)
        yield stack.close


def in_parallel(work: Callable[[int], None], jobs: int) -> None:
    """Call `work` with each number below `jobs`."""

    def run(numbers: Iterable[int]) -> None:
        for number in numbers:
            work(number)

    threads = min(torch.get_num_threads(), jobs)
    own, *others = (range(first, jobs, threads) for first in range(threads))
    waits = [in_background(partial(run, numbers)) for numbers in others]
    run(own)
    for wait in waits:
        wait()

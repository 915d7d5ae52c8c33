"""Runs jobs, on several cores when there are enough of them."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")

MAX_WORKERS = 8
CHUNKS_PER_WORKER = 12
OBJECTS_WORTH_COLLECTING = 50_000

_work: Callable[[object], object]  # set before forking, so that workers inherit it with all that it holds


@contextmanager
def rare_collections() -> Iterator[None]:
    """Syntax trees are many small objects without cycles, and walking them again and again costs a fifth of a run."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.unfreeze()
        if was_enabled:
            gc.enable()


def collect_between_traces() -> None:
    """Frees finished traces. What survives is trees, which are set aside so that no later collection walks them."""
    if gc.get_count()[0] > OBJECTS_WORTH_COLLECTING:
        gc.collect()
        gc.freeze()


def each(
    work: Callable[[Item], Answer], items: Sequence[Item], parallel: bool, lost: Callable[[Item], Answer]
) -> Iterator[Answer]:
    """The answers in order. `lost` gives the answer for an item whose worker died."""
    can_fork = sys.platform != "win32" and threading.active_count() <= 2  # the other may draw a progress bar
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if not (parallel and can_fork and cores > 1):
        yield from map(work, items)
        return
    workers = min(cores, MAX_WORKERS)
    size = -(-len(items) // (workers * CHUNKS_PER_WORKER))
    chunks = [items[start : start + size] for start in range(0, len(items), size)]
    for chunk, answers in zip(chunks, _forked(work, chunks, workers), strict=True):
        if answers is None:  # a death fails every unfinished chunk, so find the items that cause it
            answers = _retried(work, chunk, lost)
        yield from answers


def _retried(work: Callable[[Item], Answer], items: Sequence[Item], lost: Callable[[Item], Answer]) -> list[Answer]:
    (answers,) = _forked(work, [items], 1)
    if answers is not None or len(items) == 1:
        return answers or [lost(items[0])]
    middle = len(items) // 2
    return _retried(work, items[:middle], lost) + _retried(work, items[middle:], lost)


def _forked(
    work: Callable[[Item], Answer], chunks: Sequence[Sequence[Item]], workers: int
) -> Iterator[list[Answer] | None]:
    from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
    from multiprocessing import active_children, get_context

    global _work
    _work = work  # type: ignore[assignment]
    pool = ProcessPoolExecutor(workers, get_context("fork"), signal.signal, (signal.SIGINT, signal.SIG_IGN))
    others = active_children()
    try:
        for future in [pool.submit(_run_chunk, chunk) for chunk in chunks]:
            try:
                yield future.result()  # type: ignore[misc]
            except BrokenProcessPool:
                yield None
    except BaseException:
        for child in set(active_children()) - set(others):
            child.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _run_chunk(chunk: Sequence[object]) -> list[object]:
    return [_work(item) for item in chunk]

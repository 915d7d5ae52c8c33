"""Gives each chunk of work a forked process of its own, which inherits all that this one has loaded."""

import signal
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeVar

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def forked(
    work: Callable[[Item], Answer], chunks: Sequence[Sequence[Item]], workers: int, lost: Callable[[Item], Answer]
) -> Iterator[Answer]:
    """The answers in order. Where a process dies, its chunk is halved until the item that kills it is found."""
    waiting = list(enumerate(chunks))[::-1]
    running: dict[Connection, tuple[int, BaseProcess]] = {}
    finished: dict[int, list[Answer]] = {}
    try:
        for wanted in range(len(chunks)):
            while wanted not in finished:
                while waiting and len(running) < workers:
                    number, chunk = waiting.pop()
                    connection, process = _start(work, chunk)
                    running[connection] = number, process
                for connection in filter(wait(running).__contains__, list(running)):
                    number, process = running[connection]
                    answers: list[Answer] | None = _receive(connection, process)
                    del running[connection]
                    finished[number] = answers or _recover(work, chunks[number], lost)
            yield from finished.pop(wanted)
    finally:
        for _, process in running.values():
            process.kill()
            process.join()


def _start(work: Callable[[Item], Answer], chunk: Sequence[Item]) -> tuple[Connection, BaseProcess]:
    context = get_context("fork")
    receiving, sending = context.Pipe(duplex=False)

    def run() -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too, and ends this process
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        receiving.close()
        sending.send([work(item) for item in chunk])

    process = context.Process(target=run)
    process.start()
    sending.close()
    return receiving, process


def _receive(connection: Connection, process: BaseProcess) -> list[Answer] | None:
    with connection:
        try:
            answers: list[Answer] | None = connection.recv()
        except (EOFError, OSError):
            answers = None
    process.join()
    return answers


def _recover(work: Callable[[Item], Answer], chunk: Sequence[Item], lost: Callable[[Item], Answer]) -> list[Answer]:
    middle = len(chunk) // 2
    return list(forked(work, [chunk[:middle], chunk[middle:]], 1, lost)) if middle else [lost(chunk[0])]

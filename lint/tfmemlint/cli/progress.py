"""A progress bar for long runs on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

_DELAY = 0.7  # seconds; a shorter run never pays for importing rich
_INTERVAL = 0.1


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None] | None]:
    due = time.monotonic() + _DELAY
    with ExitStack() as cleanup:
        bar = cache(lambda: _start(cleanup))

        def update(done: int, total: int) -> None:
            nonlocal due
            if time.monotonic() >= due:
                bar()(done, total)
                due = time.monotonic() + _INTERVAL

        yield update if sys.stderr.isatty() else None


def _start(cleanup: ExitStack) -> Callable[[int, int], None]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    # No refreshing thread, since workers may be forked.
    columns = "Checking", BarColumn(), MofNCompleteColumn(), "programs"
    bar = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False)
    task = cleanup.enter_context(bar).add_task("")
    return lambda done, total: bar.update(task, completed=done, total=total, refresh=True)

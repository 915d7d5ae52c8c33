"""The command line. Each module here that has a function `command` is the subcommand of that name."""

import gc
import os
import sys
from contextlib import suppress


def main() -> None:
    # pydantic would otherwise search every installed package for plugins, and import them.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    is_brief = sys.argv[1:2] != ["server"]
    if is_brief:
        gc.disable()
    try:
        from tfmemlint.cli.app import run

        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        status = 130
    if not is_brief:
        sys.exit(status)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)  # freeing the syntax trees one by one would add a tenth to the run

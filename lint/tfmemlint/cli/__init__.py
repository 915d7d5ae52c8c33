"""The command line. Each module here that has a function `command` is the subcommand of that name."""

import os
import sys


def main() -> None:
    # pydantic would otherwise search every installed package for plugins, and import them.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    try:
        from tfmemlint.cli.app import run

        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)

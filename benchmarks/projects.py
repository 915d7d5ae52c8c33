"""What the scripts here share: a folder of projects, and running the command in one of them."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def projects_in(folder: Path) -> list[Path]:
    projects = sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))
    if not projects:
        sys.exit(f"{folder} holds no folders: name a folder with one project in each")
    return projects


def findings(project: Path, *options: str, code: Path | None = None) -> tuple[list[dict[str, Any]], str]:
    """The findings, and what went wrong if the run failed. `code` is a checkout to use for the installed one."""
    environment = dict(os.environ)
    if code:
        environment["PYTHONPATH"] = os.pathsep.join((str(code / "lint"), str(code / "rules")))
    # -P keeps the project's own modules out of our imports.
    command = [sys.executable, "-P", "-m", "tfmemlint", "check", "--no-cache", "--output-format", "json", *options, "."]
    done = subprocess.run(command, cwd=project, env=environment, capture_output=True, text=True)
    failed = done.returncode not in (0, 1) or not done.stdout
    return json.loads(done.stdout or "[]"), f"exit status {done.returncode}: {done.stderr.strip()}" if failed else ""

"""Runs `--fix --unsafe-fixes` on a copy of each project in a folder, and checks the files that change.

    python benchmarks/fix_check.py ~/projects --python python2.7 --diffs fixes.diff

Each must compile under every Python under which it did, have no new undefined name, and keep its comments. A second
run must change nothing. Comments and names are read by other tools than tfmemlint's own. Needs pyflakes.
"""

import argparse
import ast
import difflib
import io
import json
import re
import shutil
import subprocess
import sys
import tempfile
import tokenize
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pyflakes import checker, messages

from projects import findings, projects_in
from tfmemlint.source.document import Document
from tfmemlint.source.kinds import kind_of
from tfmemlint.source.masks import readable

COMPILE = "import sys; compile(getattr(sys.stdin, 'buffer', sys.stdin).read(), 'file', 'exec')"


def contents(folder: Path) -> dict[Path, bytes]:
    paths = (path for path in folder.rglob("*") if kind_of(path.name) and path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def code_of(path: Path, data: bytes) -> bytes:
    """A notebook's cells as one program, with `pass` for its magics."""
    if path.suffix != ".ipynb":
        return data
    cells = ("".join(cell["source"]) for cell in json.loads(data)["cells"] if cell["cell_type"] == "code")
    return re.sub(r"(?m)^([ \t]*)(?:\w+ *= *)?(?:!|%\w|%%\w).*", r"\1pass", "\n".join(cells)).encode()


def accepting(path: Path, code: bytes, pythons: Sequence[str]) -> set[str]:
    commands = {python: [python, "-c", COMPILE] for python in pythons} if kind_of(path.name) != "launcher" else {}
    return {
        name
        for name, command in (commands or {"bash": ["bash", "-n"]}).items()
        if subprocess.run(command, input=code, capture_output=True).returncode == 0
    }


def undefined_names(code: bytes) -> Counter[str] | None:
    """None if the code can't be parsed, even with its Python 2 masked."""
    text = code.decode("utf-8-sig", "replace")
    for attempt in (text, readable(Document("file.py", None, text)).text):
        with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
            found = checker.Checker(ast.parse(attempt)).messages
            kinds = (messages.UndefinedName, messages.UndefinedLocal)
            return Counter(message.message_args[0] for message in found if isinstance(message, kinds))
    return None


def comments(path: Path, code: bytes) -> list[str]:
    text = code.decode(errors="replace")
    if kind_of(path.name) in ("python", "notebook"):
        with suppress(tokenize.TokenError, SyntaxError):
            tokens = tokenize.generate_tokens(io.StringIO(text, newline=None).readline)
            return [token.string.rstrip() for token in tokens if token.type == tokenize.COMMENT]
    return [found.rstrip() for found in re.findall(r"(?m)(?:^|\s)(#.*)", text)]


def faults(path: Path, old: bytes, new: bytes, pythons: Sequence[str], unchecked: Counter[str]) -> Iterator[str]:
    kept = "\n".join(comments(path, new))
    yield from (f"lost {text!r}" for text, count in Counter(comments(path, old)).items() if kept.count(text) < count)
    if kind_of(path.name) == "config":
        return
    before = accepting(path, old, pythons)
    unchecked["compiling"] += not before
    yield from (f"no longer compiles under {name}" for name in sorted(before - accepting(path, new, pythons)))
    if kind_of(path.name) != "launcher":
        had, has = undefined_names(old), undefined_names(new)
        unchecked["names"] += had is None
        if had is not None and has is not None:
            yield from (f"`{name}` is undefined" for name in sorted(has.keys() - had.keys()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds one project in each of its folders; it is left as it is")
    parser.add_argument("--python", action="append", default=[sys.executable], help="another Python to compile with")
    parser.add_argument("--diffs", type=Path, help="a file for the changes, to read as their authors would")
    arguments, options = parser.parse_known_args()
    options += ["--fix", "--unsafe-fixes"]
    changed, failed, diffs = 0, 0, []
    unchecked: Counter[str] = Counter()
    for project in projects_in(arguments.folder):
        with tempfile.TemporaryDirectory() as scratch:
            # Links are copied as links, and tfmemlint follows none out of the project.
            copy = Path(shutil.copytree(project, Path(scratch, project.name), True, shutil.ignore_patterns(".git")))
            before, found = contents(copy), [findings(copy, *options)[1]]
            after = contents(copy)
            for path in sorted(path for path in before if before[path] != after[path]):
                changed += 1
                old, new = code_of(path, before[path]), code_of(path, after[path])
                found += [f"{path}: {fault}" for fault in faults(path, old, new, arguments.python, unchecked)]
                sides = (code.decode(errors="replace").splitlines(keepends=True) for code in (old, new))
                diffs += difflib.unified_diff(*sides, f"{project.name}/{path}", f"{project.name}/{path}")
            if before != after:
                found.append(findings(copy, *options)[1])
                found += [
                    f"{path}: a second run changes it" for path, data in contents(copy).items() if data != after[path]
                ]
        for fault in filter(None, found):
            failed += 1
            print(f"{project.name}: {fault}", flush=True)
    if arguments.diffs:
        arguments.diffs.write_text("".join(diffs), encoding="utf-8")
    print(f"{changed} files changed, with {failed} faults.")
    print(f"Not checked: {unchecked['compiling']} that did not compile before, {unchecked['names']} for their names.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

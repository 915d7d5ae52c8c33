"""Shows how the findings over a folder of projects differ between two revisions of tfmemlint.

    python benchmarks/findings_diff.py ~/projects main            # main against the working tree
    python benchmarks/findings_diff.py ~/projects HEAD~3 HEAD --select model-in-loop

Lines start with + for a new finding, - for one that is gone, and ~ where the message or the fix has changed.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from projects import findings, projects_in

REPOSITORY = Path(__file__).resolve().parent.parent
Findings = list[dict[str, Any]]


def exported(revision: str | None, folder: Path) -> Path:
    if revision is None:
        return REPOSITORY
    archive = subprocess.run(["git", "archive", revision, "lint", "rules"], cwd=REPOSITORY, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(2)
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def differences(before: Findings, after: Findings) -> Iterator[tuple[str, dict[str, Any]]]:
    old, new = (
        {(f["path"], f["cell"] or 0, f["start"]["line"], f["start"]["column"], f["rule"]): f for f in side}
        for side in (before, after)
    )
    for place in sorted(old.keys() | new.keys()):
        if place not in old or place not in new:
            yield ("+", new[place]) if place in new else ("-", old[place])
        elif any(old[place][field] != new[place][field] for field in ("severity", "message", "fix")):
            yield "~", new[place]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="holds one project in each of its folders")
    parser.add_argument("old", help="a git revision")
    parser.add_argument("new", nargs="?", help="another; the working tree by default")
    arguments, options = parser.parse_known_args()
    counts: Counter[tuple[str, str]] = Counter()
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        old, new = (exported(getattr(arguments, side), Path(scratch, side)) for side in ("old", "new"))
        for project in projects_in(arguments.folder):
            (before, old_failure), (after, new_failure) = (findings(project, *options, code=c) for c in (old, new))
            for side, failure in (("old", old_failure), ("new", new_failure)):
                if failure:
                    failed = True
                    print(f"! {project.name}, {side}: {failure}")
            for sign, finding in differences(before, after):
                counts[finding["rule"], sign] += 1
                cell = f":cell {finding['cell']}" if finding["cell"] else ""
                place = f"{project.name}/{finding['path']}{cell}:{finding['start']['line']}"
                print(f"{sign} {place}: {finding['rule']}: {finding['message']}", flush=True)
    for rule in sorted({rule for rule, _ in counts}):
        print(f"{rule}: {counts[rule, '+']} new, {counts[rule, '-']} gone, {counts[rule, '~']} changed")
    print(f"{counts.total()} differences")
    return 2 if failed else int(bool(counts))


if __name__ == "__main__":
    sys.exit(main())

"""Findings, and silence, survive rewrites that keep a program's meaning."""

import ast
from collections import Counter

import pytest
from rewrites import REWRITES
from runs import fresh_check, sample, write_files

from fixture_files import all_fixtures


def rewritten(rewrite, fixture):
    try:
        return rewrite(ast.parse(fixture.path.read_bytes()))
    except SyntaxError:  # Python 2
        return None


PROGRAMS = [f for f in all_fixtures() if f.path.suffix == ".py" and b"tfmemlint: ignore" not in f.path.read_bytes()]
CASES = [
    pytest.param(fixture, files, id=f"{rewrite.__name__}-{fixture}")
    for rewrite in REWRITES
    for fixture in sample(PROGRAMS, 40, rewrite.__name__)
    if (files := rewritten(rewrite, fixture))
]


@pytest.mark.parametrize(("fixture", "files"), CASES)
def test_the_same_rules_are_raised(fixture, files, tmp_path):
    write_files(tmp_path, {**files, "tfmemlint.toml": "\n".join(fixture.header("settings"))})
    found = Counter(finding.rule for finding in fresh_check(tmp_path).findings)
    assert found == Counter(mark[3] for mark in fixture.expected)
